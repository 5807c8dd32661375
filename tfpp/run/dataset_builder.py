"""Turns the steps of a plan into dataset stages.

A checkpoint names each stage by those that follow it, and holds the elements between them. So
stored checkpoints fix both, for every string that a release could run.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.cores import usable_cores
from tfpp.graph.batches import set_size, size_of
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features
from tfpp.op.facts import is_hidden
from tfpp.op.kinds import Expand, Filter, NewRows, Stage
from tfpp.plan import needs, ordering
from tfpp.plan.steps import NeededFeatures, Step
from tfpp.run import batching, counts, stored_stages
from tfpp.run.numbering import numbered
from tfpp.run.skipping import without_failures
from tfpp.run.steps import Run, fusing, run_steps
from tfpp.run.stored_stages import emptying_unneeded
from tfpp_registry import ConfigError
from tfpp_registry.errors import named

# AUTOTUNE allows a batch for each core, finished ones included, which leaves a few cores idle
# whenever the consumer is slow to take one.
_PARALLEL_BATCHES = 8 if usable_cores() < 8 else tf.data.AUTOTUNE
# Each new row repeats its example's features, so a long text is not expanded all at once.
_ROWS_AT_ONCE = 256

_plain = tf.autograph.experimental.do_not_convert


@dataclasses.dataclass
class DatasetBuilder:
    """A dataset under construction, which holds examples or batches as its ops need."""

    dataset: tf.data.Dataset
    batch_size: int
    seed: int | tf.Tensor
    host_index: int | tf.Tensor
    holds: str = "examples"  # or "batches", or "uneven batches" after a change of their number
    # Layout 1 hands on no hidden feature, and lets empty batches through.
    stage_layout: int = 2
    differs_from_layout_1: bool = False
    # None, or whether to log the examples that fail, which are then left out.
    skips: bool | None = None

    _drop_remainder: bool = False
    _may_be_empty: bool = False
    _riders: stored_stages.Riders = dataclasses.field(default_factory=dict)

    def examples(self) -> tf.data.Dataset:
        if self.holds != "examples":
            self.dataset, self.holds = batching.unbatch(self._without_empty()), "examples"
        return self.dataset

    def batches(self) -> tf.data.Dataset:
        if self.holds != "batches":
            regroup = batching.batch if self.holds == "examples" else batching.rebatch
            self.dataset = regroup(self._without_empty(), self.batch_size, self._drop_remainder)
            self.holds = "batches"
        return self.dataset

    def run_all(self, steps: Sequence[Step], *, final_batches: bool, drop_remainder: bool) -> None:
        if self.skips is not None:
            self.dataset = self.dataset.ignore_errors(self.skips)
        pending: list[Step] = []
        for step in steps:
            if step.changes_count:
                self._run(pending, final_batches=False)
                self._change_count(step)
                pending = []
            else:
                pending.append(step)
        self._drop_remainder = drop_remainder and self.skips is None
        self._run(pending, final_batches=final_batches)
        if drop_remainder and not self._drop_remainder:
            self._drop_remainder = True
            self.holds = self.holds if self.holds == "examples" else "uneven batches"

    def _run(self, steps: Sequence[Step], *, final_batches: bool) -> None:
        per_example, per_batch = ordering.split(steps, final_batches)
        if per_example:
            self.examples()
            self._run_maps(per_example, needs.before(per_batch, steps[-1].needs))
        if per_batch:
            if final_batches or not self._has_varying_matrix():
                self.batches()
            self._run_maps(per_batch, steps[-1].needs)

    def _run_maps(self, steps: list[Step], needed: NeededFeatures) -> None:
        def preprocess(data: Features, run: Run) -> Features:
            result = emptying_unneeded(run_steps(steps, data, run), needed)
            if any(map(is_hidden, result)):
                self.differs_from_layout_1 = True
                if self.stage_layout == 1:
                    result = {key: result[key] for key in result if not is_hidden(key)}
            if run.batched and self._drop_remainder:
                set_size(result, self.batch_size)
            return result

        self._map(preprocess, steps, _PARALLEL_BATCHES)
        # Padding to the longest ties a result to its batch, so such a batch stays short.
        if self.skips is not None and self.holds == "batches":
            self.holds = "batches" if any(s.op.spans_batch for s in steps) else "uneven batches"

    def _change_count(self, step: Step) -> None:
        if isinstance(self.dataset.element_spec, tuple):
            raise ConfigError(
                f"{step.name} changes the number of examples, so the other members of a tuple "
                "cannot follow. Put them into the feature dict first."
            )
        if self.holds == "examples":
            self.batches()
        op = step.op
        if isinstance(op, Filter):
            self._map(
                lambda batch, run: counts.filtered(step, batch, run, emptying_unneeded)[0], [step]
            )
        elif isinstance(op, Expand):
            self._map(
                lambda batch, run: tuple(counts.expansion(step, batch, run, emptying_unneeded)),
                [step],
            )
            self.dataset = self.dataset.flat_map(_plain(lambda *parts: self._rows(step, *parts)))
        else:
            assert isinstance(op, Stage)
            self._map(lambda batch, run: counts.call(step, dict(batch), run, loops=False), [step])
            try:
                with fusing(step):
                    self.dataset = op.transform(self.dataset)
            except (ValueError, TypeError) as error:
                raise named(step.name, error) from error
        self.holds, self._may_be_empty = "uneven batches", not isinstance(op, Expand)

    def _rows(self, step: Step, others: Features, rows: NewRows, shared: Any) -> tf.data.Dataset:
        def rows_from(start: tf.Tensor) -> Features:
            some = tf.nest.map_structure(lambda part: part[start : start + _ROWS_AT_ONCE], rows)
            result = counts.expanded(step, others, some, shared)
            result, self._riders = stored_stages.mounted(step, result)
            return result

        count = tf.size(rows.owners, tf.int64)
        return tf.data.Dataset.range(0, count, _ROWS_AT_ONCE).map(_plain(rows_from))

    def _map(
        self,
        function: Callable[[Features, Run], Any],
        steps: Sequence[Step],
        parallel_batches: int = tf.data.AUTOTUNE,
    ) -> None:
        """Adds one map, and numbers its input if an op draws random numbers."""
        riders, self._riders = self._riders, {}
        batched, asked = self.holds != "examples", []

        def on_element(element: Any, seeds: tf.Tensor | None = None) -> Any:
            run = Run(batched, lambda: asked.append(True) if seeds is None else seeds)
            return _on_features(
                lambda data: function(stored_stages.dismounted(data, riders), run), element
            )

        def unnumbered(*element: Any) -> Any:
            is_tuple = type(self.dataset.element_spec) is tuple
            return guarded(element if is_tuple else element[0])

        def with_number(element: Any, index: tf.Tensor) -> Any:
            if batched:
                index = index * self.batch_size + tf.range(size_of(element))
            return guarded(element, position_seeds(self.seed, self.host_index, index))

        def guarded(*parts: Any) -> Any:
            if self.skips is None or not batched:
                return on_element(*parts)
            return without_failures(lambda some: on_element(*some), parts, self.skips)

        def mapped(dataset: tf.data.Dataset, each: Callable[..., Any]) -> tf.data.Dataset:
            if self.skips is not None and batched:
                return dataset.flat_map(_plain(each))
            calls = parallel_batches if batched else tf.data.AUTOTUNE
            result = dataset.map(_plain(each), num_parallel_calls=calls, deterministic=True)
            return result if self.skips is None else result.ignore_errors(self.skips)

        if not any(step.is_random for step in steps):
            result = mapped(self.dataset, unnumbered)
            # Only tracing shows that a pipeline nested in an op is random.
            if not asked:
                self.dataset = result
                return
        self.dataset = mapped(numbered(self.batches() if batched else self.dataset), with_number)

    def _without_empty(self) -> tf.data.Dataset:
        """TensorFlow cannot restore a checkpoint that holds the rows of an empty ragged batch."""
        may_be_empty, self._may_be_empty = self._may_be_empty, False
        specs = tf.nest.flatten(self.dataset.element_spec)
        is_dense = all(isinstance(spec, tf.TensorSpec) for spec in specs)
        if is_dense or not may_be_empty or self.stage_layout == 1:
            return self.dataset
        self.differs_from_layout_1 = True
        return self.dataset.filter(_plain(lambda batch: size_of(batch) > 0))

    def _has_varying_matrix(self) -> bool:
        """An image of varying size would come back from a batch ragged."""
        return self.holds == "examples" and any(
            isinstance(spec, tf.TensorSpec) and not spec.shape[1:].is_fully_defined()
            for spec in tf.nest.flatten(self.dataset.element_spec)
        )


def _on_features(function: Callable[[Features], Any], element: Any) -> Any:
    """Applies a function to an element, or to the first dict in a tuple such as (x, y)."""
    members = list(element) if isinstance(element, tuple) else []
    for index, member in enumerate(members):
        if isinstance(member, Mapping):
            members[index] = function(dict(member))
            return type(element)(*members) if hasattr(element, "_fields") else tuple(members)
    return function(element)
