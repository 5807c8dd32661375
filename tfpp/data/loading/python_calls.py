"""Calls Python from a tf.data pipeline, whose iterator can still be saved and can still exit."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.loading.assembly import make_blank
from tfpp.graph.checks import replace_quotes
from tfpp_registry import ConfigError

_QUIET_SECONDS = 0.1
_MOST_SECONDS_AT_EXIT = 10

no_autograph = tf.autograph.experimental.do_not_convert


class _ExitGuard:
    """Lets TensorFlow's threads finish calling Python before the interpreter ends.

    A thread that calls Python after that never returns, and freeing its iterator then waits for it
    for ever. A prefetching thread stops calling once its buffer is full. So at exit every call
    fails at once, which fills those buffers, and the process waits until the calls have stopped.
    """

    def __init__(self) -> None:
        self._running, self._is_exiting = 0, False
        self._last_call_ended: float | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            self._running += 1
        try:
            if self._is_exiting:
                raise ConfigError("the process is ending.")
            return function(*arguments)
        finally:
            with self._lock:
                self._running, self._last_call_ended = self._running - 1, time.monotonic()

    def wait_until_quiet(self) -> None:
        self._is_exiting, began = True, time.monotonic()
        if not self._running and self._last_call_ended is None:
            return
        while time.monotonic() - began < _MOST_SECONDS_AT_EXIT:
            quiet_since = max(began, self._last_call_ended or began)
            if not self._running and time.monotonic() - quiet_since >= _QUIET_SECONDS:
                return
            time.sleep(0.01)


# There is one for the process, since it is the process that exits.
_exit_guard = _ExitGuard()
atexit.register(_exit_guard.wait_until_quiet)


def call_python(
    function: Callable[..., Sequence[Any]], argument: tf.Tensor, specs: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """Adds a call of a Python function to the graph, and returns its results with those specs.

    The argument alone must decide the results. The call is marked as stateless, since an iterator
    with a stateful op cannot be saved.
    """

    def call_and_catch(value: np.ndarray) -> list[Any]:
        try:
            return [b"", *_exit_guard.call(function, value)]
        except Exception as error:
            # If this were raised, TensorFlow would log it, and bury it between a traceback and the
            # graph's nodes. So its message is returned, and an Assert raises that.
            kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
            message = replace_quotes(f"{kind}{error}").encode(errors="backslashreplace")
            return [message, *make_blanks(specs)]

    dtypes = [tf.string, *(spec.dtype for spec in specs)]
    message, *results = tf.numpy_function(call_and_catch, [argument], dtypes, stateful=False)
    message = tf.reshape(message, [])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=message == "", data=[message])]):
        return [tf.ensure_shape(tf.identity(r), spec.shape) for r, spec in zip(results, specs)]


def make_blanks(specs: Sequence[tf.TensorSpec]) -> list[np.ndarray]:
    """Returns results that fit the specs, for a call that has none."""
    return [make_blank(spec.shape, spec.dtype.name) for spec in specs]
