"""The op `randaug`, which distorts an image at random."""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.random import draw, draw_rows, uniform_int
from tfpp.op import Random, check_int
from tfpp.ops.images.distortions import Distortion, RandomChoices, compute_strength, distortions
from tfpp.ops.images.engine import get_kernel_ops
from tfpp.ops.images.single_image import image_op, to_pixels
from tfpp_registry import ConfigError

_MAX_MAGNITUDE = 100


@image_op
def randaug(num_layers: int = 2, magnitude: float = 10) -> Callable[[Any], tf.Tensor]:
    """Applies random distortions to a uint8 RGB image (RandAugment).

    Each distortion is one of big_vision's sixteen, such as a rotation or a change of contrast, and
    gives the same pixels as there. Put this op after `decode` and before `value_range`:

        decode|inception_crop(224)|randaug(2, 10)|value_range(-1, 1)

    Args:
        num_layers: How many distortions to apply, one after another.
        magnitude: How strong they are, from 0 to 100. Values from 5 to 30 are usual, and 10 rotates
            by 30 degrees.
    """
    check_int("num_layers", num_layers)
    if type(magnitude) not in (int, float) or not 0 <= magnitude <= _MAX_MAGNITUDE:
        raise ConfigError(f"magnitude must be from 0 to {_MAX_MAGNITUDE}, not {magnitude!r}.")
    choices = list(distortions(magnitude).values())
    stream, kernel, strength = Random(), get_kernel_ops(), compute_strength(magnitude)

    def augment(image: Any) -> tf.Tensor:
        image = to_pixels(image)
        if image.dtype != tf.uint8 or not image.shape.is_compatible_with([None, None, 3]):
            raise ConfigError(
                f"the image must be uint8 with 3 channels, not {image.dtype.name} of shape "
                f"{image.shape}. Put this op after `decode` and before `value_range`."
            )
        image = tf.ensure_shape(image, [None, None, 3])
        # Each layer picks a distortion, a sign and a pixel.
        bounds = tf.concat([[len(choices), 2], tf.shape(image)[:2]], 0)
        picks = uniform_int(draw_rows(draw(stream.seeds(), tf.range(num_layers)), 4), bounds)
        if kernel is None:
            return _distort_in_graph(image, picks, choices)
        result = kernel.tfpp_rand_augment(image, picks, **strength._asdict())
        result.set_shape(image.shape)
        return result

    return augment


def _distort_in_graph(image: tf.Tensor, picks: tf.Tensor, choices: list[Distortion]) -> tf.Tensor:
    def distort(layer: tf.Tensor, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pick = tf.gather(picks, layer)
        chance = RandomChoices(tf.cast(2 * pick[1] - 1, tf.float32), pick[2:])
        branches = [functools.partial(choice, image, chance) for choice in choices]
        return layer + 1, tf.ensure_shape(tf.switch_case(pick[0], branches), image.shape)

    # A loop holds the branches once, however many layers there are.
    layers = tf.shape(picks)[0]
    return tf.while_loop(lambda layer, _: layer < layers, distort, (tf.constant(0), image))[1]
