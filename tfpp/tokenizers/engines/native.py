"""The native engine, which tokenizes a whole batch in one call of the C++ kernel.

Importing this module loads the kernel. That also registers its ops, which exported graphs need.
"""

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
from tfpp.tokenizers.engines.base import FlatTokens
from tfpp_registry import ConfigError

HOW_TO_INSTALL = "Install a C++17 compiler, then reinstall tfpp with `pip install --no-cache-dir`."

# All that tfpp calls in the library. One that was built from older source may lack some.
_FUNCTIONS = ("tfpp_set_cores", "tfpp_forget")
_OPS = """
    tfpp_tokenize tfpp_frame tfpp_mask_tokens tfpp_corrupt_spans tfpp_nonzero tfpp_first_fit
    tfpp_pack_rows tfpp_shift_segments tfpp_shorten_rows tfpp_next_token_mask tfpp_find_answers
    tfpp_parse_ids tfpp_image_headers tfpp_decode_bitmap tfpp_new_sizes tfpp_resample tfpp_resize
    tfpp_patches tfpp_rand_augment
""".split()


def _find_library() -> str:
    # Asking the installation also finds the kernel when a checkout shadows the installed package.
    try:
        return str(importlib.metadata.distribution("tfpp").locate_file("tfpp/kernel/libtfpp.so"))
    except importlib.metadata.PackageNotFoundError:
        return ""


def _load(library: str) -> tuple[Any, str]:
    """Returns the kernel's ops, or else None and the reason why an existing library is unusable."""
    if not os.path.exists(library):
        return None, ""
    try:
        ops = tf.load_op_library(library)
    except tf.errors.OpError as error:
        return None, error.message
    missing_ops = [name for name in _OPS if not hasattr(ops, name)]
    if missing_ops == _OPS:
        return None, f"{library} registers no op in TensorFlow {tf.__version__}"
    functions = ctypes.CDLL(library)
    if missing := missing_ops + [name for name in _FUNCTIONS if not hasattr(functions, name)]:
        return None, f"{library} lacks {missing[0]}, so it was built for another version of tfpp"
    functions.tfpp_set_cores(usable_cores())
    return ops, ""


_LIBRARY = _find_library()
_ops, _failure = _load(_LIBRARY)


def is_installed() -> bool:
    """Returns whether the kernel is there and has loaded."""
    return _ops is not None


def ops() -> Any:
    """Returns the module of the kernel's ops, or None if it is not installed."""
    return _ops


def why_missing() -> str:
    """Returns the start of a message that tells the user why there is no kernel."""
    if _failure:
        return f"tfpp's C++ kernel cannot be loaded ({_failure})"
    return "tfpp was installed without its C++ kernel"


class NativeEngine:
    """An `Engine` that passes the serialized description to the kernel's op with each call.

    The kernel builds its tables from that on the first call, and keeps them under the digest.
    """

    def __init__(self, description: Description) -> None:
        if _ops is None:
            raise ConfigError(f"{why_missing()}. {HOW_TO_INSTALL}")
        self._op = _ops.tfpp_tokenize
        stored = stored_format.serialize(description)
        self._digest = hashlib.sha256(stored).hexdigest()
        # A `tf.function` captures a long vector by reference. A string scalar would be copied into
        # its graph, and again for each iterator.
        self._stored = constant(np.frombuffer(stored, np.uint8))
        # Frees the kernel's tables and word caches. A later call would build them again.
        self.forget = functools.partial(ctypes.CDLL(_LIBRARY).tfpp_forget, self._digest.encode())
        weakref.finalize(self, self.forget).atexit = False

    def tokenize(
        self, texts: tf.Tensor, *, parse_special: bool, limit: int | None, with_offsets: bool
    ) -> FlatTokens:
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
        return FlatTokens(ids, row_splits, *((offsets, word_ids) if with_offsets else ()))
