"""Finds special tokens that a config string is likely to repeat, cut off or put after padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfpp.op.effects import Adds, Cuts, Divides, Effect, Event, Pads, Tokenizes, max_length_after
from tfpp.plan.steps import Step


def find_misplaced_tokens(steps: Sequence[Step]) -> Iterator[str]:
    """Yields a warning, with the fix, for each such token."""
    for step in steps:
        for effect in step.op.effects:
            before = _history_before(step, effect)
            if isinstance(effect, Adds):
                yield from _check_adding(step, effect, before)
            elif isinstance(effect, Cuts) and max_length_after(before) > effect.length:
                yield from _check_cutting(step, effect, before)


def find_doubled_first_tokens(steps: Sequence[Step]) -> Iterator[str]:
    """Yields an error for each op that adds the token with which the tokenizing op began the row.

    The string does not show that first token, so nobody means to repeat it. Two ops that each add
    a token do show, and may be meant.
    """
    for step in steps:
        for effect in step.op.effects:
            if not isinstance(effect, Adds) or not effect.at_start:
                continue
            before = _history_before(step, effect)
            starts_as_tokenized = not any(
                isinstance(earlier, Divides) or (isinstance(earlier, Adds) and earlier.at_start)
                for _, earlier, _ in before
            )
            if starts_as_tokenized and (token := _find_repeated_token(effect, before)):
                yield f"{step.text} repeats {token}, so each row would have two. Leave it out."


def _history_before(step: Step, effect: Effect) -> Sequence[Event]:
    """Returns what had happened to a feature before a step had this effect on it."""
    history = step.known[effect.key].history
    return history[: history.index(Event(step.text, effect))]


def _check_adding(step: Step, adds: Adds, before: Sequence[Event]) -> Iterator[str]:
    side = "left" if adds.at_start else "right"
    padders = [op for op, effect, _ in before if isinstance(effect, Pads) and effect.side == side]
    if padders:
        yield (
            f"{step.text} puts its token beyond the padding of {padders[-1]}. "
            "Put it before that op."
        )
    elif token := _find_repeated_token(adds, before):
        yield f"{step.text} repeats {token}. Leave it out."


def _check_cutting(step: Step, cuts: Cuts, before: Sequence[Event]) -> Iterator[str]:
    lost, _ = _find_end_token(before, at_start=cuts.side == "left")
    if lost and not cuts.keeps_last:
        added = sum(isinstance(event.effect, Adds) for event in before)
        fix = f"Have that op stop at {cuts.length} tokens"
        if added:
            fix = f"Put truncate({max(cuts.length - added, 0)}) before the tokens are added"
        if any(isinstance(effect, Pads) for effect in step.op.effects):
            fix += ", or pass sticky_end=True"
        yield f"{step.text} cuts off {lost} when a sequence is too long. {fix}."


def _find_repeated_token(adds: Adds, before: Sequence[Event]) -> str | None:
    """Returns a description of the token at the end that `adds` adds to, if it adds the same."""
    token, token_id = _find_end_token(before, adds.at_start)
    return token if token_id is not None and token_id == adds.token_id else None


def _find_end_token(history: Sequence[Event], at_start: bool) -> tuple[str | None, int | None]:
    """Returns a description and the id of the special token that is certain to be at one end."""
    found: tuple[str | None, int | None] = None, None
    for index, (op, effect, _) in enumerate(history):
        if isinstance(effect, Tokenizes):
            token_id = effect.first_id if at_start else effect.last_id
            name = f"the {'first' if at_start else 'last'} token of {op.split('(')[0]}"
            found = (None if token_id is None else name), token_id
        elif isinstance(effect, Adds) and effect.at_start == at_start:
            found = f"{effect.meaning} that {op} added", effect.token_id
        elif isinstance(effect, Cuts) and (effect.side == "left") == at_start:
            is_safe = effect.keeps_last or max_length_after(history[:index]) <= effect.length
            found = found if is_safe else (None, None)
    return found
