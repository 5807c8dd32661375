"""Reads the argument of a config file's `get_config`."""

from __future__ import annotations

import types
from typing import Any

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {bool: "True or False", int: "a whole number", float: "a number"}


def parse_arg(arg: str | None, /, **defaults: bool | int | float | str) -> Any:
    """Returns `defaults` as attributes, overridden by an argument such as "seq_len=256,pack".

    Each value takes the type of its default. A name alone sets a boolean to True.

    >>> parse_arg("seq_len=256", seq_len=128, model="vocab.txt")
    namespace(seq_len=256, model='vocab.txt')
    """
    values = dict(defaults)
    for item in filter(str.strip, (arg or "").split(",")):
        name, equals, text = map(str.strip, item.partition("="))
        if name not in defaults:
            raise ConfigError(
                f"there is no setting {name!r}.{did_you_mean(name, defaults)} "
                f"The settings are: {', '.join(defaults)}."
            )
        kind = type(defaults[name])
        if not equals and kind is not bool:
            raise ConfigError(f"{name} needs a value, as in {name}={defaults[name]}.")
        try:
            values[name] = (
                _BOOLEANS[text.lower() if equals else "1"] if kind is bool else kind(text)
            )
        except (KeyError, ValueError):
            raise ConfigError(f"{name} must be {_KINDS[kind]}, not {text!r}.") from None
    return types.SimpleNamespace(**values)
