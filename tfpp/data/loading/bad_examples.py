"""What becomes of an example that cannot be read, or on which an op fails."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence

import numpy as np

from tfpp.data.formats.base import Block
from tfpp.data.source import Blocks, Chunk
from tfpp_registry import ConfigError


class BadExamples:
    """Fails at the first, naming its file and line, or else skips and counts them."""

    def __init__(self, blocks: Blocks, *, skip: bool) -> None:
        self._blocks, self.skip = blocks, skip
        self.first: ConfigError | None = None
        self.count = 0
        # For each block, those that could not be read and the places of those that ops failed on.
        self._unreadable: dict[int, int] = {}
        self._failed: set[tuple[int, int]] = set()
        self._reported = 0
        self._lock = threading.Lock()

    def read(self, block: int, content: Block) -> Chunk:
        if not self.skip:
            return self._blocks.read_strictly(block, content)
        chunk = self._blocks.read(block, content)
        if chunk.bad:
            with self._lock:
                self._unreadable[block] = len(chunk.bad)
                if self.first is None:
                    exact = self._blocks.read_from_start(block)
                    self.first = self._blocks.source.error(exact.file, *exact.bad[0])
                self._report()
        return chunk

    def note_failures(self, pool: Sequence[int], failed: Iterable[tuple[int, str]]) -> list[int]:
        """Takes indices among the examples of a pool's blocks, with causes. Returns the indices."""
        indices = []
        starts = None
        for index, cause in failed:
            if starts is None:
                starts = np.cumsum([0, *(len(self._blocks.read(block).numbers) for block in pool)])
            which = int(np.searchsorted(starts, index, "right")) - 1
            block, place = pool[which], int(index - starts[which])
            with self._lock:
                if self.first is None or not self.skip:
                    exact = self._blocks.read_from_start(block)
                    self.first = self._blocks.source.error(exact.file, exact.numbers[place], cause)
                if not self.skip:
                    raise self.first
                self._failed.add((block, place))
                self._report()
            indices.append(index)
        return indices

    def _report(self) -> None:
        """Says so for each of the first ten, and then whenever the count has grown by a tenth."""
        self.count = sum(self._unreadable.values()) + len(self._failed)
        if self.count > 1.1 * self._reported:
            self._reported = self.count
            noun = "example" if self.count == 1 else "examples"
            self._blocks.source.options.warn(
                f"skipped {self.count:,} bad {noun} so far. The first: {self.first}"
            )
