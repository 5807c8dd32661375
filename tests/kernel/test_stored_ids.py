"""The kernel reads the ids that TensorFlow's parser reads, or refuses the record."""

import random

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.kernel.test_row_ops import kernel_ops_in, random_rows
from tests.support import plain
from tfpp.data.formats.helpers import record_layout
from tfpp.data.schema.fields import Field
from tfpp.graph import kernel
from tfpp.graph.batches import take_examples
from tfpp.tokenizers.engines import native

EDGES = [0, -1, 2**31 - 1, -(2**31), *(2**bits + d for bits in (7, 14, 21, 28) for d in (-1, 0))]
IDS = Field(("ids",), "int32", (None,))


def record(**lists):
    features = {
        name: tf.train.Feature(int64_list=tf.train.Int64List(value=values))
        for name, values in lists.items()
    }
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def parsed(records, fields):
    with kernel.use_ops(native.ops()):
        return record_layout.parse(tf.constant(records, tf.string), fields)


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def with_int64_list(content):
    return field(1, field(1, field(1, b"ids") + field(2, field(3, content))))


@pytest.mark.parametrize("count", [0, 1, 200])
def test_the_ids_that_were_written(count):
    rng = random.Random(count)
    rows = [rng.choices(EDGES, k=rng.choice([0, 1, 30, 5000])) for _ in range(count)]
    squares = [[rng.choices(EDGES, k=2) for _ in range(2)] for _ in rows]
    records = [
        record(id=[len(row)], ids=row, ids2=np.ravel(square), wide=[2**40])
        for row, square in zip(rows, squares)
    ]
    fields = [Field(("id",), "int32", ()), IDS, Field(("ids2",), "int32", (2, 2))]
    assert plain(parsed(records, [*fields, Field(("wide",), "int64", ())])) == {
        "id": [len(row) for row in rows],
        "ids": rows,
        "ids2": squares,
        "wide": [2**40] * count,
    }


# Valid records that tfpp does not write, with the ids in each.
OTHER_ENCODINGS = [
    (with_int64_list(b"\x08\x05\x08\x06"), [5, 6]),
    (record(ids=[1]) + record(ids=[5, 6]), [5, 6]),
    (record(other=[1]), []),
]


@pytest.mark.parametrize(
    "refused",
    [
        *(encoded for encoded, _ in OTHER_ENCODINGS),
        record(ids=[1, 2, 3])[:-1],
        with_int64_list(field(1, b"\x05\x80")),
        with_int64_list(field(1, b"\x80" * 10 + b"\x01")),
        b"",
    ],
)
def test_any_other_record_is_refused(refused):
    with pytest.raises(tf.errors.InvalidArgumentError, match="not as tfpp writes it"):
        parsed([record(ids=[1]), refused], [IDS])


def test_rows_that_only_add_up_to_the_shape_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="another shape"):
        parsed([record(ids=[1]), record(ids=[2, 3, 4])], [Field(("ids",), "int32", (2,))])


@pytest.mark.parametrize(("encoded", "ids"), OTHER_ENCODINGS)
def test_load_reads_what_the_kernel_refuses(tmp_path, encoded, ids):
    path = str(tmp_path / "ids.tfrecord")
    first = tf.train.Example.FromString(record(ids=[9]))
    first.features.feature[record_layout.LAYOUT_KEY].bytes_list.value.append(
        b'{"version":1,"features":[{"path":["ids"],"dtype":"int32","shape":[null]}]}'
    )
    with tf.io.TFRecordWriter(path) as writer:
        for each in (first.SerializeToString(), encoded, record(ids=[7, 8])):
            writer.write(each)
    config = {"data": path, "pp": "pad(2, 0, key='ids')", "batch_size": 3}
    batch = next(iter(tfpp.load(config)))
    assert sorted(plain(batch["ids"])) == sorted([[9, 0], [*ids, 0, 0][:2], [7, 8]])


@pytest.mark.parametrize("indices", [[], [5, 5, 0, 39, 1]])
def test_taking_rows_equals_gathering_them(indices):
    rows, indices = random_rows(random.Random(0), 40, 9), tf.constant(indices, tf.int32)
    with kernel.use_ops(native.ops()):
        take = tf.function(take_examples).get_concrete_function(rows, indices)
    assert kernel_ops_in(take.graph.as_graph_def()) == {"TfppFrame"}
    assert plain(take(rows, indices)) == plain(tf.gather(rows, indices))
