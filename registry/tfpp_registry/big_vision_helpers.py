"""Two small functions that ops written for big_vision call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp_registry.language import parse_one


def parse_name(string_to_parse: str) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """Splits a name or a call into its parts. Nothing in it is evaluated.

    Args:
        string_to_parse: A name, which may be followed by Python literals in brackets.

    Returns:
        The name, a tuple of the positional arguments, and a dict of the keyword arguments.

    >>> tfpp.parse_name("resnet.v2(9, width=4)")
    ('resnet.v2', (9,), {'width': 4})
    """
    call = parse_one(string_to_parse)
    return call.name, call.args, call.kwargs


def maybe_repeat(arg: Any, n_reps: int) -> Sequence[Any]:
    """Lets one value stand for several equal ones, such as the height and width of a square.

    Args:
        arg: One value, or a sequence of values. A string counts as one value.
        n_reps: How many times to repeat a single value.

    Returns:
        A sequence unchanged, or else a tuple that holds `arg` `n_reps` times.

    >>> tfpp.maybe_repeat(224, 2), tfpp.maybe_repeat("ab", 2), tfpp.maybe_repeat([1, 2, 3], 2)
    ((224, 224), ('ab', 'ab'), [1, 2, 3])
    """
    return arg if isinstance(arg, Sequence) and not isinstance(arg, str) else (arg,) * n_reps
