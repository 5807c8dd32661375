"""Lets a tokenizer stop early, where later ops keep only the first tokens."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.op.effects import Adds, Cuts, Tokenizes
from tfpp.op.kinds import Stage
from tfpp.plan.steps import Step


def with_limits(steps: Sequence[Step]) -> list[Step]:
    result = [step.replace(token_limit=None, is_redundant=False) for step in steps]
    for index, step in enumerate(steps):
        for effect in step.op.effects:
            if isinstance(effect, Tokenizes) and effect.can_stop:
                _limit(result, index, effect.key)
    return result


def _limit(steps: list[Step], start: int, key: str) -> None:
    added: list[Adds] = []
    for index in range(start + 1, len(steps)):
        step = steps[index]
        if step.keys is not None and key not in step.keys and not isinstance(step.op, Stage):
            continue
        # An op that writes elsewhere leaves the source in the result, so that must stay whole.
        effect = next(iter(step.op.effects), None)
        if effect is None or effect.key != key or step.op.reads != {key}:
            return
        if isinstance(effect, Adds):
            added.append(effect)
            continue
        if not isinstance(effect, Cuts) or effect.side != "right":
            return
        if effect.keeps_last and all(earlier.at_start for earlier in added):
            return
        steps[start] = steps[start].replace(token_limit=effect.length)
        does_no_more = len(step.op.effects) == 1 and step.keys == {key}
        steps[index] = step.replace(is_redundant=does_no_more and not added)
        return
