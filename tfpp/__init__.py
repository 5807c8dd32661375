"""Preprocessing ops for tf.data, chosen by config strings.

A config string such as "bert_tokenize('vocab.txt')|add_cls|pad(128)" names ops and their arguments.
These functions run one:

    iterate, load, load_eval   read files, and give batches for training or evaluation
    apply                      preprocesses a tf.data.Dataset
    get_preprocess_fn          gives a function of one example, or of one batch
    export                     writes a SavedModel

`get_tokenizer` and `encode` tokenize from Python, and `tfpp.op` is for writing ops of your own.
`_interface.py` lists the public names, and docs/architecture.md describes the folders.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfpp._interface import *  # noqa: F403

__version__ = "0.3.0"
# These modules import optional packages.
_IMPORTED_ON_USE = ("beam", "jax", "keras")


def __getattr__(name: str) -> Any:
    """Imports the public names, and with them TensorFlow, when the first one is asked for."""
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
        # Python is still looking for the module, whose name only the original arguments hold.
        return getattr(sys, "orig_argv", [""])[-len(sys.argv) :][0] == "tfpp"
    return program in ("tfpp", "tfpp.exe")


# `import tfpp` must load the kernel, because a native SavedModel needs it. Only the command puts
# that off, so that it can answer --help at once and silence TensorFlow before importing it.
if not _started_as_command():
    __getattr__("__all__")
