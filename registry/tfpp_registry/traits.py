"""What a plain function can declare about itself, through `batchable` and `InKeyOutKey`.

Ops written for big_vision are plain functions, and must stay so. Their declarations are therefore
kept in an attribute of the function. `tfpp.op.Map` can declare much more, but needs TensorFlow.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Traits:
    """The declarations of one op. The defaults are safe for any function."""

    # Given a batch, the op returns the batch of its per-example results.
    batchable: bool = False
    # The one key that the op reads and the one that it writes; None if it may touch any.
    keys: tuple[str, str] | None = None


def get_traits(function: Callable[..., Any]) -> Traits:
    """Returns what `function` has declared, or the defaults."""
    return getattr(function, "_tfpp_traits", Traits())


def declare(function: _Function, **traits: Any) -> _Function:
    """Sets some traits of `function` and returns it."""
    vars(function)["_tfpp_traits"] = dataclasses.replace(get_traits(function), **traits)
    return function


def batchable(function: _Function) -> _Function:
    """Declares that an op's function also works on a whole batch, which is faster.

    Args:
        function: Given features with a leading batch axis, it must return the batch of the results
            that it gives for each example. Features of varying length are then ragged.

    Returns:
        The same function.

    >>> @tfpp.InKeyOutKey("x", "x")
    ... def negate():
    ...     return tfpp.batchable(lambda x: -x)
    >>> negate()({"x": 2})
    {'x': -2}
    """
    return declare(function, batchable=True)
