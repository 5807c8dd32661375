"""Finds masks and token indices that have drifted, so that they no longer line up with the tokens.

If an op writes a loss mask and a later op puts a BOS before the tokens alone, the pipeline runs but
trains on the wrong positions. To find this without data, the effects in the history of the tokens
and in that of the mask are replayed on a few imagined lengths, and the outcomes are compared.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfpp.op.building import KnownFacts
from tfpp.op.effects import Adds, Bounds, Cuts, Divides, Event, Locates, Pads, Tokenizes
from tfpp.op.kinds import Stage
from tfpp.plan.steps import Step

# The imagined length of a batch's longest sequence, which differs from any length in a config.
_LONGEST_OF_BATCH = 2**40


class _Drift(NamedTuple):
    """A mask that no longer lines up with the tokens of `key`."""

    mask: str
    key: str
    # The name of the op that wrote the mask, and what has happened to either feature since.
    writer: str
    moves: tuple[Event, ...]
    filler: float | str


class _Outcome(NamedTuple):
    """What some effects make of one sequence."""

    # How far its items move to the right, and the index at which those that remain end.
    shift: int
    end: int
    length: int


def find_drift(steps: Sequence[Step]) -> Iterator[str]:
    """Yields an error message, with the fix, for each feature that is used after it has drifted."""
    for index, step in enumerate(steps):
        later = steps[index + 1 :]
        yield from _find_drifted_masks(step, later)
        if later:
            yield from _find_abandoned_features(step, later)
        for effect in step.op.effects:
            if isinstance(effect, Locates):
                yield from _find_outdated_indices(effect, step, later)


def _find_drifted_masks(step: Step, later: Sequence[Step]) -> Iterator[str]:
    """Checks the masks for which `step` is the last chance to line up.

    A mask may drift for a while, as between `pad(8)` and `pad(8, key='mask')`. It must line up in
    the result, before a stage such as `pack`, and before an op that consumes it.
    """
    is_end = not later or isinstance(later[0].op, Stage)
    # One `align` mends all the masks that an op wrote for one key, so they share a message.
    by_cause: dict[tuple[str, str], list[_Drift]] = {}
    for mask in filter(step.needs, step.known.features):
        is_due = is_end or _is_consumed(mask, later[0], step.known)
        if is_due and (drift := _check_mask(mask, step.known)):
            by_cause.setdefault((drift.key, drift.writer), []).append(drift)
    return map(_describe, by_cause.values())


def _find_abandoned_features(step: Step, later: Sequence[Step]) -> Iterator[str]:
    """Finds aligned features whose tokens the next op rewrites, without declaring how."""
    rewriter = later[0]
    reads, writes = rewriter.op.reads or (), rewriter.op.writes or ()
    for key, facts in step.known.items():
        if not (key in reads and key in writes and rewriter.needs(key)):
            continue
        aligned_later = {name for each in later for name in each.known[key].aligned}
        for name in facts.aligned:
            if rewriter.needs(name) and name not in aligned_later and name not in writes:
                yield (
                    f"{rewriter.text} changes {key!r} but cannot do the same to {name!r}. "
                    "Put align after it."
                )
                break


def _find_outdated_indices(locates: Locates, step: Step, later: Sequence[Step]) -> Iterator[str]:
    """Finds the first op that moves or cuts tokens whose indices are still needed."""
    before = step.known[locates.key].history
    since: list[Event] = []
    names = list(filter(step.needs, locates.indices))
    for each in later:
        names = [name for name in names if each.op.passes(name) and each.needs(name)]
        since += [Event(each.text, e) for e in each.op.effects if e.key == locates.key]
        if names and _moves_or_cuts(before, since):
            yield (
                f"{names[0]!r} holds places in {locates.key!r}, whose tokens {each.text} then "
                f"moves or cuts. Put {step.name} after that op."
            )
            return


def _moves_or_cuts(before: Sequence[Event], events: Sequence[Event]) -> bool:
    if any(isinstance(event.effect, Divides) for event in events):
        return True
    for length in _choose_lengths(before, events):
        outcome = _replay(events, length)
        if outcome.shift != 0 or outcome.end != length:
            return True
    return False


def _since_written(mask: str, known: KnownFacts) -> Sequence[Event]:
    """Returns a mask's history, starting where it was last written. It is empty for others."""
    history = known[mask].history
    starts = [index for index, event in enumerate(history) if event.is_mask]
    return history[starts[-1] :] if starts else ()


def _is_consumed(mask: str, step: Step, known: KnownFacts) -> bool:
    """Returns whether `step` reads a mask with its tokens, and ends the history that ties them."""
    reads, history = step.op.reads or (), _since_written(mask, known)
    if mask not in reads or not history:
        return False
    if any(history[0] in facts.history for _, facts in step.known.items()):
        return False
    origin = history[0]._replace(is_mask=False)
    return any(origin in known[str(key)].history for key in reads)


def _check_mask(mask: str, known: KnownFacts) -> _Drift | None:
    """Returns None if the mask lines up with its tokens, or with any copy of them."""
    mask_events = _since_written(mask, known)
    if not mask_events:
        return None
    # The event that wrote the mask is also in the history of the tokens.
    origin = mask_events[0]._replace(is_mask=False)
    drifts = []
    for key, facts in known.items():
        if origin not in facts.history:
            continue
        start = facts.history.index(origin)
        before, token_events = facts.history[:start], facts.history[start:]
        lengths = _choose_lengths(before, token_events, mask_events)
        move_alike = all(_replay(token_events, n) == _replay(mask_events, n) for n in lengths)
        if mask in facts.aligned or move_alike:
            return None
        moves = tuple(event for event in (*token_events, *mask_events) if event.op != origin.op)
        drifts.append(_Drift(mask, key, origin.op.split("(")[0], moves, known[mask].filler or 0))
    return drifts[0] if drifts else None


def _describe(drifts: Sequence[_Drift]) -> str:
    mask, key, writer, moves, _ = drifts[0]
    ops = ", ".join(dict.fromkeys(event.op for event in moves))
    message = f"{mask!r} no longer lines up with the tokens of {key!r} after {ops}."
    # An attention mask is 1 on an added token and 0 on padding, so no one filler is right.
    adds = any(isinstance(event.effect, Adds) for event in moves)
    to_drop = [drift.mask for drift in drifts if adds and drift.mask.endswith("attention_mask")]
    fillers = [f"{drift.mask}={drift.filler!r}" for drift in drifts if drift.mask not in to_drop]
    if fillers:
        message += (
            f" Put align({key!r}, {', '.join(fillers)}) after {writer}, and those ops then treat "
            "these features as they treat the tokens."
        )
    for name in to_drop:
        message += f" Put drop({name!r}) after {writer}; pad(mask_key={name!r}) writes it anew."
    return message


def _choose_lengths(
    before: Sequence[Event], token_events: Sequence[Event], mask_events: Sequence[Event] = ()
) -> set[int]:
    """Returns lengths to replay: a short one, a long one, and each that an effect names.

    Only lengths that a sequence can have after the events `before` are chosen.
    """
    named = [getattr(event.effect, "length", None) or 0 for event in (*token_events, *mask_events)]
    candidates = (1, *named, 2 * max(named, default=0) + 9)
    lengths = {_replay(before, length).length for length in candidates}
    # Sequences beyond a bound are left out or refused, and so are never cut.
    bounds = [event.effect.length for event in token_events if isinstance(event.effect, Bounds)]
    return {length for length in lengths if all(length < bound for bound in bounds)}


def _replay(events: Sequence[Event], length: int) -> _Outcome:
    """Returns what the events make of a sequence that starts with `length` items."""
    shift, end = 0, length
    for _, effect, _ in events:
        new_length, at_start = length, getattr(effect, "side", None) == "left"
        if isinstance(effect, Tokenizes):
            kept = length if effect.room is None else min(length, effect.room)
            new_length = kept + effect.special
        elif isinstance(effect, Adds):
            new_length, at_start = length + 1, effect.at_start
        elif isinstance(effect, (Cuts, Bounds, Divides)):
            new_length = min(length, effect.length)
        elif isinstance(effect, Pads):
            new_length = max(length, _LONGEST_OF_BATCH if effect.length is None else effect.length)
        if at_start:
            shift += new_length - length
            end += new_length - length
        length, end = new_length, min(end, new_length)
    return _Outcome(shift, end, length)
