"""Gives any block of a file, quickly where blocks are asked for roughly in order."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator
from typing import Callable

from tfpp.data.formats.base import Block

# A cursor goes this many blocks out of its way. Further off, it is another reader's place.
_NEAR = 32
_LOCKS = 64

_Place = tuple[int, int]


class Cursors:
    """Open readers that wait at the block after the last one that each gave."""

    def __init__(self, start: Callable[[int, int], Iterator[Block]], most: int = 16) -> None:
        self._start, self.most = start, most
        self._waiting: collections.OrderedDict[_Place, Iterator[Block]] = collections.OrderedDict()
        # Blocks that a cursor went past, which a slower thread may be about to ask for.
        self._passed: collections.OrderedDict[_Place, Block] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._file_locks = [threading.Lock() for _ in range(_LOCKS)]

    def block(self, file: int, index: int, *, is_last: bool) -> Block:
        # A thread that finds a cursor busy should wait, and not start the file again.
        with self._file_locks[file % _LOCKS]:
            with self._lock:
                if (file, index) in self._passed:
                    return self._passed.pop((file, index))
                behind = range(index, max(index - _NEAR, 0) - 1, -1)
                place = next((i for i in behind if (file, i) in self._waiting), index)
                cursor = self._waiting.pop((file, place), None)
            cursor = cursor or self._start(file, index)
            blocks = [next(cursor) for _ in range(place, index + 1)]
            with self._lock:
                self._passed.update(((file, i), b) for i, b in enumerate(blocks[:-1], place))
                if not is_last:
                    self._waiting[file, index + 1] = cursor
                while len(self._passed) > _NEAR:
                    self._passed.popitem(last=False)
                while len(self._waiting) > self.most:
                    self._waiting.popitem(last=False)
            return blocks[-1]
