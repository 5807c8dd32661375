"""What the ops of one config string share, while they are built and while they run.

Factories and closures keep big_vision's signatures, so this state travels beside them.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

from tfpp.tokenizers.tokenizer import Tokenizer


@dataclasses.dataclass
class TokenLimit:
    """How many tokens of each text the later ops keep, so that a tokenizer op can stop there.

    The tokenizer op reads `count` when it runs, by which time the whole string has been built.
    """

    # The one step that may still set the count. Any other op there might need every token.
    open_at: int
    count: int | None = None
    is_extended: bool = False
    ends_with_added_token: bool = False


@dataclasses.dataclass(frozen=True)
class TokenKey:
    """What is known about the tokens under one key."""

    tokenizer: Tokenizer | None = None
    # Ids that ops were given outright, by role ("pad", "cls", ...).
    explicit_ids: tuple[tuple[str, int], ...] = ()
    limit: TokenLimit | None = None


@dataclasses.dataclass
class Build:
    """The state of one config string while its factories are called, in order."""

    engine: str = "auto"
    # False keeps every token in each op's own result, for tools that look between the ops.
    stop_early: bool = True
    step: int = 0
    latest_key: str = "labels"
    token_keys: dict[str, TokenKey] = dataclasses.field(default_factory=dict)
    tokenizers: dict[str, Tokenizer] = dataclasses.field(default_factory=dict)
    random_streams: int = 0


@dataclasses.dataclass(frozen=True)
class Run:
    """The state of one call of a preprocessing function."""

    batched: bool = False
    # One int64 for each example: a scalar, or a vector when batched.
    seeds: tf.Tensor | None = None


_build: contextvars.ContextVar[Build] = contextvars.ContextVar("tfpp_build")
_run: contextvars.ContextVar[Run] = contextvars.ContextVar("tfpp_run")


def current_build() -> Build:
    """Returns the string being built; a factory called on its own gets an empty one."""
    return _build.get(Build())


def current_run() -> Run:
    return _run.get(Run())


@contextlib.contextmanager
def building(build: Build) -> Iterator[None]:
    token = _build.set(build)
    try:
        yield
    finally:
        _build.reset(token)


@contextlib.contextmanager
def running(run: Run) -> Iterator[None]:
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)
