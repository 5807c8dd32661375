"""big_vision's op `decode`, which uses TensorFlow's own decoders.

It must work under the portable engine, so it reads the size in a file's header with graph ops.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.op import check_choice, check_flags, check_int
from tfpp.ops.images.engine import require_kernel
from tfpp.ops.images.headers import (
    MAX_PIXELS,
    NOT_AN_IMAGE,
    check_pixel_count,
    read_headers,
    to_single_file,
)
from tfpp.ops.images.pillow_decoding import turn_upright
from tfpp.ops.images.single_image import ImageFunction, image_op

_RAISE_LIMIT = "Scale it down first, or raise max_pixels"


@image_op
def decode(
    channels: int = 3, precise: bool = False, *, upright: bool = False, max_pixels: int = MAX_PIXELS
) -> ImageFunction:
    """Decodes an image file's bytes to uint8 pixels of the shape [height, width, channels].

    The file may be a JPEG, PNG, WebP, BMP or GIF. An animation gives its first frame.

        decode|resize(224)|value_range(-1, 1)

    This gives float32 [224, 224, 3], as in big_vision. For a pretrained model of transformers, use
    `process_image` instead, because these ops give other pixels than its processor.

    Args:
        channels: 1 for grey, 3 for RGB, 4 for RGBA, or 0 for as many as the file has.
        precise: Whether to decode JPEG with the slower, exact transform, as Pillow and OpenCV do.
        upright: Whether to turn a photograph as its EXIF orientation says. big_vision does not.
        max_pixels: The most pixels that an image may have. A larger one is an error, which is found
            from its header before any memory is spent on it.
    """
    check_choice("channels", channels, (None, 0, 1, 3, 4))
    check_flags(precise=precise, upright=upright)
    check_int("max_pixels", max_pixels, minimum=1)
    if upright:
        require_kernel("upright=True")

    def decode_file(file: Any) -> tf.Tensor:
        file = to_single_file(file)
        image = tf.cond(
            is_jpeg(file),
            lambda: _decode_jpeg(file, channels or 0, precise, max_pixels),
            lambda: decode_other(file, channels or 0, max_pixels),
        )
        if upright:
            image = turn_upright(image, read_headers(file).orientation)
        return tf.ensure_shape(image, [None, None, channels or None])

    return decode_file


def is_jpeg(file: tf.Tensor) -> tf.Tensor:
    return _has_mark(file, 0, b"\xff\xd8\xff")


def read_jpeg_shape(file: tf.Tensor, max_pixels: int) -> tf.Tensor:
    """Returns the height, width and channels, or fails if there are too many pixels."""
    size = check_pixel_count(tf.io.extract_jpeg_shape(file)[:2], max_pixels, _RAISE_LIMIT)
    return tf.concat([size, [3]], 0)


def _decode_jpeg(file: tf.Tensor, channels: int, precise: bool, max_pixels: int) -> tf.Tensor:
    with tf.control_dependencies([read_jpeg_shape(file, max_pixels)]):
        return tf.io.decode_jpeg(file, channels, dct_method="INTEGER_ACCURATE" if precise else "")


def decode_other(file: tf.Tensor, channels: int, max_pixels: int) -> tf.Tensor:
    """Decodes any format but JPEG. With 0 channels it gives as many as the file has."""
    head = tf.cast(tf.io.decode_raw(file, tf.uint8, fixed_length=32), tf.int64)

    def read_number(start: int, size: int, *, big_endian: bool = False) -> tf.Tensor:
        weights = sorted((256**place for place in range(size)), reverse=big_endian)
        return tf.reduce_sum(head[start : start + size] * weights)

    lossless = read_number(21, 4)
    bmp_height = read_number(22, 4)  # It is negative if the rows run from the top down.
    # For each format: the bytes that mark it, their offset, and the height and width in its header.
    kinds = [
        (b"\x89PNG", 0, read_number(20, 4, big_endian=True), read_number(16, 4, big_endian=True)),
        (b"GIF8", 0, read_number(8, 2), read_number(6, 2)),
        (b"BM", 0, tf.minimum(bmp_height, 2**32 - bmp_height), read_number(18, 4)),
        (b"WEBPVP8 ", 8, read_number(28, 2) % 2**14, read_number(26, 2) % 2**14),
        (b"WEBPVP8L", 8, lossless // 2**14 % 2**14 + 1, lossless % 2**14 + 1),
        (b"WEBPVP8X", 8, read_number(27, 3) + 1, read_number(24, 3) + 1),
    ]
    matches = tf.stack([_has_mark(file, at, mark) for mark, at, *_ in kinds])
    # TensorFlow may know more formats, but nothing here could tell their size.
    matches = require(tf.reduce_any(matches), [NOT_AN_IMAGE], matches)
    sizes = tf.where(matches[:, None], tf.stack([kind[2:] for kind in kinds]), 0)
    sizes = check_pixel_count(tf.minimum(sizes, 2**31), max_pixels, _RAISE_LIMIT)
    with tf.control_dependencies([sizes]):
        file = tf.identity(file)

    def decode_plainly(channels: int = channels) -> tf.Tensor:
        return tf.io.decode_image(file, channels, expand_animations=False)

    def decode_indexed_bmp() -> tf.Tensor:
        """Applies the palette. TensorFlow ignores it, and takes the indices for shades of grey."""
        entries = tf.strings.substr(file, 14 + read_number(14, 4), tf.constant(1024, tf.int64))
        palette = tf.reshape(tf.io.decode_raw(entries, tf.uint8, fixed_length=1024), [256, 4])
        indices = decode_plainly(0)
        image = tf.gather(palette[:, 2::-1], tf.cast(indices[..., 0], tf.int32))
        if channels:
            return _convert_channels(image, channels)
        return tf.cond(tf.reduce_all(image == indices), lambda: indices, lambda: image)

    _, is_gif, is_bmp, *is_webp = tf.unstack(matches, len(kinds))
    branches = [
        (is_bmp & (read_number(28, 2) == 8), decode_indexed_bmp),
        # TensorFlow decodes these two only to the channels that the file has.
        (is_gif | tf.reduce_any(is_webp), lambda: _convert_channels(decode_plainly(0), channels)),
    ]
    return tf.case(branches, decode_plainly)


def _has_mark(file: tf.Tensor, at: int, mark: bytes) -> tf.Tensor:
    return tf.strings.substr(file, tf.minimum(at, tf.strings.length(file)), len(mark)) == mark


def _convert_channels(image: tf.Tensor, channels: int) -> tf.Tensor:
    """Converts an RGB or RGBA image to a number of channels. 0 leaves it as it is."""
    if channels == 1:
        return tf.image.rgb_to_grayscale(image[..., :3])
    if channels == 4:
        return tf.pad(image, [[0, 0], [0, 0], [0, 1]], constant_values=255)[..., :4]
    return image[..., :3] if channels else image
