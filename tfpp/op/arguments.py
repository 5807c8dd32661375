"""Checks of op arguments, made when the pipeline is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_INT32_MAX = 2**31 - 1


def check_int(name: str, value: Any, minimum: int = 0) -> None:
    if type(value) is not int or not minimum <= value <= _INT32_MAX:
        raise ConfigError(
            f"{name} must be a whole number from {minimum} to {_INT32_MAX}, not {value!r}."
        )


def check_fraction(name: str, value: Any) -> None:
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        hint = did_you_mean(str(value), map(str, choices))
        raise ConfigError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}"
        )


def check_flags(**flags: Any) -> None:
    """Refuses the likes of 'False', which would count as true."""
    for name, value in flags.items():
        check_choice(name, value, (True, False))


def check_keys(keys: Any) -> list[str]:
    """Returns one key, or a sequence of them, as a list."""
    names = [keys] if isinstance(keys, str) else keys
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise ConfigError(
            f"features are named by strings, such as 'a' or ['a', 'b'], not {keys!r}."
        )
    return list(names)
