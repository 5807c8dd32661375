"""The error for what only the native engine can do."""

from __future__ import annotations

from tfpp_registry import ConfigError

OFFSETS = "offsets or word ids"


def unsupported_error(what: str) -> ConfigError:
    """Returns the error to raise. `what` is a noun phrase."""
    return ConfigError(
        f"the portable engine does not support {what}. Use engine='native', which needs tfpp's "
        "C++ kernel."
    )
