"""The places at which a token file's documents start, read from its index a page at a time."""

from __future__ import annotations

import bisect
import functools
from typing import Callable

import numpy as np

_PAGE_ENTRIES = 2**10
# The cache of pages is shared by all files, and holds 64 MB.
_MOST_HELD_PAGES = 2**13


class DocumentStarts:
    """An ascending list with the first token of each document, and then the number of tokens.

    A large corpus has gigabytes of these, so they stay in their file.

    Args:
        count: The number of documents.
        load: Returns the entries from one index up to another, as int64s.
    """

    def __init__(self, count: int, load: Callable[[int, int], np.ndarray]) -> None:
        self.count, self.load = count, load
        self._first_of_page: dict[int, int] = {}

    def entries(self, start: int, stop: int) -> list[int]:
        """Returns the entries from index `start` up to `stop`."""
        found: list[int] = []
        while start < stop:
            page, offset = divmod(start, _PAGE_ENTRIES)
            found += _load_page(self, page)[offset : offset + stop - start].tolist()
            start += _PAGE_ENTRIES - offset
        return found

    def count_below(self, token: int) -> int:
        """Returns how many entries are below `token`."""
        page = self._find_page(token)
        return page * _PAGE_ENTRIES + bisect.bisect_left(_load_page(self, page), token)

    def between(self, start: int, stop: int) -> list[int]:
        """Returns the entries above `start` and below `stop`, which is at most the last entry."""
        found: list[int] = []
        page = self._find_page(start + 1)
        while True:
            entries = _load_page(self, page)
            first = bisect.bisect_right(entries, start)
            last = bisect.bisect_left(entries, stop, first)
            found += entries[first:last]
            if last < len(entries):
                return found
            page += 1

    def _find_page(self, token: int) -> int:
        """Returns the last page that begins below `token`, or else the first page."""
        low, high, firsts = 0, self.count // _PAGE_ENTRIES, self._first_of_page
        while low < high:
            page = (low + high + 1) // 2
            if page not in firsts:
                firsts[page] = int(self.load(page * _PAGE_ENTRIES, page * _PAGE_ENTRIES + 1)[0])
            low, high = (page, high) if firsts[page] < token else (low, page - 1)
        return low


@functools.lru_cache(maxsize=_MOST_HELD_PAGES)
def _load_page(starts: DocumentStarts, page: int) -> memoryview:
    first = page * _PAGE_ENTRIES
    return starts.load(first, min(first + _PAGE_ENTRIES, starts.count + 1)).data
