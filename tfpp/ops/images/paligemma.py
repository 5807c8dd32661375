"""big_vision's image ops for PaliGemma's transfer tasks."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.op import Features, Map, check_keys, read, register
from tfpp.ops.images.pixels import pixels_of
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
    """Stacks images of one size along a new first axis, as if they were the frames of a video."""
    keys = check_keys(inkeys)

    def op(data: Features) -> Features:
        return {outkey: tf.stack([pixels_of(read(data, key), ranks=(2, 3, 4)) for key in keys])}

    return Map(op, reads=keys, writes=check_keys(outkey))


@register("draw_bbox")
def draw_bbox(image_key: str = "image", bbox_key: str = "bbox") -> Map:
    """Draws a red box, one pixel wide, on an image with values up to 255, which becomes float32.

    The box is [top, left, bottom, right], in shares of the image's height and width.
    """

    def op(data: Features) -> Features:
        image = tf.cast(pixels_of(read(data, image_key)), tf.float32)
        box = tf.reshape(tf.cast(read(data, bbox_key), tf.float32), [1, 1, 4])
        return {image_key: tf.image.draw_bounding_boxes(image[None], box, [[255.0, 0, 0]])[0]}

    return Map(op, reads=check_keys([image_key, bbox_key]), writes=[image_key])


@register("refcoco_mask2str")
def refcoco_mask2str(model: str = "oi") -> Map:
    """Spells one RefCOCO object as PaliGemma's four <loc> and sixteen <seg> tokens.

    It reads `objects/mask`, `objects/bbox` and `objects/refs/sentence`, after `choice` has picked
    one of each. It writes the sentence to `prefix` and the tokens to `suffix`. `model` is the .npz
    file of the mask encoder, and "oi" stands for big_vision's file on Cloud Storage.
    """
    weights = _read_weights(model)
    keys = ("objects/mask", "objects/bbox", "objects/refs/sentence")

    def op(data: Features) -> Features:
        mask, box, sentence = (read(data, key) for key in keys)
        if [part.shape.rank for part in (mask, box, sentence)] != [3, 1, 0]:
            raise ConfigError(f"{', '.join(keys)} must describe one object. Put `choice` first.")
        if mask.dtype != tf.uint8:
            raise ConfigError(f"objects/mask must be uint8, not {mask.dtype.name}.")
        mask, box = pixels_of(mask), tf.cast(box, tf.float32)
        sides = tf.cast(tf.tile(tf.shape(mask)[:2], [2]), tf.float32)
        top, left, bottom, right = tf.unstack(tf.cast(tf.round(sides * box), tf.int32), 4)
        inside = mask[None, top:bottom, left:right, :1]
        shares = tf.image.resize(inside, [_MASK_SIZE] * 2, antialias=True) / 255
        places = tf.clip_by_value(tf.round(box * (_LOCATIONS - 1)), 0, _LOCATIONS - 1)
        tokens = [_spelt("loc", places, 4), _spelt("seg", _mask_codes(weights, shares), 3)]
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


def _mask_codes(weights: dict[str, np.ndarray], shares: tf.Tensor) -> tf.Tensor:
    """Returns the nearest entry of the codebook for each of the 4 by 4 parts of a mask."""

    def convolved(values: tf.Tensor, layer: str, stride: int = 1) -> tf.Tensor:
        # The weights were saved by PyTorch, as [outputs, inputs, height, width].
        filters = weights[f"{layer}.weight"].transpose(2, 3, 1, 0)
        return tf.nn.conv2d(values, filters, stride, "SAME") + weights[f"{layer}.bias"]

    values = 2 * (shares - 0.5)
    for layer in _HALVINGS:
        values = tf.nn.relu(convolved(values, layer, stride=2))
    for first, second, third in _BLOCKS:
        hidden = tf.nn.relu(convolved(tf.nn.relu(convolved(values, first)), second))
        values += convolved(hidden, third)
    codebook = weights[_CODEBOOK]
    points = tf.reshape(convolved(values, _PROJECTION), [-1, codebook.shape[1]])
    squares = tf.reduce_sum(points**2, 1, keepdims=True) + tf.reduce_sum(codebook**2, 1)
    return tf.argmin(squares - 2 * tf.matmul(points, codebook.T), 1)


def _spelt(kind: str, numbers: tf.Tensor, digits: int) -> tf.Tensor:
    texts = tf.strings.as_string(tf.cast(numbers, tf.int32), width=digits, fill="0")
    return tf.strings.reduce_join(f"<{kind}" + texts + ">")
