"""Gives any block of a file, quickly where blocks are asked for in order."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator
from typing import Callable

from tfpp.data.formats.base import Block

_Place = tuple[int, int]


class Cursors:
    """Open readers that wait at the block after the last one that each gave."""

    def __init__(self, start: Callable[[int, int], Iterator[Block]]) -> None:
        self._start = start
        self.most_waiting = 16
        # How many of the latest blocks to keep, for a caller that may want them again.
        self.most_kept = 0
        self._waiting: collections.OrderedDict[_Place, Iterator[Block]] = collections.OrderedDict()
        self._kept: collections.OrderedDict[_Place, Block] = collections.OrderedDict()
        self._lock = threading.Lock()

    def block(self, file: int, index: int, *, is_last: bool) -> Block:
        with self._lock:
            cursor = self._waiting.pop((file, index), None)
            if cursor is None and (file, index) in self._kept:
                return self._kept[file, index]
        cursor = cursor or self._start(file, index)
        block = next(cursor)
        with self._lock:
            self._kept[file, index] = block
            if not is_last:
                self._waiting[file, index + 1] = cursor
            while len(self._kept) > self.most_kept:
                self._kept.popitem(last=False)
            while len(self._waiting) > self.most_waiting:
                self._waiting.popitem(last=False)
        return block
