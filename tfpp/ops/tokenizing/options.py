"""The options that every tokenizer op takes."""

from __future__ import annotations

import inspect
from typing import Any, Callable, TypeVar, cast

from tfpp.tokenizers.sources.options import COMMON_OPTIONS

_Factory = TypeVar("_Factory", bound=Callable[..., Any])


def with_common_options(factory: _Factory) -> _Factory:
    """Replaces `**options` in a factory's signature by the options that all tokenizers take.

    The signature is what `tfpp ops` prints and what a config's arguments are checked against. The
    factory still receives only the options that were given, so it can tell them from defaults.
    """
    signature = inspect.signature(factory)
    *own, _ = signature.parameters.values()
    common = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in COMMON_OPTIONS
    ]
    cast(Any, factory).__signature__ = signature.replace(parameters=own + common)
    return factory
