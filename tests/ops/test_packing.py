"""pack, filter_length, and the regrouping of their batches."""

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.support import plain
from tfpp.ops.rows.first_fit import first_fit
from tfpp.run import batching


def numbered(lengths):
    """Sequences in which every token is different, and none is 0."""
    return tf.RaggedTensor.from_row_lengths(tf.range(1, 1 + int(np.sum(lengths))), lengths)


def dataset(**features):
    return tf.data.Dataset.from_tensor_slices(features)


def packed(examples, pp, batch_size=64):
    batches = list(tfpp.apply(examples, pp, batch_size=batch_size).as_numpy_iterator())
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def segments(rows, key="labels", prefix=""):
    """Takes rows apart again, checking their segment ids, positions and padding."""
    found = []
    names = (key, f"{prefix}segment_ids", f"{prefix}positions")
    for tokens, ids, positions in zip(*(rows[name] for name in names)):
        count = np.count_nonzero(ids)
        assert not (tokens[count:].any() or ids[count:].any() or positions[count:].any())
        assert (np.diff(ids[:count]) >= 0).all()
        for id_ in np.unique(ids[:count]):
            assert positions[ids == id_].tolist() == list(range(np.sum(ids == id_)))
            found.append(tokens[ids == id_].tolist())
    return found


@pytest.mark.slow
def test_a_small_example_in_full():
    examples = dataset(
        labels=tf.ragged.constant([[5, 6, 7], [], [1, 2, 3, 4, 5], [8, 9]]),
        weights=tf.ragged.constant([[0.5, 1, 1], [], [2, 2, 2, 2, 2], [0, 1]]),
        text=["a", "b", "c", "d"],
        id=[1, 2, 3, 4],
    )
    assert plain(packed(examples, "pack(6, pad_value=-1)")) == {
        "labels": [[5, 6, 7, 8, 9, -1], [1, 2, 3, 4, 5, -1]],
        "weights": [[0.5, 1, 1, 0, 1, 0], [2, 2, 2, 2, 2, 0]],
        "segment_ids": [[1, 1, 1, 2, 2, 0], [1, 1, 1, 1, 1, 0]],
        "positions": [[0, 1, 2, 0, 1, 0], [0, 1, 2, 3, 4, 0]],
    }
    assert plain(packed(examples, "pack(4, split=True, keys=['labels'])")) == {
        "labels": [[5, 6, 7, 1], [2, 3, 4, 5], [8, 9, 0, 0]],
        "segment_ids": [[1, 1, 1, 2], [1, 1, 1, 1], [1, 1, 0, 0]],
        "positions": [[0, 1, 2, 0], [0, 1, 2, 3], [0, 1, 0, 0]],
    }


@pytest.mark.parametrize("capacities", [[20], [12, 7]])
def test_first_fit_equals_placing_examples_one_by_one(capacities):
    rng = np.random.default_rng(0)
    spec = [tf.TensorSpec([None], tf.int32)] * len(capacities)
    place = tf.function(lambda *sizes: first_fit(sizes, capacities), spec, autograph=False)
    for count in [0, 1, 2, *rng.integers(3, 80, 40)]:
        sizes = rng.integers(
            0, rng.integers(1, np.add(capacities, 1)) + 1, (count, len(capacities))
        )
        sizes = sizes[sizes.any(1)]
        free, rows = np.tile(capacities, (count, 1)), {}
        for index in sorted(range(len(sizes)), key=lambda index: tuple(-sizes[index])):
            rows[index] = np.argmax((free >= sizes[index]).all(1))
            free[rows[index]] -= sizes[index]
        in_order = [rows[index] for index in range(len(sizes))]
        names = list(dict.fromkeys(in_order))
        assert plain(place(*sizes.T.astype(np.int32))) == list(map(names.index, in_order))


@pytest.mark.parametrize(
    ("length", "longest"), [(128, 32), pytest.param(2048, 20, marks=pytest.mark.exhaustive)]
)
def test_short_examples_fill_the_rows(length, longest):
    sequences = numbered(np.random.default_rng(1).integers(1, longest, 12000))
    rows = packed(dataset(labels=sequences), f"pack({length})")
    assert np.mean(rows["segment_ids"] > 0) >= 0.97
    assert np.array_equal(np.sort(rows["labels"][rows["segment_ids"] > 0]), sequences.values)


def test_no_example_is_lost_or_cut_and_the_batch_size_does_not_matter():
    sequences = numbered(np.random.default_rng(2).integers(0, 17, 400))
    rows = packed(dataset(labels=sequences), "pack(16, buffer_rows=7)")
    assert sorted(segments(rows)) == [row for row in sequences.to_list() if row]
    assert plain(packed(dataset(labels=sequences), "pack(16, buffer_rows=7)", 3)) == plain(rows)


@pytest.mark.slow
def test_the_tail_is_kept_wherever_the_buffer_ends():
    # The variable lets one pipeline serve all the inputs.
    lengths = tf.Variable([0], shape=[None])

    def read_examples(_):
        tokens = tf.range(tf.reduce_sum(lengths)) + 1
        examples = dataset(labels=tf.RaggedTensor.from_row_lengths(tokens, lengths))
        return examples.map(lambda example: example)

    rows = tfpp.apply(tf.data.Dataset.range(1).flat_map(read_examples), "pack(4, buffer_rows=1)")
    for sizes in [[4, 4, 4, 4], [3, 4], [0, 0], [1]]:
        lengths.assign(sizes)
        ids = [id_ for row in rows for id_ in plain(row["labels"]) if id_]
        assert ids == list(range(1, sum(sizes) + 1))


def test_split_joins_in_order_and_pads_only_the_last_row():
    sequences = numbered([*np.random.default_rng(3).integers(0, 900, 300), 140_000, 1])
    rows = packed(dataset(labels=sequences), "pack(500, split=True)")
    flat, count = rows["labels"].reshape(-1), len(sequences.values)
    assert np.array_equal(flat[:count], sequences.values) and len(flat) - count < 500
    starts = {*(plain(sequences.row_starts())), *range(0, count, 500)}
    assert [segment[0] - 1 for segment in segments(rows)] == sorted(starts)
    again = packed(dataset(labels=sequences), "pack(500, split=True)", batch_size=7)
    assert all(np.array_equal(rows[key], again[key]) for key in rows)


def test_each_key_can_have_its_own_length():
    rng = np.random.default_rng(4)
    inputs, targets = numbered(rng.integers(0, 9, 200)), numbered(rng.integers(0, 6, 200))
    pp = "pack({'inputs': 16, 'targets': 8}, buffer_rows=10)"
    rows = packed(dataset(inputs=inputs, targets=targets), pp)
    assert rows["inputs"].shape[1] == 16 and rows["targets"].shape[1] == 8
    assert sorted(segments(rows, "targets", "targets_")) == [r for r in targets.to_list() if r]
    pairs = [
        tuple(
            rows[key][row][rows[f"{key}_segment_ids"][row] == id_].tolist()
            for key in ("inputs", "targets")
        )
        for row in range(len(rows["inputs"]))
        for id_ in range(1, 25)
    ]
    expected = zip(inputs.to_list(), targets.to_list())
    assert sorted(filter(any, pairs)) == sorted(filter(any, expected))


@pytest.mark.slow
def test_offsets_come_along_and_later_ops_know_the_padding_and_the_segments():
    pp = (
        f"bpe_tokenize({support.roberta()!r}, offsets_key='offsets')|pack(5)"
        "|shift_right(9, outkey='shifted')|mask_tokens(1.0)"
    )
    rows = plain(packed(support.texts_dataset(["Hello world", "Hello"]), pp))
    assert rows["mlm_targets"] == [[31414, 232, 31414, 1, 1]]
    assert rows["mlm_mask"] == [[1, 1, 1, 0, 0]]
    assert rows["shifted"] == [[9, 31414, 9, 1, 1]]
    assert rows["offsets"] == [[[0, 5], [6, 11], [0, 5], [0, 0], [0, 0]]]


@pytest.mark.parametrize(
    "pp",
    [
        pytest.param(
            "filter_length(2)|pack(16, buffer_rows=5)|mask_tokens(mask_id=1, vocab_size=9999)",
            marks=pytest.mark.slow,
        ),
        "windows(4, 1)",
        "pack(16, split=True)",
    ],
)
def test_an_iterator_resumes_from_a_checkpoint(pp, tmp_path):
    examples = dataset(labels=numbered(np.random.default_rng(5).integers(0, 12, 300)))
    batches = tfpp.apply(examples, pp, batch_size=3)
    iterator = iter(batches)
    for _ in range(5):
        next(iterator)
    path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "state"))
    restored = iter(batches)
    tf.train.Checkpoint(iterator=restored).read(path).assert_consumed()
    rest = list(map(plain, iterator))
    assert len(rest) > 20 and list(map(plain, restored)) == rest


@pytest.mark.slow
def test_bad_examples_are_errors_that_name_the_fix():
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"9 tokens.*truncate\(8\).*split=True"
    ):
        packed(dataset(labels=numbered([3, 9])), "pack(8)")
    with pytest.raises(tf.errors.InvalidArgumentError, match="`mask` is not as long as `labels`"):
        packed(dataset(labels=numbered([3, 2]), mask=numbered([2, 3])), "pack(8)")


@pytest.mark.parametrize(
    ("pp", "message"),
    [
        ("pack(0)", "pack: length must be"),
        ("pack(2000000000)", "more than the limit"),
        ("pack({'a': 4, 'b': 4}, split=True)", "cut each key at another place"),
        ("pack(4, keys='labels')", "a list of names"),
        ("pack(4, key='lables')", "Did you mean 'labels'"),
        ("pack(4, pad_value={'mask': 1})", "not among the packed keys"),
        ("pack(4, key='id')", "must hold a sequence"),
        ("filter_length", "give min=, max= or both"),
        ("filter_length(5, 2)", "max must be a whole number from 5"),
    ],
)
def test_mistakes_fail_when_the_pipeline_is_built(pp, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.apply(dataset(labels=numbered([1]), id=[1]), pp)


def test_filter_length_keeps_whole_examples_in_full_batches():
    examples = dataset(labels=numbered([2, 1, 0, 5, 9, 9, 3, 4, 2]), id=range(9))
    batches = tfpp.apply(examples, "filter_length(2, 4)", batch_size=3)
    assert list(map(plain, batches)) == [
        {"labels": [[1, 2], [27, 28, 29], [30, 31, 32, 33]], "id": [0, 6, 7]},
        {"labels": [[34, 35]], "id": [8]},
    ]
    assert list(tfpp.apply(examples, "filter_length(10)", batch_size=3)) == []


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_rebatch_equals_batching_the_examples(drop_remainder):
    words = tf.ragged.constant([[["a"], []], [], [["b", "c"]], [["d"]], [[], ["e"]], [], [["f"]]])
    examples = dataset(
        words=words,
        pairs=tf.RaggedTensor.from_uniform_row_length(numbered([1, 2] * 7), 2),
        offsets=tf.RaggedTensor.from_row_lengths(
            tf.reshape(tf.range(14), [7, 2]), [0, 3, 1, 0, 2, 0, 1]
        ),
        nested={"id": range(7)},
    )
    result = batching.rebatch(examples.batch(2), 3, drop_remainder)
    expected = examples.batch(3, drop_remainder)
    assert list(map(plain, result)) == list(map(plain, expected))
    assert result.element_spec == expected.element_spec
