"""Picks the engine for a tokenizer."""

from __future__ import annotations

import weakref

from tfpp.engines import native
from tfpp.engines.base import Engine
from tfpp.tokenizers.description import Description
from tfpp_registry import ConfigError

ENGINES = ("auto", "native")

_engines: weakref.WeakKeyDictionary[Description, dict[str, Engine]] = weakref.WeakKeyDictionary()


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise ConfigError(f"engine must be one of {ENGINES}, not {name!r}.")


def engine_for(description: Description, name: str) -> Engine:
    """Returns the engine, shared by all users of `description`. It must not refer back to it."""
    check_engine(name)
    built = _engines.setdefault(description, {})
    if "native" not in built:
        built["native"] = native.NativeEngine(description)
    return built["native"]
