"""`tfpp.read_records`, which reads tfpp's own TFRecord files with no Python in the graph."""

from __future__ import annotations

import collections
import os
from collections.abc import Sequence

import tensorflow as tf

from tfpp.data.files.file import File
from tfpp.data.files.names import PathLike, are_all_shards, expand_all
from tfpp.data.formats.helpers import record_layout
from tfpp.data.formats.options import ReadOptions
from tfpp.data.formats.readers import tfrecord
from tfpp.data.loading.python_calls import no_autograph
from tfpp.run.batching import unbatch
from tfpp_registry import ConfigError

_PARSE_BATCH_SIZE = 256


def read_records(path_or_glob: PathLike | Sequence[PathLike]) -> tf.data.Dataset:
    """Returns the examples that `tfpp run` wrote as TFRecord, with their shapes and dtypes.

    Unlike `tfpp.read`, it calls no Python, so the dataset can run on the tf.data service. It first
    reads any compressed file to its end, since TensorFlow may take one that is cut short for whole.

    Args:
        path_or_glob: A file, a glob, the name that was given to a sharded output, or a list of
            these. The files may be gzipped.

    Returns:
        A dataset with a dict of tensors for each example. All the shards of one output give the
        examples in the order in which they were written. Other files are read one after another.

    Example:
        >>> from tfpp.cli.main import main as tfpp_command
        >>> pp = "bert_tokenize('hf://google-bert/bert-base-uncased')|pad(16)|keep('labels')"
        >>> tfpp_command(["run", "--pp", pp, "examples/data/captions.jsonl", "-o", "ids.tfrecord"])
        0
        >>> tfpp.read_records("ids.tfrecord").element_spec
        {'labels': TensorSpec(shape=(16,), dtype=tf.int32, name=None)}
    """
    names = expand_all(path_or_glob)
    reader = tfrecord.TFRecordReader(ReadOptions())
    with tf.init_scope():
        files = list(map(File, names))
        has_records = _check_files(reader, files)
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
    compressions = [(tfrecord.detect_compression(file) or "").upper() for file in files]
    # Stored iterator checkpoints rely on these stages.
    sources = tf.data.Dataset.from_tensor_slices((list(map(os.fsencode, names)), compressions))
    # `tfpp run` wrote the examples to its shards in turn.
    records = sources.interleave(
        no_autograph(lambda name, codec: tf.data.TFRecordDataset(name, codec)),
        cycle_length=len(names) if are_all_shards(names) else 1,
    )
    parse = no_autograph(lambda batch: record_layout.parse(batch, fields))
    return unbatch(records.batch(_PARSE_BATCH_SIZE).map(parse, num_parallel_calls=2))


def _check_files(reader: tfrecord.TFRecordReader, files: Sequence[File]) -> bool:
    """Fails if a file is cut short. Returns whether any has records; `reader` learns the layout."""
    has_records = False
    for file in files:
        blocks = reader.blocks(file, None, 0)
        has_records |= any(len(block.records) for block in blocks)  # type: ignore[attr-defined]
        if tfrecord.detect_compression(file) is None:
            tfrecord.check_end(file)
        else:  # Only a pass shows that a compressed file is whole.
            collections.deque(blocks, 0)
    return has_records
