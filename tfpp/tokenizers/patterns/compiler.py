"""From a parsed pattern to a deterministic automaton that finds what a backtracking engine finds.

A state is the list of places in the pattern that are still alive, in the order in which
backtracking would try them. Those after a completed match are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpp.tokenizers.description.steps import Automaton
from tfpp.tokenizers.patterns.char_sets import EDGE, CharSet, only
from tfpp.tokenizers.patterns.tree import Chars, Choice, Look, Node, PatternError, Series

# The kernel has the same two limits.
MAX_STATES = 4096
MAX_CLASSES = 255
_MAX_PLACES = 20_000
_MAX_WORK = 2_000_000  # places visited, which is about a second

_MATCH, _CHARS, _AHEAD, _BEHIND, _FORK = range(5)


class _Place(NamedTuple):
    kind: int
    chars: int  # the number of a set
    targets: list[int]


def compile_tree(tree: Node) -> Automaton:
    program = _Program(tree)
    bounds, classes, members = _partition(list(program.sets))
    return Automaton(bounds, classes, *_Subsets(program, members).tables())


def _too_large(what: str, limit: int) -> PatternError:
    return PatternError(f"more than {limit:,} {what}")


class _Program:
    """The pattern as a graph of places, with counted repeats written out."""

    def __init__(self, tree: Node) -> None:
        self.sets: dict[CharSet, int] = {only(EDGE): 0}
        self._numbers: dict[int, int] = {}  # spares hashing a set for each repeat of it
        self.places = [_Place(_MATCH, 0, [])]
        self.start = self._before(tree, 0)

    def _add(self, kind: int, targets: list[int], chars: CharSet | None = None) -> int:
        if len(self.places) == _MAX_PLACES:
            raise _too_large("parts once its repeats are written out", _MAX_PLACES)
        if chars is not None and id(chars) not in self._numbers:
            self._numbers[id(chars)] = self.sets.setdefault(chars, len(self.sets))
        self.places.append(_Place(kind, self._numbers.get(id(chars), 0), targets))
        return len(self.places) - 1

    def _before(self, node: Node, after: int) -> int:
        """Returns the place that matches `node` and goes on at `after`."""
        if isinstance(node, Chars):
            return self._add(_CHARS, [after], node.chars)
        if isinstance(node, Look):
            return self._add(_AHEAD if node.ahead else _BEHIND, [after], node.chars)
        if isinstance(node, Choice):
            return self._add(_FORK, [self._before(option, after) for option in node.options])
        if isinstance(node, Series):
            for part in reversed(node.parts):
                after = self._before(part, after)
            return after
        order = -1 if node.lazy else 1
        place = after
        if node.most is None:
            place = self._add(_FORK, [])
            self.places[place].targets.extend([self._before(node.body, place), after][::order])
        for _ in range(node.least, node.most or 0):
            place = self._add(_FORK, [self._before(node.body, place), after][::order])
        for _ in range(node.least):
            place = self._before(node.body, place)
        return place


def _partition(
    sets: Sequence[CharSet],
) -> tuple[tuple[int, ...], tuple[int, ...], list[frozenset[int]]]:
    """Groups the characters that no set tells apart into classes, of which the edge's is last.

    Returns where each run of one class starts, its class, and the sets that hold each class.
    """
    if len(sets) > 4 * MAX_CLASSES:
        raise _too_large("different characters and classes", 4 * MAX_CLASSES)
    bounds = np.array(sorted({0}.union(*sets) - {EDGE + 1}))
    holds = np.stack([np.searchsorted(chars, bounds, "right") % 2 == 1 for chars in sets], 1)
    numbers: dict[bytes, int] = {}
    classes = [numbers.setdefault(row.tobytes(), len(numbers)) for row in holds]
    if len(numbers) > MAX_CLASSES:
        raise _too_large("kinds of character to tell apart", MAX_CLASSES)
    members = [frozenset(np.flatnonzero(np.frombuffer(row, bool)).tolist()) for row in numbers]
    return tuple(bounds[:-1].tolist()), tuple(classes[:-1]), members


# The places that are alive, and the sets that a lookbehind finds the last character in.
_State = tuple[tuple[int, ...], frozenset[int]]


class _Subsets:
    def __init__(self, program: _Program, members: list[frozenset[int]]) -> None:
        self._program, self._members = program, members
        self._states: list[_State] = [((), frozenset())]
        self._numbers: dict[_State, int] = {}
        self._work = 0

    def tables(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        aheads, behinds = self._seen_by(_AHEAD), self._seen_by(_BEHIND)
        starts = [self._number((self._program.start,), behind) for behind in behinds]
        transitions = []
        for alive, behind in self._states:  # The list grows meanwhile.
            waiting = {ahead: self._advance(alive, behind, ahead) for ahead in set(aheads)}
            for sets, ahead, next_behind in zip(self._members, aheads, behinds):
                places, has_matched = waiting[ahead]
                self._spend(len(places) + 2)
                moved = dict.fromkeys(place.targets[0] for place in places if place.chars in sets)
                transitions.append(2 * self._number(tuple(moved), next_behind) + has_matched)
        return tuple(starts), tuple(transitions)

    def _seen_by(self, kind: int) -> list[frozenset[int]]:
        looked_at = {place.chars for place in self._program.places if place.kind == kind}
        return [sets & looked_at for sets in self._members]

    def _number(self, alive: tuple[int, ...], behind: frozenset[int]) -> int:
        if not alive:
            return 0
        if (alive, behind) not in self._numbers:
            if len(self._states) == MAX_STATES:
                raise _too_large("states", MAX_STATES)
            self._numbers[alive, behind] = len(self._states)
            self._states.append((alive, behind))
        return self._numbers[alive, behind]

    def _advance(
        self, alive: tuple[int, ...], behind: frozenset[int], ahead: frozenset[int]
    ) -> tuple[list[_Place], bool]:
        """Returns the places that wait for a character, and whether a match ends here."""
        waiting, seen, pending = [], set(), list(reversed(alive))
        while pending and 0 not in seen:
            number = pending.pop()
            if number in seen:
                continue
            seen.add(number)
            place = self._program.places[number]
            if place.kind == _CHARS:
                waiting.append(place)
            elif place.kind == _FORK or place.chars in (ahead if place.kind == _AHEAD else behind):
                pending += reversed(place.targets)
        self._spend(3 * len(seen))
        return waiting, 0 in seen

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large("steps of work to compile", _MAX_WORK)
