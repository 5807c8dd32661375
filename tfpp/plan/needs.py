"""Works out, from the end, which features are still needed after each op."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.facts import is_hidden
from tfpp.plan.steps import LAST_SEED_KEY, SEED_KEY, NeededFeatures, Step


def with_needs(steps: Sequence[Step]) -> list[Step]:
    result, needs = [], NeededFeatures()
    for step in reversed(steps):
        result.append(step.replace(needs=needs))
        needs = before([step], needs)
    return result[::-1]


def before(steps: Sequence[Step], needs: NeededFeatures) -> NeededFeatures:
    """What is needed before some steps, given what is needed after them."""
    for step in reversed(steps):
        op, after = step.op, needs
        named = {key: value and op.passes(key) for key, value in after.named.items()}
        named.update({key: after(key) for key in op.keeps or () if op.passes(key)})
        named.update(dict.fromkeys([*op.drops, *map(str, op.writes or ())], False))
        sequences = after.sequences and op.keeps is None
        others = after.others and op.keeps is None and op.passes("", is_sequence=False)
        if op.reads is None:
            named = {key: value for key, value in named.items() if is_hidden(key)}
            sequences = others = True
        named.update({key: False for key in op.carries if is_hidden(key)})
        wanted = [*(op.reads or ()), *op.hidden_reads]
        wanted += [source for key, source in op.carries.items() if after(key)]
        wanted += [source for key, source in step.copies.items() if after(key)]
        if step.is_random or named.get(LAST_SEED_KEY):
            wanted += [SEED_KEY, LAST_SEED_KEY]
        named.update({key: True for key in wanted if key is not None})
        named = {
            key: value
            for key, value in named.items()
            if key not in step.copies and (value or not is_hidden(key))
        }
        needs = NeededFeatures(named, sequences, others)
    return needs
