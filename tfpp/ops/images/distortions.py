"""RandAugment's sixteen distortions of a uint8 RGB image, with exactly big_vision's pixels.

big_vision's versions have a few quirks. Released models were trained with them, so they are kept,
and marked below. The portable engine uses these graph ops, and the kernel gives the same bytes.
"""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import eagerly

_GREY = 128
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / np.float32(13)


class RandomChoices(NamedTuple):
    """The random choices that a distortion may use."""

    sign: tf.Tensor  # float32, 1 or -1
    point: tf.Tensor  # int32 [2], the row and column of a pixel


Distortion = Callable[[tf.Tensor, RandomChoices], tf.Tensor]


class Strength(NamedTuple):
    """How far the distortions go at one magnitude, under the names of the kernel's attributes."""

    factor: float  # For colour, contrast, brightness and sharpness. 1 changes nothing.
    shear: float
    shift: float  # In pixels.
    cos: float  # Of the angle of rotation.
    sin: float
    threshold: int  # Solarize inverts the values from here up.
    kept_bits: int  # Posterize's bit mask.
    reach: int  # Half the side of a cutout.
    addend: int  # What solarize_add adds to dark values.


def compute_strength(magnitude: float) -> Strength:
    level = magnitude / 10
    with eagerly():
        radians = tf.constant(level * 30) * (math.pi / 180)
        cos, sin = float(tf.cos(radians)), float(tf.sin(radians))
    return Strength(
        factor=level * 1.8 + 0.1,
        shear=level * 0.3,
        shift=level * 100,
        cos=cos,
        sin=sin,
        # A quirk: these two wrap around as uint8. At magnitude 10, solarize inverts every pixel.
        threshold=int(level * 256) % 256,
        kept_bits=256 - 2 ** min((8 - int(level * 4)) % 256, 7),
        reach=int(level * 40),
        addend=int(level * 110),
    )


def distortions(magnitude: float) -> dict[str, Distortion]:
    """Returns the distortions by name, in the order in which the kernel numbers them."""
    factor, shear, shift, cos, sin, threshold, kept_bits, reach, addend = compute_strength(
        magnitude
    )

    def blend_from(base: Callable[[tf.Tensor], tf.Tensor]) -> Distortion:
        def blend(image: tf.Tensor, _: RandomChoices) -> tf.Tensor:
            start = tf.cast(base(image), tf.float32)
            return _to_bytes(start + factor * (tf.cast(image, tf.float32) - start))

        return blend

    return {
        "autocontrast": lambda image, _: _autocontrast(image),
        "equalize": lambda image, _: _equalize(image),
        "invert": lambda image, _: 255 - image,
        "rotate": lambda image, c: _rotate(image, cos, c.sign * sin),
        "posterize": lambda image, _: tf.bitwise.bitwise_and(image, kept_bits),
        "solarize": lambda image, _: tf.where(image < threshold, image, 255 - image),
        "color": blend_from(tf.image.rgb_to_grayscale),
        "contrast": blend_from(_compute_contrast_base),
        "brightness": blend_from(tf.zeros_like),
        "sharpness": blend_from(_smooth),
        "shear_x": lambda image, c: _warp(image, [1, c.sign * shear, 0], [0, 1, 0]),
        "shear_y": lambda image, c: _warp(image, [1, 0, 0], [c.sign * shear, 1, 0]),
        "translate_x": lambda image, c: _warp(image, [1, 0, c.sign * shift], [0, 1, 0]),
        "translate_y": lambda image, c: _warp(image, [1, 0, 0], [0, 1, c.sign * shift]),
        "cutout": lambda image, c: _cut_out(image, c.point, reach),
        "solarize_add": lambda image, _: tf.where(
            image < _GREY, _to_bytes(tf.cast(image, tf.int32) + addend), image
        ),
    }


def _to_bytes(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(values, 0, 255), tf.uint8)


def _autocontrast(image: tf.Tensor) -> tf.Tensor:
    """Spreads each channel over the whole range."""
    values = tf.cast(image, tf.float32)
    low, high = tf.reduce_min(values, [0, 1]), tf.reduce_max(values, [0, 1])
    scale = 255 / tf.maximum(high - low, 1)
    return tf.where(high > low, _to_bytes(values * scale + -low * scale), image)


def _equalize(image: tf.Tensor) -> tf.Tensor:
    """Flattens each channel's histogram, by PIL's rule."""
    bins = tf.cast(image, tf.int32) + 256 * tf.range(3)
    counts = tf.reshape(tf.math.bincount(tf.reshape(bins, [-1]), minlength=768), [3, 256])
    darker = tf.cumsum(counts, axis=1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, darker, 0), 1, keepdims=True) // 255
    table = tf.where(step > 0, (darker + step // 2) // tf.maximum(step, 1), tf.range(256))
    return tf.gather(tf.reshape(_to_bytes(table), [-1]), bins)


def _compute_contrast_base(image: tf.Tensor) -> tf.Tensor:
    """Returns the grey that contrast blends from. A quirk: it is not the mean, but pixels / 256."""
    return tf.minimum(tf.reduce_prod(tf.shape(image)[:2]) // 256, 255)


def _smooth(image: tf.Tensor) -> tf.Tensor:
    """Blurs all but the border.

    It rounds once for each weight, which TensorFlow's convolution does only on some processors.
    """
    height, width, _ = tf.unstack(tf.shape(image), 3)
    padded = tf.pad(tf.cast(image, tf.float64), [[1, 1], [1, 1], [0, 0]])
    blurred = tf.zeros_like(image, tf.float32)
    for (y, x), weight in np.ndenumerate(_SMOOTHING):
        term = padded[y : y + height, x : x + width] * float(weight)
        blurred = tf.cast(tf.cast(blurred, tf.float64) + term, tf.float32)
    return tf.where(
        _make_box_mask(image, [1, 1], tf.shape(image)[:2] - 1), _to_bytes(blurred), image
    )


def _cut_out(image: tf.Tensor, centre: tf.Tensor, reach: int) -> tf.Tensor:
    return tf.where(_make_box_mask(image, centre - reach, centre + reach), np.uint8(_GREY), image)


def _make_box_mask(image: tf.Tensor, start: Any, stop: Any) -> tf.Tensor:
    """Returns a [height, width, 1] mask of the pixels from `start` up to `stop`."""
    places = [tf.range(tf.shape(image)[axis]) for axis in (0, 1)]
    rows, columns = ((start[axis] <= at) & (at < stop[axis]) for axis, at in enumerate(places))
    return rows[:, None, None] & columns[None, :, None]


def _rotate(image: tf.Tensor, cos: float, sin: tf.Tensor) -> tf.Tensor:
    bottom, right = tf.unstack(tf.cast(tf.shape(image)[:2], tf.float32) - 1)
    return _warp(
        image,
        [cos, -sin, (right - (cos * right - sin * bottom)) / 2],
        [sin, cos, (bottom - (sin * right + cos * bottom)) / 2],
    )


def _warp(image: tf.Tensor, x_from: list[Any], y_from: list[Any]) -> tf.Tensor:
    """Each list holds the factors of an output pixel's x, y and 1 in a coordinate of its source."""
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=tf.convert_to_tensor([[*x_from, *y_from, 0, 0]], tf.float32),
        output_shape=tf.shape(image)[:2],
        fill_value=float(_GREY),
        interpolation="NEAREST",
    )[0]
