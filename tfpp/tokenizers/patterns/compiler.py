"""Compiles a parsed pattern into a deterministic automaton.

The automaton must find the same match as a backtracking engine, which is the first that it tries
and not always the longest. The pattern is first written as a graph of *instructions*. A state of
the automaton is then the list of instructions that are still alive, in the order in which
backtracking would try them. Those that come after a completed match are dropped.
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
_MAX_INSTRUCTIONS = 20_000
_MAX_WORK = 2_000_000  # instructions visited, which is about a second

# The kinds of instruction: end a match, take a character, look ahead, look behind, or go on at each
# of several targets in turn.
_MATCH, _CHARS, _AHEAD, _BEHIND, _FORK = range(5)


class _Instruction(NamedTuple):
    kind: int
    chars: int  # the number of a set
    targets: list[int]


def compile_tree(tree: Node) -> Automaton:
    """Returns the automaton for a parsed pattern, or raises a PatternError if it is too large."""
    graph = _InstructionGraph(tree)
    bounds, classes, members = _partition(list(graph.sets))
    return Automaton(bounds, classes, *_StateBuilder(graph, members).tables())


def _too_large_error(what: str, limit: int) -> PatternError:
    return PatternError(f"more than {limit:,} {what}")


class _InstructionGraph:
    """The pattern as instructions, with counted repeats written out. Number 0 ends a match."""

    def __init__(self, tree: Node) -> None:
        self.sets: dict[CharSet, int] = {only(EDGE): 0}
        self._numbers: dict[int, int] = {}  # spares hashing a set for each repeat of it
        self.instructions = [_Instruction(_MATCH, 0, [])]
        self.start = self._compile(tree, 0)

    def _add(self, kind: int, targets: list[int], chars: CharSet | None = None) -> int:
        if len(self.instructions) == _MAX_INSTRUCTIONS:
            raise _too_large_error("parts once its repeats are written out", _MAX_INSTRUCTIONS)
        if chars is not None and id(chars) not in self._numbers:
            self._numbers[id(chars)] = self.sets.setdefault(chars, len(self.sets))
        self.instructions.append(_Instruction(kind, self._numbers.get(id(chars), 0), targets))
        return len(self.instructions) - 1

    def _compile(self, node: Node, after: int) -> int:
        """Adds the instructions that match `node` and go on at `after`, and returns the first."""
        if isinstance(node, Chars):
            return self._add(_CHARS, [after], node.chars)
        if isinstance(node, Look):
            return self._add(_AHEAD if node.ahead else _BEHIND, [after], node.chars)
        if isinstance(node, Choice):
            return self._add(_FORK, [self._compile(option, after) for option in node.options])
        if isinstance(node, Series):
            for part in reversed(node.parts):
                after = self._compile(part, after)
            return after
        # A greedy repeat tries its body before what follows it, and a lazy one the reverse.
        order = -1 if node.lazy else 1
        instruction = after
        if node.most is None:
            instruction = self._add(_FORK, [])
            self.instructions[instruction].targets.extend(
                [self._compile(node.body, instruction), after][::order]
            )
        for _ in range(node.least, node.most or 0):
            instruction = self._add(_FORK, [self._compile(node.body, instruction), after][::order])
        for _ in range(node.least):
            instruction = self._compile(node.body, instruction)
        return instruction


def _partition(
    sets: Sequence[CharSet],
) -> tuple[tuple[int, ...], tuple[int, ...], list[frozenset[int]]]:
    """Groups the characters that no set tells apart into classes, of which the edge's is last.

    Returns where each run of one class starts, its class, and the sets that hold each class.
    """
    if len(sets) > 4 * MAX_CLASSES:
        raise _too_large_error("different characters and classes", 4 * MAX_CLASSES)
    bounds = np.array(sorted({0}.union(*sets) - {EDGE + 1}))
    holds = np.stack([np.searchsorted(chars, bounds, "right") % 2 == 1 for chars in sets], 1)
    numbers: dict[bytes, int] = {}
    classes = [numbers.setdefault(row.tobytes(), len(numbers)) for row in holds]
    if len(numbers) > MAX_CLASSES:
        raise _too_large_error("kinds of character to tell apart", MAX_CLASSES)
    members = [frozenset(np.flatnonzero(np.frombuffer(row, bool)).tolist()) for row in numbers]
    return tuple(bounds[:-1].tolist()), tuple(classes[:-1]), members


# The instructions that are alive, and the sets that a lookbehind finds the last character in.
_State = tuple[tuple[int, ...], frozenset[int]]


class _StateBuilder:
    """Finds every state that can be reached, by the subset construction."""

    def __init__(self, graph: _InstructionGraph, members: list[frozenset[int]]) -> None:
        self._graph, self._members = graph, members
        self._states: list[_State] = [((), frozenset())]
        self._numbers: dict[_State, int] = {}
        self._work = 0

    def tables(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the `starts` and the `transitions` of an `Automaton`."""
        aheads, behinds = self._sets_seen_by(_AHEAD), self._sets_seen_by(_BEHIND)
        starts = [self._state_number((self._graph.start,), behind) for behind in behinds]
        transitions = []
        for alive, behind in self._states:  # The list grows meanwhile.
            waiting = {ahead: self._advance(alive, behind, ahead) for ahead in set(aheads)}
            for sets, ahead, next_behind in zip(self._members, aheads, behinds):
                instructions, has_matched = waiting[ahead]
                self._spend(len(instructions) + 2)
                moved = dict.fromkeys(one.targets[0] for one in instructions if one.chars in sets)
                transitions.append(2 * self._state_number(tuple(moved), next_behind) + has_matched)
        return tuple(starts), tuple(transitions)

    def _sets_seen_by(self, kind: int) -> list[frozenset[int]]:
        looked_at = {
            instruction.chars
            for instruction in self._graph.instructions
            if instruction.kind == kind
        }
        return [sets & looked_at for sets in self._members]

    def _state_number(self, alive: tuple[int, ...], behind: frozenset[int]) -> int:
        if not alive:
            return 0
        if (alive, behind) not in self._numbers:
            if len(self._states) == MAX_STATES:
                raise _too_large_error("states", MAX_STATES)
            self._numbers[alive, behind] = len(self._states)
            self._states.append((alive, behind))
        return self._numbers[alive, behind]

    def _advance(
        self, alive: tuple[int, ...], behind: frozenset[int], ahead: frozenset[int]
    ) -> tuple[list[_Instruction], bool]:
        """Returns the instructions that wait for a character, and whether a match ends here."""
        waiting, seen, pending = [], set(), list(reversed(alive))
        while pending and 0 not in seen:
            number = pending.pop()
            if number in seen:
                continue
            seen.add(number)
            instruction = self._graph.instructions[number]
            if instruction.kind == _CHARS:
                waiting.append(instruction)
            elif instruction.kind == _FORK or instruction.chars in (
                ahead if instruction.kind == _AHEAD else behind
            ):
                pending += reversed(instruction.targets)
        self._spend(3 * len(seen))
        return waiting, 0 in seen

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large_error("steps of work to compile", _MAX_WORK)
