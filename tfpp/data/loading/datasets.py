"""Datasets whose elements Python makes, and whose iterators can still be saved."""

from __future__ import annotations

import atexit
import collections
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.loading.engine import Batches, Skipped, batch_fields, blank
from tfpp.data.loading.host_share import HostShare
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.position import Position
from tfpp.data.schema.fields import leaves, nested
from tfpp.graph.checks import without_quotes
from tfpp_registry import ConfigError

# So many iterators of one dataset can be used in turn before one has to start again.
_MOST_ITERATORS = 4
_QUIET_SECONDS = 0.1
_MOST_SECONDS_AT_EXIT = 10

plain = tf.autograph.experimental.do_not_convert


class _Calls:
    """Lets TensorFlow's threads finish with Python before the interpreter ends.

    A thread that asks for Python after that never returns, and freeing its iterator then waits for
    it for ever. Such a thread stops asking once its buffer is full, which errors do quickly.
    """

    def __init__(self) -> None:
        self._running, self._latest, self._is_exiting = 0, -_QUIET_SECONDS, False
        self._lock = threading.Lock()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            self._running += 1
        try:
            if self._is_exiting:
                raise ConfigError("the process is ending.")
            return function(*arguments)
        finally:
            with self._lock:
                self._running, self._latest = self._running - 1, time.monotonic()

    def finish(self) -> None:
        self._is_exiting, began = True, time.monotonic()
        self._latest = began if self._latest > 0 else self._latest
        while self._running or time.monotonic() - self._latest < _QUIET_SECONDS:
            if time.monotonic() - began > _MOST_SECONDS_AT_EXIT:
                return
            time.sleep(0.01)


_calls = _Calls()
atexit.register(_calls.finish)


def call_python(
    function: Callable[..., Sequence[Any]], argument: tf.Tensor, specs: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """Calls a function whose argument alone decides its result, so that it counts as stateless."""

    def guarded(value: np.ndarray) -> list[Any]:
        try:
            return [b"", *_calls.run(function, value)]
        except Exception as error:
            # TensorFlow would log the error, and bury it between a traceback and the graph's nodes.
            kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
            message = without_quotes(f"{kind}{error}").encode(errors="backslashreplace")
            return [message, *_blanks(specs)]

    dtypes = [tf.string, *(spec.dtype for spec in specs)]
    message, *results = tf.numpy_function(guarded, [argument], dtypes, stateful=False)
    message = tf.reshape(message, [])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=message == "", data=[message])]):
        return [tf.ensure_shape(tf.identity(r), spec.shape) for r, spec in zip(results, specs)]


def _blanks(specs: Sequence[tf.TensorSpec]) -> list[np.ndarray]:
    return [blank(spec.shape, spec.dtype.name) for spec in specs]


def as_dataset(
    loader: Loader, places: np.ndarray, start: Position, *, allow_changes: bool = False
) -> tf.data.Dataset:
    """Returns the batches as a dataset whose only state is the position."""
    fields = batch_fields(loader, start)
    specs = [tf.TensorSpec([len(places), *field.shape], field.dtype) for field in fields]
    # Running iterators, by the position after their last batches.
    waiting: collections.OrderedDict[bytes, Batches] = collections.OrderedDict()

    def advance(vector: np.ndarray) -> list[Any]:
        batches = waiting.pop(vector.tobytes(), None)
        if batches is None:  # The start, a restored checkpoint, or another try after an error.
            stored = loader.continued(Position.decode(vector[None]), allow_changes=allow_changes)
            batches = Batches(loader, places, stored)
        batch = next(batches, None)
        if batch is None:
            return [vector, False, *_blanks(specs)]
        waiting[batches.position.tobytes()] = batches
        if len(waiting) > _MOST_ITERATORS:
            waiting.popitem(last=False)
        return [batches.position, True, *map(leaves(batch).get, (field.path for field in fields))]

    def step(vector: tf.Tensor, _: tf.Tensor) -> Any:
        state = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.bool)]
        vector, is_there, *values = call_python(advance, vector, [*state, *specs])
        batch = nested(zip((field.path for field in fields), values))
        return vector, (is_there, batch) if loader.is_finite else batch

    with tf.init_scope(), tf.device("CPU"):
        dataset = tf.data.Dataset.range(tf.int64.max).scan(start.encode(), plain(step))
        if loader.is_finite:
            dataset = dataset.take_while(plain(lambda is_there, _: is_there))
            dataset = dataset.map(plain(lambda _, batch: batch))
        options = tf.data.Options()
        is_whole = len(places) == loader.config.batch_size
        policies = tf.data.experimental.AutoShardPolicy
        options.experimental_distribute.auto_shard_policy = (
            policies.DATA if is_whole else policies.OFF
        )
        # The engine works ahead by itself.
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        dataset = dataset.with_options(options)
        dataset = dataset if is_whole else HostShare(dataset)
    dataset.skipped = Skipped(loader.pipelines)
    return dataset
