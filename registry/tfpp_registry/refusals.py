"""Refuses configs that would run, but give wrong batches.

An earlier release may have accepted such a config and stored it, as in a Keras layer. What was
stored must still open, so its reader can turn these refusals into warnings.
"""

from __future__ import annotations

import contextlib
import contextvars
import warnings
from collections.abc import Iterator

from tfpp_registry.errors import ConfigError, ConfigWarning

# Factories lie between the reader and the code that refuses. Their arguments are those of the
# config string, so this setting cannot be passed to them.
_is_tolerated = contextvars.ContextVar("tfpp_tolerated", default=False)


def refuse(message: str) -> None:
    """Raises a ConfigError. Inside `tolerating` it gives a warning instead, and returns."""
    if not _is_tolerated.get():
        raise ConfigError(message)
    warnings.warn(message, ConfigWarning, stacklevel=2)


@contextlib.contextmanager
def tolerating(condition: bool = True) -> Iterator[None]:
    """Makes `refuse` only warn within the block, if `condition` holds."""
    token = _is_tolerated.set(condition or _is_tolerated.get())
    try:
        yield
    finally:
        _is_tolerated.reset(token)
