"""Sets of characters, and the named classes of each regex engine.

tools/generate_pattern_classes.py writes the classes.
"""

from __future__ import annotations

import functools
import importlib.resources
import json
from collections.abc import Iterable
from typing import Any

from tfpp.tokenizers.description.unicode import Ranges

# The start and the end of each run of code points, flat and ascending. Unlike in `Ranges`, the end
# is not part of the run, which makes a complement simple.
CharSet = tuple[int, ...]

INVALID = 0x110000  # a byte that starts no character; only negated classes have it
EDGE = INVALID + 1  # what stands before and after the text


def between(first: int, last: int) -> CharSet:
    """Returns the set from `first` to `last`, both included."""
    return first, last + 1


def only(code: int) -> CharSet:
    """Returns the set of one character."""
    return between(code, code)


def union(sets: Iterable[CharSet]) -> CharSet:
    bounds: list[int] = []
    for start, end in sorted(run for chars in sets for run in zip(chars[::2], chars[1::2])):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], end)
        else:
            bounds += start, end
    return tuple(bounds)


def complement(chars: CharSet, *, with_edge: bool = False) -> CharSet:
    """Returns all other characters, and `EDGE` too if asked."""
    return tuple(sorted({0, EDGE + with_edge}.symmetric_difference(chars)))


def intersection(first: CharSet, second: CharSet) -> CharSet:
    return complement(union([complement(first), complement(second)]))


def from_ranges(ranges: Ranges) -> CharSet:
    return tuple(bound + index % 2 for index, bound in enumerate(ranges))


def to_ranges(chars: CharSet) -> Ranges:
    return tuple(bound - index % 2 for index, bound in enumerate(chars))


@functools.cache
def _classes() -> dict[str, Any]:
    return json.loads((importlib.resources.files(__package__) / "classes.json").read_bytes())


def named(syntax: str, name: str) -> CharSet | None:
    """Returns a class such as "lu", "[:alpha:]" or "\\s", or None if the engine lacks it."""
    found = _classes().get(f"{syntax} {name}")
    # A class that equals an earlier one is stored as its name.
    return None if found is None else tuple(_classes()[found] if isinstance(found, str) else found)
