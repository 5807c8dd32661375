"""The steps of an image processor.

Every supported processor resizes an image once or twice with one of Pillow's filters, perhaps crops
its centre, normalizes it, and lays it out.
"""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Features
from tfpp.ops.images.processors.layouts import PixelLayout, Whole
from tfpp.tokenizers.engines import native

ImageSettings = Mapping[str, Any]


class ResizeRule(enum.IntEnum):
    """How a new size follows from the old one. tfpp/kernel/images/sizes.h has the arithmetic."""

    FIXED = -1
    SHORTEST_EDGE = 0
    LONGEST_EDGE = 1
    WHOLE_TILES = 2
    WITHIN_PATCHES = 3
    WITHIN_AREAS = 4


class ResizeStep(NamedTuple):
    """One resizing: a rule, and the numbers that it takes, such as the shortest edge."""

    rule: ResizeRule
    numbers: tuple[int, ...]

    def compute_sizes(self, sizes: tf.Tensor) -> tf.Tensor:
        """Returns the new heights and widths for old ones, which lie along the last axis."""
        if self.rule == ResizeRule.FIXED:
            return tf.broadcast_to(self.numbers, tf.shape(sizes))
        new_sizes = native.ops().tfpp_new_sizes(sizes, self.numbers, rule=int(self.rule))
        return tf.reshape(new_sizes, tf.shape(sizes))


class Geometry(NamedTuple):
    """What happens to an image's shape. `chat` needs only this to count an image's tokens."""

    resizes: tuple[ResizeStep, ...]
    crop: tuple[int, int] | None = None
    layout: PixelLayout = Whole()

    def describe(self) -> str:
        """Returns a text that differs between geometries. Prepared folders store and compare it."""
        resizes = [[int(resize.rule), *resize.numbers] for resize in self.resizes]
        layout = [self.layout.stored_name, *dataclasses.astuple(self.layout)]
        return json.dumps({"resizes": resizes, "crop": self.crop, "layout": layout})

    def compute_final_sizes(self, sizes: tf.Tensor) -> tf.Tensor:
        """Returns the heights and widths of images just before they are laid out."""
        for resize in [ResizeStep(ResizeRule.FIXED, self.crop)] if self.crop else self.resizes:
            sizes = resize.compute_sizes(sizes)
        return sizes


@dataclasses.dataclass(frozen=True, eq=False)
class ImageProcessor:
    """One model's image processor."""

    geometry: Geometry
    resample: int  # Pillow's number for the filter.
    # The normalized value of each byte in each channel, as float32 [256, 3].
    table: np.ndarray
    # This is all that `do_convert_rgb` changes about an image that is opened from its file.
    whitens_transparent_color: bool

    def process(self, image: tf.Tensor, channels_last: bool, pillow: int) -> Features:
        """Returns the model's inputs for one upright RGB image. `pillow` is a major version."""

        def resample(image: tf.Tensor, size: Any, crop: Any = None) -> tf.Tensor:
            crop = size if crop is None else crop
            result = native.ops().tfpp_resample(image, size, crop, self.resample, pillow)
            result.set_shape([*(crop if isinstance(crop, (list, tuple)) else [None, None]), 3])
            return result

        def cut(image: tf.Tensor, patch: Any, **order: Any) -> tf.Tensor:
            return native.ops().tfpp_patches(image, self.table, patch, **order)

        for resize in self.geometry.resizes:
            is_fixed = resize.rule == ResizeRule.FIXED
            size = resize.numbers if is_fixed else resize.compute_sizes(tf.shape(image)[:2])
            image = resample(image, size, self.geometry.crop)
        return self.geometry.layout.make_features(image, cut, resample, channels_last)
