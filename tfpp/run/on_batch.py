"""Runs steps of any kind on one batch, as a pure function without dataset stages."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.batches import get_batch_size, to_tensors
from tfpp.graph.random import child_seeds
from tfpp.graph.tensors import Features
from tfpp.op.autograph import with_autograph
from tfpp.op.kinds import Expand, Filter, Stage
from tfpp.plan.needs import needs_before
from tfpp.plan.ordering import split_at_batching
from tfpp.plan.plan import Plan
from tfpp.plan.steps import NeededFeatures, Step
from tfpp.run.count_changes import finish_expansion, run_filter, start_expansion
from tfpp.run.steps import RunMode, drop_unneeded, enter_step, on_each_example, run_steps
from tfpp_registry import ConfigError


class SeededBatch(NamedTuple):
    """Some rows, with an int64 seed for each and a record of where they came from."""

    features: Features
    seeds: tf.Tensor
    # The index of each row's example in the batch at the start. It is None once rows are packed.
    owners: tf.Tensor | None = None
    # For packed rows, if it was asked for: the ragged indices of the examples in each.
    members: tf.RaggedTensor | None = None
    # The text of each filter so far, and how many rows it left out.
    left_out: tuple[tuple[str, tf.Tensor], ...] = ()


@tf.autograph.experimental.do_not_convert
def run_batch(plan: Plan, batch: Features, seeds: tf.Tensor) -> Features:
    """Returns the rows that the ops make of a batch, given an int64 seed for each example.

    Unlike `apply`, it packs each batch on its own.
    """
    result = continue_batch(plan.steps, SeededBatch(to_tensors(batch), seeds))
    return drop_unneeded(result.features, NeededFeatures())


def continue_batch(
    steps: Sequence[Step], batch: SeededBatch, *, finds_members: bool = False
) -> SeededBatch:
    """Runs some steps of a plan. The result keeps the hidden features that later steps need.

    Args:
        steps: Consecutive steps.
        batch: What the steps before them gave.
        finds_members: Whether to record the examples in each packed row, as `members`.
    """
    for changes_count, group in itertools.groupby(steps, lambda step: step.changes_count):
        if changes_count:
            for step in group:
                batch = _change_count(step, batch, finds_members)
        else:
            batch = batch._replace(features=_run_maps(list(group), batch))
    return batch


def _run_maps(steps: list[Step], batch: SeededBatch) -> Features:
    """Runs Map steps. Those that take one example share one loop, as they would share one `map`."""
    run, needed = RunMode(True, lambda: batch.seeds), steps[-1].needs
    leading = list(itertools.takewhile(lambda step: step.op.batchable, steps))
    looped, trailing = split_at_batching(steps[len(leading) :], final_batches=True)
    features = run_steps(leading, batch.features, run)
    if looped:

        def on_one(example: Features, run: RunMode) -> Features:
            return drop_unneeded(run_steps(looped, example, run), needs_before(trailing, needed))

        features = on_each_example(on_one, features, run)
    return drop_unneeded(run_steps(trailing, features, run), needed)


def _change_count(step: Step, batch: SeededBatch, finds_members: bool) -> SeededBatch:
    run, op = RunMode(True, lambda: batch.seeds), step.op
    if isinstance(op, Filter):
        kept, indices = run_filter(step, batch.features, run)
        left_out = (*batch.left_out, (step.text, tf.size(batch.seeds) - tf.size(indices)))
        return _take_rows(batch, indices)._replace(features=kept, left_out=left_out)
    if isinstance(op, Expand):
        others, new, shared = start_expansion(step, batch.features, run)
        batch = _take_rows(batch, new.owners)
        rows = finish_expansion(step, others, new, shared)
        return batch._replace(features=rows, seeds=child_seeds(batch.seeds, new.numbers))
    assert isinstance(op, Stage)
    if op.finish is None:
        raise ConfigError(f"{step.name}: a Stage without finish= runs only under tfpp.apply.")
    members = None
    with enter_step(step, dict(batch.features), run) as visible:
        rows = with_autograph(op.finish)(with_autograph(op.function)(visible))
        if finds_members and op.members and batch.owners is not None:
            members = tf.gather(batch.owners, op.members(visible))
    seeds = child_seeds(tf.reduce_sum(batch.seeds), tf.range(get_batch_size(rows)))
    return SeededBatch(rows, seeds, None, members, batch.left_out)


def _take_rows(batch: SeededBatch, indices: tf.Tensor) -> SeededBatch:
    """Selects rows in all but the features, which the caller replaces."""

    def take(part: Any) -> Any:
        return None if part is None else tf.gather(part, indices)

    return batch._replace(
        seeds=take(batch.seeds), owners=take(batch.owners), members=take(batch.members)
    )
