"""How tfpp stores features in tf.train.Example. This is a released format: see docs/stored.md.

An Example holds only flat lists of int64, float32 or bytes. So each feature is a flat list under
its own name. One of several axes also has "NAME:lengthsN" for each axis N whose length varies, and
a float64 has its exact bits in "NAME:bits". The first record of a file holds, under LAYOUT_KEY, the
JSON that gives every feature its dtype and shape back.
"""

from __future__ import annotations

import collections
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.formats.helpers import example_encoding
from tfpp.data.schema.arrays import assemble
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Field, Path, nest_features
from tfpp.graph import kernel
from tfpp.graph.checks import require_all
from tfpp.graph.tensors import ragged
from tfpp_registry import ConfigError

LAYOUT_KEY = "_tfpp_layout"
VERSION = 1


def _lengths_name(field: Field, axis: int) -> str:
    return f"{field.name}:lengths{axis}"


def _bits_name(field: Field) -> str:
    return f"{field.name}:bits"


def _axes_with_lengths(field: Field) -> list[int]:
    """Returns the axes whose lengths are stored. The length of a vector is that of its list."""
    varying = [axis for axis, size in enumerate(field.shape) if size is None]
    return [] if len(field.shape) == 1 else varying


def _stored_names(field: Field) -> list[str]:
    bits = [_bits_name(field)] if field.dtype == "float64" else []
    return [field.name, *bits, *(_lengths_name(field, a) for a in _axes_with_lengths(field))]


def encode_layout(fields: Sequence[Field]) -> example_encoding.EncodedFeature:
    """Returns the encoded LAYOUT_KEY feature, which the first record of each file carries."""
    names = collections.Counter([LAYOUT_KEY])
    for field in fields:
        names.update(_stored_names(field))
    for name, count in names.items():
        if count > 1:
            raise ConfigError(f"two features would be stored as {name!r}; rename or drop one.")
    layout = {"version": VERSION, "features": [field._asdict() for field in fields]}
    text = json.dumps(layout, separators=(",", ":")).encode()
    return example_encoding.encode_feature(LAYOUT_KEY, np.array([text], object), np.arange(2))


def serialize(fields: Sequence[Field], columns: Mapping[Path, Column]) -> list[bytes]:
    """Returns a serialized tf.train.Example for each example of a batch."""
    by_feature = []
    for field in fields:
        column = columns[field.path]
        values, bounds = column.values, column.bounds(len(column.axes))
        if field.dtype == "float64":
            by_feature.append(
                example_encoding.encode_feature(_bits_name(field), values.view("i8"), bounds)
            )
        if tf.as_dtype(field.dtype).is_floating:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
        by_feature.append(example_encoding.encode_feature(field.name, values, bounds))
        for axis in _axes_with_lengths(field):
            name, lengths = _lengths_name(field, axis), np.diff(column.splits(axis))
            by_feature.append(example_encoding.encode_feature(name, lengths, column.bounds(axis)))
    return example_encoding.encode_examples(by_feature)


def stored_fields(first_record: tf.train.Features, path: str) -> list[Field] | None:
    """Returns the fields that a file's first record states, or None if it states none."""
    if LAYOUT_KEY not in first_record.feature:
        return None
    try:
        layout = json.loads(first_record.feature[LAYOUT_KEY].bytes_list.value[0])
        if layout["version"] <= VERSION:
            return [
                Field(
                    tuple(feature["path"]),
                    tf.as_dtype(feature["dtype"]).name,
                    tuple(tf.TensorShape(feature["shape"])),
                )
                for feature in layout["features"]
            ]
    except (ValueError, LookupError, TypeError) as error:
        raise ConfigError(f"{path}: its {LAYOUT_KEY} is damaged ({error!r}).") from None
    raise ConfigError(
        f"{path} has version {layout['version']} of the record format, and this tfpp reads up to "
        f"version {VERSION}. Upgrade tfpp."
    )


def parse(records: tf.Tensor, fields: Sequence[Field]) -> dict[str, Any]:
    """Turns a vector of serialized examples into a batch of features.

    If the kernel's ops are in use, this may fail on valid records that another program wrote.
    """
    wanted, parsed = {}, {}
    for field in fields:
        name, dtype = _stored_name_and_dtype(field)
        is_static = None not in field.shape and 0 not in field.shape
        if field.dtype == "int32" and kernel.ops():
            parsed[name] = _parse_ids(records, name, field.shape if is_static else None)
        elif is_static:
            wanted[name] = tf.io.FixedLenFeature(field.shape, dtype)
        else:
            wanted[name] = _flat_feature(dtype)
        for axis in _axes_with_lengths(field):
            wanted[_lengths_name(field, axis)] = _flat_feature(tf.int64)
    parsed.update(tf.io.parse_example(records, wanted) if wanted else {})
    return nest_features((field.path, _restore_feature(field, parsed)) for field in fields)


def _parse_ids(records: tf.Tensor, name: str, shape: Sequence[Any] | None) -> Any:
    """Parses ids with the kernel. TensorFlow's parser takes about as long as tokenizing does."""
    values, splits = kernel.ops().tfpp_parse_ids(records, feature=name)
    rows = ragged(tf.reshape(values, [-1]), tf.reshape(splits, [-1]))
    if shape is None:
        return rows
    fits = rows.row_lengths() == math.prod(shape)
    return tf.reshape(require_all(values, fits, f"{name!r} has another shape."), [-1, *shape])


def _flat_feature(dtype: tf.DType) -> tf.io.RaggedFeature:
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def _stored_name_and_dtype(field: Field) -> tuple[str, tf.DType]:
    dtype = tf.as_dtype(field.dtype)
    if dtype == tf.float64:
        return _bits_name(field), tf.int64
    if dtype == tf.string:
        return field.name, tf.string
    return field.name, tf.float32 if dtype.is_floating else tf.int64


def _restore_feature(field: Field, parsed: Mapping[str, Any]) -> tf.Tensor | tf.RaggedTensor:
    stored = parsed[_stored_name_and_dtype(field)[0]]
    restore = tf.bitcast if field.dtype in ("float64", "uint64") else tf.cast
    if isinstance(stored, tf.Tensor):
        return restore(stored, field.dtype)
    values = restore(stored.values, field.dtype)
    if field.shape == (None,):
        return stored.with_values(values)
    lengths = [parsed[_lengths_name(field, axis)].values for axis in _axes_with_lengths(field)]
    splits = [tf.pad(tf.cumsum(axis), [[1, 0]]) for axis in lengths]
    return assemble(field, stored.nrows(), splits, values)
