"""Reads the argument of a config file's `get_config`."""

from __future__ import annotations

import contextlib
import types
from typing import Any

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False, "": False}
_KINDS = {bool: "True or False", int: "a whole number", float: "a number"}


class Settings(types.SimpleNamespace):
    """Attributes, which can also be looked up by name: a lazy setting may be absent."""

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)


def parse_arg(arg: str | None, /, **defaults: Any) -> Any:
    """Returns `defaults` as attributes, overridden by an argument such as "seq_len=256,pack".

    Each value takes the type of its default, or the type in a `(default, type)` pair. A name alone
    sets a boolean to True, and an argument that is one value sets the first setting. With
    `lazy=True` other names are taken too, as booleans, numbers or text.

    >>> parse_arg("seq_len=256", seq_len=(None, int), model="vocab.txt")
    Settings(seq_len=256, model='vocab.txt')
    """
    # `lazy` stays among the settings, since a config may have one of that name.
    is_lazy = defaults.get("lazy") is True
    values, kinds = {}, {}
    for name, default in defaults.items():
        values[name], kinds[name] = default if _is_pair(default) else (default, type(default))
    for item in _items(arg or "", kinds):
        name, equals, text = map(str.strip, item.partition("="))
        if name in kinds:
            if not equals and kinds[name] is not bool:
                raise ConfigError(f"{name} needs a value, as in {name}={values[name]}.")
            values[name] = _converted(name, text if equals else "true", kinds[name])
        elif is_lazy:
            values[name] = _guessed(text) if equals else True
        else:
            raise ConfigError(
                f"there is no setting {name!r}.{did_you_mean(name, defaults)} "
                f"The settings are: {', '.join(defaults)}."
            )
    return Settings(**values)


def _is_pair(default: Any) -> bool:
    return isinstance(default, (tuple, list)) and len(default) == 2 and isinstance(default[1], type)


def _items(arg: str, kinds: dict[str, type]) -> list[str]:
    word, names = arg.strip(), [name for name in kinds if name != "lazy"]
    flags = [name for name in names if kinds[name] is bool]
    # A misspelt flag must not end up as the first setting's text.
    is_value = word and word not in kinds and not did_you_mean(word, flags)
    if names and is_value and "," not in word and "=" not in word:
        return [f"{names[0]}={word}"]
    return [item for item in arg.split(",") if item.strip()]


def _converted(name: str, text: str, kind: type) -> Any:
    if kind in (type(None), tuple, list, set, dict):
        raise ConfigError(
            f"{name} cannot be set from text. Give its default as a pair with a type that can, "
            f"as in {name}=(None, int)."
        )
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        expected = _KINDS.get(kind, f"a {kind.__name__}")
        raise ConfigError(f"{name} must be {expected}, not {text!r}.") from None


def _guessed(text: str) -> bool | int | float | str:
    if text.lower() in ("true", "false"):
        return _BOOLEANS[text.lower()]
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
