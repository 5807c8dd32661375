"""Decodes an image file to exactly the pixels that Pillow gives, as transformers opens it."""

from __future__ import annotations

import functools
from typing import Callable

import tensorflow as tf

from tfpp.ops.images import transparent_color
from tfpp.ops.images.headers import check_files, read_headers
from tfpp.tokenizers.engines import native

# For each EXIF orientation: whether to reverse the rows, to reverse the columns, and to swap them.
_UPRIGHT_STEPS = [
    [False, False, False],
    [False, True, False],
    [True, True, False],
    [True, False, False],
    [False, False, True],
    [True, False, True],
    [True, True, True],
    [False, True, True],
]


def decode_as_pillow(file: tf.Tensor) -> tf.Tensor:
    """Gives the pixels of `ImageOps.exif_transpose(Image.open(file)).convert("RGB")`."""
    return decode_checked(check_files(file))


def decode_checked(
    file: tf.Tensor, *, on_white: bool = False, whitens_color: bool = False
) -> tf.Tensor:
    """Like `decode_as_pillow`, for a file that has passed `check_files`.

    That check is apart because an Assert makes any `tf.function` around it stateful, and an
    iterator that calls a stateful function cannot be checkpointed.

    Args:
        file: The bytes of one image file.
        on_white: Whether to lay the image over a white background. Otherwise its alpha is ignored.
        whitens_color: Whether to whiten the one colour that a PNG or a GIF may declare to be
            transparent. `on_white` overrules it.
    """
    decode = _decode if tf.executing_eagerly() else _decode_in_graph
    return decode(file, on_white, whitens_color and not on_white)


def _decode(file: tf.Tensor, on_white: bool, whitens_color: bool) -> tf.Tensor:
    header = read_headers(file)

    def to_rgb(rgba: tf.Tensor) -> tf.Tensor:
        return _lay_over_white(rgba) if on_white else rgba[..., :3]

    def whiten(image: tf.Tensor, find_color: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        return tf.cond(header.has_alpha, lambda: _whiten(image, find_color(file)), lambda: image)

    def deep_grey_png() -> tf.Tensor:
        # Pillow clips such values instead of scaling them, and its conversion to RGB makes
        # their transparent colour ineffective.
        grey = tf.minimum(tf.cast(tf.io.decode_png(file, 1, tf.uint16), tf.int32), 255)
        image = tf.tile(tf.cast(grey, tf.uint8), [1, 1, 3])
        return whiten(image, transparent_color.find_in_png) if on_white else image

    def other_png() -> tf.Tensor:
        rgb = functools.partial(tf.io.decode_png, file, 3)
        if on_white:
            return tf.cond(header.has_alpha, lambda: to_rgb(tf.io.decode_png(file, 4)), rgb)
        return whiten(rgb(), transparent_color.find_in_png) if whitens_color else rgb()

    def png() -> tf.Tensor:
        return tf.cond(header.is_deep_grey, deep_grey_png, other_png)

    def webp() -> tf.Tensor:
        image = tf.io.decode_image(file, expand_animations=False)
        return to_rgb(tf.pad(image, [[0, 0], [0, 0], [0, 1]], constant_values=255)[..., :4])

    def bitmap() -> tf.Tensor:
        return to_rgb(native.ops().tfpp_decode_bitmap(file))

    def gif() -> tf.Tensor:
        return whiten(bitmap(), transparent_color.find_in_gif) if whitens_color else bitmap()

    jpeg = functools.partial(tf.io.decode_jpeg, file, 3, dct_method="INTEGER_ACCURATE")
    image = tf.switch_case(header.format - 1, [jpeg, png, webp, gif, bitmap])
    return tf.ensure_shape(turn_upright(image, header.orientation), [None, None, 3])


# The many branches are slow to trace, so all pipelines share one trace for each choice of flags.
_decode_in_graph = tf.function(_decode, autograph=False)


def turn_upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Undoes an EXIF orientation."""

    # This gathers pixels, because tf.transpose makes oneDNN log an error about uint8 on many CPUs.
    def turn() -> tf.Tensor:
        height, width, channels = tf.unstack(tf.shape(image), 3)
        flips_rows, flips_columns, swaps = tf.unstack(tf.gather(_UPRIGHT_STEPS, orientation - 1))
        rows = tf.where(flips_rows, tf.range(height)[::-1], tf.range(height)) * width
        columns = tf.where(flips_columns, tf.range(width)[::-1], tf.range(width))
        outer, inner = tf.cond(swaps, lambda: (columns, rows), lambda: (rows, columns))
        return tf.gather(tf.reshape(image, [-1, channels]), outer[:, None] + inner)

    return tf.cond(orientation == 1, lambda: image, turn)


def _whiten(image: tf.Tensor, color: tf.Tensor) -> tf.Tensor:
    def replace_color() -> tf.Tensor:
        has_color = tf.reduce_all(image == tf.cast(color, tf.uint8), -1, keepdims=True)
        return tf.where(has_color, tf.constant(255, tf.uint8), image)

    return tf.cond(color[0] >= 0, replace_color, lambda: image)


def _lay_over_white(rgba: tf.Tensor) -> tf.Tensor:
    values = tf.cast(rgba, tf.int32)
    color, alpha = values[..., :3], values[..., 3:]
    return tf.cast((color * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)
