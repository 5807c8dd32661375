"""The shards of a TFDS folder, whose features.json says what their records mean.

A record is a flat tf.train.Example, in which a feature's key is its path joined by "/". A sequence
adds an axis to each feature inside it. From the second such axis on, the values and the lengths
have keys of their own. sources/tfds.py finds the shards of a split.
"""

from __future__ import annotations

import os
import zlib
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpp.data.files.file import File
from tfpp.data.formats.helpers.protos import ExampleReader
from tfpp.data.formats.helpers.tfds_features import FEATURES, Shape, TfdsFeature, read_features
from tfpp.data.formats.readers.array_record import ArrayRecordReader
from tfpp.data.formats.readers.tfrecord import TFRecordReader
from tfpp.data.schema.fields import nest_features
from tfpp.data.schema.types import ObjectType, list_fields
from tfpp_registry import Registry


class _TfdsReader(ExampleReader):
    """Replaces the parsing of a reader of tf.train.Example, and keeps its way of cutting files."""

    extensions: ClassVar[Any] = ()

    def check_first_record(self, file: File, records: pa.LargeBinaryArray) -> None:
        """Does nothing, because the folder describes the records."""

    def set_types(self, first_file: File, types: ObjectType) -> None:
        super().set_types(first_file, types)
        used = {field.path for field in list_fields(types)}
        features = read_features(os.path.dirname(first_file.path), self.options)
        self._features = [feature for feature in features if feature.path in used]

    def parse_records(self, records: pa.LargeBinaryArray, types: ObjectType) -> None:
        return None

    def _parse_proto(self, proto: bytes) -> dict[str, Any] | Exception:
        try:
            stored = tf.train.Example.FromString(proto).features.feature
        except DecodeError:
            return ValueError("this is not a tf.train.Example.")
        values = []
        for feature in self._features:
            try:
                values.append((feature.path, _decode_feature(feature, stored)))
            except (ValueError, TypeError, zlib.error, tf.errors.InvalidArgumentError) as error:
                return ValueError(f"{feature.field.name!r} does not match {FEATURES} ({error}).")
        return nest_features(values)


@Registry.register("formats.tfds_tfrecord")
class TfdsTFRecordReader(_TfdsReader, TFRecordReader):
    """The shards of a TFDS folder that is stored as TFRecord."""


@Registry.register("formats.tfds_array_record")
class TfdsArrayRecordReader(_TfdsReader, ArrayRecordReader):
    """The shards of a TFDS folder that is stored as ArrayRecord."""


def _decode_feature(feature: TfdsFeature, stored: Any) -> Any:
    """Returns the value of one feature in a record: an array, or nested lists of arrays."""
    key, outer_shape = "/".join(feature.path), feature.outer_shape
    dtype, shape = feature.field.numpy_dtype, feature.shape
    # TFDS stores the shape of an encoded tensor if its size alone does not tell it.
    has_shapes = feature.encoding in ("bytes", "zlib") and shape.count(None) > 1
    values_key = f"{key}/value" if has_shapes else key
    is_ragged = len(outer_shape) > 1

    def flat(name: str, dtype: Any) -> np.ndarray:
        full_name = f"{name}/ragged_flat_values" if is_ragged else name
        return _stored_values(stored, full_name, np.dtype(dtype))

    items: Any
    if feature.encoding == "none":
        items = flat(key, dtype)
        if feature.is_optional and not len(items) and None not in outer_shape + shape:
            items = np.full(outer_shape + shape, _absent_value(dtype), dtype)
        if not is_ragged:
            return items.reshape(_reshape_argument(outer_shape + shape))
        items = items.reshape(-1, *shape)
    else:
        strings = flat(values_key, object)
        if has_shapes:
            shapes = flat(f"{key}/shape", int).reshape(len(strings), len(shape)).tolist()
        else:
            shapes = [_reshape_argument(shape)] * len(strings)
        items = [_decode_item(feature, *item) for item in zip(strings, shapes)]
        if not outer_shape:
            (items,) = items
    for axis in reversed(range(len(outer_shape) - 1)):
        lengths = _stored_values(stored, f"{values_key}/ragged_row_lengths_{axis}", np.dtype(int))
        if lengths.sum() != len(items):
            raise ValueError("the lengths of its sequences do not add up")
        items = [items[end - length : end] for length, end in zip(lengths, np.cumsum(lengths))]
    return items


def _stored_values(stored: Any, key: str, dtype: np.dtype) -> np.ndarray:
    # The kind of bfloat16 is "V".
    kind = {"O": "bytes_list", "f": "float_list", "V": "float_list"}.get(dtype.kind, "int64_list")
    if key not in stored:
        return np.zeros(0, dtype)
    if stored[key].WhichOneof("kind") not in (kind, None):
        raise ValueError(f"it is stored as a {stored[key].WhichOneof('kind')}")
    wide = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}[kind]
    return np.array(getattr(stored[key], kind).value[:], wide).astype(dtype, copy=False)


def _reshape_argument(shape: Shape) -> list[int]:
    return [-1 if size is None else size for size in shape]


def _absent_value(dtype: np.dtype) -> Any:
    """Returns what TFDS gives for an optional feature that an example lacks."""
    if dtype.kind in "Ob":
        return b"" if dtype.kind == "O" else False
    return (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).min


def _decode_item(feature: TfdsFeature, data: bytes, shape: list[int]) -> np.ndarray:
    if feature.encoding != "image":
        data = zlib.decompress(data) if feature.encoding == "zlib" else data
        return np.frombuffer(data, feature.field.numpy_dtype).reshape(shape)
    # The four bytes of each float32 are stored as the four channels of a PNG.
    is_float = feature.dtype == "float32"
    channels, dtype = (4, "uint8") if is_float else (feature.shape[-1] or 0, feature.dtype)
    with tf.init_scope(), tf.device("CPU"):
        image = tf.io.decode_image(data, channels, dtype, expand_animations=False).numpy()
    image = image.view(np.float32) if is_float else image
    return image[..., 0] if len(feature.shape) == 2 else image
