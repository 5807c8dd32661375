"""Picks the engine for a tokenizer, by the name "native", "portable" or "auto"."""

from __future__ import annotations

import functools
import warnings
import weakref
from typing import Callable

import tensorflow as tf

from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.engines import native
from tfpp.tokenizers.engines.base import Engine
from tfpp.tokenizers.engines.portable.engine import PortableEngine
from tfpp.tokenizers.engines.portable.unsupported import OFFSETS, unsupported_error
from tfpp_registry import ConfigError

_BUILDERS: dict[str, Callable[[Description], Engine]] = {
    "native": native.NativeEngine,
    "portable": PortableEngine,
}
ENGINES = ("auto", *_BUILDERS)

# An engine is freed with its description, so it must hold no reference to that.
_engines: weakref.WeakKeyDictionary[Description, dict[str, Engine]] = weakref.WeakKeyDictionary()


def check_engine(name: str) -> None:
    """Raises a ConfigError unless `name` is one of `ENGINES`."""
    if name not in ENGINES:
        raise ConfigError(f"engine must be one of {ENGINES}, not {name!r}.")


def is_native(name: str) -> bool:
    """Returns whether an engine's name means the native engine on this machine."""
    return _resolve(name) == "native"


def check_offsets(name: str) -> None:
    """Raises a ConfigError if an engine cannot give offsets, so that an op fails when built."""
    if _resolve(name) == "portable":
        raise unsupported_error(OFFSETS)


def get_engine(description: Description, name: str) -> Engine:
    """Returns the engine of that name for `description`, building it only the first time."""
    name = _resolve(name)
    # In a TF1-style graph, an engine's constants would belong to that graph alone.
    is_shared = tf.compat.v1.executing_eagerly_outside_functions()
    built = _engines.setdefault(description, {}) if is_shared else {}
    if name not in built:
        built[name] = _BUILDERS[name](description)
    return built[name]


def _resolve(name: str) -> str:
    check_engine(name)
    if name != "auto":
        return name
    if native.is_installed():
        return "native"
    _warn_once()
    return "portable"


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        f"{native.why_missing()}, so tfpp uses its portable engine, which gives "
        f"the same ids far more slowly. {native.HOW_TO_INSTALL} "
        "engine='portable' makes this choice without a warning.",
        stacklevel=1,
    )
