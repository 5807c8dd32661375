"""Works out which features are still needed after each step, going backwards from the result.

A feature that nothing needs is not read from the files, not computed and not buffered.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.facts import is_hidden
from tfpp.plan.steps import LAST_SEED_KEY, SEED_KEY, NeededFeatures, Step


def set_needs(steps: Sequence[Step]) -> list[Step]:
    """Returns the steps, each with its `needs` set."""
    result, needs = [], NeededFeatures()
    for step in reversed(steps):
        result.append(step.replace(needs=needs))
        needs = _needs_before_step(step, needs)
    return result[::-1]


def needs_before(steps: Sequence[Step], needs: NeededFeatures) -> NeededFeatures:
    """Returns what is needed before some steps, given what is needed after them."""
    for step in reversed(steps):
        needs = _needs_before_step(step, needs)
    return needs


def _needs_before_step(step: Step, after: NeededFeatures) -> NeededFeatures:
    op = step.op

    # A feature is needed if it is needed later, and passes through the op unchanged.
    named = {key: is_needed and op.passes(key) for key, is_needed in after.named.items()}
    named.update({key: after(key) for key in op.keeps or () if op.passes(key)})
    named.update(dict.fromkeys([*op.drops, *map(str, op.writes or ())], False))
    named.update({key: False for key in op.carries if is_hidden(key)})
    sequences = after.sequences and op.keeps is None
    others = after.others and op.keeps is None and op.passes("", is_sequence=False)

    # It is also needed if the op reads it.
    if op.reads is None:
        named = {key: is_needed for key, is_needed in named.items() if is_hidden(key)}
        sequences = others = True
    read = [*(op.reads or ()), *op.hidden_reads]
    read += [source for key, source in op.carries.items() if after(key)]
    read += [source for key, source in step.copies.items() if after(key)]
    if step.is_random or named.get(LAST_SEED_KEY):
        read += [SEED_KEY, LAST_SEED_KEY]
    named.update({key: True for key in read if key is not None})

    # The step makes its own copies. A hidden feature that is not named is not needed anyway.
    named = {
        key: is_needed
        for key, is_needed in named.items()
        if key not in step.copies and (is_needed or not is_hidden(key))
    }
    return NeededFeatures(named, sequences, others)
