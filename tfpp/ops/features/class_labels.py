"""big_vision's ops for class labels."""

from __future__ import annotations

import io
import zipfile
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.checks import checked
from tfpp.graph.lookup import StringTable
from tfpp.graph.tensors import is_ragged, map_values, row_count
from tfpp.op import (
    Map,
    Tensor,
    check_flags,
    check_int,
    example_rank,
    is_batched,
    on_feature,
    register,
)
from tfpp.op.examples import as_feature
from tfpp.tokenizers.sources.model_files import ModelFile, local_path, read_file
from tfpp_registry import ConfigError


@register("onehot")
def onehot(
    depth: int,
    key: str = "labels",
    key_result: str | None = None,
    multi: bool = True,
    on: float = 1.0,
    off: float = 0.0,
) -> Map:
    """Encodes labels as vectors of `depth` values: `on` at the label, and `off` elsewhere.

    `onehot(3)` turns 2 into [0, 0, 1], and [0, 2] into [1, 0, 1]. With `multi=False`, each label
    of a list gets its own vector.
    """
    check_int("depth", depth, minimum=1)
    check_flags(multi=multi)
    if not all(isinstance(value, (int, float)) for value in (on, off)):
        raise ConfigError(f"on and off must be numbers, not {on!r} and {off!r}.")
    if type(on) is not type(off):
        on, off = float(on), float(off)

    def merged(labels: Tensor) -> tf.Tensor:
        if not is_batched():
            labels = tf.expand_dims(labels, 0)
        lists = labels if is_ragged(labels) else tf.RaggedTensor.from_tensor(labels)
        lists = lists.merge_dims(1, -1).with_row_splits_dtype(tf.int64)
        message = f"onehot: `{key}` has a label outside 0 to {depth - 1}."
        values = checked(lists.values, (lists.values >= 0) & (lists.values < depth), message)
        places = tf.stack([lists.value_rowids(), values], axis=1)
        counts = tf.scatter_nd(places, tf.ones_like(values, tf.float32), [row_count(lists), depth])
        counts.set_shape([labels.shape[0], depth])
        return as_feature(tf.minimum(counts, 1) * (on - off) + off)

    def encoded(labels: Tensor) -> Tensor:
        if labels.dtype == tf.string:
            raise ConfigError(f"{key!r} holds text; turn it into numbers with `lookup` first.")
        labels = tf.cast(labels, tf.int64)
        if multi and example_rank(labels, key) > 0:
            return merged(labels)
        return map_values(lambda values: tf.one_hot(values, depth, on, off), labels)

    return on_feature(encoded, key, key_result or key, batchable=True)


@register("lookup")
def lookup(
    mapping: str,
    npzkey: str = "fnames",
    sep: str | None = None,
    *,
    key: str | None = None,
    inkey: str = "image",
    outkey: str = "image",
) -> Map:
    """Maps names to numbers by a file. A name that the file lacks gives -1.

    A name's number is its line, counted from 0, or its index in the array `npzkey` of a .npz file;
    these are int64. With `sep`, each line is a name, `sep` and a number, which is an int32.
    """
    if not isinstance(mapping, str):
        raise ConfigError(f"mapping must be the path of a file, not {mapping!r}.")
    file = read_file(local_path(mapping))
    if file.name.endswith(".npz"):
        entries, dtype = _entries_of_array(file, npzkey), tf.int64
    elif sep is None:
        entries, dtype = [(name, i) for i, name in enumerate(file.text().splitlines())], tf.int64
    else:
        entries, dtype = _entries_of_pairs(file, sep), tf.int32
    table = StringTable(_without_conflicts(entries, file))
    source = key or inkey

    def looked_up(names: tf.Tensor) -> tf.Tensor:
        if names.dtype.is_integer:
            names = tf.strings.as_string(names)
        elif names.dtype != tf.string:
            raise ConfigError(f"{source!r} must hold text or integers, not {names.dtype.name}.")
        return tf.cast(table.lookup(names, -1), dtype)

    return on_feature(
        lambda names: map_values(looked_up, names), source, key or outkey, batchable=True
    )


def _entries_of_array(file: ModelFile, name: str) -> list[tuple[Any, int]]:
    try:
        arrays = np.load(io.BytesIO(file.data), allow_pickle=False)
        names = arrays[name].ravel().tolist() if name in arrays else None
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise file.error(f"is not a .npz file of plain arrays: {error}") from None
    if names is None:
        raise file.error(f"has no array {name!r}; pass one of {list(arrays)} as npzkey=.")
    return [(item if isinstance(item, bytes) else str(item), i) for i, item in enumerate(names)]


def _entries_of_pairs(file: ModelFile, sep: str) -> list[tuple[Any, int]]:
    entries = []
    for number, line in enumerate(file.text().splitlines(), 1):
        if not line.strip():
            continue
        try:
            name, value = line.rsplit(sep, 1)
            entries.append((name, int(value)))
        except ValueError:
            raise file.error(
                f"line {number} must be a name, {sep!r} and a whole number, not {line[:80]!r}."
            ) from None
        if not tf.int32.min <= entries[-1][1] <= tf.int32.max:
            raise file.error(f"line {number} has a number that does not fit an int32.")
    return entries


def _without_conflicts(entries: list[tuple[Any, int]], file: ModelFile) -> dict[Any, int]:
    numbers: dict[Any, int] = {}
    for name, number in entries:
        # Blank lines take a number each, so that later names keep theirs.
        if numbers.setdefault(name, number) != number and name:
            raise file.error(f"gives {name!r} both {numbers[name]} and {number}; remove one.")
    return numbers
