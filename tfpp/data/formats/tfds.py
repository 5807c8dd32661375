"""The shards of a TFDS folder, whose features.json says what their records mean.

A record is a flat tf.train.Example. A feature's key is its path, joined by "/". A sequence adds an
axis to each feature inside it, and from the second such axis on, the lengths have their own keys.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpp.data.files.file import File, read_whole
from tfpp.data.formats.array_record import ArrayRecordReader
from tfpp.data.formats.options import ReadOptions
from tfpp.data.formats.protos import ExampleReader
from tfpp.data.formats.tfrecord import TFRecordReader
from tfpp.data.schema.fields import Field, Path, nested
from tfpp.data.schema.types import Object, fields_in
from tfpp_registry import ConfigError, Registry

FEATURES = "features.json"

_Shape = tuple[Any, ...]
_IMAGES = ("Image", "LabeledImage")
# What the classes whose descriptions leave it out hold: a dtype and a shape.
_FIXED = {"Text": ("string", ()), "ClassLabel": ("int64", ()), "BBoxFeature": ("float32", (4,))}


class Feature(NamedTuple):
    """A leaf of features.json."""

    path: Path
    # The lengths of the sequences around it, and then the dtype and shape of each of its items.
    outer: _Shape
    dtype: str = "string"
    shape: _Shape = ()
    # How each item is stored as one string, if it is: "image", "bytes" or "zlib".
    encoding: str = "none"
    is_optional: bool = False
    # Its class, if tfpp cannot read that.
    unreadable: str | None = None

    @property
    def field(self) -> Field:
        return Field(self.path, self.dtype, self.outer + self.shape)


def features_in(folder: str, options: ReadOptions) -> list[Feature]:
    path = os.path.join(folder, FEATURES)
    try:
        found = list(_leaves(json.loads(read_whole(path)), (), ()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{path} does not describe features as TFDS does ({error!r}).") from None

    def stays_encoded(feature: Feature) -> bool:
        skipped = options.skip_decode
        return feature.encoding == "image" and (skipped is None or feature.path[0] in skipped)

    return sorted(Feature(f.path, f.outer) if stays_encoded(f) else f for f in found)


def _leaves(described: dict[str, Any], path: Path, outer: _Shape) -> Iterator[Feature]:
    """Takes either form of the file: a Feature message as JSON, or the older type and content."""
    kind = (described.get("pythonClassName") or described["type"]).rpartition(".")[2]
    content = next((value for value in described.values() if isinstance(value, dict)), {})
    if "json" in content:
        content = json.loads(content["json"])
    shape = content.get("shape", ())
    shape = tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))
    dtype, encoding = content.get("dtype", "string"), content.get("encoding") or "none"
    dtype = "string" if dtype in ("object", "str") else dtype
    if kind == "FeaturesDict":
        is_message = "type" not in described or "proto_cls" in described
        for name, inner in (content.get("features", {}) if is_message else content).items():
            yield from _leaves(inner, (*path, name), outer)
    elif kind in ("Sequence", "Dataset"):
        yield from _leaves(content["feature"], path, (*outer, _size(content.get("length"))))
    elif kind == "Translation":
        yield from (Feature((*path, language), outer) for language in content["languages"])
    elif kind == "TranslationVariableLanguages":
        yield from (Feature((*path, key), (*outer, None)) for key in ("language", "translation"))
    elif kind in _FIXED and not content.get("use_encoder"):
        yield Feature(path, outer, *_FIXED[kind])
    elif kind in _IMAGES:
        yield Feature(path, outer, dtype, shape, "image")
    elif kind == "Video":
        yield Feature(path, (*outer, shape[0]), content.get("dtype", "uint8"), shape[1:], "image")
    elif kind in ("Tensor", "Scalar") or (kind == "Audio" and not content.get("lazyDecode")):
        yield Feature(path, outer, dtype, shape, encoding.lower(), bool(content.get("optional")))
    else:
        yield Feature(path, (*outer, None), "float32", unreadable=kind)


def _size(stated: Any) -> int | None:
    return None if stated is None or int(stated) < 0 else int(stated)


class _TfdsReader(ExampleReader):
    extensions: ClassVar[Any] = ()

    def check_first_record(self, file: File, records: pa.LargeBinaryArray) -> None:
        """The folder describes the records."""

    def _use(self, first: File, types: Object) -> None:
        super()._use(first, types)
        used = {field.path for field in fields_in(types)}
        features = features_in(os.path.dirname(first.path), self.options)
        self._features = [feature for feature in features if feature.path in used]

    def arrays(self, records: pa.LargeBinaryArray, types: Object) -> None:
        return None

    def example(self, record: bytes) -> dict[str, Any] | Exception:
        (proto,) = self.unframed(pa.array([record], pa.large_binary()))
        if isinstance(proto, Exception):
            return proto
        try:
            stored = tf.train.Example.FromString(proto).features.feature
        except DecodeError:
            return ValueError("this is not a tf.train.Example.")
        values = []
        for feature in self._features:
            try:
                values.append((feature.path, _value(feature, stored)))
            except (ValueError, TypeError, zlib.error, tf.errors.InvalidArgumentError) as error:
                return ValueError(f"{feature.field.name!r} does not match {FEATURES} ({error}).")
        return nested(values)


@Registry.register("formats.tfds_tfrecord")
class TfdsTFRecordReader(_TfdsReader, TFRecordReader):
    pass


@Registry.register("formats.tfds_array_record")
class TfdsArrayRecordReader(_TfdsReader, ArrayRecordReader):
    pass


def _value(feature: Feature, stored: Any) -> Any:
    """Returns an array, or nested lists of arrays."""
    key, outer = "/".join(feature.path), feature.outer
    dtype, shape = feature.field.numpy_dtype, feature.shape
    has_shapes = feature.encoding in ("bytes", "zlib") and shape.count(None) > 1
    values_key = f"{key}/value" if has_shapes else key

    def flat(name: str, dtype: Any) -> np.ndarray:
        return _flat(stored, f"{name}/ragged_flat_values" if outer[1:] else name, np.dtype(dtype))

    items: Any
    if feature.encoding == "none":
        items = flat(key, dtype)
        if feature.is_optional and not len(items) and None not in outer + shape:
            items = np.full(outer + shape, _absent(dtype), dtype)
        if not outer[1:]:
            return items.reshape(_for_reshape(outer + shape))
        items = items.reshape(-1, *shape)
    else:
        strings = flat(values_key, object)
        if has_shapes:
            shapes = flat(f"{key}/shape", int).reshape(len(strings), len(shape)).tolist()
        else:
            shapes = [_for_reshape(shape)] * len(strings)
        items = [_decoded(feature, *item) for item in zip(strings, shapes)]
        if not outer:
            (items,) = items
    for axis in reversed(range(len(outer) - 1)):
        lengths = _flat(stored, f"{values_key}/ragged_row_lengths_{axis}", np.dtype(int))
        if lengths.sum() != len(items):
            raise ValueError("the lengths of its sequences do not add up")
        items = [items[end - length : end] for length, end in zip(lengths, np.cumsum(lengths))]
    return items


def _flat(stored: Any, key: str, dtype: np.dtype) -> np.ndarray:
    kind = {"O": "bytes_list", "f": "float_list", "V": "float_list"}.get(dtype.kind, "int64_list")
    if key not in stored:
        return np.zeros(0, dtype)
    if stored[key].WhichOneof("kind") not in (kind, None):
        raise ValueError(f"it is stored as a {stored[key].WhichOneof('kind')}")
    wide = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}[kind]
    return np.array(getattr(stored[key], kind).value[:], wide).astype(dtype, copy=False)


def _for_reshape(shape: _Shape) -> list[int]:
    return [-1 if size is None else size for size in shape]


def _absent(dtype: np.dtype) -> Any:
    """What TFDS gives for an optional feature that an example lacks."""
    if dtype.kind in "Ob":
        return b"" if dtype.kind == "O" else False
    return (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).min


def _decoded(feature: Feature, data: bytes, shape: list[int]) -> np.ndarray:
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
