"""From a config string to a dataset, a batch at a time."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Sequence

import tensorflow as tf

from tfpp.ops.arguments import check_int
from tfpp.ops.base import Features, StreamOp
from tfpp.ops.context import Build, Run
from tfpp.ops.randomness import position_seeds
from tfpp.run import batching
from tfpp.run.steps import Step, build_steps, run_steps
from tfpp_registry import ConfigError

# Examples that ops take at once when the caller asks for no batches.
_INNER_BATCH_SIZE = 256
# AUTOTUNE allows a batch for each core, finished ones included, which leaves a few cores idle
# whenever the consumer is slow to take one.
_PARALLEL_BATCHES = 8 if (os.cpu_count() or 1) < 8 else tf.data.AUTOTUNE


def apply(
    dataset: tf.data.Dataset,
    pp: str | None,
    *,
    batch_size: int | None = None,
    drop_remainder: bool = False,
    seed: int = 0,
    engine: str = "auto",
    host_index: int = 0,
) -> tf.data.Dataset:
    """Preprocesses a dataset of examples, giving what `map` then `batch` would, but faster.

    Features of varying length come out ragged. Without `batch_size` the result yields examples.
    A random op's result depends only on `seed`, `host_index` and the example's position in the
    stream, so call `repeat` before `apply` for new masks in each epoch. If the examples have a
    `_seed` feature, it is used instead.
    """
    if batch_size is not None:
        batch_size = operator.index(batch_size)
        check_int("batch_size", batch_size, minimum=1)
    elif drop_remainder:
        raise ConfigError("drop_remainder=True needs a batch_size.")
    host_index = operator.index(host_index)
    check_int("host_index", host_index)
    steps = build_steps(pp, Build(engine=engine))
    stream = Stream(dataset, batch_size or _INNER_BATCH_SIZE, operator.index(seed), host_index)

    stream.run_all(steps, final_batches=batch_size is not None, drop_remainder=drop_remainder)
    return stream.examples() if batch_size is None else stream.batches()


@dataclasses.dataclass
class Stream:
    """A dataset under construction, which holds examples or batches as its ops need."""

    dataset: tf.data.Dataset
    batch_size: int
    seed: int
    host_index: int
    drop_remainder: bool = False
    holds: str = "examples"  # or "batches", or "uneven batches" after a StreamOp

    def examples(self) -> tf.data.Dataset:
        if self.holds != "examples":
            self.dataset, self.holds = batching.unbatch(self.dataset), "examples"
        return self.dataset

    def batches(self) -> tf.data.Dataset:
        if self.holds != "batches":
            regroup = batching.batch if self.holds == "examples" else batching.rebatch
            self.dataset = regroup(self.dataset, self.batch_size, self.drop_remainder)
            self.holds = "batches"
        return self.dataset

    def run_all(self, steps: Sequence[Step], *, final_batches: bool, drop_remainder: bool) -> None:
        pending: list[Step] = []
        for step in steps:
            if isinstance(step.op, StreamOp):
                self._run(pending, final_batches=False)
                self._transform(step)
                pending = []
            else:
                pending.append(step)
        self.drop_remainder = drop_remainder
        self._run(pending, final_batches=final_batches)

    def _transform(self, step: Step) -> None:
        assert isinstance(step.op, StreamOp)
        batches = self.dataset if self.holds == "uneven batches" else self.batches()
        try:
            self.dataset, self.holds = step.op.transform(batches), "uneven batches"
        except ConfigError as error:
            raise type(error)(f"{step.call.name}: {error}") from error

    def _run(self, steps: Sequence[Step], *, final_batches: bool) -> None:
        per_example, per_batch = _split(steps, final_batches)
        if per_example:
            self.dataset = self._map(self.examples(), per_example, batched=False)
        if per_batch and not final_batches and _has_varying_matrix(self):
            self.dataset = self._map(self.dataset, per_batch, batched=False)
        elif per_batch:
            self.dataset = self._map(self.batches(), per_batch, batched=True)

    def _map(
        self, dataset: tf.data.Dataset, steps: list[Step], *, batched: bool
    ) -> tf.data.Dataset:
        def preprocess(data: Features, index: tf.Tensor | None = None) -> Features:
            seeds = None
            if index is not None and isinstance(data, dict):
                if batched:
                    index = index * self.batch_size + tf.range(batching.size_of(data))
                seeds = position_seeds(self.seed, self.host_index, index)
            result = run_steps(steps, data, Run(batched, seeds))
            if batched and self.drop_remainder:
                batching.set_size(result, self.batch_size)
            return result

        if any(step.is_random for step in steps):
            # Unlike `enumerate`, a plain range is shared out among tf.data service workers, so
            # that no two of them use the same seeds.
            # The range ends for every worker once one starts the next epoch of a later `repeat`.
            # Unless it starts again, the others would drop what they still hold.
            positions = tf.data.Dataset.range(tf.int64.max).repeat()
            dataset = tf.data.Dataset.zip(dataset, positions)
        return dataset.map(
            tf.autograph.experimental.do_not_convert(preprocess),
            num_parallel_calls=_PARALLEL_BATCHES if batched else tf.data.AUTOTUNE,
            deterministic=True,
        )


def _has_varying_matrix(stream: Stream) -> bool:
    """An image of varying size would come back from a batch ragged."""
    return stream.holds == "examples" and any(
        isinstance(spec, tf.TensorSpec) and not spec.shape[1:].is_fully_defined()
        for spec in tf.nest.flatten(stream.dataset.element_spec)
    )


def _split(steps: Sequence[Step], final_batches: bool) -> tuple[list[Step], list[Step]]:
    """Divides steps into those run on each example, and those run afterwards on each batch.

    A batchable step waits for the batch unless a later per-example step shares a key with it.
    """
    per_example: list[Step] = []
    per_batch: list[Step] = []
    for step in reversed(steps):
        traits = step.traits
        can_wait = (
            traits.batchable
            and (final_batches or not traits.spans_batch)
            and all(_are_independent(step, later) for later in per_example)
        )
        (per_batch if can_wait else per_example).append(step)
    return per_example[::-1], per_batch[::-1]


def _are_independent(first: Step, second: Step) -> bool:
    ours, theirs = first.traits.keys, second.traits.keys
    return ours is not None and theirs is not None and ours.isdisjoint(theirs)
