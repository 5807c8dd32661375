"""Ops that rescale pixel values to float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Union

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import eagerly, flat_values, is_ragged, map_values
from tfpp.op import (
    Facts,
    Map,
    Tensor,
    check_flags,
    each_example,
    facts_of,
    is_batched,
    on_feature,
    register,
    warn,
)
from tfpp.ops.images.engine import get_kernel_ops
from tfpp_registry import ConfigError

_PerChannel = Union[float, Sequence[float]]
# In photographs, black and white lie about this many standard deviations apart.
_BLACK_TO_WHITE = 4.4


@register("value_range")
def value_range(
    vmin: float = -1,
    vmax: float = 1,
    in_min: _PerChannel = 0,
    in_max: _PerChannel = 255.0,
    clip_values: bool = False,
    *,
    key: str | None = None,
    inkey: str = "image",
    outkey: str = "image",
) -> Map:
    """Rescales pixel values from one range to another, as float32.

    `value_range(-1, 1)` maps 0 to -1 and 255 to 1.

    Args:
        vmin, vmax: The range of the result.
        in_min, in_max: The range of the input. Each may be a list with a value for each channel.
        clip_values: Whether to clip the result to its range.
    """
    check_flags(clip_values=clip_values)
    if not all(isinstance(bound, (int, float)) for bound in (vmin, vmax)):
        raise ConfigError(f"vmin and vmax must be numbers, not {vmin!r} and {vmax!r}.")
    low = _parse_numbers("in_min", in_min)
    span = _parse_numbers("in_max", in_max) - low
    if not span.all():
        raise ConfigError("in_min and in_max must differ.")

    def stretch(unit: tf.Tensor) -> tf.Tensor:
        values = vmin + unit * (vmax - vmin)
        return tf.clip_by_value(values, vmin, vmax) if clip_values else values

    spans = (float(np.abs(span).max()), abs(vmax - vmin))
    return _make_rescaling_op(low, span, key or inkey, key or outkey, spans, stretch)


@register("vgg_value_range")
def vgg_value_range(
    mean: _PerChannel = (0.485 * 255, 0.456 * 255, 0.406 * 255),
    std: _PerChannel = (0.229 * 255, 0.224 * 255, 0.225 * 255),
    *,
    key: str | None = None,
    inkey: str = "image",
    outkey: str = "image",
) -> Map:
    """Normalizes each channel by a mean and a standard deviation, which default to ImageNet's.

    With the defaults, a white pixel becomes about [2.25, 2.43, 2.64]. The result is float32.

    Args:
        mean: What to subtract, on the scale from 0 to 255: a number, or one for each channel.
        std: What to divide by then, likewise.
    """
    divisor = _parse_numbers("std", std)
    if not divisor.all():
        raise ConfigError("std must not be 0.")
    spans = (_BLACK_TO_WHITE * float(np.abs(divisor).max()), _BLACK_TO_WHITE)
    return _make_rescaling_op(
        _parse_numbers("mean", mean), divisor, key or inkey, key or outkey, spans
    )


@register("clip_value_range")
def clip_value_range(*, key: str | None = None, inkey: str = "image", outkey: str = "image") -> Map:
    """Normalizes each channel by the mean and the standard deviation that CLIP was trained with.

    A white pixel becomes about [1.93, 2.07, 2.15]. The result is float32.
    """
    mean = [255 * value for value in (0.48145466, 0.4578275, 0.40821073)]
    std = [255 * value for value in (0.26862954, 0.26130258, 0.27577711)]
    return vgg_value_range(mean, std, key=key, inkey=inkey, outkey=outkey)


def _parse_numbers(name: str, value: _PerChannel) -> np.ndarray:
    numbers = value if isinstance(value, (list, tuple)) else [value]
    if not numbers or not all(isinstance(number, (int, float)) for number in numbers):
        raise ConfigError(f"{name} must be a number, or a list of them, not {value!r}.")
    return np.array(value, np.float32)


def _make_rescaling_op(
    offset: np.ndarray,
    divisor: np.ndarray,
    source: str,
    target: str,
    spans: tuple[float, float],
    finish: Callable[[tf.Tensor], tf.Tensor] = lambda values: values,
) -> Map:
    """Returns the op for `finish((pixels - offset) / divisor)`.

    `spans` says how far apart black and white are expected to lie before the op, and after it. That
    lets a later op warn if it normalizes the same pixels again.
    """
    actual = facts_of(source).pixel_span
    if actual is not None and actual < spans[0] / 10:
        warn(
            f"{source!r} is normalized already, to a range of about {actual:.3g}, and this op "
            f"expects one of about {spans[0]:.0f}. Leave one of the two out."
        )
    facts = Facts(pixel_span=spans[1] * (actual or spans[0]) / spans[0])
    kernel = get_kernel_ops() if {offset.size, divisor.size} <= {1, 3} else None

    def compute(values: tf.Tensor) -> tf.Tensor:
        return finish((tf.cast(values, tf.float32) - offset) / divisor)

    def rescale(values: tf.Tensor) -> tf.Tensor:
        is_rgb = (values.shape.rank or 0) > 1 and values.shape[-1] == 3
        if kernel is None or values.dtype != tf.uint8 or not is_rgb:
            return compute(values)
        # Looking each byte up takes one pass over the batch, where the arithmetic takes five.
        with eagerly():
            table = compute(np.tile(np.arange(256)[:, None], 3)).numpy()
        line = tf.reshape(values, [1, -1, 3])
        result = tf.reshape(kernel.tfpp_patches(line, table, tf.shape(line)[:2]), tf.shape(values))
        result.set_shape(values.shape)
        return result

    def rescale_feature(image: Tensor) -> Tensor:
        if image.dtype == tf.string:
            raise ConfigError(
                f"{source!r} is still a string of bytes; put `decode` before this op."
            )
        # Values for each channel need a last axis that is dense, and is not the batch axis.
        has_channels = flat_values(image).shape.rank != 1
        is_per_channel = offset.ndim or divisor.ndim
        if is_per_channel and not has_channels and (is_ragged(image) or is_batched()):
            return each_example(rescale, image)
        return map_values(rescale, image)

    return on_feature(rescale_feature, source, target, facts, batchable=True)
