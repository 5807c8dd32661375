"""Reads the argument of a config file's `get_config`."""

from __future__ import annotations

import contextlib
import types
from typing import Any

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False, "": False}
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number"}


class Settings(types.SimpleNamespace):
    """What `parse_arg` returns: the settings as attributes.

    They can also be looked up by name, since with `lazy=True` a setting may be absent.
    """

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)


def parse_arg(arg: str | None, /, **defaults: Any) -> Any:
    """Reads the argument of a config file's `get_config`, as big_vision's `parse_arg` does.

    Args:
        arg: Settings joined by commas, such as "seq_len=256,pack". A name alone sets a boolean to
            True. If the whole argument is one value, it sets the first setting.
        **defaults: The default of each setting. A value in `arg` is converted to the type of its
            default, or to the type in a `(default, type)` pair. With `lazy=True`, `arg` may also
            hold other names, whose values are read as booleans, numbers or text.

    Returns:
        An object with an attribute for each setting.

    >>> tfpp.parse_arg("seq_len=256", seq_len=(None, int), model="vocab.txt")
    Settings(seq_len=256, model='vocab.txt')
    """
    # `lazy` stays among the settings, since a config may have one of that name.
    is_lazy = defaults.get("lazy") is True
    values, types_by_name = {}, {}
    for name, default in defaults.items():
        values[name], types_by_name[name] = (
            default if _is_pair(default) else (default, type(default))
        )
    for item in _split_items(arg or "", types_by_name):
        name, equals, text = map(str.strip, item.partition("="))
        if name in types_by_name:
            if not equals and types_by_name[name] is not bool:
                raise ConfigError(f"{name} needs a value, as in {name}={values[name]}.")
            values[name] = _convert(name, text if equals else "true", types_by_name[name])
        elif is_lazy:
            values[name] = _guess_value(text) if equals else True
        else:
            raise ConfigError(
                f"there is no setting {name!r}.{did_you_mean(name, defaults)} "
                f"The settings are: {', '.join(defaults)}."
            )
    return Settings(**values)


def _is_pair(default: Any) -> bool:
    return isinstance(default, (tuple, list)) and len(default) == 2 and isinstance(default[1], type)


def _split_items(arg: str, types_by_name: dict[str, type]) -> list[str]:
    word, names = arg.strip(), [name for name in types_by_name if name != "lazy"]
    flags = [name for name in names if types_by_name[name] is bool]
    # A misspelt flag must not end up as the first setting's text.
    is_value = word and word not in types_by_name and not did_you_mean(word, flags)
    if names and is_value and "," not in word and "=" not in word:
        return [f"{names[0]}={word}"]
    return [item for item in arg.split(",") if item.strip()]


def _convert(name: str, text: str, kind: type) -> Any:
    if kind in (type(None), tuple, list, set, dict):
        raise ConfigError(
            f"{name} cannot be set from text. Give its default as a pair with a type that can, "
            f"as in {name}=(None, int)."
        )
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        expected = _TYPE_NAMES.get(kind, f"a {kind.__name__}")
        raise ConfigError(f"{name} must be {expected}, not {text!r}.") from None


def _guess_value(text: str) -> bool | int | float | str:
    if text.lower() in ("true", "false"):
        return _BOOLEANS[text.lower()]
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
