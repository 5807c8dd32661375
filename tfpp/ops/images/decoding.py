"""From a file's bytes to uint8 pixels: as TensorFlow decodes them, or exactly as Pillow does.

The first needs only graph ops, so it reads the sizes in the headers without the kernel.
"""

from __future__ import annotations

import functools
from typing import Callable

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.ops.images import transparent_color
from tfpp.ops.images.headers import NOT_AN_IMAGE, checked_headers, within_limit
from tfpp.tokenizers.engines import native

_RAISE_LIMIT = "Scale it down first, or raise max_pixels"


def is_jpeg(file: tf.Tensor) -> tf.Tensor:
    return _has(file, 0, b"\xff\xd8\xff")


def jpeg_shape(file: tf.Tensor, max_pixels: int) -> tf.Tensor:
    """Returns the height, width and channels, or fails if there are too many pixels."""
    size = within_limit(tf.io.extract_jpeg_shape(file)[:2], max_pixels, _RAISE_LIMIT)
    return tf.concat([size, [3]], 0)


def decode_jpeg(file: tf.Tensor, channels: int, precise: bool, max_pixels: int) -> tf.Tensor:
    with tf.control_dependencies([jpeg_shape(file, max_pixels)]):
        return tf.io.decode_jpeg(file, channels, dct_method="INTEGER_ACCURATE" if precise else "")


def decode_other(file: tf.Tensor, channels: int, max_pixels: int) -> tf.Tensor:
    """Decodes any format but JPEG. With 0 channels it gives as many as the file has."""
    head = tf.io.decode_raw(file, tf.uint8, fixed_length=32)

    def number(at: int, size: int, step: int = 1) -> tf.Tensor:
        return tf.reduce_sum(
            tf.cast(head[at : at + size], tf.int64) * [256**place for place in range(size)][::step]
        )

    lossless = number(21, 4)
    # A mark, its place, and the height and width that such a file states.
    kinds = [
        (b"\x89PNG", 0, number(20, 4, -1), number(16, 4, -1)),
        (b"GIF8", 0, number(8, 2), number(6, 2)),
        (b"BM", 0, tf.minimum(number(22, 4), 2**32 - number(22, 4)), number(18, 4)),
        (b"WEBPVP8 ", 8, number(28, 2) % 2**14, number(26, 2) % 2**14),
        (b"WEBPVP8L", 8, lossless // 2**14 % 2**14 + 1, lossless % 2**14 + 1),
        (b"WEBPVP8X", 8, number(27, 3) + 1, number(24, 3) + 1),
    ]
    matches = tf.stack([_has(file, at, mark) for mark, at, *_ in kinds])
    # TensorFlow may know more formats, but nothing here could tell their size.
    matches = require(tf.reduce_any(matches), [NOT_AN_IMAGE], matches)
    sizes = tf.where(matches[:, None], tf.stack([kind[2:] for kind in kinds]), 0)
    sizes = within_limit(tf.minimum(sizes, 2**31), max_pixels, _RAISE_LIMIT)
    with tf.control_dependencies([sizes]):
        file = tf.identity(file)

    def plain(channels: int = channels) -> tf.Tensor:
        return tf.io.decode_image(file, channels, expand_animations=False)

    def indexed_bmp() -> tf.Tensor:
        """TensorFlow takes the indices for shades of grey."""
        entries = tf.strings.substr(file, 14 + number(14, 4), tf.constant(1024, tf.int64))
        palette = tf.reshape(tf.io.decode_raw(entries, tf.uint8, fixed_length=1024), [256, 4])
        indices = plain(0)
        image = tf.gather(palette[:, 2::-1], tf.cast(indices[..., 0], tf.int32))
        if channels:
            return _with_channels(image, channels)
        return tf.cond(tf.reduce_all(image == indices), lambda: indices, lambda: image)

    branches = [
        (matches[2] & (number(28, 2) == 8), indexed_bmp),
        # TensorFlow decodes these two only to the channels that the file has.
        (matches[1] | tf.reduce_any(matches[3:]), lambda: _with_channels(plain(0), channels)),
    ]
    return tf.case(branches, plain)


def _has(file: tf.Tensor, at: int, mark: bytes) -> tf.Tensor:
    return tf.strings.substr(file, tf.minimum(at, tf.strings.length(file)), len(mark)) == mark


def _with_channels(image: tf.Tensor, channels: int) -> tf.Tensor:
    """Converts RGB or RGBA."""
    if channels == 1:
        return tf.image.rgb_to_grayscale(image[..., :3])
    if channels == 4:
        return tf.pad(image, [[0, 0], [0, 0], [0, 1]], constant_values=255)[..., :4]
    return image[..., :3] if channels else image


def turned_upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Undoes an EXIF orientation."""

    # tf.transpose would make oneDNN log an error about uint8 on many processors.
    def turned() -> tf.Tensor:
        height, width, channels = tf.unstack(tf.shape(image), 3)
        # For each orientation: whether to mirror the rows and the columns, and then swap them.
        ways = [
            [0, 0, 0],
            [0, 1, 0],
            [1, 1, 0],
            [1, 0, 0],
            [0, 0, 1],
            [1, 0, 1],
            [1, 1, 1],
            [0, 1, 1],
        ]
        way = tf.gather(ways, orientation - 1) > 0
        rows, columns = (
            tf.where(way[axis], tf.range(size)[::-1], tf.range(size))
            for axis, size in enumerate([height, width])
        )
        outer, inner = tf.cond(
            way[2], lambda: (columns, rows * width), lambda: (rows * width, columns)
        )
        return tf.gather(tf.reshape(image, [-1, channels]), outer[:, None] + inner)

    return tf.cond(orientation == 1, lambda: image, turned)


def decode_as_pillow(
    file: tf.Tensor, on_white: bool = False, whitens_transparent_color: bool = False
) -> tf.Tensor:
    """Gives the pixels of `ImageOps.exif_transpose(Image.open(file)).convert("RGB")`.

    Args:
        file: The bytes of one image file.
        on_white: Whether to lay the image over a white background. Otherwise its alpha is ignored.
        whitens_transparent_color: Whether to whiten the one colour that a PNG or a GIF may declare
            to be transparent. `on_white` overrules it.
    """
    header = checked_headers(file)

    def to_rgb(rgba: tf.Tensor) -> tf.Tensor:
        return _over_white(rgba) if on_white else rgba[..., :3]

    def whiten(image: tf.Tensor, find_color: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        return tf.cond(header.has_alpha, lambda: _whiten(image, find_color(file)), lambda: image)

    def deep_grey_png() -> tf.Tensor:
        # Pillow clips such values instead of scaling them, and its conversion to RGB makes their
        # transparent colour ineffective.
        grey = tf.minimum(tf.cast(tf.io.decode_png(file, 1, tf.uint16), tf.int32), 255)
        image = tf.tile(tf.cast(grey, tf.uint8), [1, 1, 3])
        return whiten(image, transparent_color.in_png) if on_white else image

    def other_png() -> tf.Tensor:
        rgb = functools.partial(tf.io.decode_png, file, 3)
        if on_white:
            return tf.cond(header.has_alpha, lambda: to_rgb(tf.io.decode_png(file, 4)), rgb)
        return whiten(rgb(), transparent_color.in_png) if whitens_transparent_color else rgb()

    def png() -> tf.Tensor:
        return tf.cond(header.is_deep_grey, deep_grey_png, other_png)

    def webp() -> tf.Tensor:
        return to_rgb(_with_channels(tf.io.decode_image(file, expand_animations=False), 4))

    def bitmap() -> tf.Tensor:
        return to_rgb(native.ops().tfpp_decode_bitmap(file))

    def gif() -> tf.Tensor:
        whitens = whitens_transparent_color and not on_white
        return whiten(bitmap(), transparent_color.in_gif) if whitens else bitmap()

    jpeg = functools.partial(tf.io.decode_jpeg, file, 3, dct_method="INTEGER_ACCURATE")
    image = tf.switch_case(header.format - 1, [jpeg, png, webp, gif, bitmap])
    return tf.ensure_shape(turned_upright(image, header.orientation), [None, None, 3])


def _whiten(image: tf.Tensor, color: tf.Tensor) -> tf.Tensor:
    def whitened() -> tf.Tensor:
        has_color = tf.reduce_all(image == tf.cast(color, tf.uint8), -1, keepdims=True)
        return tf.where(has_color, tf.constant(255, tf.uint8), image)

    return tf.cond(color[0] >= 0, whitened, lambda: image)


def _over_white(rgba: tf.Tensor) -> tf.Tensor:
    values = tf.cast(rgba, tf.int32)
    color, alpha = values[..., :3], values[..., 3:]
    return tf.cast((color * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)
