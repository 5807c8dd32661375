"""Labels and objectives at the edges: of words, of characters and of windows."""

import pytest
import tensorflow as tf

from tests import support
from tests.three_ways import batched, dataset_of
from tfpp import ConfigError
from tfpp.plan.build import build_plan

SPANS = "return_offsets_mapping=True, return_sequence_ids=True"
GARDEN = "我们今天下午在花园里喝绿茶。"


def masked(tokenizer, text, more=""):
    pp = f"{tokenizer}|mask_tokens(0.15, whole_word=True{more})"
    return batched(pp, dataset_of(text=[text] * 20))


@pytest.mark.parametrize("more", ["", ", max_predictions=3"])
def test_a_chinese_word_is_a_token(more):
    model = support.hub("FacebookAI/xlm-roberta-base")
    assert set(map(sum, masked(f"sp_tokenize({model!r})", GARDEN, more)["mlm_mask"])) == {2}


@pytest.mark.parametrize("text", [GARDEN, "お茶を飲みますtea", "ฉันดื่มชาเขียวในสวน", "ខ្ញុំផឹកតែ"])
def test_the_bytes_of_one_character_are_masked_together(text):
    result = masked(f"bpe_tokenize({support.roberta()!r}, offsets_key='at')", text)
    for mask, offsets in zip(result["mlm_mask"], result["at"]):
        assert 0 < sum(mask) <= max(round(0.15 * len(mask)), 3)
        pairs = zip(mask, mask[1:], offsets, offsets[1:])
        assert all(one == other for one, other, left, right in pairs if right[0] < left[1])


def test_one_long_word_does_not_raise_the_count():
    masks = masked(f"bpe_tokenize({support.roberta()!r})", "zqxj" * 20)["mlm_mask"]
    assert {sum(mask) for mask in masks} == {round(0.15 * len(masks[0]))}


def answers(ops, context, answer):
    columns = {"text": [context], "answer_text": [answer], "answer_start": [context.find(answer)]}
    result = batched(f"{ops}|answer_span", dataset_of(q=["who"], **columns))
    return list(zip(result["start_positions"], result["end_positions"]))


@pytest.mark.parametrize("answer", ["cafe\u0301", "\u200bcafe", "\u200bcafe\u0301\u200b"])
def test_an_answer_may_end_in_a_dropped_character(answer):
    assert answers(f"encode({support.bert()!r}, 8, {SPANS})", answer, answer) == [(1, 1)]
    windows = f"windows(3, model={support.bert()!r}, {SPANS})"
    assert answers(windows, f"a {answer} b", answer) == [(0, 0), (1, 1), (0, 0)]


@pytest.mark.parametrize(("length", "expected"), [(4, [(0, 0), (0, 0)]), (5, [(1, 3)])])
def test_a_window_must_hold_every_byte_of_the_answer(length, expected):
    windows = f"windows({length}, model={support.roberta()!r}, padding=False, {SPANS})"
    assert answers(windows, "ខ", "ខ") == expected


def test_an_empty_context_holds_no_answer():
    pp = f"encode({support.bert()!r}, 8, first='q', second='text', {SPANS})|answer_span"
    result = batched(pp, dataset_of(q=["who"], text=[""], answer_text=["who"], answer_start=[0]))
    assert result["start_positions"] == result["end_positions"] == [0]


@pytest.mark.parametrize(("option", "later"), [("first_only=True", -100), ("inside={3: 4}", 4)])
def test_a_window_may_start_inside_a_word(option, later):
    pp = f"windows(5, model={support.bert()!r}, is_split_into_words=True, return_word_ids=True)"
    words = dataset_of(text=[["a", "b", "sunflowers", "grow"]], tags=[[0, 0, 3, 1]])
    result = batched(f"{pp}|word_labels({option})", words)
    assert result["labels"] == [[-100, 0, 0, 3, -100], [-100, later, later, 1, -100]]
    assert result["word_ids"] == [[-1, 0, 1, 2, -1], [-1, 2, 2, 3, -1]]


def test_shift_right_gives_barts_decoder_inputs():
    pp = f"bpe_tokenize({support.hub('facebook/bart-large-cnn')!r})|add_eos|pad(5, -100)"
    result = batched(f"{pp}|shift_right(outkey='inputs')", dataset_of(text=["Hello"]))
    assert result["labels"] == [[31414, 2, -100, -100, -100]]
    assert result["inputs"] == [[2, 31414, 2, 1, 1]]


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
    # Of 602 tokens 301 are dropped, in 100 spans. Of 603 it is 302, in 101.
    pp = "span_corrupt(0.5, 3, sentinel_id=999)"
    rows = dataset_of(labels=[[1] * 603, [1] * 5])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"603 tokens.*truncate\(602\)"):
        batched(pp, rows, engine=engine)
    for fits, fix in [(rows, "truncate(602)|"), (dataset_of(labels=[[1] * 602]), "")]:
        inputs = batched(fix + pp, fits, engine=engine)["inputs"][0]
        assert [id_ for id_ in inputs if id_ != 1] == list(range(999, 899, -1))
