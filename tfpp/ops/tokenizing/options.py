"""The options that every tokenizer op takes."""

from __future__ import annotations

import inspect
from typing import Any, Callable, TypeVar, cast

from tfpp.tokenizers.sources.options import COMMON

_Factory = TypeVar("_Factory", bound=Callable[..., Any])


def with_common_options(factory: _Factory) -> _Factory:
    """Spells out a factory's `**options`, so that they are listed, and checked, like the rest."""
    signature = inspect.signature(factory)
    *own, _ = signature.parameters.values()
    common = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in COMMON
    ]
    cast(Any, factory).__signature__ = signature.replace(parameters=own + common)
    return factory
