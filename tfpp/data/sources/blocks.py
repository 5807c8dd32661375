"""Reads any block of a source. The blocks are numbered through all of its files."""

from __future__ import annotations

import collections
import itertools
import threading
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfpp.data.formats.base import Block, Cut, content_size
from tfpp.data.formats.wrong_format import check_format
from tfpp.data.sources.source import Source
from tfpp_registry import ConfigError

BLOCK_BYTES = 2**20
_MOST_WAITING_READERS = 128


class Blocks:
    """The blocks of a source, which several threads may read in any order.

    Reaching a block of a compressed file means decoding those before it. So a reader that has given
    one block is kept waiting at the next, and reading such blocks in order is fast.

    Args:
        source: The files to cut.
        block_bytes: About how many bytes of content a block holds.
        for_all_fields: Whether to size the blocks as if every field were in use, so that a change
            of ops does not change the blocks.
        legacy_cuts: Whether to cut as 0.2.0 did, to resume from what it stored.

    Attributes:
        cuts: How each file is cut.
        starts: The number of each file's first block, and then the number of all blocks.
    """

    def __init__(
        self,
        source: Source,
        block_bytes: int = BLOCK_BYTES,
        *,
        for_all_fields: bool = False,
        legacy_cuts: bool = False,
    ) -> None:
        self.source, self.block_bytes = source, block_bytes

        def cut(index: int) -> Cut:
            file, reader = source.files[index], source.readers[index]
            if file.size is None:
                raise ConfigError(f"{file.label} can be read only once; save it to a file first.")
            reader = reader.with_all_fields() if for_all_fields else reader
            return (reader.legacy_cut if legacy_cuts else reader.cut)(file, block_bytes)

        self.cuts = source.for_each(cut, range(len(source.files)))
        self.starts = np.cumsum([0, *(cut.blocks for cut in self.cuts)], dtype=np.int64)
        # The waiting readers, by the block that each will give next. The oldest comes first.
        self._waiting: collections.OrderedDict[int, Iterator[Block]] = collections.OrderedDict()
        self._lock = threading.Lock()
        # For each file of which `split` takes only a part: the examples before each of its blocks.
        self._examples_before: dict[int, np.ndarray] = {}
        for file, rows in enumerate(source.rows):
            if rows is not None:
                sizes = [len(block.example_numbers()) for block in self._start(file, 0)]
                source.check_count(file, sum(sizes))
                self._examples_before[file] = np.cumsum([0, *sizes])
        # Once all the blocks of a file have been read, the source can check its number of examples.
        self._was_read = np.zeros(len(self), bool)
        self._unread_blocks = np.diff(self.starts)
        self._examples_read = np.zeros(len(self.cuts), np.int64)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def content_sizes(self) -> list[int]:
        """Returns about how many bytes of content each file has."""
        return [
            content_size(file) if cut.blocks == 1 else cut.blocks * self.block_bytes
            for file, cut in zip(self.source.files, self.cuts)
        ]

    def wanted(self, file: int) -> range:
        """Returns the blocks of a file that hold any of the examples that `split` takes."""
        start, rows = int(self.starts[file]), self.source.rows[file]
        if rows is None:
            return range(start, start + self.cuts[file].blocks)
        examples_before = self._examples_before[file]
        first, last = np.searchsorted(examples_before, [rows[0], rows[-1]], "right").tolist()
        return range(start + first - 1, start + last)

    def file_of(self, block: int) -> int:
        """Returns the index of the file that a block is in."""
        return int(np.searchsorted(self.starts, block, "right")) - 1

    def read(self, block: int) -> pa.Table:
        """Returns the examples of a block that `split` takes."""
        source, file = self.source, self.file_of(block)
        index, cut = int(block - self.starts[file]), self.cuts[file]
        with self._lock:
            blocks = self._waiting.pop(block, None)
        blocks = blocks or self._start(file, index)
        try:
            content = next(blocks)
        except ConfigError as error:
            # A file that has changed, or has another format, explains the error better.
            source.files[file].check_unchanged()
            if not isinstance(error, OSError):
                check_format(source.files[file], source.formats[file], source.options)
                # Reading from the start fails too, and that error has the right line's number.
                for _ in itertools.islice(self._start(file, 0), index + 1):
                    pass
            raise
        source.files[file].check_unchanged()
        if cut.run > 1 and index + 1 < cut.blocks:
            with self._lock:
                self._waiting[block + 1] = blocks
                if len(self._waiting) > _MOST_WAITING_READERS:
                    self._waiting.popitem(last=False)
        table = source.table(file, content, index, cut)
        self._note_read(file, block, len(table))
        if file in self._examples_before:
            return source.apply_slice(file, table, int(self._examples_before[file][index]))
        return table

    def _note_read(self, file: int, block: int, examples: int) -> None:
        with self._lock:
            if not self._was_read[block]:
                self._was_read[block] = True
                self._unread_blocks[file] -= 1
                self._examples_read[file] += examples
            if not self._unread_blocks[file]:
                self.source.check_count(file, int(self._examples_read[file]))

    def _start(self, file: int, index: int) -> Iterator[Block]:
        reader = self.source.readers[file]
        return iter(reader.blocks(self.source.files[file], self.cuts[file].blocks, index))
