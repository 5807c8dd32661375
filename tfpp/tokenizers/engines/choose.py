"""Picks the engine for a tokenizer."""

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

_engines: weakref.WeakKeyDictionary[Description, dict[str, Engine]] = weakref.WeakKeyDictionary()


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise ConfigError(f"engine must be one of {ENGINES}, not {name!r}.")


def is_native(name: str) -> bool:
    return _resolve(name) == "native"


def check_offsets(name: str) -> None:
    """Lets an op that will ask for offsets or word ids fail while it is built."""
    if _resolve(name) == "portable":
        raise unsupported_error(OFFSETS)


def engine_for(description: Description, name: str) -> Engine:
    """Returns the engine, shared by all users of `description`. It must not refer back to it."""
    name = _resolve(name)
    # In a TF1-style graph its constants would belong to that graph alone.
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
