"""Reads back the TFRecord files that tfpp wrote, in a graph with no Python."""

from __future__ import annotations

import collections
import os
from collections.abc import Sequence

import tensorflow as tf

from tfpp.data.files.file import File
from tfpp.data.files.names import PathLike, are_all_shards, expand_all
from tfpp.data.formats import record_layout, tfrecord
from tfpp.data.formats.options import ReadOptions
from tfpp.data.loading.datasets import plain
from tfpp.run.batching import unbatch
from tfpp_registry import ConfigError

_PARSE_BATCH_SIZE = 256


def read_records(path_or_glob: PathLike | Sequence[PathLike]) -> tf.data.Dataset:
    """Returns the examples that `tfpp run` wrote as TFRecord, with their shapes and dtypes.

    Takes a file, a glob, the name that was given to a sharded output, or a list of these, gzipped
    or not. All the shards of one output give the examples in the order they were written; other
    files are read one after another.
    """
    names = expand_all(path_or_glob)
    reader = tfrecord.TFRecordReader(ReadOptions())
    with tf.init_scope():
        files = list(map(File, names))
        has_records = _check(reader, files)
    fields = reader.layout
    if not has_records:
        # Files without records have no layout, and a dataset must have some feature.
        return tf.data.Dataset.from_tensor_slices(
            {record_layout.LAYOUT_KEY: tf.zeros([0], tf.string)}
        )
    if fields is None:
        raise ConfigError(
            f"{names[0]} was not written by `tfpp run`, so its shapes are unknown. Read it with "
            "tfpp.read."
        )
    compressions = [(tfrecord.compression_of(file) or "").upper() for file in files]
    # Stored iterator checkpoints rely on these stages.
    sources = tf.data.Dataset.from_tensor_slices((list(map(os.fsencode, names)), compressions))
    # Examples were dealt to the shards in turn.
    records = sources.interleave(
        plain(lambda name, codec: tf.data.TFRecordDataset(name, codec)),
        cycle_length=len(names) if are_all_shards(names) else 1,
    )
    parse = plain(lambda batch: record_layout.parse(batch, fields))
    return unbatch(records.batch(_PARSE_BATCH_SIZE).map(parse, num_parallel_calls=2))


def _check(reader: tfrecord.TFRecordReader, files: Sequence[File]) -> bool:
    """Looks for files cut short, which TensorFlow may take for whole, and learns the layout."""
    has_records = False
    for file in files:
        blocks = reader.blocks(file, None, 0)
        has_records |= any(len(block.records) for block in blocks)  # type: ignore[attr-defined]
        if tfrecord.compression_of(file) is None:
            tfrecord.check_end(file)
        else:  # Only a pass shows that a compressed file is whole.
            collections.deque(blocks, 0)
    return has_records
