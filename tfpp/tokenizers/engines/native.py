"""The native engine: one call of the C++ kernel for a whole batch."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.cores import usable_cores
from tfpp.graph.tensors import constant
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.engines import stored_format
from tfpp.tokenizers.engines.base import Tokens
from tfpp_registry import ConfigError

HOW_TO_INSTALL = "Install a C++17 compiler, then reinstall tfpp with `pip install --no-cache-dir`."


def _find_library() -> str:
    # Asking the installation also finds the kernel when a checkout shadows the installed package.
    try:
        return str(importlib.metadata.distribution("tfpp").locate_file("tfpp/kernel/libtfpp.so"))
    except importlib.metadata.PackageNotFoundError:
        return ""


def _load(library: str) -> tuple[Any, str]:
    """Returns the kernel's ops, or None and what is wrong with a library that is there."""
    if not os.path.exists(library):
        return None, ""
    try:
        ops = tf.load_op_library(library)
    except tf.errors.OpError as error:
        return None, error.message
    if not hasattr(ops, "tfpp_tokenize"):
        return None, f"{library} registers no op in TensorFlow {tf.__version__}"
    ctypes.CDLL(library).tfpp_set_cores(usable_cores())
    return ops, ""


_LIBRARY = _find_library()
_ops, _failure = _load(_LIBRARY)


def is_installed() -> bool:
    return _ops is not None


def ops() -> Any:
    """The kernel's ops, or None if it is not installed."""
    return _ops


def why_missing() -> str:
    if _failure:
        return f"tfpp's C++ kernel cannot be loaded ({_failure})"
    return "tfpp was installed without its C++ kernel"


class NativeEngine:
    def __init__(self, description: Description) -> None:
        if _ops is None:
            raise ConfigError(f"{why_missing()}. {HOW_TO_INSTALL}")
        self._op = _ops.tfpp_tokenize
        stored = stored_format.serialize(description)
        self._digest = hashlib.sha256(stored).hexdigest()
        # A function captures a long vector by reference, where it would copy a string scalar into
        # its graph and again for each iterator.
        self._stored = constant(np.frombuffer(stored, np.uint8))
        # Frees the kernel's tables and word caches. A later call would build them again.
        self.forget = functools.partial(ctypes.CDLL(_LIBRARY).tfpp_forget, self._digest.encode())
        weakref.finalize(self, self.forget).atexit = False

    def tokenize(
        self, texts: tf.Tensor, *, parse_special: bool, limit: int | None, with_offsets: bool
    ) -> Tokens:
        ids, row_splits, offsets, word_ids = self._op(
            texts,
            self._stored,
            digest=self._digest,
            parse_special=bool(parse_special),
            limit=-1 if limit is None else limit,
            with_offsets=with_offsets,
        )
        # Eager results have their shapes, and setting them would slow `to_int` by a quarter.
        if not tf.executing_eagerly():
            count = texts.shape.num_elements()
            ids.set_shape([None])
            row_splits.set_shape([None if count is None else count + 1])
            if with_offsets:
                offsets.set_shape([None, 2])
                word_ids.set_shape([None])
        return Tokens(ids, row_splits, *((offsets, word_ids) if with_offsets else ()))
