"""Saves the pictures that commands draw with matplotlib."""

from __future__ import annotations

import importlib.util
import io
import os
from typing import Any

from tfpp_registry import ConfigError

_FORMATS = ("png", "svg", "pdf")


def check_can_save(path: str, flag: str, *, overwrite: bool) -> None:
    if _format(path) not in _FORMATS:
        raise ConfigError(f"the plot {path} must end in .png, .svg or .pdf.")
    if importlib.util.find_spec("matplotlib") is None:
        raise ConfigError(f"{flag} needs matplotlib: pip install 'tfpp[plot]'.")
    if os.path.lexists(path) and not overwrite:
        raise ConfigError(f"{path} exists; pass --overwrite to replace it.")


def saved(figure: Any, path: str, **options: Any) -> bytes:
    """Returns the content of a figure's file, in the format that its path ends in."""
    image = io.BytesIO()
    figure.savefig(image, format=_format(path), **options)
    return image.getvalue()


def _format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()
