"""Decides which ops can wait: for the batch, or until a host knows which rows are its own."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.kinds import Expand, Stage
from tfpp.plan.steps import SEED_KEY, Step


def split(steps: Sequence[Step], final_batches: bool) -> tuple[list[Step], list[Step]]:
    """Returns the steps for each example, and those to run afterwards on each batch.

    A batchable step waits for the batch unless a later per-example step shares a key with it.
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


def halves(steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """Returns the steps that decide which rows there are, and the rest.

    A step before a filter is among the rest if the filter does not depend on it.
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
    pairs = ((first, second), (second, first))
    reseeds = any(SEED_KEY in (one.op.writes or ()) and other.is_random for one, other in pairs)
    return first.keys.isdisjoint(second.keys) and not reseeds
