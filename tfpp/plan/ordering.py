"""Decides which steps can wait: for the batch, or until a host knows which rows are its own.

A step may be put off past a later one only if the two are independent, so results never change.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.kinds import Expand, Stage
from tfpp.plan.steps import SEED_KEY, Step


def split_at_batching(steps: Sequence[Step], final_batches: bool) -> tuple[list[Step], list[Step]]:
    """Returns the steps to run on each example, and those to run afterwards on each batch.

    A batchable step waits for the batch, unless a later per-example step shares a key with it.

    Args:
        steps: Steps that keep the number of examples.
        final_batches: Whether the batches are those that the user gets. If not, a step whose result
            depends on its batch must take one example at a time.
    """
    per_example: list[Step] = []
    per_batch: list[Step] = []
    for step in reversed(steps):
        can_wait = (
            step.op.batchable
            and (final_batches or not step.op.spans_batch)
            and all(_are_independent(step, later) for later in per_example)
        )
        (per_batch if can_wait else per_example).append(step)
    return per_example[::-1], per_batch[::-1]


def split_into_halves(steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """Returns the first half of the steps, which decides which rows there are, and the second.

    A step before a filter goes to the second half if the filter does not depend on it.
    """
    first: list[Step] = []
    second: list[Step] = []
    for step in reversed(steps):
        can_wait = not step.changes_count and all(
            not isinstance(later.op, (Expand, Stage)) and _are_independent(step, later)
            for later in first
        )
        (second if can_wait else first).append(step)
    return first[::-1], second[::-1]


def _are_independent(first: Step, second: Step) -> bool:
    if first.keys is None or second.keys is None:
        return False
    if _sets_seed_for(first, second) or _sets_seed_for(second, first):
        return False
    return first.keys.isdisjoint(second.keys)


def _sets_seed_for(writer: Step, reader: Step) -> bool:
    return SEED_KEY in (writer.op.writes or ()) and reader.is_random
