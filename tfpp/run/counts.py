"""Runs the ops that change the number of examples, on one batch."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.batches import take_examples
from tfpp.graph.checks import checked
from tfpp.graph.random import child_seeds
from tfpp.graph.runs import narrowed, owners_and_places
from tfpp.graph.tensors import Features, to_tensor
from tfpp.op.examples import split_rows
from tfpp.op.kinds import Expand, NewRows, traced
from tfpp.plan.steps import LAST_SEED_KEY, SEED_KEY, NeededFeatures, Step
from tfpp.run.steps import Run, entering, handed_on, on_each_example
from tfpp_registry import ConfigError

# Takes the features that pass an op, and returns those that go on to the next.
_HandOn = Callable[[Features, NeededFeatures], Features]


class Expansion(NamedTuple):
    """A batch that is about to become rows. Stored checkpoints fix the order of these tensors."""

    others: Features
    rows: NewRows
    shared: Any


def call(step: Step, batch: Features, run: Run, *, loops: bool = True) -> Any:
    """Returns what the op's function makes of a batch, to which it adds hidden features."""
    with entering(step, batch, run) as shown:
        if step.op.batchable or not loops:
            return traced(step.op.function)(shown)
    return on_each_example(lambda one, run: call(step, one, run, loops=False), batch, run)


def passed(step: Step, batch: Features, hand_on: _HandOn) -> Features:
    kept = {key: value for key, value in batch.items() if step.op.passes(key)}
    return hand_on(kept, step.needs)


def filtered(
    step: Step, batch: Features, run: Run, hand_on: _HandOn = handed_on
) -> tuple[Features, tf.Tensor]:
    """Returns the examples that a Filter keeps, and their indices."""
    batch = dict(batch)
    wanted = to_tensor(call(step, batch, run))
    if wanted.dtype != tf.bool or wanted.shape.rank != 1:
        raise ConfigError(f"{step.name}: a Filter must return one bool for each example.")
    indices = tf.where(wanted)[:, 0]
    return take_examples(passed(step, batch, hand_on), indices), indices


def expansion(step: Step, batch: Features, run: Run, hand_on: _HandOn = handed_on) -> Expansion:
    assert isinstance(step.op, Expand)
    batch = dict(batch)
    result = call(step, batch, run)
    lists, shared = result if step.op.fill else (result, ())
    items = [split_rows(to_tensor(feature)) for feature in tf.nest.flatten(lists)]
    splits = items[0].splits
    for other in items[1:] if step.op.fill is None else ():
        message = f"{step.name}: its lists must be equally long in each example."
        splits = checked(splits, other.splits == splits, message)
    splits = narrowed(splits)
    values = tf.nest.pack_sequence_as(lists, [item.values for item in items])
    rows = NewRows(*owners_and_places(splits[1:] - splits[:-1]), values)
    return Expansion(passed(step, batch, hand_on), rows, shared)


def expanded(step: Step, others: Features, rows: NewRows, shared: Any) -> Features:
    assert isinstance(step.op, Expand)
    with entering(step, {}, Run(batched=True)):
        new = traced(step.op.fill)(rows, shared) if step.op.fill else rows.items
    result = take_examples({key: others[key] for key in others if key not in new}, rows.owners)
    for key in result.keys() & {SEED_KEY, LAST_SEED_KEY}:
        # Or else all the rows of an example would get the same masks.
        result[key] = child_seeds(result[key], rows.numbers)
    return {**result, **new}
