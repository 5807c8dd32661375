import tensorflow as tf

from tests.ops.cases import TEXTS, Case

EVERYTHING = (
    "return_offsets_mapping=True, return_word_ids=True, return_sequence_ids=True, "
    "return_special_tokens_mask=True"
)


def questions():
    return {
        "question": tf.constant(["who?", "", "what ran", "where", "the", "which", "who sat"]),
        "text": tf.constant(TEXTS),
        "answer_start": tf.ragged.constant([[4], [], [2], [8, 0], [120], [0], [13]]),
        "answer_text": tf.ragged.constant(
            [["cat"], [], ["dog"], ["東京", "Straße"], ["the the"], ["cats"], ["cat"]]
        ),
    }


def tagged_words():
    words = tf.strings.split(TEXTS)
    return {"words": words, "tags": tf.where(tf.strings.length(words) > 3, "long", "short")}


def numbers():
    return {"labels": tf.constant([["1", "-2"], ["30", "4"], ["5", "6"], ["7", "8"]])}


def text_lists():
    return {"text": tf.ragged.constant([TEXTS[:2], [], TEXTS[2:], TEXTS[:1]])}


CASES = [
    Case(
        "rename(words='text')|bpe_tokenize({gpt2}, inkey='words', offsets_key='offsets')"
        "|masked_concat(['labels'], 'ids', loss=[1])|align('ids', loss=0, offsets=-1)"
        "|add_eos|pad(6, 0, side='left')|shift_right|rename('ids', 'inputs')"
    ),
    Case("encode({bert}, 12)|mask_tokens(0.3, whole_word=True, max_predictions=2)"),
    Case("encode({t5}, 6, second='text', padding_side='left')", text_lists),
    Case(
        "encode({roberta}, 16, first='question', second='text', padding=False, "
        f"{EVERYTHING})"
        "|answer_span",
        questions,
    ),
    Case(
        f"windows(16, 3, model={{bert}}, first='question', second='text', {EVERYTHING})"
        "|answer_span",
        questions,
    ),
    Case(
        "encode({bert}, 8, first='words', is_split_into_words=True, return_word_ids=True)"
        "|label_to_index(['short', 'long'], key='tags')|word_labels(first_only=True)",
        tagged_words,
    ),
    Case("vocab_lookup(['<unk>', 'the', 'a'], key='words')|shift_right(key='words')", tagged_words),
    Case("str_to_int|shift_right(9)|cast('float32')|to_tensor(dtype='int64')", numbers),
    Case("bpe_tokenize({roberta})|mask_tokens(0.4, whole_word=True)", text_lists),
    Case("sp_tokenize({t5})|span_corrupt(0.3, 2)"),
    Case("bpe_tokenize({gpt2})|filter_length(2, 20)|windows(4, 1)|pack(9)|shift_right"),
    Case("sp_tokenize({t5})|add_eos|pack(8, split=True)|span_corrupt"),
]
