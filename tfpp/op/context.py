"""What a running op is given. Closures keep big_vision's signature, so it travels beside them."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import tensors_of
from tfpp.graph.tensors import Features, row_count
from tfpp.op.facts import is_hidden
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class Context:
    batched: bool = False
    # Returns an int64 for each example (a scalar, or a vector for a batch), or None if unseeded.
    seeds: Callable[[], tf.Tensor | None] = lambda: None
    needs: Callable[[str], bool] = lambda key: not is_hidden(key)
    token_limit: int | None = None
    # The op's input, and the graph that it is traced into.
    data: Features = dataclasses.field(default_factory=dict)
    graph: tf.Graph | None = None
    # Numbers that keep the seeds of the pipelines nested in this op apart.
    nested: Iterator[int] = dataclasses.field(default_factory=itertools.count)


_context: contextvars.ContextVar[Context] = contextvars.ContextVar("tfpp_context")


def current() -> Context:
    return _context.get(Context())


@contextlib.contextmanager
def running(context: Context) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def is_batched() -> bool:
    """Whether the running op's features have a leading batch axis."""
    return current().batched


def batch_size() -> int | tf.Tensor:
    """The number of examples that the running op has: 1 unless it is batched."""
    if not is_batched():
        return 1
    features: list[Any] = tf.nest.flatten(tensors_of(current().data))
    if not features:
        raise ConfigError("the batch has no feature left that could tell its size; keep one.")
    return features[0].shape[0] or tf.cast(row_count(features[0]), tf.int32)


def is_needed(key: str | None) -> bool:
    """Whether a later op or the result needs a key that the running op can write."""
    return key is not None and current().needs(key)


def token_limit() -> int | None:
    """How many tokens of each text later ops keep, for an op that declared that it can stop."""
    return current().token_limit
