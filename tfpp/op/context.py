"""What an op's function can ask while it runs, or is traced."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import to_tensors
from tfpp.graph.tensors import Features, row_count
from tfpp.op.facts import is_hidden
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class Context:
    """What the running op is given besides its features. The defaults suit an op on its own."""

    batched: bool = False
    # Returns an int64 for each example (a scalar, or a vector for a batch), or None if unseeded.
    seeds: Callable[[], tf.Tensor | None] = lambda: None
    # Returns whether a later op or the result needs a key.
    needs: Callable[[str], bool] = lambda key: not is_hidden(key)
    token_limit: int | None = None
    # The op's input, and the graph that it is traced into.
    data: Features = dataclasses.field(default_factory=dict)
    graph: tf.Graph | None = None
    # Each pipeline that this op calls takes the next of these, to derive seeds of its own.
    nested_numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)


# An op's function takes only the feature dict, as in big_vision. That leaves no room to pass it the
# context, so the functions below find it here.
_context: contextvars.ContextVar[Context] = contextvars.ContextVar("tfpp_context")


def current_context() -> Context:
    """Returns the context of the running op."""
    return _context.get(None) or Context()


@contextlib.contextmanager
def use_context(context: Context) -> Iterator[None]:
    """Sets the context for the op that runs inside the block."""
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def is_batched() -> bool:
    """Returns whether the running op's features have a leading batch axis.

    It can be true only for an op that is declared `batchable`, or for a `Stage`.
    """
    return current_context().batched


def batch_size() -> int | tf.Tensor:
    """Returns the number of examples that the running op has, which is 1 unless it has a batch.

    The result is a Python int if it is known while tracing, and otherwise an int32 tensor.
    """
    if not is_batched():
        return 1
    features: list[Any] = tf.nest.flatten(to_tensors(current_context().data))
    if not features:
        raise ConfigError("the batch has no feature left that could tell its size; keep one.")
    return features[0].shape[0] or tf.cast(row_count(features[0]), tf.int32)


def is_needed(key: str | None) -> bool:
    """Returns whether a later op or the result needs a feature, so that the running op can skip it.

    Args:
        key: A key that the op can write. None, as for an option that is off, is never needed.
    """
    return key is not None and current_context().needs(key)


def token_limit() -> int | None:
    """Returns how many tokens of each text the later ops keep, or None if they may need all.

    A tokenizer op that declares `Tokenizes(can_stop=True)` must return no more than these first
    tokens, because the op that would truncate them may then be skipped.
    """
    return current_context().token_limit
