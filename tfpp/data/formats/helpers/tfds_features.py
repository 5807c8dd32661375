"""Reads features.json, in which a TFDS folder describes its features."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfpp.data.files.file import read_whole
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.fields import Field, Path
from tfpp_registry import ConfigError

FEATURES = "features.json"

Shape = tuple[Any, ...]
_IMAGE_CLASSES = ("Image", "LabeledImage")
# The dtype and shape of the classes whose descriptions do not state them.
_IMPLIED_TYPES = {
    "Text": ("string", ()),
    "ClassLabel": ("int64", ()),
    "BBoxFeature": ("float32", (4,)),
}


class TfdsFeature(NamedTuple):
    """One feature that holds values, as opposed to a dict or a sequence of other features.

    Attributes:
        path: Its key at each level of dicts.
        outer_shape: The lengths of the sequences around it, with None where they vary.
        dtype, shape: Those of each item in the innermost sequence.
        encoding: How each item is stored as one string: "image", "bytes", "zlib" or "none".
        is_optional: Whether an example may lack it.
        unknown_class: The name of its class, if tfpp cannot read that class.
    """

    path: Path
    outer_shape: Shape
    dtype: str = "string"
    shape: Shape = ()
    encoding: str = "none"
    is_optional: bool = False
    unknown_class: str | None = None

    @property
    def field(self) -> Field:
        return Field(self.path, self.dtype, self.outer_shape + self.shape)


def read_features(folder: str, options: ReadOptions) -> list[TfdsFeature]:
    """Returns a folder's features by their paths. An image that stays encoded is a string."""
    path = os.path.join(folder, FEATURES)
    try:
        found = list(_iter_features(json.loads(read_whole(path)), (), ()))
    except ConfigError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} does not describe features as TFDS does ({error!r}).") from None

    def stays_encoded(feature: TfdsFeature) -> bool:
        skipped = options.skip_decode
        return feature.encoding == "image" and (skipped is None or feature.path[0] in skipped)

    return sorted(TfdsFeature(f.path, f.outer_shape) if stays_encoded(f) else f for f in found)


def _iter_features(
    described: dict[str, Any], path: Path, outer_shape: Shape
) -> Iterator[TfdsFeature]:
    """Takes either form of the file: a Feature message as JSON, or the older type and content."""
    kind = (described.get("pythonClassName") or described["type"]).rpartition(".")[2]
    content = next((value for value in described.values() if isinstance(value, dict)), {})
    if "json" in content:
        content = json.loads(content["json"])
    shape = content.get("shape", ())
    shape = tuple(
        map(_parse_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape)
    )
    dtype, encoding = content.get("dtype", "string"), content.get("encoding") or "none"
    dtype = "string" if dtype in ("object", "str") else dtype
    if kind == "FeaturesDict":
        is_message = "type" not in described or "proto_cls" in described
        for name, inner in (content.get("features", {}) if is_message else content).items():
            yield from _iter_features(inner, (*path, name), outer_shape)
    elif kind in ("Sequence", "Dataset"):
        yield from _iter_features(
            content["feature"], path, (*outer_shape, _parse_size(content.get("length")))
        )
    elif kind == "Translation":
        yield from (
            TfdsFeature((*path, language), outer_shape) for language in content["languages"]
        )
    elif kind == "TranslationVariableLanguages":
        yield from (
            TfdsFeature((*path, key), (*outer_shape, None)) for key in ("language", "translation")
        )
    elif kind in _IMPLIED_TYPES and not content.get("use_encoder"):
        yield TfdsFeature(path, outer_shape, *_IMPLIED_TYPES[kind])
    elif kind in _IMAGE_CLASSES:
        yield TfdsFeature(path, outer_shape, dtype, shape, "image")
    elif kind == "Video":
        yield TfdsFeature(
            path, (*outer_shape, shape[0]), content.get("dtype", "uint8"), shape[1:], "image"
        )
    elif kind in ("Tensor", "Scalar") or (kind == "Audio" and not content.get("lazyDecode")):
        yield TfdsFeature(
            path, outer_shape, dtype, shape, encoding.lower(), bool(content.get("optional"))
        )
    else:
        yield TfdsFeature(path, (*outer_shape, None), "float32", unknown_class=kind)


def _parse_size(stated: Any) -> int | None:
    return None if stated is None or int(stated) < 0 else int(stated)
