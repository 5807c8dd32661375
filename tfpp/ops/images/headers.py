"""Takes image files from features, and reads their format and size without decoding them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require, require_all
from tfpp.graph.tensors import Tensor, to_tensor
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError

# This many pixels are 256 MiB of RGB. It is also Pillow's limit against decompression bombs.
MAX_PIXELS = 2**28 // 3
# The kernel numbers the formats in this order.
FORMATS = ("unknown", "JPEG", "PNG", "WebP", "GIF", "BMP")
NOT_AN_IMAGE = (
    "a file is not a JPEG, PNG, WebP, GIF or BMP image, or its header is damaged. If the feature "
    "holds paths, put read_file before this op."
)


class Headers(NamedTuple):
    """What the headers of some files say. Each field has the files' shape, unless noted."""

    format: tf.Tensor  # an index into FORMATS
    stored_size: tf.Tensor  # with a last axis for the height and the width
    orientation: tf.Tensor  # from 1 to 8, as in EXIF
    has_alpha: tf.Tensor
    is_deep_grey: tf.Tensor  # a grey PNG of 16 bits

    @property
    def upright_size(self) -> tf.Tensor:
        is_sideways = self.orientation[..., None] > 4
        return tf.where(is_sideways, self.stored_size[..., ::-1], self.stored_size)


def read_headers(files: tf.Tensor) -> Headers:
    """Reads the headers of one file or of a vector. It needs the kernel, and never fails."""
    rows = native.ops().tfpp_image_headers(files)
    rows = tf.reshape(rows, [-1, 6] if files.shape.rank else [6])
    kind, _, _, orientation, has_alpha, is_deep_grey = tf.unstack(rows, axis=-1)
    return Headers(kind, rows[..., 1:3], orientation, has_alpha > 0, is_deep_grey > 0)


def check_files(files: tf.Tensor) -> tf.Tensor:
    """Returns one file or a vector of them, or fails if one is no image or has too many pixels."""
    headers = read_headers(files)
    sizes = require_all(headers.stored_size, headers.format > 0, NOT_AN_IMAGE)
    with tf.control_dependencies([check_pixel_count(sizes, MAX_PIXELS, "Scale it down first")]):
        return tf.identity(files)


def check_pixel_count(sizes: tf.Tensor, max_pixels: int, fix: str) -> tf.Tensor:
    """Returns heights and widths, which lie along the last axis, or fails if one is too large."""
    most = tf.reduce_max(tf.reduce_prod(tf.cast(sizes, tf.int64), -1))
    message = ["an image has ", most, f" pixels, and the limit is {max_pixels:,}. {fix}."]
    return require(most <= max_pixels, message, sizes)


def to_files(feature: Any) -> Tensor:
    """Returns a feature of image files, which may be Hugging Face's pairs of bytes and a path."""
    if isinstance(feature, Mapping):
        if "bytes" not in feature:
            raise ConfigError(f"the image must be a file's bytes, not a dict of {sorted(feature)}.")
        feature = feature["bytes"]
    files = to_tensor(feature, tf.string)
    if files.dtype != tf.string:
        raise ConfigError(
            f"the image must be a file's bytes, not {files.dtype.name} of shape {files.shape}. "
            "If it is decoded already, leave the decoding out."
        )
    return files


def to_single_file(feature: Any) -> tf.Tensor:
    file = to_files(feature)
    if file.shape.rank not in (0, None):
        raise ConfigError(
            f"the image must be the bytes of one file, not a list of shape {file.shape}. "
            "Put `choice` before this op to pick one."
        )
    return tf.ensure_shape(file, [])
