"""The op `process_image`, which gives a model the pixels of its own image processor."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.op import (
    Facts,
    Features,
    Map,
    check_choice,
    check_flags,
    check_int,
    check_keys,
    facts_of,
    register,
)
from tfpp.op.facts import ChatImages
from tfpp.ops.images.engine import require_kernel
from tfpp.ops.images.headers import check_files, to_files
from tfpp.ops.images.pillow_decoding import decode_checked
from tfpp.ops.images.processors.layouts import PixelLayout
from tfpp.ops.images.processors.model_files import read_image_model
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


@register("process_image")
def process_image(
    model: str,
    *,
    inkey: str = "image",
    outkey: str = "pixel_values",
    channels_last: bool = False,
    settings: Mapping[str, Any] | None = None,
    max_images: int | None = None,
    max_patches: int | None = None,
    on_white: bool = False,
    pillow: int = 13,
) -> Map:
    """Turns an image file's bytes into the tensors that the model's own image processor gives.

        process_image('hf://google/siglip-base-patch16-224')

    This writes `pixel_values`, as float32 [3, 224, 224]. Models that take patches or tiles also get
    `pixel_attention_mask`, `spatial_shapes` or `image_grid_thw`, as in transformers. `inkey` may
    hold a list of files, whose results are joined along the first axis. See docs/images.md.

    The file may be a JPEG, PNG, WebP, GIF or BMP. The result is what the processor gives for the
    file's path. So the image is turned upright, and most processors whiten the one transparent
    colour that a GIF or a PNG may have.

    For an image with an alpha channel, transformers itself gives two results. Given a path, it
    ignores the alpha, as this op does by default. Given an image that is already open, most
    processors lay it over white, as `on_white=True` does.

    Args:
        model: A folder with a preprocessor_config.json, that file itself, or "hf://owner/name".
        channels_last: Whether to give [height, width, 3], as most models in JAX want.
        settings: Settings that override the model's, such as `{'max_pixels': 200704}`. After
            `chat`, they default to its `image_settings`.
        max_images: For a list of files, the number of images to pad to with zeros. More images are
            an error. After `pack`, it defaults to that op's budget.
        max_patches: The same, for features whose first axis counts patches or tiles.
        on_white: Whether to lay a transparent image over a white background.
        pillow: The major version of Pillow to match, 12 or 13. They round differently where an
            image loses much more height than width.
    """
    check_keys([inkey, outkey])
    check_flags(channels_last=channels_last, on_white=on_white)
    check_choice("pillow", pillow, (12, 13))
    for name, limit in {"max_images": max_images, "max_patches": max_patches}.items():
        if limit is not None:
            check_int(name, limit, minimum=1)
    require_kernel("Pillow's resampling")
    images = facts_of(inkey).images or ChatImages(inkey)
    settings = json.loads(images.settings) if settings is None else settings
    processor = read_image_model(model, settings).processor
    _check_agrees_with_chat(images, inkey, processor.geometry.describe())
    layout = processor.geometry.layout
    _check_layout(layout, channels_last, max_images, max_patches)
    max_images, max_patches = max_images or images.max_images, max_patches or images.max_patches

    def process(file: tf.Tensor) -> Features:
        image = decode_checked(
            file, on_white=on_white, whitens_color=processor.whitens_transparent_color
        )
        return processor.process(image, channels_last, pillow)

    def op(data: Features) -> Features:
        if inkey not in data:
            raise missing_key(inkey, data)
        files = to_files(data[inkey])
        if files.shape.rank == 1:
            features = _process_all(process, check_files(files), layout.patch_keys)
        elif not files.shape.rank:
            features = process(check_files(tf.ensure_shape(files, [])))
        else:
            raise ConfigError(f"{inkey!r} must be one file or a list, not of shape {files.shape}.")
        if max_images and files.shape.rank != 1:
            raise ConfigError(f"max_images pads a list of images, and {inkey!r} holds one.")
        for name, feature in features.items():
            if name in layout.patch_keys:
                features[name] = _pad_entries(feature, max_patches, "patches")
            else:
                features[name] = _pad_entries(feature, max_images, "images")
        return {outkey: features.pop("pixel_values"), **features}

    span = float(np.ptp(processor.table, 0).max())
    facts = {
        inkey: Facts(images=images.replace(is_decoded=True)),
        outkey: Facts(pixel_span=span, is_rearranged=not channels_last),
    }
    return Map(op, reads=[inkey], writes=[outkey, *layout.other_keys], facts=facts)


def _check_layout(
    layout: PixelLayout, channels_last: bool, max_images: int | None, max_patches: int | None
) -> None:
    if channels_last and not layout.can_be_channels_last:
        raise ConfigError("this model takes flattened patches, so channels_last does not apply.")
    if max_patches and not layout.patch_keys:
        raise ConfigError("this model's images all take the same room, so pass max_images.")
    if max_images and set(layout.patch_keys) == {"pixel_values", *layout.other_keys}:
        raise ConfigError("this model's features all count tiles, so pass max_patches.")


def _check_agrees_with_chat(images: ChatImages, key: str, sizes: str) -> None:
    if images.sizes and images.files != key:
        raise ConfigError(
            f"{key!r} is a copy, which cuts and packing leave behind. Pass inkey={images.files!r}."
        )
    if images.sizes not in ("", sizes):
        raise ConfigError(
            "chat counted the images' tokens for other sizes than these settings give. Name the "
            "same model in both ops, and give the settings only to chat, as image_settings=."
        )


def _process_all(
    process: Callable[[tf.Tensor], Features], files: tf.Tensor, patch_keys: tuple[str, ...]
) -> Features:
    """Joins the features of some files along their first axis.

    Those that are not among `patch_keys` first gain an axis for the images.
    """

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def make_entries(file: tf.Tensor) -> Features:
        return {
            key: part if key in patch_keys else part[None] for key, part in process(file).items()
        }

    specs = make_entries.get_concrete_function().structured_outputs
    if not all(part.shape[1:].is_fully_defined() for part in specs.values()):
        raise ConfigError("this processor gives images of many sizes, so it cannot take a list.")

    def add(index: tf.Tensor, arrays: Features) -> tuple[tf.Tensor, Features]:
        parts = make_entries(files[index])
        return index + 1, {key: arrays[key].write(index + 1, parts[key]) for key in parts}

    # An empty first part gives the result its shape where there are no files.
    count = tf.size(files)
    arrays = {
        key: tf.TensorArray(
            part.dtype, count + 1, element_shape=[None, *part.shape[1:]], infer_shape=False
        ).write(0, tf.zeros([0, *part.shape[1:]], part.dtype))
        for key, part in specs.items()
    }
    _, arrays = tf.while_loop(lambda index, _: index < count, add, (tf.constant(0), arrays))
    return {
        key: tf.ensure_shape(
            arrays[key].concat(), [None if key in patch_keys else files.shape[0], *part.shape[1:]]
        )
        for key, part in specs.items()
    }


def _pad_entries(feature: tf.Tensor, limit: int | None, what: str) -> tf.Tensor:
    if limit is None:
        return feature
    count = tf.shape(feature)[0]
    message = ["process_image: an example has ", count, f" {what}, and max_{what} is {limit}."]
    spare = require(count <= limit, message, limit - count)
    zeros = tf.zeros([spare, *feature.shape[1:]], feature.dtype)
    return tf.ensure_shape(tf.concat([feature, zeros], 0), [limit, *feature.shape[1:]])
