"""Reading TFRecord files: tfpp's own with their shapes, and others' as flat lists."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, Union

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpp.data import layout, paths
from tfpp.data.columns import Field
from tfpp.data.text_files import GZIP_MAGIC
from tfpp.run.batching import unbatch
from tfpp_registry import ConfigError

_PARSE_BATCH_SIZE = 256
# A file starts with a length and its checksum. Only a length of 559,903 spells gzip's magic.
_PLAIN_START_LIKE_GZIP = GZIP_MAGIC + bytes(5) + bytes.fromhex("d09184ea")

_PathLike = Union[str, "os.PathLike[str]"]


def read_records(path_or_glob: _PathLike | Sequence[_PathLike]) -> tf.data.Dataset:
    """Returns the examples that `tfpp run` wrote as TFRecord, with their shapes and dtypes.

    Takes a file, a glob, the name that was given to a sharded output, or a list of these, gzipped
    or not. All the shards of one output give the examples in the order they were written; other
    files are read one after another.
    """
    patterns = [path_or_glob] if isinstance(path_or_glob, (str, os.PathLike)) else path_or_glob
    files = [file for pattern in patterns for file in paths.expand(os.fspath(pattern))]
    if not files:
        raise ConfigError("read_records needs at least one path.")
    with tf.init_scope():
        fields = shared_fields(files)
        if fields is None:
            raise ConfigError(
                f"{files[0]} was not written by `tfpp run`, so its shapes are unknown. Read it "
                "with tf.data.TFRecordDataset and tf.io.parse_example."
            )
    if not fields:
        # Files without records have no layout, and a dataset must have some feature.
        return tf.data.Dataset.from_tensor_slices({layout.LAYOUT_KEY: tf.zeros([0], tf.string)})
    return unbatch(read_batches(files, fields))


def shared_fields(files: Sequence[str]) -> list[Field] | None:
    """Returns the one layout of these files: None if they have none, and [] if all are empty."""
    layouts: dict[Any, str] = {}
    for file in files:
        for record in itertools.islice(_examples(file, file), 1):
            fields = layout.stored_fields(record, file)
            layouts.setdefault(None if fields is None else tuple(fields), file)
    if len(layouts) > 1:
        first, second = list(layouts.values())[:2]
        raise ConfigError(f"{first} and {second} hold different features; read them separately.")
    only = next(iter(layouts), ())
    return None if only is None else list(only)


def read_batches(files: list[str], fields: Sequence[Field]) -> tf.data.Dataset:
    names, compressions = list(map(os.fsencode, files)), list(map(_compression, files))
    sources = tf.data.Dataset.from_tensor_slices((names, compressions))
    # Examples were dealt to the shards in turn.
    records = sources.interleave(
        tf.autograph.experimental.do_not_convert(lambda *file: tf.data.TFRecordDataset(*file)),
        cycle_length=len(files) if paths.are_all_shards(files) else 1,
    )
    return records.batch(_PARSE_BATCH_SIZE).map(
        tf.autograph.experimental.do_not_convert(lambda batch: layout.parse(batch, fields)),
        num_parallel_calls=2,
    )


def read_lists(path: str, label: str) -> Iterator[dict[str, list[Any]]]:
    """Yields each record of any file of tf.train.Example as a dict of flat lists."""
    for example in _examples(path, label):
        features = sorted(example.features.feature.items())
        yield {
            name: list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
            for name, feature in features
            if name != layout.LAYOUT_KEY
        }


def _examples(path: str, label: str) -> Iterator[tf.train.Example]:
    number = 1
    try:
        records = tf.data.TFRecordDataset(os.fsencode(path), _compression(path))
        for record in records.as_numpy_iterator():
            yield tf.train.Example.FromString(record)
            number += 1
    except tf.errors.DataLossError:
        cause = "the file is damaged, cut short or not a TFRecord file."
        raise ConfigError(f"{label}, record {number}: {cause}") from None
    except DecodeError:
        raise ConfigError(f"{label}, record {number}: this is not a tf.train.Example.") from None


def _compression(path: str) -> str:
    with paths.open_binary(path) as file:
        start = file.read(len(_PLAIN_START_LIKE_GZIP))
    return "GZIP" if start.startswith(GZIP_MAGIC) and start != _PLAIN_START_LIKE_GZIP else ""
