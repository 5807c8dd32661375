import tensorflow as tf

from tests.ops.cases import TEXTS, Case


def text_lists():
    return {"text": tf.ragged.constant([TEXTS[:2], [], TEXTS[2:], TEXTS[:1]])}


def text_pairs():
    return {"text": tf.reshape(TEXTS[:6], [3, 2])}


def dense_ids():
    return {"labels": tf.reshape(tf.range(5, 45, dtype=tf.int64), [5, 8])}


CASES = [
    Case("bert_tokenize({bert})|truncate(14)|add_cls|add_sep|pad(16, mask_key='m')|mask_tokens"),
    Case("bert_tokenize({bert}, 8)", text_lists),
    Case("bert_tokenize({bert}, 8, sample_if_multi=False)", text_pairs),
    Case("bert_tokenize({bert}, return_tokens=True)|add_cls|add_token('cat')|pad(9)|mask_tokens"),
    Case("bert_tokenize({bert})|add_sep|pad(6, sticky_end=True)|mask_tokens(0.5)", text_pairs),
    Case(
        "bert_tokenize({bert}, offsets_key='at')|align('labels', at=0)|truncate(3, 'left')",
        text_lists,
    ),
    Case(
        "bpe_tokenize({roberta})|add_bos|add_eos|mask_tokens(max_predictions=3)",
        text_lists,
        is_traced_by_default=True,
    ),
    Case("bpe_tokenize({gpt2})|copy('labels', 'all')|pad(5, 0, side='left')|drop('text')"),
    Case("sp_tokenize({t5})|pad(4, sticky_end=True)|keep('labels')"),
    Case("truncate(6)|add_cls(1)|pad(9)|mask_tokens(0.4, mask_id=4, vocab_size=50)", dense_ids),
]
