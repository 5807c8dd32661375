"""Labels and objectives at the edges: of words, of characters and of windows."""

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.support import plain, run
from tests.three_ways import batched, dataset_of
from tfpp import ConfigError
from tfpp.plan.build import build_plan

SPANS = "return_offsets_mapping=True, return_sequence_ids=True"
GARDEN = "我们今天下午在花园里喝绿茶。"


@pytest.fixture
def wordpiece(tmp_path):
    """The arguments for an uncased BERT vocabulary, in which "sunflowers" is three tokens."""
    tokens = "[PAD] [UNK] [CLS] [SEP] [MASK] a b cafe who sun ##flower ##s grow".split()
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    return f"model={str(tmp_path / 'vocab.txt')!r}"


def mask_whole_words(tokenizer, texts, more=""):
    pp = f"{tokenizer}|mask_tokens(0.15, whole_word=True{more})"
    batch = {"text": texts, "_seed": list(range(len(texts)))}
    return plain(tfpp.get_preprocess_fn(pp, batched=True)(batch))


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", ", max_predictions=3"])
def test_each_chinese_token_counts_as_a_word(more):
    model = support.hub("FacebookAI/xlm-roberta-base")
    masks = mask_whole_words(f"sp_tokenize({model!r})", [GARDEN] * 20, more)["mlm_mask"]
    assert set(map(sum, masks)) == {2}


def test_the_bytes_of_one_character_are_masked_together():
    texts = [GARDEN, "お茶を飲みますtea", "ฉันดื่มชาเขียวในสวน", "ខ្ញុំផឹកតែ"] * 20
    result = mask_whole_words(f"bpe_tokenize({support.roberta()!r}, offsets_key='at')", texts)
    for mask, offsets in zip(result["mlm_mask"], result["at"]):
        assert 0 < sum(mask) <= max(round(0.15 * len(mask)), 3)
        pairs = zip(mask, mask[1:], offsets, offsets[1:])
        assert all(one == other for one, other, left, right in pairs if right[0] < left[1])


def test_one_long_word_does_not_raise_the_count():
    masks = mask_whole_words(f"bpe_tokenize({support.roberta()!r})", ["zqxj" * 20] * 20)["mlm_mask"]
    assert {sum(mask) for mask in masks} == {round(0.15 * len(masks[0]))}


def locate_answers(ops, contexts, answers):
    starts = [context.find(answer) for context, answer in zip(contexts, answers)]
    examples = dataset_of(text=contexts, answer_text=answers, answer_start=starts)
    result = batched(f"{ops}|answer_span", examples)
    return list(zip(result["start_positions"], result["end_positions"]))


def test_an_answer_may_end_in_a_dropped_character(wordpiece):
    answers = ["cafe\u0301", "\u200bcafe", "\u200bcafe\u0301\u200b"]
    encode = f"encode({wordpiece}, max_length=8, {SPANS})"
    assert locate_answers(encode, answers, answers) == [(1, 1)] * 3
    contexts = [f"a {answer} b" for answer in answers]
    windows = f"windows(3, {wordpiece}, {SPANS})"
    assert locate_answers(windows, contexts, answers) == [(0, 0), (1, 1), (0, 0)] * 3


def test_a_window_must_hold_every_byte_of_the_answer():
    # A window has room for three tokens, and the character is three. After "a" it is split.
    windows = f"windows(5, model={support.roberta()!r}, padding=False, {SPANS})"
    assert locate_answers(windows, ["ខ", "aខ"], ["ខ", "ខ"]) == [(1, 3), (0, 0), (0, 0)]


def test_an_empty_context_holds_no_answer(wordpiece):
    pp = f"encode({wordpiece}, max_length=8, first='q', second='text', {SPANS})|answer_span"
    result = run(pp, q="who", text="", answer_text="who", answer_start=0)
    assert result["start_positions"] == result["end_positions"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("option", "later"), [("first_only=True", -100), ("inside={3: 4}", 4)])
def test_a_window_may_start_inside_a_word(wordpiece, option, later):
    pp = f"windows(5, {wordpiece}, is_split_into_words=True, return_word_ids=True)"
    words = dataset_of(text=[["a", "b", "sunflowers", "grow"]], tags=[[0, 0, 3, 1]])
    result = batched(f"{pp}|word_labels({option})", words)
    assert result["labels"] == [[-100, 0, 0, 3, -100], [-100, later, later, 1, -100]]
    assert result["word_ids"] == [[-1, 0, 1, 2, -1], [-1, 2, 2, 3, -1]]


def test_shift_right_gives_barts_decoder_inputs():
    pp = f"bpe_tokenize({support.hub('facebook/bart-large-cnn')!r})|add_eos|pad(5, -100)"
    result = run(f"{pp}|shift_right(outkey='inputs')", text="Hello")
    assert result["labels"] == [31414, 2, -100, -100, -100]
    assert result["inputs"] == [2, 31414, 2, 1, 1]


@pytest.mark.filterwarnings("error::tfpp.ConfigWarning")
def test_too_few_sentinels_are_refused():
    pp = "sp_tokenize({!r}{})|pack({}, split=True)|span_corrupt(0.5, 3)"
    model = support.hub("google-t5/t5-small", "spiece.model")
    with pytest.raises(ConfigError, match=r"need 683 sentinels.*windows.602.*extra_ids=683"):
        build_plan(pp.format(model, "", 4096))
    build_plan(pp.format(model, ", extra_ids=683", 4096))
    build_plan(pp.format(model, "", 602))


@pytest.mark.parametrize("engine", ["native", "portable"])
def test_a_row_of_unknown_length_may_not_run_out_of_sentinels(engine):
    def corrupt(rows, before=""):
        pp = f"{before}|span_corrupt(0.5, 3, sentinel_id=999)"
        preprocess = tfpp.get_preprocess_fn(pp, batched=True, engine=engine)
        return plain(preprocess({"labels": tf.ragged.constant(rows)})["inputs"])

    # Of 602 tokens 301 are dropped, in 100 spans. Of 603 it is 302, in 101.
    rows = [[1] * 603, [1] * 5]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"603 tokens.*truncate\(602\)"):
        corrupt(rows)
    for inputs in (corrupt(rows, "truncate(602)"), corrupt([[1] * 602])):
        assert [id_ for id_ in inputs[0] if id_ != 1] == list(range(999, 899, -1))
