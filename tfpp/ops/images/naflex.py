"""big_vision's ops for NaFlex, which keeps an image's aspect ratio within a budget of patches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import checked, require
from tfpp.graph.tensors import dimensions
from tfpp.op import Features, check_flags, check_int
from tfpp.ops.images.pixels import image_op, pixels_of, sides_of
from tfpp_registry import ConfigError

_LARGEST_SCALE = 100.0


@image_op
def resize_to_sequence(
    patch_size: int, max_sequence_len: int, divisible_by_patch: bool = True, eps: float = 1e-5
) -> Callable[[Any], tf.Tensor]:
    """Scales an image to the largest size that has at most `max_sequence_len` patches.

    With `divisible_by_patch` each side is rounded up to whole patches. `eps` is the precision of
    the scale. The result is float32, in the range that the image had.
    """
    fitting_size = _size_finder(patch_size, max_sequence_len, divisible_by_patch, eps)

    def resized(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        result = tf.image.resize(image, fitting_size(tf.shape(image)[:2]), antialias=True)
        return tf.ensure_shape(result, [None, None, 3])

    return resized


@image_op
def central_crop_to_sequence(
    patch_size: int, max_sequence_len: int, divisible_by_patch: bool = True, eps: float = 1e-5
) -> Callable[[Any], tf.Tensor]:
    """Crops the middle of an image to the size that `resize_to_sequence` would give it."""
    fitting_size = _size_finder(patch_size, max_sequence_len, divisible_by_patch, eps)

    def cropped(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        size = fitting_size(tf.shape(image)[:2])
        slack = tf.shape(image)[:2] - size
        message = "central_crop_to_sequence: an image is smaller than the crop. Resize it first."
        top, left = tf.unstack(checked(slack, slack >= 0, message) // 2)
        return tf.ensure_shape(image[top : top + size[0], left : left + size[1]], [None, None, 3])

    return cropped


@image_op
def patchify(patch_size: int | Sequence[int]) -> Callable[[Any], Features]:
    """Cuts an image into a dict of its flattened `patches`, their `yidx` and `xidx`, and `type`.

    `type` is 1 for each patch, so that it is 0 on any padding that is added later. Pixels beyond
    the last whole patch are left out.
    """
    height, width = sides_of("patch_size", patch_size)

    def patches(image: Any) -> Features:
        image = pixels_of(image)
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

    return patches


def _size_finder(
    patch: int, most_patches: int, is_divisible: bool, eps: float
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function that bisects for the largest scale, in float32 as big_vision does."""
    check_int("patch_size", patch, minimum=1)
    check_int("max_sequence_len", most_patches, minimum=1)
    check_flags(divisible_by_patch=is_divisible)
    # A float32 near the largest scale has no neighbour nearer than this, so the search never ends.
    if not isinstance(eps, float) or not 8e-6 <= eps < 1:
        raise ConfigError(f"eps must be from 8e-6 up to 1, not {eps!r}.")

    def fitting_size(old_size: tf.Tensor) -> tf.Tensor:
        def size_at(scale: tf.Tensor) -> tf.Tensor:
            size = tf.cast(old_size, tf.float32) * scale
            size = tf.math.ceil(size / patch) * patch if is_divisible else size
            return tf.cast(tf.maximum(size, patch), tf.int32)

        def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            middle = (low + high) / 2
            fits = tf.reduce_prod(size_at(middle) / patch) <= most_patches
            return tf.where(fits, middle, low), tf.where(fits, high, middle)

        bounds = (tf.constant(eps / 10), tf.constant(_LARGEST_SCALE))
        scale, _ = tf.while_loop(lambda low, high: high - low >= eps, halve, bounds)
        message = f"an image is too large to fit into {most_patches} patches."
        return size_at(require(scale > eps, [message], scale))

    return fitting_size
