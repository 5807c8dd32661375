"""Finds special tokens that a string is likely to misplace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfpp.op.effects import Adds, Cuts, Event, Pads, Tokenizes, longest
from tfpp.plan.steps import Step


def traps(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        for effect in step.op.effects:
            history = step.known[effect.key].history
            before = history[: history.index(Event(step.text, effect))]
            if isinstance(effect, Adds):
                yield from _adding(step, effect, before)
            elif isinstance(effect, Cuts) and longest(before) > effect.length:
                yield from _cutting(step, effect, before)


def _adding(step: Step, adds: Adds, before: Sequence[Event]) -> Iterator[str]:
    side = "left" if adds.at_start else "right"
    padders = [op for op, effect, _ in before if isinstance(effect, Pads) and effect.side == side]
    there, token_id = _outermost(before, adds.at_start)
    if padders:
        fix = "Put it before that op."
        yield f"{step.text} puts its token beyond the padding of {padders[-1]}. {fix}"
    elif there and token_id is not None and token_id == adds.token_id:
        yield f"{step.text} repeats {there}. Leave it out."


def _cutting(step: Step, cuts: Cuts, before: Sequence[Event]) -> Iterator[str]:
    lost, _ = _outermost(before, at_start=cuts.side == "left")
    if lost and not cuts.keeps_last:
        added = sum(isinstance(event.effect, Adds) for event in before)
        fix = f"Have that op stop at {cuts.length} tokens"
        if added:
            fix = f"Put truncate({max(cuts.length - added, 0)}) before the tokens are added"
        if any(isinstance(effect, Pads) for effect in step.op.effects):
            fix += ", or pass sticky_end=True"
        yield f"{step.text} cuts off {lost} when a sequence is too long. {fix}."


def _outermost(history: Sequence[Event], at_start: bool) -> tuple[str | None, int | None]:
    """Describes the special token that is certain to stand at one end, and gives its id."""
    found: tuple[str | None, int | None] = None, None
    for index, (op, effect, _) in enumerate(history):
        if isinstance(effect, Tokenizes):
            token_id = effect.first_id if at_start else effect.last_id
            name = f"the {'first' if at_start else 'last'} token of {op.split('(')[0]}"
            found = (None if token_id is None else name), token_id
        elif isinstance(effect, Adds) and effect.at_start == at_start:
            found = f"{effect.meaning} that {op} added", effect.token_id
        elif isinstance(effect, Cuts) and (effect.side == "left") == at_start:
            is_safe = effect.keeps_last or longest(history[:index]) <= effect.length
            found = found if is_safe else (None, None)
    return found
