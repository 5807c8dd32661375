"""big_vision's ops that resize an image."""

from __future__ import annotations

import platform
from typing import Any, Callable

import tensorflow as tf

from tfpp.op import check_choice, check_flags, check_int
from tfpp.ops.images.engine import get_kernel_ops
from tfpp.ops.images.single_image import ImageFunction, Size, image_op, parse_size, to_pixels

_METHODS = tuple("bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic".split())


@image_op
def resize(size: Size, method: str = "bilinear", antialias: bool = False) -> ImageFunction:
    """Resizes an image to a fixed size, whatever its aspect ratio.

    `resize(224)` gives 224×224 pixels, and `resize([224, 320])` 224×320. The dtype stays the same.

    Args:
        size: The new [height, width], or one number for a square.
        method: The name of one of `tf.image.resize`'s methods, such as "bilinear", "bicubic",
            "area" or "nearest".
        antialias: Whether to smooth the image when it shrinks.
    """
    sides, resize_image = parse_size("size", size), make_resizer(method, antialias)
    return lambda image: resize_image(to_pixels(image, ranks=(3, 4)), sides)


@image_op
def resize_small(smaller_size: int, method: str = "area", antialias: bool = False) -> ImageFunction:
    """Scales an image so that its shorter side has a given length.

    `resize_small(20)` turns an image of 40×60 into one of 20×30.

    Args:
        smaller_size: The new length of the shorter side.
        method, antialias: As in `resize`.
    """
    check_int("smaller_size", smaller_size, minimum=1)
    return _make_scaler(smaller_size, tf.reduce_min, method, antialias)


@image_op
def resize_long(longer_size: int, method: str = "area", antialias: bool = True) -> ImageFunction:
    """Scales an image so that its longer side has a given length.

    `resize_long(30)` turns an image of 40×60 into one of 20×30.

    Args:
        longer_size: The new length of the longer side.
        method, antialias: As in `resize`.
    """
    check_int("longer_size", longer_size, minimum=1)
    return _make_scaler(longer_size, tf.reduce_max, method, antialias)


def make_resizer(method: str, antialias: bool) -> Callable[[tf.Tensor, Any], tf.Tensor]:
    """Returns a function of an image and its new size that gives `tf.image.resize`'s pixels."""
    check_choice("method", method, _METHODS)
    check_flags(antialias=antialias)
    # The kernel's result is the same only on x86. Elsewhere TensorFlow may fuse a multiplication
    # and an addition, and so round differently.
    is_x86 = platform.machine() == "x86_64"
    kernel = (
        get_kernel_ops() if is_x86 and method in ("bilinear", "area") and not antialias else None
    )

    def resize_image(image: tf.Tensor, sides: Any) -> tf.Tensor:
        if kernel and image.dtype == tf.uint8 and image.shape.rank == 3 and image.shape[2] == 3:
            size = tf.convert_to_tensor(sides)
            result = kernel.tfpp_resize(image, size, size, by_area=method == "area")
            result.set_shape([*(sides if isinstance(sides, list) else [None, None]), 3])
            return result
        result = tf.image.resize(image, sides, method, antialias=antialias)
        # Some methods overshoot, which an integer would wrap around.
        return tf.cast(tf.clip_by_value(result, image.dtype.min, image.dtype.max), image.dtype)

    return resize_image


def _make_scaler(
    size: int, which_side: ImageFunction, method: str, antialias: bool
) -> ImageFunction:
    resize_image = make_resizer(method, antialias)

    def scale_image(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        new_sides = tf.cast(tf.round(sides * (size / which_side(sides))), tf.int32)
        return resize_image(image, tf.maximum(new_sides, 1))

    return scale_image
