"""How tfpp's own ops are declared, and how they read features."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, TypeVar, Union, cast

import tensorflow as tf

from tfpp.graph.tensors import Tensor, to_tensor
from tfpp.ops.context import current_run
from tfpp_registry import ConfigError, Registry
from tfpp_registry.errors import missing_key
from tfpp_registry.registry import OP_PREFIX
from tfpp_registry.traits import declare

Features = dict[str, Any]
Op = Callable[[Features], Features]


@dataclasses.dataclass(frozen=True)
class StreamOp:
    """An op that changes the number of examples, and so needs `apply`."""

    # From a dataset of batches to another. Batches have any size, on both sides; features of
    # varying length are ragged.
    transform: Callable[[tf.data.Dataset], tf.data.Dataset]


_Factory = TypeVar("_Factory", bound=Callable[..., Union[Op, StreamOp]])


def register(name: str, *, batchable: bool = True) -> Callable[[_Factory], _Factory]:
    """Registers a built-in op. Its closure is plain graph code, which AutoGraph leaves alone."""

    def decorate(factory: _Factory) -> _Factory:
        @functools.wraps(factory)
        def build(*args: Any, **kwargs: Any) -> Op | StreamOp:
            op = factory(*args, **kwargs)
            if isinstance(op, StreamOp):
                return op
            return declare(tf.autograph.experimental.do_not_convert(op), batchable=batchable)

        return cast(_Factory, Registry.register(OP_PREFIX + name)(build))

    return decorate


def touching(op: Op, *keys: str | None) -> Op:
    """Declares every key that `op` reads or writes, which lets `apply` reorder around it."""
    return declare(op, keys=frozenset(key for key in keys if key is not None))


def read(data: Features, key: str) -> Tensor:
    """Returns one feature as a dense or ragged tensor."""
    if key not in data:
        raise missing_key(key, data)
    if isinstance(data[key], dict):
        raise ConfigError(f"{key!r} is a dict of {sorted(data[key])}; `flatten` it first.")
    return to_tensor(data[key])


def read_text(data: Features, key: str) -> Tensor:
    """Returns a string feature of known rank."""
    text = read(data, key)
    if text.dtype != tf.string:
        raise ConfigError(
            f"{key!r} must be text, but its dtype is {text.dtype.name}. "
            "Name the text feature with inkey=."
        )
    example_rank(text, key)
    return text


def read_tokens(data: Features, key: str) -> Tensor:
    """Returns a feature whose last axis is a sequence, of ids or of anything else."""
    tokens = read(data, key)
    if example_rank(tokens, key) < 1:
        raise ConfigError(
            f"{key!r} must hold a sequence for each example, but it holds one "
            f"{tokens.dtype.name} (rank 0). Tokenize it first, or name another feature with key=."
        )
    return tokens


def example_rank(feature: Tensor, key: str) -> int:
    """Returns the rank of one example's part of a feature, batched or not."""
    if feature.shape.rank is None:
        raise ConfigError(f"the rank of {key!r} is unknown; fix it with tf.ensure_shape.")
    rank = feature.shape.rank - current_run().batched
    if rank < 0:
        raise ConfigError(f"{key!r} has rank 0, but batched=True promises a leading batch axis.")
    return rank
