"""Random access to a source's examples, and the index file that gives it to plain files.

The index file is a stored format. It holds the start and the end of each record, file after file,
as little-endian int64s. Then come a JSON footer, the footer's length in 8 bytes, and _MAGIC. The
footer lists each data file's size, digest and number of examples.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import IO, Callable

import numpy as np
import pyarrow as pa

from tfpp.data.files.file import File
from tfpp.data.formats.base import FileIndex, Reader, RecordBlock, RecordReader, join_records
from tfpp.data.sources.example_tables import FILE, NUMBER, PLACE, RECORD
from tfpp.data.sources.source import Source
from tfpp_registry import ConfigError

VERSION = 1

_MAGIC = b"tfpp.idx"
_ENTRY_BYTES = 16
_TAIL_BYTES = 8 + len(_MAGIC)
# A larger index stays in its file, and is read an entry at a time.
_MOST_HELD_BYTES = 2**26


class Index:
    """Gives any of a source's examples, and reads only their bytes.

    Args:
        source: The source.
        files: The index of each of its files.

    Attributes:
        count: The number of examples that `split` takes.
        content_bytes: About how many bytes they have.
    """

    def __init__(self, source: Source, files: Sequence[FileIndex]) -> None:
        self._source, self._files = source, files
        rows = [part or range(file.count) for part, file in zip(source.rows, files)]
        self._starts = np.cumsum([0, *map(len, rows)])
        # Added to an example's index in the source, this gives its index in its file.
        self._shifts = np.array([part.start for part in rows]) - self._starts[:-1]
        self.count = int(self._starts[-1])
        self.content_bytes = sum(
            (file.size or 0) * len(part) // max(index.count, 1)
            for file, part, index in zip(source.files, rows, files)
        )

    def take(self, indices: np.ndarray) -> pa.Table:
        """Returns a table of the examples at some indices, which may be in any order and repeat."""
        source = self._source
        wanted, order = np.unique(indices, return_inverse=True)
        files = np.searchsorted(self._starts, wanted, "right") - 1
        # Requests to a remote store are made at the same time, one for each run of records.
        starts_request = (np.diff(files) > 0) | (source.is_remote & (np.diff(wanted) > 1))
        bounds = [0, *(np.flatnonzero(starts_request) + 1).tolist(), len(wanted)]

        def read(part: slice) -> tuple[list[bytes], np.ndarray]:
            file = files[part.start]
            found = self._files[file].read(wanted[part] + self._shifts[file])
            source.files[file].check_unchanged()
            return found

        parts = source.for_each(read, list(map(slice, bounds, bounds[1:])))
        records = [record for part, _ in parts for record in part]
        places = np.concatenate([places for _, places in parts])[order]
        columns = {
            RECORD: pa.array([records[index] for index in order.tolist()], pa.large_binary()),
            FILE: files[order],
            PLACE: places,
            NUMBER: places if source.readers[0].has_exact_numbers else np.zeros_like(places),
        }
        return pa.table(columns)


def read_indexes(source: Source, paths: Sequence[str]) -> list[FileIndex]:
    """Finds each of a source's files in some index files, by its size and digest."""
    stored = source.for_each(lambda path: _read_footer(File(path)), paths)
    is_small = sum(index.size or 0 for index, _ in stored) <= _MOST_HELD_BYTES
    known: dict[tuple[int | None, int], tuple[File, range]] = {}
    for index, files in stored:
        starts = np.cumsum([0, *(file["examples"] for file in files)]).tolist()
        for entry, start, end in zip(files, starts, starts[1:]):
            known[entry["bytes"], entry["sample"]] = index, range(start, end)
    found: list[FileIndex] = []
    for file, reader in zip(source.files, source.readers):
        if (file.size, file.digest) not in known:
            raise ConfigError(
                f"{file.label} is not in the index {paths[0]}, or has changed since that was "
                "made. Make the index again with `tfpp index`."
            )
        entries = known[file.size, file.digest]
        found.append(
            _StoredIndex(file, _check_indexable(reader, file), *entries, keeps_in_memory=is_small)
        )
    return found


def write_index(
    files: Sequence[File],
    readers: Sequence[Reader],
    output: IO[bytes],
    advance: Callable[[int], None] = lambda size: None,
) -> int:
    """Writes the index of some files, which takes one pass over them.

    Args:
        files: The data files.
        readers: The reader of each.
        output: Where the index is written.
        advance: Is called with the number of bytes that have been read since its last call.

    Returns:
        The number of examples.
    """
    described = []
    # Every file is checked before any is read.
    indexable = list(map(_check_indexable, readers, files))
    for file, reader in zip(files, indexable):
        count = done = 0
        for block in reader.blocks(file, None, 0):
            assert isinstance(block, RecordBlock)
            ends = block.places + np.diff(join_records(block.records)[1])
            output.write(np.stack([block.places, ends], 1).astype("<i8").tobytes())
            count += len(ends)
            advance(int(ends.max(initial=done)) - done)
            done = int(ends.max(initial=done))
        file.check_unchanged()
        described.append({"bytes": file.size, "sample": file.digest, "examples": count})
    footer = json.dumps({"version": VERSION, "files": described}).encode()
    output.write(footer + len(footer).to_bytes(8, "little") + _MAGIC)
    return sum(file["examples"] or 0 for file in described)


def _check_indexable(reader: Reader, file: File) -> RecordReader:
    if not (isinstance(reader, RecordReader) and file.size is not None and reader.can_index(file)):
        raise ConfigError(
            f"{file.label} cannot be indexed. An index is for JSON Lines, text, TFRecord and tar "
            "files that are not compressed, with any text in UTF-8. `tfpp prepare --pp ''` turns "
            "other files into a folder that has one."
        )
    return reader


def _read_footer(index: File) -> tuple[File, list[dict[str, int]]]:
    size = index.size or 0
    tail = index.read(max(size - _TAIL_BYTES, 0), _TAIL_BYTES)
    length = int.from_bytes(tail[:8], "little")
    entry_bytes = size - _TAIL_BYTES - length
    try:
        text = index.read(max(entry_bytes, 0), length) if tail.endswith(_MAGIC) else b""
        footer = json.loads(text)
        if footer["version"] > VERSION:
            raise ConfigError(f"{index.label} is an index of a later version. Upgrade tfpp.")
        entries = sum(file["examples"] for file in footer["files"])
        if entries * _ENTRY_BYTES == entry_bytes:
            return index, footer["files"]
    except (json.JSONDecodeError, UnicodeError, LookupError, TypeError):
        pass
    raise ConfigError(f"{index.label} is damaged, or is not a file that `tfpp index` wrote.")


class _StoredIndex:
    """The part of an index file that is about one data file, as a `FileIndex`."""

    def __init__(
        self,
        file: File,
        reader: RecordReader,
        index: File,
        entries: range,
        *,
        keeps_in_memory: bool,
    ) -> None:
        self._file, self._reader, self._index, self._keeps_in_memory = (
            file,
            reader,
            index,
            keeps_in_memory,
        )
        self._first, self.count = entries.start, len(entries)

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        entries = (
            self._all_entries[indices] if self._keeps_in_memory else self._read_entries(indices, 1)
        )
        records = _read_ranges(self._file, entries)
        if not all(map(self._reader.is_one_record, records, entries[:, 1] == self._file.size)):
            raise ConfigError(
                f"{self._file.label} does not match the index {self._index.label}. Make the index "
                "again with `tfpp index`."
            )
        return records, entries[:, 0]

    @functools.cached_property
    def _all_entries(self) -> np.ndarray:
        return self._read_entries(np.zeros(1, np.int64), self.count)

    def _read_entries(self, firsts: np.ndarray, count: int) -> np.ndarray:
        """Reads `count` entries from each of `firsts` on. An entry is a start and an end."""
        ranges = (self._first + firsts[:, None] + [0, count]) * _ENTRY_BYTES
        return np.frombuffer(b"".join(_read_ranges(self._index, ranges)), "<i8").reshape(-1, 2)


def _read_ranges(file: File, ranges: np.ndarray) -> list[bytes]:
    """Returns the bytes of each range. Ranges that touch are read in one request."""
    starts, ends = ranges.T.tolist()
    bounds = [0, *(np.flatnonzero(ranges[1:, 0] != ranges[:-1, 1]) + 1).tolist(), len(ranges)]
    found = []
    for first, stop in zip(bounds, bounds[1:]):
        origin = starts[first]
        data = file.read(origin, ends[stop - 1] - origin)
        found += [data[starts[i] - origin : ends[i] - origin] for i in range(first, stop)]
    return found
