"""Finds masks and positions that no longer line up with their tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfpp.op.building import KnownFacts
from tfpp.op.effects import Adds, Bounds, Cuts, Divides, Event, Locates, Pads, Tokenizes
from tfpp.op.kinds import Stage
from tfpp.plan.steps import Step

_LONGEST_OF_BATCH = 2**40


class _Drift(NamedTuple):
    """A mask that the op `writer` wrote beside the tokens of `key`, and that `moves` parted."""

    mask: str
    key: str
    writer: str
    moves: tuple[Event, ...]
    filler: float | str


def drifts(steps: Sequence[Step]) -> Iterator[str]:
    """Yields a message for each mask that is out of line at the end, or where it is used up."""
    for index, (step, later) in enumerate(itertools.zip_longest(steps, steps[1:])):
        is_end = later is None or isinstance(later.op, Stage)
        needed = filter(step.needs, step.known.features)
        masks = [key for key in needed if is_end or _uses_up(later, key, step.known)]
        found = [drift for mask in masks for drift in _drift(mask, step.known)]
        # One `align` mends all the masks that an op wrote beside a key.
        for cause in dict.fromkeys((drift.key, drift.writer) for drift in found):
            yield _message([drift for drift in found if (drift.key, drift.writer) == cause])
        for key, facts in step.known.items() if later else ():
            # An op that rewrites tokens in place, and does not say how, leaves their masks behind.
            again = {name for each in steps[index + 1 :] for name in each.known[key].aligned}
            again.update(map(str, later.op.writes or ()))
            left = [name for name in facts.aligned if later.needs(name) and name not in again]
            rewrites = key in (later.op.reads or ()) and key in (later.op.writes or ())
            if left and rewrites and later.needs(key):
                yield (
                    f"{later.text} changes {key!r} but cannot do the same to {left[0]!r}. "
                    "Put align after it."
                )
        for effect in step.op.effects:
            if isinstance(effect, Locates):
                yield from _stale(effect, step, steps[index + 1 :])


def _stale(locates: Locates, step: Step, later: Sequence[Step]) -> Iterator[str]:
    """Names the first op that moves or cuts tokens whose places are still in use."""
    before, since = step.known[locates.key].history, []
    names = list(filter(step.needs, locates.indices))
    for each in later:
        names = [name for name in names if each.op.passes(name) and each.needs(name)]
        since += [Event(each.text, e) for e in each.op.effects if e.key == locates.key]
        is_dealt = any(isinstance(event.effect, Divides) for event in since)
        has_moved = any(_follow(since, size)[:2] != (0, size) for size in _sizes(before, since))
        if names and (is_dealt or has_moved):
            yield (
                f"{names[0]!r} holds places in {locates.key!r}, whose tokens {each.text} then "
                f"moves or cuts. Put {step.name} after that op."
            )
            return


def _uses_up(step: Step, mask: str, known: KnownFacts) -> bool:
    """Whether an op reads a mask beside its tokens, and leaves no trace of how they have moved."""
    reads = step.op.reads or ()
    births = [event for event in known[mask].history if event.is_beside]
    if mask not in reads or not births:
        return False
    origin = Event(births[-1].op, births[-1].effect)
    is_traced = any(births[-1] in facts.history for _, facts in step.known.items())
    return not is_traced and any(origin in known[str(key)].history for key in reads)


def _drift(mask: str, known: KnownFacts) -> Iterator[_Drift]:
    history = known[mask].history
    born = max((index for index, event in enumerate(history) if event.is_beside), default=None)
    if born is None:
        return
    origin = Event(history[born].op, history[born].effect)
    holders = {key: facts for key, facts in known.items() if origin in facts.history}
    for facts in holders.values():
        start = facts.history.index(origin)
        before, since = facts.history[:start], facts.history[start:]
        if mask in facts.aligned or _move_alike(before, since, history[born:]):
            return
    for key, facts in list(holders.items())[:1]:
        moves = (*facts.history[facts.history.index(origin) :], *history[born:])
        moves = tuple(event for event in moves if event.op != origin.op)
        yield _Drift(mask, key, origin.op.split("(")[0], moves, known[mask].filler or 0)


def _message(found: Sequence[_Drift]) -> str:
    mask, key, writer, moves, _ = found[0]
    ops = ", ".join(dict.fromkeys(event.op for event in moves))
    message = f"{mask!r} no longer lines up with the tokens of {key!r} after {ops}."
    # An attention mask is 1 on an added token and 0 on padding, so no one filler is right.
    adds = any(isinstance(event.effect, Adds) for event in moves)
    anew = [drift.mask for drift in found if adds and drift.mask.endswith("attention_mask")]
    if fillers := [f"{each.mask}={each.filler!r}" for each in found if each.mask not in anew]:
        message += (
            f" Put align({key!r}, {', '.join(fillers)}) after {writer}, and those ops then treat "
            "these features as they treat the tokens."
        )
    for name in anew:
        message += f" Put drop({name!r}) after {writer}; pad(mask_key={name!r}) writes it anew."
    return message


def _move_alike(before: Sequence[Event], ours: Sequence[Event], theirs: Sequence[Event]) -> bool:
    sizes = _sizes(before, ours, theirs)
    return all(_follow(ours, size) == _follow(theirs, size) for size in sizes)


def _sizes(
    before: Sequence[Event], ours: Sequence[Event], theirs: Sequence[Event] = ()
) -> set[int]:
    """Returns some lengths that a sequence can have after `before`, around those that matter."""
    lengths = [getattr(event.effect, "length", None) or 0 for event in (*ours, *theirs)]
    bounds = [event.effect.length for event in ours if isinstance(event.effect, Bounds)]
    sizes = {_follow(before, size)[2] for size in (1, *lengths, 2 * max(lengths, default=0) + 9)}
    # Longer sequences are left out or refused, not cut.
    return {size for size in sizes if all(size < bound for bound in bounds)}


def _follow(history: Sequence[Event], size: int) -> tuple[int, int, int]:
    """Returns how far the items of a sequence move, where those left end, and its new size."""
    shift, end = 0, size
    for _, effect, _ in history:
        new, at_start = size, getattr(effect, "side", None) == "left"
        if isinstance(effect, Tokenizes):
            new = (size if effect.room is None else min(size, effect.room)) + effect.special
        elif isinstance(effect, Adds):
            new, at_start = size + 1, effect.at_start
        elif isinstance(effect, (Cuts, Bounds, Divides)):
            new = min(size, effect.length)
        elif isinstance(effect, Pads):
            new = max(size, _LONGEST_OF_BATCH if effect.length is None else effect.length)
        if at_start:
            shift, end = shift + new - size, end + new - size
        size, end = new, min(end, new)
    return shift, end, size
