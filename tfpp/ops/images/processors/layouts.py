"""The ways in which models want a resized image laid out: whole, in patches or in tiles."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, ClassVar

import tensorflow as tf

from tfpp.graph.tensors import Features, dimensions

# It takes an image, a patch's sides and attributes of the kernel's op, and gives normalized
# patches.
CutFunction = Callable[..., tf.Tensor]
# It takes an image and its new sides.
ResizeFunction = Callable[[tf.Tensor, Any], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class PixelLayout:
    """Makes a model's features from one resized image."""

    # Prepared folders store this name and the values of the fields, so neither may change.
    stored_name: ClassVar[str]
    # The features beside "pixel_values".
    other_keys: ClassVar[tuple[str, ...]] = ()
    # The features whose first axis counts patches, so that those of several images are joined
    # along it. The rest gain a first axis that counts images.
    patch_keys: ClassVar[tuple[str, ...]] = ()
    can_be_channels_last: ClassVar[bool] = True

    def make_features(
        self, image: tf.Tensor, cut: CutFunction, resize: ResizeFunction, channels_last: bool
    ) -> Features:
        raise NotImplementedError

    def count_patches(self, sizes: tf.Tensor) -> tf.Tensor:
        """Returns how many entries of "pixel_values" each of some resized images takes."""
        return tf.ones_like(sizes[:, 0])


@dataclasses.dataclass(frozen=True)
class Whole(PixelLayout):
    """Most models: the image as one tensor."""

    stored_name = "whole"

    def make_features(
        self, image: tf.Tensor, cut: CutFunction, resize: ResizeFunction, channels_last: bool
    ) -> Features:
        return {"pixel_values": _cut_tiles(image, dimensions(image)[:2], cut, channels_last, [])}


@dataclasses.dataclass(frozen=True)
class PaddedPatches(PixelLayout):
    """NaFlex: a fixed number of patches, of which the last are padding."""

    patch: int
    count: int

    stored_name = "padded patches"
    other_keys = ("pixel_attention_mask", "spatial_shapes")
    can_be_channels_last = False

    def make_features(
        self, image: tf.Tensor, cut: CutFunction, resize: ResizeFunction, channels_last: bool
    ) -> Features:
        grid = tf.shape(image)[:2] // self.patch
        used = tf.reduce_prod(grid)
        patches = tf.pad(cut(image, [self.patch] * 2), [[0, self.count - used], [0, 0]])
        return {
            "pixel_values": tf.reshape(patches, [self.count, 3 * self.patch**2]),
            "pixel_attention_mask": tf.cast(tf.range(self.count) < used, tf.int32),
            "spatial_shapes": grid,
        }


@dataclasses.dataclass(frozen=True)
class MergedPatches(PixelLayout):
    """Qwen2-VL: patches in squares that the model merges into one token."""

    patch: int
    merge: int
    frames: int

    stored_name = "merged patches"
    other_keys = ("image_grid_thw",)
    patch_keys = ("pixel_values",)
    can_be_channels_last = False

    def make_features(
        self, image: tf.Tensor, cut: CutFunction, resize: ResizeFunction, channels_last: bool
    ) -> Features:
        order = {"channels_first": True, "merge": self.merge, "frames": self.frames}
        patches = cut(image, [self.patch] * 2, **order)
        return {
            "pixel_values": tf.reshape(patches, [-1, 3 * self.frames * self.patch**2]),
            "image_grid_thw": tf.concat([[1], tf.shape(image)[:2] // self.patch], 0),
        }

    def count_patches(self, sizes: tf.Tensor) -> tf.Tensor:
        return tf.reduce_prod(sizes // self.patch, 1)


@dataclasses.dataclass(frozen=True)
class Tiles(PixelLayout):
    """SmolVLM: the image's tiles if it has several, and then the whole image as one more."""

    tile: int

    stored_name = "tiles"
    other_keys = ("pixel_attention_mask",)
    patch_keys = ("pixel_values", "pixel_attention_mask")

    def make_features(
        self, image: tf.Tensor, cut: CutFunction, resize: ResizeFunction, channels_last: bool
    ) -> Features:
        sides = [self.tile] * 2
        parts = [
            _cut_tiles(one, sides, cut, channels_last, [-1])
            for one in (image, resize(image, sides))
        ]
        count = self.count_patches(tf.shape(image)[None, :2])[0]
        return {
            "pixel_values": tf.concat([parts[0][: count - 1], parts[1]], 0),
            "pixel_attention_mask": tf.ones([count, *sides], tf.int32),
        }

    def count_patches(self, sizes: tf.Tensor) -> tf.Tensor:
        tiles = tf.reduce_prod(sizes // self.tile, 1)
        return tf.where(tiles > 1, tiles + 1, 1)


def _cut_tiles(
    image: tf.Tensor, sides: list[Any], cut: CutFunction, channels_last: bool, leading: list[int]
) -> tf.Tensor:
    values = cut(image, sides, channels_first=not channels_last)
    return tf.reshape(values, [*leading, *sides, 3] if channels_last else [*leading, 3, *sides])
