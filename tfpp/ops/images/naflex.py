"""big_vision's ops for NaFlex, which keeps an image's aspect ratio within a budget of patches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import require, require_all
from tfpp.graph.tensors import dimensions
from tfpp.op import Features, check_flags, check_int
from tfpp.ops.images.single_image import image_op, parse_size, to_pixels
from tfpp_registry import ConfigError

_LARGEST_SCALE = 100.0


@image_op
def resize_to_sequence(
    patch_size: int, max_sequence_len: int, divisible_by_patch: bool = True, eps: float = 1e-5
) -> Callable[[Any], tf.Tensor]:
    """Scales an image to the largest size that fits a number of patches, as NaFlex models want.

    `resize_to_sequence(16, 24)` turns an image of 40×60 into one of 64×96, which has 4×6 patches.
    The result is float32, in the range that the image had.

    Args:
        patch_size: The side of a square patch, in pixels.
        max_sequence_len: The most patches that the result may have.
        divisible_by_patch: Whether to round each side up to whole patches.
        eps: The precision to which the scale is searched for.
    """
    find_size = _make_size_finder(patch_size, max_sequence_len, divisible_by_patch, eps)

    def resize_image(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        result = tf.image.resize(image, find_size(tf.shape(image)[:2]), antialias=True)
        return tf.ensure_shape(result, [None, None, 3])

    return resize_image


@image_op
def central_crop_to_sequence(
    patch_size: int, max_sequence_len: int, divisible_by_patch: bool = True, eps: float = 1e-5
) -> Callable[[Any], tf.Tensor]:
    """Crops the middle of an image to the size that `resize_to_sequence` would give it.

    `central_crop_to_sequence(4, 24)` takes 16×24 pixels from an image of 40×60. An image that is
    smaller than the crop is an error.

    Args:
        patch_size, max_sequence_len, divisible_by_patch, eps: As in `resize_to_sequence`.
    """
    find_size = _make_size_finder(patch_size, max_sequence_len, divisible_by_patch, eps)

    def crop_image(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        size = find_size(tf.shape(image)[:2])
        slack = tf.shape(image)[:2] - size
        message = "central_crop_to_sequence: an image is smaller than the crop. Resize it first."
        top, left = tf.unstack(require_all(slack, slack >= 0, message) // 2)
        return tf.ensure_shape(image[top : top + size[0], left : left + size[1]], [None, None, 3])

    return crop_image


@image_op
def patchify(patch_size: int | Sequence[int]) -> Callable[[Any], Features]:
    """Cuts an image into a sequence of flattened patches, with the position of each.

    The result is a dict. For an RGB image of 40×60, `patchify(20)` gives `patches` of the shape
    [6, 1200], their rows `yidx` of [0, 0, 0, 1, 1, 1], and their columns `xidx` of
    [0, 1, 2, 0, 1, 2]. `type` is 1 for each patch, so that it is 0 on any padding that is added
    later. Pixels beyond the last whole patch are left out.

    Args:
        patch_size: A patch's [height, width], or one number for a square.
    """
    height, width = parse_size("patch_size", patch_size)

    def cut_into_patches(image: Any) -> Features:
        image = to_pixels(image)
        old_height, old_width, channels = dimensions(image)
        rows, columns = old_height // height, old_width // width
        # With a patch's width and channels as one axis, the transpose moves long runs.
        grid = tf.reshape(
            image[: rows * height, : columns * width], [rows, height, columns, width * channels]
        )
        shape = [rows * columns, height * width * channels]
        places = tf.range(rows * columns)
        return {
            "patches": tf.reshape(tf.transpose(grid, [0, 2, 1, 3]), shape),
            "yidx": places // columns,
            "xidx": places % columns,
            "type": tf.ones_like(places),
        }

    return cut_into_patches


def _make_size_finder(
    patch: int, max_patches: int, is_divisible: bool, eps: float
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function that bisects for the largest scale, in float32 as big_vision does."""
    check_int("patch_size", patch, minimum=1)
    check_int("max_sequence_len", max_patches, minimum=1)
    check_flags(divisible_by_patch=is_divisible)
    # With a smaller eps the search might never end: float32s near the largest scale are that far
    # apart.
    if not isinstance(eps, float) or not 8e-6 <= eps < 1:
        raise ConfigError(f"eps must be from 8e-6 up to 1, not {eps!r}.")

    def find_size(old_size: tf.Tensor) -> tf.Tensor:
        def size_at(scale: tf.Tensor) -> tf.Tensor:
            size = tf.cast(old_size, tf.float32) * scale
            size = tf.math.ceil(size / patch) * patch if is_divisible else size
            return tf.cast(tf.maximum(size, patch), tf.int32)

        def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            middle = (low + high) / 2
            fits = tf.reduce_prod(size_at(middle) / patch) <= max_patches
            return tf.where(fits, middle, low), tf.where(fits, high, middle)

        bounds = (tf.constant(eps / 10), tf.constant(_LARGEST_SCALE))
        scale, _ = tf.while_loop(lambda low, high: high - low >= eps, halve, bounds)
        message = f"an image is too large to fit into {max_patches} patches."
        return size_at(require(scale > eps, [message], scale))

    return find_size
