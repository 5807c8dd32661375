"""Runs the ops that change the number of examples, on one batch."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.batches import take_examples
from tfpp.graph.checks import require_all
from tfpp.graph.random import child_seeds
from tfpp.graph.ranges import row_ids_and_indices, to_int32_splits
from tfpp.graph.tensors import Features, to_tensor
from tfpp.op.autograph import with_autograph
from tfpp.op.kinds import Expand, NewRows
from tfpp.op.lists import split_rows
from tfpp.plan.steps import LAST_SEED_KEY, SEED_KEY, NeededFeatures, Step
from tfpp.run.steps import RunMode, drop_unneeded, enter_step, on_each_example
from tfpp_registry import ConfigError

# Removes, or empties, the features that no later op needs.
_Prune = Callable[[Features, NeededFeatures], Features]


class Expansion(NamedTuple):
    """A batch that is about to become rows. Stored checkpoints fix the order of these tensors."""

    # The examples' features, which each of their rows gets too.
    others: Features
    rows: NewRows
    # The tensors for the op's `fill`, if it has one.
    shared: Any


def call_op(step: Step, batch: Features, run: RunMode, *, may_loop: bool = True) -> Any:
    """Returns what the op's function makes of a batch, looping over it unless the op is batchable.

    `batch` gains the hidden features that must outlive the op.
    """
    with enter_step(step, batch, run) as visible:
        if step.op.batchable or not may_loop:
            return with_autograph(step.op.function)(visible)
    return on_each_example(lambda one, run: call_op(step, one, run, may_loop=False), batch, run)


def _pass_through(step: Step, batch: Features, prune: _Prune) -> Features:
    kept = {key: value for key, value in batch.items() if step.op.passes(key)}
    return prune(kept, step.needs)


def run_filter(
    step: Step, batch: Features, run: RunMode, prune: _Prune = drop_unneeded
) -> tuple[Features, tf.Tensor]:
    """Returns the examples that a Filter keeps, and their indices in the batch."""
    batch = dict(batch)
    wanted = to_tensor(call_op(step, batch, run))
    if wanted.dtype != tf.bool or wanted.shape.rank != 1:
        raise ConfigError(f"{step.name}: a Filter must return one bool for each example.")
    indices = tf.where(wanted)[:, 0]
    return take_examples(_pass_through(step, batch, prune), indices), indices


def start_expansion(
    step: Step, batch: Features, run: RunMode, prune: _Prune = drop_unneeded
) -> Expansion:
    """Calls an Expand's function, which tells what rows there will be."""
    assert isinstance(step.op, Expand)
    batch = dict(batch)
    result = call_op(step, batch, run)
    lists, shared = result if step.op.fill else (result, ())
    items = [split_rows(to_tensor(feature)) for feature in tf.nest.flatten(lists)]
    splits = items[0].splits
    if step.op.fill is None:
        message = f"{step.name}: its lists must be equally long in each example."
        for other in items[1:]:
            splits = require_all(splits, other.splits == splits, message)
    splits = to_int32_splits(splits)
    values = tf.nest.pack_sequence_as(lists, [item.values for item in items])
    rows = NewRows(*row_ids_and_indices(splits[1:] - splits[:-1]), values)
    return Expansion(_pass_through(step, batch, prune), rows, shared)


def finish_expansion(step: Step, others: Features, rows: NewRows, shared: Any) -> Features:
    """Returns the features of `rows`, which may be only some of the rows of an `Expansion`."""
    assert isinstance(step.op, Expand)
    with enter_step(step, {}, RunMode(batched=True)):
        new = with_autograph(step.op.fill)(rows, shared) if step.op.fill else rows.items
    result = take_examples({key: others[key] for key in others if key not in new}, rows.owners)
    # Each row needs its own seed, or all the rows of an example would get the same masks.
    for key in (SEED_KEY, LAST_SEED_KEY):
        if key in result:
            result[key] = child_seeds(result[key], rows.numbers)
    return {**result, **new}
