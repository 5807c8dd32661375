"""Imports the optional packages that only some formats need."""

from __future__ import annotations

import importlib
from typing import Any

from tfpp_registry import ConfigError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Imports a module, or fails with the command that installs it.

    Args:
        module: The module's full name.
        extra: The extra of tfpp that installs it.
        purpose: What needs it, as the start of a sentence, such as "Reading zstd".
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs {module.split('.')[0]}, which tfpp's extra {extra!r} installs: "
            f'pip install "tfpp[{extra}]".'
        ) from error
