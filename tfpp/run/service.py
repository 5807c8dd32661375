"""Runs ops on tf.data service workers, for input that only this process can read.

Workers can call no Python and may share no files, so the input travels inside the graph: a few
dozen megabytes of numbered batches make one job, which the dispatcher shards dynamically. The
numbers restore the order, and show which batches a dead worker took with it and must be sent again.
"""

from __future__ import annotations

import itertools
import queue
import socket
import threading
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import size_of
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features, flat_values
from tfpp.plan.steps import Needs, Step
from tfpp.run.steps import Run, handed_on, run_steps
from tfpp_registry import ConfigError

_JOB_BYTES = 2**25
_JOB_BATCHES = 512
# How long to wait for a result, each time, before sending the missing batches again.
_PATIENCE_SECONDS = (10.0, 20.0, 40.0, 80.0, 160.0)


def split(steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """Returns the steps for the workers, and the rest, whose results depend on other examples."""
    remote = list(
        itertools.takewhile(lambda step: not (step.changes_count or step.op.spans_batch), steps)
    )
    return remote, list(steps[len(remote) :])


class Remote:
    """The batches that workers make of other batches: each once, in order, and as made locally."""

    def __init__(
        self,
        batches: Iterable[Features],
        spec: Features,
        steps: Sequence[Step],
        address: str,
        *,
        seed: int,
        warn: Callable[[str], None],
    ) -> None:
        _check_reachable(address)
        self._batches, self._address, self._warn = batches, address, warn
        needed = steps[-1].needs if steps else Needs()

        @tf.function(input_signature=[tf.TensorSpec([], tf.int64), spec], autograph=False)
        def work(position: tf.Tensor, batch: Features) -> tuple[tf.Tensor, Features]:
            seeds = position_seeds(seed, 0, position + tf.range(size_of(batch)))
            result = run_steps(steps, batch, Run(True, lambda: seeds))
            return position, handed_on(result, needed, keep_layout=True)

        self._work = work
        self._job_spec = (tf.TensorSpec([], tf.int64), spec)
        self.spec: Features = self._job_dataset({}).element_spec[1]

    def __iter__(self) -> Iterator[Features]:
        # A batch's number is the position of its first example, which also seeds random ops.
        job: dict[int, Features] = {}
        position = size = 0
        for batch in self._batches:
            job[position] = batch
            position += int(size_of(batch))
            size += sum(map(_byte_size, tf.nest.flatten(batch)))
            if size >= _JOB_BYTES or len(job) == _JOB_BATCHES:
                yield from self._results(job)
                job, size = {}, 0
        if job:
            yield from self._results(job)

    def _results(self, job: dict[int, Features]) -> Iterator[Features]:
        missing, finished = dict(job), {}
        arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        attempts = iter(_PATIENCE_SECONDS)
        patience = next(attempts)
        self._submit(missing, arrivals)
        for wanted in job:
            while wanted not in finished:
                try:
                    arrival = arrivals.get(timeout=patience)
                except queue.Empty:
                    arrival = None
                if isinstance(arrival, Exception):
                    raise arrival
                if arrival is None:
                    problem = f"the workers of {self._address} have not returned some batches"
                    patience = next(attempts, 0)
                    if not patience:
                        raise ConfigError(f"{problem}. Is a `tfpp worker` running?")
                    self._warn(f"{problem}; sending {len(missing)} again.")
                    self._submit(missing, arrivals)
                elif missing.pop(arrival[0], None) is not None:
                    finished[arrival[0]] = arrival[1]
            yield finished.pop(wanted)

    def _submit(self, batches: dict[int, Features], arrivals: queue.SimpleQueue[Any]) -> None:
        """Starts a job. Its thread may wait for ever: a job with a dead worker never ends."""
        dataset, count = self._job_dataset(batches), len(batches)

        def receive() -> None:
            try:
                policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
                results = dataset.apply(
                    tf.data.experimental.service.distribute(policy, self._address)
                )
                for position, batch in itertools.islice(results, count):
                    arrivals.put((int(position), batch))
            except Exception as error:
                arrivals.put(error)

        threading.Thread(target=receive, name="tfpp-service", daemon=True).start()

    def _job_dataset(self, batches: dict[int, Features]) -> tf.data.Dataset:
        # Each tensor of a batch is serialized, so that batches of any shapes make one table.
        parts = tf.nest.flatten(self._job_spec, expand_composites=True)
        rows = [
            [
                tf.io.serialize_tensor(tensor).numpy()
                for tensor in tf.nest.flatten(
                    (tf.constant(position, tf.int64), batch), expand_composites=True
                )
            ]
            for position, batch in batches.items()
        ]

        def restore_and_work(row: tf.Tensor) -> tuple[tf.Tensor, Features]:
            tensors = [
                tf.ensure_shape(tf.io.parse_tensor(row[index], part.dtype), part.shape)
                for index, part in enumerate(parts)
            ]
            job = tf.nest.pack_sequence_as(self._job_spec, tensors, expand_composites=True)
            return self._work(*job)

        table = tf.constant(rows, tf.string, [len(rows), len(parts)])
        return tf.data.Dataset.from_tensor_slices(table).map(
            tf.autograph.experimental.do_not_convert(restore_and_work),
            num_parallel_calls=tf.data.AUTOTUNE,
        )


def _byte_size(feature: tf.Tensor | tf.RaggedTensor) -> int:
    values = flat_values(feature)
    if values.dtype == tf.string:
        return int(tf.reduce_sum(tf.cast(tf.strings.length(values), tf.int64)))
    return values.shape.num_elements() * values.dtype.size


def _check_reachable(address: str) -> None:
    """TensorFlow would keep trying for an hour, in silence."""
    try:
        url = urllib.parse.urlsplit(address if "://" in address else f"grpc://{address}")
        if not (url.hostname and url.port):
            raise ValueError
        socket.create_connection((url.hostname, url.port), timeout=10).close()
    except ValueError:
        raise ConfigError(f"a service's address is HOST:PORT, not {address!r}.") from None
    except OSError as error:
        raise ConfigError(
            f"no dispatcher answers at {address} ({error.strerror or error}). "
            "Start one with `tfpp dispatcher`."
        ) from None
