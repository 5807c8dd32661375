"""Decides where a run resumes, given the position of a run whose config may have differed."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from tfpp.data.loading.position import Position, SourceState
from tfpp_registry import ConfigError


def find_stored_state(
    stored: Sequence[SourceState], source: SourceState, fresh: Position
) -> SourceState | None:
    """Finds one of `fresh`'s sources among stored ones: by its name, or else by its files."""
    for state in stored:
        if state.name == source.name:
            return state
    names_in_use = {state.name for state in fresh.sources}
    for state in stored:
        if state.name not in names_in_use and source.files and state.files == source.files:
            return state
    return None


def resume_position(
    stored: Position, fresh: Position, names: Sequence[str], *, allow_changes: bool
) -> Position:
    """Returns the position from which a config resumes, or fails and says what differs.

    Args:
        stored: Where the earlier run stopped.
        fresh: The config's own position at step 0.
        names: The names of its sources.
        allow_changes: Whether weights, sources, the batch size and ops may differ.
    """
    if stored.order != fresh.order:
        raise ConfigError(
            "start is a position from a run with another seed or shuffle, so examples would be "
            "lost or repeated. Pass that run's seed=, which defaults to 0, and keep its "
            "input.shuffle. Or begin again with start=None."
        )
    changes, sources = [], []
    unmatched = list(stored.sources)
    for name, source in zip(names, fresh.sources):
        found = find_stored_state(unmatched, source, fresh)
        if found is None:
            changes.append(f"the source {name!r} is new")
        else:
            unmatched.remove(found)
            if found.name != source.name:
                changes.append(f"the source {name!r} had another name")
            source, change = _resume_source(found, source, name, stored.commits)
            changes += [change] if change else []
        sources.append(source)
    if unmatched:
        changes.append(f"{len(unmatched)} of its sources {'are' if unmatched[1:] else 'is'} gone")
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
        logging.getLogger("tfpp").warning(
            f"going on after step {stored.step:,} with changes: {'; '.join(changes)}."
        )
        # A source that has run out may have been given more epochs.
        sources = [state._replace(cursor=state.cursor._replace(has_ended=0)) for state in sources]
    return fresh._replace(step=stored.step, sources=sources)


def _resume_source(
    stored: SourceState, fresh: SourceState, name: str, commits: Sequence[str]
) -> tuple[SourceState, str | None]:
    """Returns the state from which one source resumes, and a description of any change of ops."""
    if not fresh.files:  # It has no weight in this run, and keeps its cursor for a later one.
        return stored, None
    if not stored.files:
        return fresh, None
    _check_same_order(stored, fresh, name)
    cursor, has_same_vocabularies = stored.cursor, stored.vocabularies == fresh.vocabularies
    if stored.ops == fresh.ops and has_same_vocabularies:
        return fresh._replace(cursor=cursor), None
    used = f" (the run used the hub's commit {' and '.join(commits)})" if commits else ""
    subject = "ops" if stored.ops != fresh.ops else f"vocabularies{used}"
    change = f"the source {name!r} has other {subject}"
    makes_same_rows = stored.first_half == fresh.first_half and has_same_vocabularies
    if not makes_same_rows and (cursor.token or cursor.row):
        change += ", so its current shuffle group repeats (for a small source, its whole epoch)"
        cursor = cursor._replace(token=0, row=0, has_ended=0)
    return fresh._replace(cursor=cursor), change


def _check_same_order(stored: SourceState, fresh: SourceState, name: str) -> None:
    """Refuses the changes after which a cursor would point at other examples."""
    if stored.files != fresh.files:
        raise ConfigError(
            f"start is a position from a run in which the source {name!r} had other files, another "
            "split or index, or other options for reading them, so examples would be lost or "
            "repeated. Restore them, and add any new files as a new source. Token files also count "
            "as new once pack(split=True) starts or ceases to be their first op."
        )
    if stored.window_kib != fresh.window_kib:
        raise ConfigError(
            f"the order of the source {name!r} depends on its window, which was "
            f"{stored.window_kib / 1024:g} MB. Leave window_mb out, or set it to that."
        )
    if stored.inherited != fresh.inherited:
        raise ConfigError(
            "this run goes on from a position of tfpp 0.2.0. Give load the same start= as before, "
            "or any later position, and then restore the checkpoint."
        )
