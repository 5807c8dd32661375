"""big_vision's image ops for PaliGemma's transfer tasks."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.op import Features, Map, check_keys, read, register
from tfpp.ops.images.single_image import to_pixels
from tfpp.tokenizers.sources import model_files
from tfpp_registry import ConfigError

_MASK_ENCODERS = {"oi": "gs://big_vision/paligemma/vae-oid.npz"}
_MASK_SIZE = 64
_LOCATIONS = 1024
_CODEBOOK = "_vq_vae._embedding"
# The encoder halves the mask four times, runs two residual blocks, and projects the result.
_HALVINGS = ("encoder.0", "encoder.2", "encoder.4", "encoder.6")
_BLOCKS = tuple(tuple(f"encoder.{n}.net.{layer}" for layer in (0, 2, 4)) for n in (8, 9))
_PROJECTION = "encoder.10"


@register("stack_images")
def stack_images(inkeys: Sequence[str] = (), outkey: str = "image") -> Map:
    """Stacks images of one size along a new first axis, as if they were the frames of a video.

    `stack_images(['before', 'after'])` makes an `image` of [2, 224, 224, 3] from two of
    [224, 224, 3].

    Args:
        inkeys: The features that hold the images, in order.
    """
    keys = check_keys(inkeys)

    def op(data: Features) -> Features:
        return {outkey: tf.stack([to_pixels(read(data, key), ranks=(2, 3, 4)) for key in keys])}

    return Map(op, reads=keys, writes=check_keys(outkey))


@register("draw_bbox")
def draw_bbox(image_key: str = "image", bbox_key: str = "bbox") -> Map:
    """Draws a red box, one pixel wide, on an image.

    The box [0, 0, 0.5, 0.5] frames the image's top left quarter. Put this op before `value_range`,
    since red is [255, 0, 0]. The result is float32.

    Args:
        image_key: The feature that holds the image, which is replaced.
        bbox_key: The feature that holds the box as [top, left, bottom, right], in fractions of the
            image's height and width.
    """

    def op(data: Features) -> Features:
        image = tf.cast(to_pixels(read(data, image_key)), tf.float32)
        box = tf.reshape(tf.cast(read(data, bbox_key), tf.float32), [1, 1, 4])
        return {image_key: tf.image.draw_bounding_boxes(image[None], box, [[255.0, 0, 0]])[0]}

    return Map(op, reads=check_keys([image_key, bbox_key]), writes=[image_key])


@register("refcoco_mask2str")
def refcoco_mask2str(model: str = "oi") -> Map:
    """Writes a RefCOCO object's box and mask as PaliGemma's segmentation tokens.

    It reads `objects/mask`, `objects/bbox` and `objects/refs/sentence`, so `choice` must first pick
    one of each. It writes the sentence to `prefix`. `suffix` gets four tokens such as `<loc0102>`
    for the box, and then sixteen such as `<seg017>` for the mask.

    Args:
        model: The .npz file of the mask encoder. "oi" stands for big_vision's, on Cloud Storage.
    """
    weights = _read_weights(model)
    keys = ("objects/mask", "objects/bbox", "objects/refs/sentence")

    def op(data: Features) -> Features:
        mask, box, sentence = (read(data, key) for key in keys)
        if [part.shape.rank for part in (mask, box, sentence)] != [3, 1, 0]:
            raise ConfigError(f"{', '.join(keys)} must describe one object. Put `choice` first.")
        if mask.dtype != tf.uint8:
            raise ConfigError(f"objects/mask must be uint8, not {mask.dtype.name}.")
        mask, box = to_pixels(mask), tf.cast(box, tf.float32)
        sides = tf.cast(tf.tile(tf.shape(mask)[:2], [2]), tf.float32)
        top, left, bottom, right = tf.unstack(tf.cast(tf.round(sides * box), tf.int32), 4)
        inside = mask[None, top:bottom, left:right, :1]
        coverage = tf.image.resize(inside, [_MASK_SIZE] * 2, antialias=True) / 255
        places = tf.clip_by_value(tf.round(box * (_LOCATIONS - 1)), 0, _LOCATIONS - 1)
        tokens = [
            _spell_tokens("loc", places, 4),
            _spell_tokens("seg", _encode_mask(weights, coverage), 3),
        ]
        return {"prefix": sentence, "suffix": tf.strings.join(tokens)}

    return Map(op, reads=keys, writes=["prefix", "suffix"])


def _read_weights(model: str) -> dict[str, np.ndarray]:
    # TFPP_FILES may replace the name, or the path that it stands for.
    path = model_files.local_path(model)
    path = model_files.local_path(_MASK_ENCODERS[path]) if path in _MASK_ENCODERS else path
    file = model_files.read_file(path, may_be_anything=True)
    layers = [*_HALVINGS, *_BLOCKS[0], *_BLOCKS[1], _PROJECTION]
    names = [_CODEBOOK, *(f"{layer}.{part}" for layer in layers for part in ("weight", "bias"))]
    try:
        archive: Any = np.load(io.BytesIO(file.data))
        return {name: archive[name].astype(np.float32) for name in names}
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise file.error(f"is not the .npz file of PaliGemma's mask encoder: {error}") from None


def _encode_mask(weights: dict[str, np.ndarray], coverage: tf.Tensor) -> tf.Tensor:
    """Returns the nearest entry of the codebook for each of the 4 by 4 parts of a mask."""

    def convolve(values: tf.Tensor, layer: str, stride: int = 1) -> tf.Tensor:
        # The weights were saved by PyTorch, as [outputs, inputs, height, width].
        filters = weights[f"{layer}.weight"].transpose(2, 3, 1, 0)
        return tf.nn.conv2d(values, filters, stride, "SAME") + weights[f"{layer}.bias"]

    values = 2 * (coverage - 0.5)
    for layer in _HALVINGS:
        values = tf.nn.relu(convolve(values, layer, stride=2))
    for first, second, third in _BLOCKS:
        hidden = tf.nn.relu(convolve(tf.nn.relu(convolve(values, first)), second))
        values += convolve(hidden, third)
    codebook = weights[_CODEBOOK]
    points = tf.reshape(convolve(values, _PROJECTION), [-1, codebook.shape[1]])
    squares = tf.reduce_sum(points**2, 1, keepdims=True) + tf.reduce_sum(codebook**2, 1)
    return tf.argmin(squares - 2 * tf.matmul(points, codebook.T), 1)


def _spell_tokens(kind: str, numbers: tf.Tensor, digits: int) -> tf.Tensor:
    texts = tf.strings.as_string(tf.cast(numbers, tf.int32), width=digits, fill="0")
    return tf.strings.reduce_join(f"<{kind}" + texts + ">")
