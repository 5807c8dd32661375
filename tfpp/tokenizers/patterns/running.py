"""Runs an automaton in Python, for the few short texts that are needed while an op is built."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from tfpp.tokenizers.description.steps import Automaton

EDGE_CLASS = -1


def class_of(automaton: Automaton, char: str) -> int:
    """Returns the number of a character's class."""
    return automaton.classes[bisect.bisect(automaton.bounds, ord(char)) - 1]


def move(automaton: Automaton, state: int, class_: int) -> tuple[int, int]:
    """Returns the next state, and whether a match ends before this character."""
    count = len(automaton.starts)
    return divmod(automaton.transitions[state * count + class_ % count], 2)


def matches(automaton: Automaton, text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each match, from left to right and without overlaps."""
    classes = [*(class_of(automaton, char) for char in text), EDGE_CLASS]
    start, last_end = 0, None
    while text and start <= len(text):
        state, end = automaton.starts[classes[start - 1]], None
        for position in range(start, len(classes)):
            state, has_matched = move(automaton, state, classes[position])
            end = position if has_matched else end
            if not state:
                break
        if end is not None and end != last_end:
            yield start, end
            last_end = end
        start = max(start + 1, end or 0)


def replace(automaton: Automaton, text: str, new: str) -> str:
    """Returns `text` with `new` in place of each match."""
    bounds = [0, *(bound for match in matches(automaton, text) for bound in match), len(text)]
    return new.join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2]))
