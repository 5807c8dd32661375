"""Preprocessing ops for tf.data, chosen by config strings."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfpp._interface import *  # noqa: F403

__version__ = "0.3.0.dev0"
_IMPORTED_ON_USE = ("beam", "jax", "keras")


def __getattr__(name: str) -> Any:
    # Submodules are looked up here before they are imported, and must not pull in TensorFlow.
    if name == "cli" or (name.startswith("_") and name != "__all__"):
        raise AttributeError(f"module 'tfpp' has no attribute {name!r}")
    if name in _IMPORTED_ON_USE:
        return importlib.import_module(f"tfpp.{name}")
    interface = importlib.import_module("tfpp._interface")
    globals().update({key: getattr(interface, key) for key in ["__all__", *interface.__all__]})
    if name not in globals():
        raise AttributeError(f"module 'tfpp' has no attribute {name!r}")
    return globals()[name]


def _started_as_command() -> bool:
    program = os.path.basename(sys.argv[0]) if sys.argv else ""
    if program == "-m":
        return getattr(sys, "orig_argv", [""])[-len(sys.argv) :][0] == "tfpp"
    return program in ("tfpp", "tfpp.exe")


# `import tfpp` loads the kernel, which a native SavedModel relies on. The command alone waits, so
# that it can answer --help at once and silence TensorFlow before importing it.
if not _started_as_command():
    __getattr__("__all__")
