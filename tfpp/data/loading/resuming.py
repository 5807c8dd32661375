"""Decides where a run goes on, given the position of a run that may have differed from it."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from tfpp.data.loading.position import Cursor, Position, SourceState
from tfpp_registry import ConfigError


def stored_state(stored: Position, fresh: SourceState, names: Sequence[int]) -> SourceState | None:
    """Finds a source in a position: by its name, or else by its files if it has been renamed."""
    named = (state for state in stored.sources if state.name == fresh.name)
    unnamed = (state for state in stored.sources if state.name not in names)
    renamed = (state for state in unnamed if fresh.files and state.files == fresh.files)
    return next(named, None) or next(renamed, None)


def continued(
    stored: Position, fresh: Position, names: Sequence[str], *, allow_changes: bool
) -> Position:
    """Returns the position from which a config goes on.

    Args:
        stored: Where the earlier run stopped.
        fresh: The config's own position at step 0.
        names: The names of its sources.
        allow_changes: Whether weights, sources, the batch size and ops may differ.
    """
    if stored.order != fresh.order:
        raise ConfigError(
            "start is a position from a run with another seed or shuffle, so examples would be "
            "lost or repeated. Restore them, or begin again with start=None."
        )
    changes, sources = [], []
    unclaimed = list(stored.sources)
    for name, own in zip(names, fresh.sources):
        found = stored_state(
            stored._replace(sources=unclaimed), own, [s.name for s in fresh.sources]
        )
        if found is None:
            changes.append(f"the source {name!r} is new")
        else:
            unclaimed.remove(found)
            own = _continued_source(found, own, name, stored.commits, changes)
        sources.append(own)
    if unclaimed:
        changes.append(f"{len(unclaimed)} of its sources {'are' if unclaimed[1:] else 'is'} gone")
    if stored.mixture != fresh.mixture:
        changes.append("the weights or epochs differ")
    if stored.batch_size != fresh.batch_size:
        changes.append(f"the batch size was {stored.batch_size}, and is {fresh.batch_size}")
    if changes and not allow_changes:
        raise ConfigError(
            f"start is a position from another run: {'; '.join(changes)}. Restore what differs, or "
            "pass allow_changes=True to go on from there with this config."
        )
    if changes:
        log = logging.getLogger("tfpp").warning
        log(f"going on after step {stored.step:,} with changes: {'; '.join(changes)}.")
        # A source that has run out may have been given more epochs.
        sources = [state._replace(cursor=state.cursor._replace(has_ended=0)) for state in sources]
    return fresh._replace(step=stored.step, sources=sources)


def _continued_source(
    stored: SourceState, own: SourceState, name: str, commits: Sequence[str], changes: list[str]
) -> SourceState:
    if stored.name != own.name:
        changes.append(f"the source {name!r} had another name")
    if not own.files:  # It sits out, and keeps its place.
        return stored
    if not stored.files:
        return own
    if stored.files != own.files:
        raise ConfigError(
            f"start is a position from a run in which the source {name!r} had other files, another "
            "split or index, or other options for reading them, so examples would be lost or "
            "repeated. Restore them, and add any new files as a new source. Token files also count "
            "as new once pack(split=True) starts or ceases to be their first op."
        )
    if stored.window_kib != own.window_kib:
        raise ConfigError(
            f"the order of the source {name!r} depends on its window, which was "
            f"{stored.window_kib / 1024:g} MB. Leave window_mb out, or set it to that."
        )
    if stored.inherited != own.inherited:
        raise ConfigError(
            "this run goes on from a position of tfpp 0.2.0. Give load the same start= as before, "
            "or any later position, and then restore the checkpoint."
        )
    cursor = stored.cursor
    if (stored.ops, stored.vocabularies) != (own.ops, own.vocabularies):
        used = f" (the run used the hub's commit {' and '.join(commits)})" if commits else ""
        subject = "ops" if stored.ops != own.ops else f"vocabularies{used}"
        changes.append(f"the source {name!r} has other {subject}")
        makes_other_rows = (stored.first_half, stored.vocabularies) != (
            own.first_half,
            own.vocabularies,
        )
        if makes_other_rows and (cursor.token or cursor.row):
            changes[-1] += ", so the shuffle group that it had begun is made again"
            cursor = Cursor(*cursor[:4])
    return own._replace(cursor=cursor)
