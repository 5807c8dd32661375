"""Saves the pictures that commands draw with matplotlib."""

from __future__ import annotations

import importlib.util
import io
import os
from typing import Any

from tfpp_registry import ConfigError

_FORMATS = ("png", "svg", "pdf")


def check_can_save(path: str, flag: str, *, overwrite: bool) -> None:
    """Refuses a picture that could not be saved, before the work of making it starts."""
    if _get_format(path) not in _FORMATS:
        raise ConfigError(f"the plot {path} must end in .png, .svg or .pdf.")
    if importlib.util.find_spec("matplotlib") is None:
        raise ConfigError(f"{flag} needs matplotlib: pip install 'tfpp[plot]'.")
    if os.path.lexists(path) and not overwrite:
        raise ConfigError(f"{path} exists; pass --overwrite to replace it.")


def render(figure: Any, path: str, **options: Any) -> bytes:
    """Returns the bytes of a figure, in the format that the extension of `path` names."""
    image = io.BytesIO()
    figure.savefig(image, format=_get_format(path), **options)
    return image.getvalue()


def _get_format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()
