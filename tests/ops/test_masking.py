"""mask_tokens and span_corrupt."""

import functools
import itertools
import re

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.ops.support import transformers_tokenizer
from tests.support import plain, run
from tests.zoo import made, oracles

BARE = "mask_id=4, vocab_size=1000, special_ids=[1, 2, 3]"
SENTENCES = [
    "Unquestionably the hippopotamus outswam seventeen flabbergasted kayakers near Ouagadougou",
    "a dog ran",
    "Antidisestablishmentarianism",
    "Crème brûlée and smørrebrød were served at the quinquennial get together in 東京",
]


def on_batch(pp, **features):
    """Runs a string on a batch with the seeds 0, 1, ..., and returns arrays or lists."""
    count = len(plain(next(iter(features.values()))))
    result = tfpp.get_preprocess_fn(pp, batched=True)({**features, "_seed": tf.range(count)})
    return {
        key: value.to_list() if isinstance(value, tf.RaggedTensor) else value.numpy()
        for key, value in result.items()
    }


def framed_rows(counts, width=128):
    """Rows of 2, so many ordinary ids, 3, and padding."""
    return np.array([[2, *range(10, 10 + n), 3, *[0] * (width - 2 - n)] for n in counts], np.int32)


@pytest.mark.parametrize("mask_prob", [0.15, 0.5, 1.0, 0.001])
def test_the_count_follows_the_eligible_tokens(mask_prob):
    ids = framed_rows(range(127))
    result = on_batch(f"mask_tokens({mask_prob}, {BARE})", labels=ids)
    mask = result["mlm_mask"]
    assert mask.sum(1).tolist() == [0, *(max(1, round(mask_prob * n)) for n in range(1, 127))]
    assert set(mask.flat) == {0, 1} and not mask[ids < 10].any()
    assert (result["mlm_targets"] == ids).all()
    assert (result["labels"] == ids)[mask == 0].all()


def test_a_probability_of_zero_masks_nothing():
    assert not on_batch(f"mask_tokens(0, {BARE})", labels=framed_rows([9]))["mlm_mask"].any()


def test_positions_and_replacements_have_the_stated_odds():
    ids = framed_rows([40] * 4000, width=42)
    result = on_batch(f"mask_tokens({BARE})", labels=ids)
    mask = result["mlm_mask"][:, 1:41]
    assert np.abs(mask.mean(0) - 0.15).max() < 0.025
    together = (mask.T @ mask / len(mask))[np.triu_indices(40, 1)]
    assert np.abs(together - 6 / 40 * 5 / 39).max() < 0.01

    new, old = result["labels"][result["mlm_mask"] == 1], ids[result["mlm_mask"] == 1]
    random_ids = new[(new != 4) & (new != old)]
    assert np.mean(new == 4) == pytest.approx(0.8, abs=0.01)
    assert np.mean(new == old) == pytest.approx(0.1, abs=0.01)
    assert random_ids.min() == 5 and random_ids.max() == 999
    assert random_ids.mean() == pytest.approx(502, abs=20)


def test_random_tokens_are_never_special(tiny_vocab):
    pp = f"bert_tokenize({tiny_vocab!r})|mask_tokens(1.0, mask_rate=0, random_rate=1)"
    assert set(run(pp, text="cat " * 500, _seed=0)["labels"]) == set(range(5, 15))


def test_the_models_special_tokens_are_spared_and_bos_only_by_default():
    pp = f"bpe_tokenize({support.roberta()!r})|add_bos|add_eos|pad(6)|mask_tokens(1.0, mask_rate=1"
    result = run(pp + ", random_rate=0)", text="Hello world")
    assert result["labels"] == [0, 50264, 50264, 2, 1, 1]
    result = run(pp + ", random_rate=0, mask_bos=True)", text="Hello world")
    assert result["mlm_mask"] == [1, 1, 1, 0, 0, 0]


def test_ids_that_earlier_ops_added_are_special():
    pp = "add_cls(7)|add_sep(8)|pad(6, 9)|mask_tokens(1.0, mask_id=4, vocab_size=50)"
    assert run(pp, labels=[20, 21])["mlm_mask"] == [0, 1, 1, 0, 0, 0]


def test_max_predictions_adds_berts_features():
    ids = framed_rows([0, 10, 100])
    result = on_batch(f"mask_tokens(max_predictions=5, {BARE})", labels=ids)
    assert result["mlm_mask"].sum(1).tolist() == [0, 2, 5]
    for row, mask in enumerate(result["mlm_mask"]):
        positions = np.flatnonzero(mask).tolist()
        padding = [0] * (5 - len(positions))
        assert result["masked_lm_positions"][row].tolist() == positions + padding
        assert result["masked_lm_ids"][row].tolist() == ids[row, positions].tolist() + padding
        assert result["masked_lm_weights"][row].tolist() == [1.0] * len(positions) + padding


def test_string_tokens_and_other_dtypes_stay_what_they_are(tiny_vocab):
    always = "mask_tokens(1.0, mask_rate=1, random_rate=0"
    result = run(f"bert_tokenize({tiny_vocab!r}, return_tokens=True)|add_cls|{always})", text="cat")
    assert (result["labels"], result["mlm_targets"]) == ([b"[CLS]", b"[MASK]"], [2, 6])
    result = on_batch(f"{always}, {BARE})", labels=np.array([[7, -100, 1000]], np.int64))
    assert result["labels"].dtype == np.int64 and result["labels"].tolist() == [[4, -100, 1000]]
    assert run(f"{always}, {BARE})", labels=tf.zeros([0], tf.int32))["mlm_mask"] == []


@pytest.mark.slow
def test_masks_depend_on_seed_and_position_alone():
    examples = tf.data.Dataset.from_tensor_slices({"labels": framed_rows([60, 100, 126] * 10)})

    def masked(batch_size, seed=0, threads=0):
        options = tf.data.Options()
        options.threading.private_threadpool_size = threads
        pp = f"mask_tokens(0.4, {BARE})"
        batches = tfpp.apply(examples.repeat(2), pp, batch_size=batch_size, seed=seed)
        return np.concatenate([batch["labels"] for batch in batches.with_options(options)])

    first = masked(7, threads=4)
    assert (masked(64, threads=1) == first).all()
    assert (first[:30] != first[30:]).any(1).all()
    assert (first != masked(7, seed=1)).any(1).all()


@functools.cache
def word_models():
    """Each model's tokenizer op, the id to mask with, and an oracle."""
    spiece = made.small_sentencepiece_bpe()
    clip = made.small_clip()
    return {
        "wordpiece": (f"bert_tokenize({support.bert()!r})", oracles.HuggingFace(support.bert())),
        "bytes": (f"bpe_tokenize({support.roberta()!r})", oracles.HuggingFace(support.roberta())),
        "unigram": (f"sp_tokenize({support.t5()!r})", oracles.HuggingFace(support.t5())),
        "sentencepiece": (f"sp_tokenize({spiece!r})", oracles.SentencePiece(spiece)),
        "word ends": (f"bpe_tokenize{clip!r}", oracles.Clip(*clip)),
    }


@pytest.mark.parametrize(
    ("name", "cap"),
    [
        pytest.param(name, cap, marks=pytest.mark.exhaustive if cap and name != "bytes" else ())
        for name in ["wordpiece", "bytes", "unigram", "sentencepiece", "word ends"]
        for cap in [None, 3]
    ],
)
def test_whole_words_are_masked_together(name, cap):
    tokenize, oracle = word_models()[name]
    # Scripts without spaces have their own tests.
    texts = [text.removesuffix(" in 東京") for text in SENTENCES]
    pp = f"{tokenize}|mask_tokens(0.3, whole_word=True, max_predictions={cap}, mask_id=1)"
    masks = on_batch(pp, text=tf.constant(texts * 150))["mlm_mask"]
    for index, text in enumerate(texts):
        prefixes = [text[: word.end()] for word in re.finditer(r"\S+", text)]
        encoded = oracle.encode(prefixes, False)
        bounds = [0, *map(len, encoded)]
        # T5 has no "ø". Its <unk> is masked with the word around it, but adds nothing to the count.
        known = bounds[-1] - (encoded[-1].count(2) if name == "unigram" else 0)
        sizes = np.diff(bounds)
        budget = min(max(round(0.3 * known), 1, sizes.min()), cap or bounds[-1])
        rows = np.array(masks[index :: len(texts)])
        chosen = rows[:, bounds[:-1]]
        assert (np.repeat(chosen, sizes, axis=1) == rows).all()
        # No row is over its budget, or has room for one word more.
        left = budget - rows.sum(1, keepdims=True)
        assert (left >= 0).all() and ((sizes > left) | (chosen == 1)).all()
        assert chosen.any(0).tolist() == (sizes <= budget).tolist()


def test_words_end_at_special_tokens_and_line_breaks():
    pp = f"encode({support.roberta()!r}, 12, second='b')|mask_tokens(0.01, whole_word=True)"
    result = on_batch(pp, text=tf.constant(["one\ntwo"] * 50), b=tf.constant(["three"] * 50))
    # <s> one \n two </s> </s> three </s>
    assert {tuple(np.flatnonzero(row)) for row in result["mlm_mask"]} == {(1,), (6,)}


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("mask_tokens", "pass model= or mask_id= and vocab_size="),
        (f"mask_tokens(15, {BARE})", "mask_prob must be a number from 0 to 1"),
        (f"mask_tokens(mask_rate=1, {BARE})", "add up to 1.1"),
        (f"mask_tokens(whole_word=True, {BARE})", "needs the vocabulary"),
        (f"mask_tokens(mask_bos=True, {BARE})", "pass bos_id="),
        (f"cast('float32')|mask_tokens({BARE})", "must hold ids"),
        ("span_corrupt", "pass model= or sentinel_id="),
        ("span_corrupt(0.15, 0, sentinel_id=999)", "mean_span_length must be"),
    ],
)
def test_mistakes_are_named(pp, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        run(pp, labels=[5, 6])


def test_a_model_without_the_needed_tokens_is_an_error(tiny_vocab):
    with pytest.raises(tfpp.ConfigError, match="has no mask token"):
        tfpp.get_preprocess_fn(f"bpe_tokenize({support.gpt2()!r})|mask_tokens")
    with pytest.raises(tfpp.ConfigError, match="has no <extra_id_0>"):
        tfpp.get_preprocess_fn(f"bert_tokenize({tiny_vocab!r})|span_corrupt")


def rebuilt(inputs, targets, first_sentinel):
    """Puts the spans back. Also returns them, having checked the sentinels and their order."""
    sentinels = [id_ for id_ in inputs if id_ > first_sentinel - 100]
    assert sentinels == list(range(first_sentinel, first_sentinel - len(sentinels), -1))
    assert [id_ for id_ in targets if id_ in sentinels] == sentinels
    runs = itertools.groupby(targets, sentinels.__contains__)
    spans = dict(zip(sentinels, [list(span) for is_sentinel, span in runs if not is_sentinel]))
    assert len(spans) == len(sentinels)
    return [item for id_ in inputs for item in spans.get(id_, [id_])], list(spans.values())


@pytest.mark.parametrize(
    ("density", "mean", "longest"), [(0.15, 3.0, 2000), (0.5, 1, 200), (1.0, 2, 3000)]
)
def test_inputs_and_targets_rebuild_the_original(density, mean, longest):
    rows = [list(range(1, 1 + length)) for length in [*range(60), longest]]
    pp = f"span_corrupt({density}, {mean}, sentinel_id=9999)"
    result = on_batch(pp, labels=tf.ragged.constant(rows))
    for row, inputs, targets in zip(rows, result["inputs"], result["targets"]):
        original, spans = rebuilt(inputs, targets, 9999)
        assert original == row
        if len(row) < 2:
            assert targets == []
            continue
        dropped = min(max(round(len(row) * density), 1), len(row) - 1)
        assert sum(map(len, spans)) == dropped
        assert len(spans) == min(max(round(dropped / mean), 1), len(row) - dropped)
        assert inputs[0] == 1 and all(min(pair) < 9900 for pair in zip(inputs, inputs[1:]))


def test_every_division_into_spans_is_equally_likely():
    ids = tf.tile([tf.range(1, 9)], [3000, 1])
    inputs = on_batch("span_corrupt(0.5, 2, sentinel_id=999)", labels=ids)["inputs"]
    _, counts = np.unique(inputs, axis=0, return_counts=True)
    assert len(counts) == 9 and np.abs(counts / 3000 - 1 / 9).max() < 0.02


@pytest.mark.parametrize(("file", "side"), [(None, "right"), ("spiece.model", "left")])
def test_t5s_sentinels_come_from_either_file_and_padding_is_left_out(file, side):
    model, oracle = support.hub("google-t5/t5-small", file), transformers_tokenizer(support.t5())
    texts = [SENTENCES[0] * 3, SENTENCES[1], ""]
    first = oracle.convert_tokens_to_ids("<extra_id_0>")
    pp = f"sp_tokenize({model!r})|pad(128, side={side!r})|span_corrupt|add_eos(key='targets')"
    result = on_batch(pp, text=tf.constant(texts))
    assert [row.pop() for row in result["targets"]] == [1, 1, 1]
    originals = [rebuilt(*pair, first)[0] for pair in zip(result["inputs"], result["targets"])]
    assert originals == oracle(texts, add_special_tokens=False)["input_ids"]
    assert result["targets"][0][0] == first
