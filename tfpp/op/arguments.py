"""Checks a factory's arguments, so that a mistake fails when the pipeline is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_INT32_MAX = 2**31 - 1


def check_int(name: str, value: Any, minimum: int = 0) -> None:
    """Raises a ConfigError unless an argument is a whole number that fits an int32.

    Args:
        name: The argument's name, for the message.
        value: Its value.
        minimum: The smallest value that is allowed.

    >>> tfpp.op.check_int("length", 0, minimum=1)
    Traceback (most recent call last):
    tfpp_registry.errors.ConfigError: length must be a whole number from 1 to 2147483647, not 0.
    """
    if type(value) is not int or not minimum <= value <= _INT32_MAX:
        raise ConfigError(
            f"{name} must be a whole number from {minimum} to {_INT32_MAX}, not {value!r}."
        )


def check_fraction(name: str, value: Any) -> None:
    """Raises a ConfigError unless an argument is a number from 0 to 1, inclusive.

    Args:
        name: The argument's name, for the message.
        value: Its value.
    """
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raises a ConfigError, which suggests the nearest choice, unless an argument is one of them.

    Args:
        name: The argument's name, for the message.
        value: Its value.
        choices: The values that are allowed.
    """
    if value not in choices:
        hint = did_you_mean(str(value), map(str, choices))
        raise ConfigError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}"
        )


def check_flags(**flags: Any) -> None:
    """Raises a ConfigError unless each argument is a bool. The string 'False' would count as true.

    Args:
        **flags: The arguments by name, as in `check_flags(lower_case=lower_case)`.
    """
    for name, value in flags.items():
        check_choice(name, value, (True, False))


def check_keys(keys: Any) -> list[str]:
    """Checks an argument that names features, and returns their keys as a list.

    Args:
        keys: One key, or a sequence of one or more keys.

    >>> tfpp.op.check_keys("text"), tfpp.op.check_keys(("a", "b"))
    (['text'], ['a', 'b'])
    """
    names = [keys] if isinstance(keys, str) else keys
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise ConfigError(
            f"features are named by strings, such as 'a' or ['a', 'b'], not {keys!r}."
        )
    return list(names)
