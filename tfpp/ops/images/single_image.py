"""What the ops share that take one [height, width, channels] image at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable, Union

import tensorflow as tf

from tfpp.graph.tensors import to_tensor
from tfpp.op import check_int, facts_of, register
from tfpp_registry import ConfigError, InKeyOutKey

ImageFunction = Callable[[Any], tf.Tensor]
Size = Union[int, Sequence[int]]


def image_op(factory: Callable[..., ImageFunction]) -> Callable[..., Any]:
    """Registers a factory of a function from one image to another, as an op of the same name.

    The op gets `key`, `inkey` and `outkey`. It takes no batch, since images differ in size.
    """
    keyed = InKeyOutKey()(factory)

    @functools.wraps(keyed)
    def make_op(*args: Any, **kwargs: Any) -> Any:
        source = kwargs.get("key") or kwargs.get("inkey", "image")
        if facts_of(source).is_rearranged:
            raise ConfigError(
                f"{source!r} has its channels first, or is in patches, and this op takes "
                "[height, width, channels]. Pass channels_last=True to process_image."
            )
        return tf.autograph.experimental.do_not_convert(keyed(*args, **kwargs))

    return register(factory.__name__)(make_op)


def to_pixels(image: Any, ranks: tuple[int, ...] = (3,)) -> tf.Tensor:
    """Returns a feature as a dense image, or refuses it if it is not a decoded one."""
    image = to_tensor(image)
    if image.dtype == tf.string:
        raise ConfigError("the image is still a string of bytes; put `decode` before this op.")
    if isinstance(image, tf.RaggedTensor):
        # Images of varying size are ragged once they have been in a batch.
        image = image.to_tensor()
    if image.shape.rank not in (*ranks, None):
        raise ConfigError(f"the image must be [height, width, channels], not {image.shape}.")
    return image


def parse_size(name: str, size: Size) -> list[Any]:
    """Returns [height, width] for the argument `name`, where one number means a square."""
    sides = list(size) if isinstance(size, (list, tuple)) else [size, size]
    if len(sides) != 2:
        raise ConfigError(f"{name} must be a number or [height, width], not {size!r}.")
    for side in sides:
        check_int(name, side, minimum=1)
    return sides
