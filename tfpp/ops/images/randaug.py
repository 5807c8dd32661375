"""RandAugment."""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.random import below, draw, draw_rows
from tfpp.op import Random, check_int
from tfpp.ops.images.distortions import Chance, distortions
from tfpp.ops.images.pixels import image_op, pixels_of
from tfpp_registry import ConfigError

_MAX_MAGNITUDE = 100


@image_op
def randaug(num_layers: int = 2, magnitude: float = 10) -> Callable[[Any], tf.Tensor]:
    """Applies `num_layers` random distortions to a uint8 RGB image (RandAugment).

    Each is one of big_vision's sixteen, such as a rotation or a change of contrast, and gives the
    same pixels as there. A `magnitude` of 10 rotates by 30 degrees; 5 to 30 is usual.
    """
    check_int("num_layers", num_layers)
    if type(magnitude) not in (int, float) or not 0 <= magnitude <= _MAX_MAGNITUDE:
        raise ConfigError(f"magnitude must be from 0 to {_MAX_MAGNITUDE}, not {magnitude!r}.")
    choices = list(distortions(magnitude).values())
    stream = Random()

    def augmented(image: Any) -> tf.Tensor:
        image = pixels_of(image)
        if image.dtype != tf.uint8 or not image.shape.is_compatible_with([None, None, 3]):
            raise ConfigError(
                f"the image must be uint8 with 3 channels, not {image.dtype.name} of shape "
                f"{image.shape}. Put this op after `decode` and before `value_range`."
            )
        image, seed = tf.ensure_shape(image, [None, None, 3]), stream.seeds()

        def distort(layer: tf.Tensor, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            bounds = tf.concat([[len(choices), 2], tf.shape(image)[:2]], 0)
            picks = below(draw_rows(draw(seed, layer), 4), bounds)
            chance = Chance(tf.cast(2 * picks[1] - 1, tf.float32), picks[2:])
            branches = [functools.partial(choice, image, chance) for choice in choices]
            return layer + 1, tf.ensure_shape(tf.switch_case(picks[0], branches), image.shape)

        # A loop holds the branches once, however many layers there are.
        return tf.while_loop(lambda layer, _: layer < num_layers, distort, (tf.constant(0), image))[
            1
        ]

    return augmented
