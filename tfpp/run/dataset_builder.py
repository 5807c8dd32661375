"""Turns the steps of a plan into the stages of a tf.data pipeline.

Ops are fastest on batches, but some take only one example, and some change the number of examples.
The builder therefore tracks what its dataset holds, and batches or unbatches it as the steps need.

An iterator's checkpoint names each stage by the stages that follow it, and holds the elements
between them. So neither the stages nor the tensors between them may change for any config string
that a release could run. tests/deployment/test_releases.py checks that.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.cores import usable_cores
from tfpp.graph.batches import get_batch_size, set_batch_size
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features
from tfpp.op.facts import is_hidden
from tfpp.op.kinds import Expand, Filter, NewRows, Stage
from tfpp.plan.needs import needs_before
from tfpp.plan.ordering import split_at_batching
from tfpp.plan.steps import NeededFeatures, Step
from tfpp.run import batching
from tfpp.run.count_changes import call_op, finish_expansion, run_filter, start_expansion
from tfpp.run.numbering import number_elements
from tfpp.run.skipping import map_without_failures
from tfpp.run.steps import RunMode, run_steps, use_kernel_for
from tfpp.run.stored_stages import EmbeddedBits, embed_hidden, empty_unneeded, extract_hidden
from tfpp_registry import ConfigError
from tfpp_registry.errors import with_op_name

# AUTOTUNE allows a batch for each core, finished ones included, which leaves a few cores idle
# whenever the consumer is slow to take one.
_PARALLEL_BATCHES = 8 if usable_cores() < 8 else tf.data.AUTOTUNE
# Each new row repeats its example's features, so a long text is not expanded all at once.
_ROWS_AT_ONCE = 256

_no_autograph = tf.autograph.experimental.do_not_convert


class Holds(enum.Enum):
    """What the elements of a dataset are."""

    EXAMPLES = enum.auto()
    # All but the last have the size that was asked for.
    BATCHES = enum.auto()
    # These may have any sizes, as after a filter.
    UNEVEN_BATCHES = enum.auto()


@dataclasses.dataclass
class DatasetBuilder:
    """A dataset under construction. Call `add_steps`, and then `as_examples` or `as_batches`.

    Attributes:
        dataset: The dataset so far.
        batch_size: The number of examples in a batch.
        seed, host_index: Together with an example's position, these decide its random numbers.
        holds: What the elements of `dataset` are.
        stage_layout: 1 builds the stages of 0.1.0, which pass no hidden feature from one to the
            next, and let empty batches through.
        skips_failures: Whether to leave out each example that fails.
        logs_failures: Whether to log the errors of those examples.
        differs_from_layout_1: Becomes true if layout 1 has other stages for these steps.
    """

    dataset: tf.data.Dataset
    batch_size: int
    seed: int | tf.Tensor
    host_index: int | tf.Tensor
    holds: Holds = Holds.EXAMPLES
    stage_layout: int = 2
    skips_failures: bool = False
    logs_failures: bool = False
    differs_from_layout_1: bool = False

    _drop_remainder: bool = False
    _may_have_empty_batches: bool = False
    # The hidden features that the last stage put inside others, which the next one takes out.
    _embedded: EmbeddedBits = dataclasses.field(default_factory=dict)

    def as_examples(self) -> tf.data.Dataset:
        """Unbatches the dataset if it holds batches, and returns it."""
        if self.holds is not Holds.EXAMPLES:
            self._drop_empty_batches()
            self.dataset, self.holds = batching.unbatch(self.dataset), Holds.EXAMPLES
        return self.dataset

    def as_batches(self) -> tf.data.Dataset:
        """Groups the dataset into batches of `batch_size` unless it has those, and returns it."""
        if self.holds is not Holds.BATCHES:
            self._drop_empty_batches()
            group = batching.batch if self.holds is Holds.EXAMPLES else batching.rebatch
            self.dataset = group(self.dataset, self.batch_size, self._drop_remainder)
            self.holds = Holds.BATCHES
        return self.dataset

    def add_steps(
        self, steps: Sequence[Step], *, final_batches: bool, drop_remainder: bool
    ) -> None:
        """Adds the stages that run the steps.

        Args:
            steps: All the steps of a plan.
            final_batches: Whether the user gets batches, and not examples.
            drop_remainder: Whether to drop the last of those batches if it is short.
        """
        if self.skips_failures:
            self.dataset = self.dataset.ignore_errors(self.logs_failures)
        maps: list[Step] = []
        for step in steps:
            if step.changes_count:
                self._add_maps(maps, final_batches=False)
                self._add_count_change(step)
                maps = []
            else:
                maps.append(step)
        # If examples may be left out, the remainder is known only after the last op has run.
        self._drop_remainder = drop_remainder and not self.skips_failures
        self._add_maps(maps, final_batches=final_batches)
        if drop_remainder and self.skips_failures:
            self._drop_remainder = True
            if self.holds is Holds.BATCHES:
                self.holds = Holds.UNEVEN_BATCHES

    def _add_maps(self, steps: Sequence[Step], *, final_batches: bool) -> None:
        """Adds up to two stages for a sequence of Map steps: one on examples and one on batches."""
        per_example, per_batch = split_at_batching(steps, final_batches)
        if per_example:
            self.as_examples()
            self._add_map_stage(per_example, needs_before(per_batch, steps[-1].needs))
        if per_batch:
            if final_batches or not self._has_varying_inner_axis():
                self.as_batches()
            self._add_map_stage(per_batch, steps[-1].needs)

    def _add_map_stage(self, steps: list[Step], needed: NeededFeatures) -> None:
        def preprocess(data: Features, run: RunMode) -> Features:
            result = empty_unneeded(run_steps(steps, data, run), needed)
            if any(map(is_hidden, result)):
                self.differs_from_layout_1 = True
                if self.stage_layout == 1:
                    result = {key: result[key] for key in result if not is_hidden(key)}
            if run.batched and self._drop_remainder:
                set_batch_size(result, self.batch_size)
            return result

        self._map(preprocess, steps, _PARALLEL_BATCHES)
        # A batch that has lost examples is filled up again, unless it was padded to its longest.
        spans_batch = any(step.op.spans_batch for step in steps)
        if self.skips_failures and self.holds is Holds.BATCHES and not spans_batch:
            self.holds = Holds.UNEVEN_BATCHES

    def _add_count_change(self, step: Step) -> None:
        if isinstance(self.dataset.element_spec, tuple):
            raise ConfigError(
                f"{step.name} changes the number of examples, so the other members of a tuple "
                "cannot follow. Put them into the feature dict first."
            )
        if self.holds is Holds.EXAMPLES:
            self.as_batches()
        if isinstance(step.op, Filter):
            self._map(lambda batch, run: run_filter(step, batch, run, empty_unneeded)[0], [step])
        elif isinstance(step.op, Expand):
            self._add_expand(step)
        else:
            self._add_transform(step)
        self.holds = Holds.UNEVEN_BATCHES
        self._may_have_empty_batches = not isinstance(step.op, Expand)

    def _add_expand(self, step: Step) -> None:
        def start(batch: Features, run: RunMode) -> tuple[Any, ...]:
            return tuple(start_expansion(step, batch, run, empty_unneeded))

        def make_rows(others: Features, rows: NewRows, shared: Any) -> tf.data.Dataset:
            def rows_from(first: tf.Tensor) -> Features:
                some = tf.nest.map_structure(lambda x: x[first : first + _ROWS_AT_ONCE], rows)
                result = finish_expansion(step, others, some, shared)
                result, self._embedded = embed_hidden(step, result)
                return result

            count = tf.size(rows.owners, tf.int64)
            return tf.data.Dataset.range(0, count, _ROWS_AT_ONCE).map(_no_autograph(rows_from))

        self._map(start, [step])
        self.dataset = self.dataset.flat_map(_no_autograph(make_rows))

    def _add_transform(self, step: Step) -> None:
        assert isinstance(step.op, Stage)
        self._map(lambda batch, run: call_op(step, dict(batch), run, may_loop=False), [step])
        try:
            with use_kernel_for(step):
                self.dataset = step.op.transform(self.dataset)
        except (ValueError, TypeError) as error:
            raise with_op_name(step.name, error) from error

    def _map(
        self,
        function: Callable[[Features, RunMode], Any],
        steps: Sequence[Step],
        parallel_batches: int = tf.data.AUTOTUNE,
    ) -> None:
        """Maps a function of the features, giving it seeds if it draws random numbers."""
        embedded, self._embedded = self._embedded, {}
        batched = self.holds is not Holds.EXAMPLES
        needs_seeds = any(step.is_random for step in steps)

        def on_element(element: Any, seeds: tf.Tensor | None = None) -> Any:
            def get_seeds() -> tf.Tensor | None:
                nonlocal needs_seeds
                needs_seeds = True
                return seeds

            run = RunMode(batched, get_seeds)
            result = _on_features(lambda x: function(extract_hidden(x, embedded), run), element)
            if not tf.nest.flatten(result):
                raise ConfigError("the ops leave no features. Check those in keep or drop.")
            return result

        def call(*arguments: Any) -> Any:
            if self.skips_failures and batched:
                log = self.logs_failures
                return map_without_failures(lambda some: on_element(*some), arguments, log)
            return on_element(*arguments)

        def without_seeds(*parts: Any) -> Any:
            # tf.data passes the members of a plain tuple as separate arguments.
            return call(parts if type(self.dataset.element_spec) is tuple else parts[0])

        def with_seeds(element: Any, index: tf.Tensor) -> Any:
            if batched:
                index = index * self.batch_size + tf.range(get_batch_size(element))
            return call(element, position_seeds(self.seed, self.host_index, index))

        if not needs_seeds:
            # An op may call a random pipeline, which shows only now, when the op is traced.
            mapped = self._map_elements(self.dataset, without_seeds, parallel_batches)
        if needs_seeds:
            numbered = number_elements(self.as_batches() if batched else self.dataset)
            mapped = self._map_elements(numbered, with_seeds, parallel_batches)
        self.dataset = mapped

    def _map_elements(
        self, dataset: tf.data.Dataset, function: Callable[..., Any], parallel_batches: int
    ) -> tf.data.Dataset:
        function = _no_autograph(function)
        if self.holds is Holds.EXAMPLES:
            mapped = dataset.map(function, tf.data.AUTOTUNE, deterministic=True)
            return mapped.ignore_errors(self.logs_failures) if self.skips_failures else mapped
        if self.skips_failures:
            # The function then returns a dataset, which is empty if the whole batch fails.
            return dataset.flat_map(function)
        return dataset.map(function, parallel_batches, deterministic=True)

    def _drop_empty_batches(self) -> None:
        """TensorFlow cannot restore a checkpoint that holds the rows of an empty ragged batch."""
        specs = tf.nest.flatten(self.dataset.element_spec)
        is_dense = all(isinstance(spec, tf.TensorSpec) for spec in specs)
        if self._may_have_empty_batches and not is_dense and self.stage_layout > 1:
            self.dataset = self.dataset.filter(
                _no_autograph(lambda batch: get_batch_size(batch) > 0)
            )
            self.differs_from_layout_1 = True
        self._may_have_empty_batches = False

    def _has_varying_inner_axis(self) -> bool:
        """Such a feature, like an image of varying size, would be ragged after unbatching."""
        return self.holds is Holds.EXAMPLES and any(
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
