"""Two small functions that ops written for big_vision call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp_registry.language import parse_one


def parse_name(string_to_parse: str) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """Returns the name, arguments and keyword arguments of a name or a call.

    >>> parse_name("resnet.v2(9, width=4)")
    ('resnet.v2', (9,), {'width': 4})
    """
    call = parse_one(string_to_parse)
    return call.name, call.args, call.kwargs


def maybe_repeat(arg: Any, n_reps: int) -> Sequence[Any]:
    """Returns a sequence as it is, and anything else, text included, `n_reps` times.

    >>> maybe_repeat(224, 2), maybe_repeat("ab", 2), maybe_repeat([1, 2, 3], 2)
    ((224, 224), ('ab', 'ab'), [1, 2, 3])
    """
    return arg if isinstance(arg, Sequence) and not isinstance(arg, str) else (arg,) * n_reps
