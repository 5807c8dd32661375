"""A whole plan as one pure function of a batch."""

from __future__ import annotations

import itertools

import tensorflow as tf

from tfpp.graph.batches import size_of, tensors_of
from tfpp.graph.random import child_seeds
from tfpp.graph.tensors import Features
from tfpp.op.kinds import Expand, Filter, Stage, traced
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Needs, Step
from tfpp.run import counts
from tfpp.run.steps import Run, entering, handed_on, run_steps
from tfpp_registry import ConfigError


@tf.autograph.experimental.do_not_convert
def run_block(plan: Plan, batch: Features, seeds: tf.Tensor) -> Features:
    """Returns the rows that the ops make of a batch, given an int64 seed for each example.

    Unlike `apply`, it packs each batch on its own.
    """
    batch = tensors_of(batch)
    for changes_count, group in itertools.groupby(plan.steps, lambda step: step.changes_count):
        steps = list(group)
        if changes_count:
            for step in steps:
                batch, seeds = _change_count(step, batch, seeds)
        else:
            batch = run_steps(steps, batch, Run(True, lambda seeds=seeds: seeds))  # type: ignore[misc]
            batch = handed_on(batch, steps[-1].needs)
    return handed_on(batch, Needs())


def _change_count(step: Step, batch: Features, seeds: tf.Tensor) -> tuple[Features, tf.Tensor]:
    run = Run(True, lambda: seeds)
    if isinstance(step.op, Filter):
        kept, indices = counts.filtered(step, batch, run, keep_layout=False)
        return kept, tf.gather(seeds, indices)
    if isinstance(step.op, Expand):
        others, new, shared = counts.expansion(step, batch, run, keep_layout=False)
        rows = counts.expanded(step, others, new, shared)
        return rows, child_seeds(tf.gather(seeds, new.owners), new.numbers)
    assert isinstance(step.op, Stage)
    if step.op.finish is None:
        raise ConfigError(f"{step.name}: a Stage without finish= runs only under tfpp.apply.")
    with entering(step, dict(batch), run) as shown:
        rows = traced(step.op.finish)(traced(step.op.function)(shown))
    return rows, child_seeds(tf.reduce_sum(seeds), tf.range(size_of(rows)))
