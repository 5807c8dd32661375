"""The recipes of docs/evaluate.md with short rows, against plain Python on the oracle's tokens."""

import collections
import random
import runpy

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

import tfpp
from tests import support
from tests.loading.support import column, global_batches, take
from tests.reading.saving import save

BOS = 50256
KEEP = "keep('inputs', 'targets', 'loss_mask', {})"
WORDS = "the tide comes in twice a day , naïve 東京 42 .".split()


@pytest.fixture(scope="module")
def ids():
    oracle = tokenizers.Tokenizer.from_file(f"{support.gpt2()}/tokenizer.json")
    return lambda text: oracle.encode(text).ids


def texts(seed, count):
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(WORDS, k=rng.choice([1, 5, 16, 32, 64, 400]))) for _ in range(count)
    ]


def evaluate(data, pp):
    config = {"data": data, "pp": pp, "batch_size": 6}
    return take(tfpp.load_eval(config))


def scored_pairs(batches, rows=slice(None)):
    """Each target that counts, with the token before it."""
    inputs, targets, mask = (column(batches, k)[rows] for k in ("inputs", "targets", "loss_mask"))
    return collections.Counter(zip(inputs[mask > 0].tolist(), targets[mask > 0].tolist()))


def pairs(sequences):
    return collections.Counter(pair for ids in sequences for pair in zip([BOS, *ids], ids))


def tokenize(arguments=""):
    return f"bpe_tokenize({support.gpt2()!r}, {arguments})"


@pytest.mark.slow
@pytest.mark.parametrize(
    "windows",
    ["windows(33, 1)", "windows(33, 20, mask_overlap=True)"],
)
def test_each_target_is_scored_once_under_its_source(tmp_path, ids, windows):
    sources = {"a": texts(0, 40), "b": texts(1, 25)}
    data = {k: save(tmp_path / f"{k}.jsonl", [{"text": t} for t in v]) for k, v in sources.items()}
    keep = KEEP.format("'segment_ids', 'positions', '_source'")
    batches = evaluate(data, f"{tokenize()}|add_bos|{windows}|pack(33)|next_token|{keep}")
    for number, own in enumerate(sources.values()):
        assert scored_pairs(batches, column(batches, "_source") == number) == pairs(map(ids, own))


def test_with_overlap_every_later_target_has_that_much_context(tmp_path):
    path = save(
        tmp_path / "a.jsonl", [{"labels": list(range(1, 200)), "loss_mask": [1, 0] * 99 + [1]}]
    )
    pp = "align('labels', loss_mask=0)|windows(33, 20, mask_overlap=True)|pad(33)|next_token"
    batches = evaluate(path, pp)
    rows, places = np.nonzero(column(batches, "loss_mask"))
    assert column(batches, "targets")[rows, places].tolist() == list(range(3, 200, 2))
    assert places[rows > 0].min() >= 19
    with pytest.raises(tfpp.ConfigError, match=r"Put align\('labels', loss_mask=0\) first"):
        evaluate(path, pp.partition("|")[2])


@pytest.mark.slow
def test_bits_per_byte_counts_each_byte_once(tmp_path, ids):
    own = texts(2, 30)
    keep = KEEP.format("'bytes', 'window_index'")
    pp = f"count_bytes|{tokenize()}|add_bos|windows(33, 1)|pad(33, 0)|next_token|{keep}"
    batches = evaluate(save(tmp_path / "a.jsonl", [{"text": t} for t in own]), pp)
    assert scored_pairs(batches) == pairs(map(ids, own))
    firsts = column(batches, "window_index") == 0
    assert column(batches, "bytes")[firsts].tolist() == [len(text.encode()) for text in own]


def test_each_choice_is_scored_after_its_question(tmp_path, ids):
    saved = [
        {"question": question, "choices": WORDS[n % 3 : 2 + n], "answer": n % 2}
        for n, question in enumerate(texts(3, 9))
        if n % 3 < 2 + n
    ]
    ops = [
        "explode('choices', index_key='choice')|strfmt(' {choices}', outkey='choices')",
        tokenize("inkey='question', outkey='prompt'"),
        tokenize("inkey='choices', outkey='ending'"),
        "masked_concat(['prompt', 'ending'], 'labels', loss_mask=[0, 1])",
        "align('labels', loss_mask=0)|truncate(33, 'left')|pad(33, 0)|next_token",
        KEEP.format("'choice', 'answer', '_id'"),
    ]
    batches = evaluate(save(tmp_path / "a.parquet", saved), "|".join(ops))
    names = ("inputs", "targets", "loss_mask", "choice", "answer", "_id")
    found = iter(zip(*(column(batches, name) for name in names)))
    seen = []
    for example in saved:
        for index, choice in enumerate(example["choices"]):
            inputs, targets, mask, number, answer, id_ = next(found)
            whole = (ids(example["question"]) + ids(" " + choice))[-33:]
            assert inputs[: len(whole) - 1].tolist() == whole[:-1]
            assert targets[mask > 0].tolist() == ids(" " + choice)
            assert (number, answer) == (index, example["answer"])
            seen.append(id_)
    assert next(found, None) is None
    assert list(collections.Counter(seen).values()) == [len(e["choices"]) for e in saved]


def test_explode_divides_several_lists_together():
    answers = {
        "text": tf.ragged.constant([["a", "b"], [], ["c"]]),
        "at": tf.ragged.constant([[1, 2], [], [3]]),
    }
    examples = tf.data.Dataset.from_tensor_slices(
        {"answers": answers, "n": [7, 8, 9], "odd": tf.ragged.constant([[1], [], [1]])}
    )
    rows = list(map(support.plain, tfpp.apply(examples, "drop('odd')|explode('answers')")))
    assert rows == [
        {"answers": {"text": t, "at": at}, "n": n}
        for t, at, n in [(b"a", 1, 7), (b"b", 2, 7), (b"c", 3, 9)]
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="equally long"):
        list(tfpp.apply(examples, "explode(['answers', 'odd'])"))
    with pytest.raises(tfpp.ConfigError, match="'n' must hold a list"):
        tfpp.apply(examples, "explode('n')")


@pytest.mark.slow
def test_the_annealing_config_moves_its_weights_and_holds_examples_out(tmp_path, ids):
    sources = {"prose": ["tide " * 9] * 30 + ["held out"], "code": ["42 " * 5] * 30 + ["x = 1"]}
    paths = ",".join(
        f"{k}={save(tmp_path / f'{k}.jsonl', [{'text': t} for t in v])}" for k, v in sources.items()
    )
    get_config = runpy.run_path(str(support.ROOT / "configs" / "pretrain_anneal.py"))["get_config"]
    arg = f"{paths},model={support.gpt2()},seq_len=8,batch_size=100,anneal_step=10"
    inputs = column(global_batches(get_config(arg).input, 20), "inputs")
    is_code = np.isin(inputs, ids(" 42")).any(1).reshape(2, -1)
    assert is_code.mean(1) == pytest.approx([0.2, 0.7], abs=0.005)
    assert not np.isin(inputs, ids("held out") + ids("x = 1")).any()
    held = take(tfpp.load_eval(get_config(f"{arg},held_out").input))
    assert column(held, "targets")[column(held, "loss_mask") > 0].tolist() == [
        *ids("x = 1")[1:],
        BOS,
        *ids("held out")[1:],
        BOS,
    ]
