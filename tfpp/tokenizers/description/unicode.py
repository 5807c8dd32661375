"""Unicode tables that match the reference libraries, so that ids never depend on Python's own.

tools/generate_unicode_tables.py writes them.
"""

from __future__ import annotations

import bisect
import functools
import importlib.resources
import json
from collections.abc import Iterable
from typing import Any

# A set of characters: the first and the last code point of each run, flat.
Ranges = tuple[int, ...]


@functools.cache
def _tables() -> dict[str, Any]:
    return json.loads((importlib.resources.files(__package__) / "unicode_tables.json").read_bytes())


def table(name: str) -> tuple[int, ...]:
    """Returns a set of characters, or another table of numbers."""
    return tuple(_tables()[name])


def mapping(name: str) -> dict[str, str]:
    """Returns what each character that changes becomes."""
    return dict(_tables()[name])


def ranges_of(chars: Iterable[str]) -> Ranges:
    """Returns a set of characters as `Ranges`."""
    bounds: list[int] = []
    for code in sorted(set(map(ord, chars))):
        if bounds and bounds[-1] == code - 1:
            bounds[-1] = code
        else:
            bounds += [code, code]
    return tuple(bounds)


def contains(ranges: Ranges, char: str) -> bool:
    """Returns whether a character is in a set."""
    index = bisect.bisect_left(ranges, ord(char))
    return index % 2 == 1 or ranges[index : index + 1] == (ord(char),)


def chars_in(ranges: Ranges) -> list[str]:
    """Returns every character of a set."""
    bounds = zip(ranges[::2], ranges[1::2])
    return [chr(code) for first, last in bounds for code in range(first, last + 1)]
