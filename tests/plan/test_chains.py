"""Random chains of ops against a plain-Python reference.

A row of the reference is a list of (token, loss, segment), where segment 0 is padding.
"""

import random

import pytest
import tensorflow as tf

import tfpp
from tests.support import plain

EOS, ADDED, MASK, FILLER = 7, 8, 9, -1


def add(rng, pad_id):
    token, begin = rng.choice([(ADDED, True), (ADDED, False), (EOS, False)])
    text = f"add_eos({EOS})" if token == EOS else f"add_token({token}, {begin})"
    new = [(token, FILLER, 1)]
    return text, lambda row: [new + row if begin else row + new]


def truncate(rng, pad_id):
    length, side = rng.randint(1, 6), rng.choice(["left", "right"])
    return f"truncate({length}, {side!r})", lambda row: [
        row[:length] if side == "right" else row[-length:]
    ]


def pad(rng, pad_id):
    length, side, sticky = rng.randint(2, 9), rng.choice(["left", "right"]), rng.random() < 0.4

    def padded(row):
        row = row[: length - 1] + row[-1:] if sticky and len(row) > length else row[:length]
        padding = [(pad_id, FILLER, 0)] * (length - len(row))
        return [row + padding if side == "right" else padding + row]

    return f"pad({length}, {pad_id}, side={side!r}, sticky_end={sticky})", padded


def unchanged(rng, pad_id):
    texts = [
        "cast('int64')",
        "rename(ids='labels', weights='loss')|rename(labels='ids', loss='weights')",
        "copy('labels', 'other')|truncate(1, key='other')|drop('other')",
        "looks",
    ]
    return rng.choice(texts), lambda row: [row]


def filter_length(rng, pad_id):
    shortest = rng.randint(1, 3)
    return f"filter_length({shortest})", lambda row: [row] * (len(row) >= shortest)


def windows(rng, pad_id):
    size = rng.randint(2, 4)
    return f"windows({size}, 1)", lambda row: [
        row[start : start + size] for start in range(0, max(len(row) - 1, 1), size - 1)
    ]


def pack_and_shift(rows, length, pad_id):
    stream = [(token, loss, index) for index, row in enumerate(rows) for token, loss, _ in row]
    result = []
    for start in range(0, len(stream), length):
        row = stream[start : start + length]
        before = [None, *row]
        shifted = [
            (*(old[:2] if old and old[2] == new[2] else (ADDED, FILLER)), 1)
            for old, new in zip(before, row)
        ]
        result.append(shifted + [(pad_id, FILLER, 0)] * (length - len(row)))
    return result


def features(row):
    """With density 0, span_corrupt's inputs are the row without the padding at its ends."""
    real = [index for index, (_, _, segment) in enumerate(row) if segment]
    tokens = [token for token, _, _ in row]
    return {
        "mlm_targets": tokens,
        "loss": [loss for _, loss, _ in row],
        "mlm_mask": [int(segment > 0 and token < EOS) for token, _, segment in row],
        "inputs": tokens[real[0] : real[-1] + 1] if real else [],
    }


def marks_for(seed):
    """The default seeds have each kind of example. The slow ones add the portable engine."""
    if seed in (1, 3, 5):
        return ()
    return pytest.mark.slow if seed in (0, 2, 4, 11) else pytest.mark.exhaustive


@pytest.mark.slow
@pytest.mark.parametrize("seed", [pytest.param(n, marks=marks_for(n)) for n in range(12)])
def test_chain(seed):
    rng = random.Random(seed)
    pad_id, kind = (0, EOS)[seed % 2], ("flat", "nested", "counts")[seed % 3]
    packs = kind == "counts" and seed % 4 < 3
    choices = [add, truncate, unchanged] + [pad] * (not packs)
    choices += [filter_length, windows] * (kind == "counts")
    makers = [rng.choice(choices) for _ in range(rng.randint(2, 5))]
    makers.insert(rng.randint(0, len(makers)), windows if packs else pad)
    texts, functions = zip(*(make(rng, pad_id) for make in makers))
    packing = f"pack(5, split=True, pad_value={pad_id})|shift_right({ADDED})" * packs
    pp = (
        f"align('labels', loss={FILLER})|{'|'.join(texts)}|{packing}"
        f"|span_corrupt(0, sentinel_id=99)|mask_tokens(1, mask_id={MASK}, vocab_size=10)"
        "|keep('mlm_targets', 'loss', 'mlm_mask', 'inputs')"
    )

    def random_row():
        return [(rng.randrange(3), rng.randrange(5), 1) for _ in range(rng.choice([0, 1, 3, 7]))]

    def reference(rows):
        for function in functions:
            rows = [new for row in rows for new in function(row)]
        return list(map(features, pack_and_shift(rows, 5, pad_id) if packs else rows))

    if kind == "nested":
        examples = [[random_row() for _ in range(size)] for size in (2, 0, 1, 3)]
        expected = [
            {key: [row[key] for row in reference(rows)] for key in features([])}
            for rows in examples
        ]
    else:
        examples = [random_row() for _ in range(7)]
        expected = reference(examples)
    triples = tf.ragged.constant(examples, tf.int32, 1 + (kind == "nested"), inner_shape=(3,))
    columns = {"labels": triples[..., 0], "loss": triples[..., 1]}
    dataset = tf.data.Dataset.from_tensor_slices(columns).map(lambda example: example)

    with tfpp.temporary_ops(looks=lambda: tfpp.batchable(lambda data: data)):
        # The kernel's ops trace far faster, so only a few seeds use graph ops.
        engine = "portable" if seed in (2, 6, 7) else "native"
        assert list(map(plain, tfpp.apply(dataset, pp, engine=engine))) == expected, pp
        if kind != "counts":
            engine = "portable" if seed in (0, 10) else "native"
            function = tfpp.get_preprocess_fn(pp, engine=engine)
            # The default seeds run the function eagerly, which saves tracing it.
            results = dataset.map(function) if marks_for(seed) else map(function, dataset)
            assert list(map(plain, results)) == expected, pp
