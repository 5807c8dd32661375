"""Packages that only some formats need."""

from __future__ import annotations

import importlib
from typing import Any

from tfpp_registry import ConfigError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs {module.split('.')[0]}, which tfpp's extra {extra!r} installs: "
            f'pip install "tfpp[{extra}]".'
        ) from error
