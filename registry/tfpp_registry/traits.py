"""What a plain closure can declare without TensorFlow, through `batchable` and `InKeyOutKey`."""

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


def traits_of(function: Callable[..., Any]) -> Traits:
    return getattr(function, "_tfpp_traits", Traits())


def declare(function: _Function, **traits: Any) -> _Function:
    """Sets some traits of `function` and returns it."""
    vars(function)["_tfpp_traits"] = dataclasses.replace(traits_of(function), **traits)
    return function


def batchable(function: _Function) -> _Function:
    """Declares that an op's closure also works on features with a leading batch axis."""
    return declare(function, batchable=True)
