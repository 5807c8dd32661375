"""Tells the image ops that are being built whether they may use the kernel."""

from __future__ import annotations

from typing import Any

from tfpp.op import engine_name
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError


def get_kernel_ops() -> Any:
    """Returns the kernel's ops, or None if graph ops must do the work. Call it in a factory."""
    return None if engine_name() == "portable" else native.ops()


def require_kernel(what: str) -> None:
    """Refuses `what`, a feature that only the kernel has, unless the kernel may be used."""
    if engine_name() == "portable":
        raise ConfigError(f"the portable engine does not support {what}. Use engine='native'.")
    if not native.is_installed():
        raise ConfigError(f"{native.why_missing()}, which {what} needs. {native.HOW_TO_INSTALL}")
