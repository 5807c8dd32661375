"""What a format is: a reader that cuts a file into blocks of examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Union

import numpy as np
import pyarrow as pa

from tfpp.data.files.file import File
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.types import Object

# How much larger than its file compressed text is taken to be.
EXPANSION = 4

# The number of an example's line, row or record, and its Python values or why it has none.
Numbered = tuple[int, Union[dict[str, Any], Exception]]


class Cut(NamedTuple):
    """How a file is cut into blocks."""

    blocks: int = 1
    # How many blocks are best read in a row, because reaching one means decoding those before.
    run: int = 1


class Block:
    """Some consecutive examples of a file, as pairs of a number and a dict of Python values.

    An exception in place of the dict marks a bad example, which `on_error` may skip.
    """

    def __init__(self, examples: Iterable[Numbered] = ()) -> None:
        self._examples = list(examples)

    def examples(self) -> Iterable[Numbered]:
        return self._examples

    def _numbers(self) -> np.ndarray:
        return np.array([number for number, _ in self.examples()], np.int64)

    def _types(self) -> Object | None:
        """The types that the file stores, if it does."""
        return None

    def _arrays(self, types: Object) -> Arrays | None:
        """A faster way to the same values. None leaves the block to `examples`."""
        return None


class FileIndex(Protocol):
    """Gives the records of one file in any order."""

    count: int

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        """Returns the records at ascending indices, and their places as `Records` has them."""


class Reader:
    """Reads one format. Register a subclass as "formats.NAME"; each source makes one instance."""

    # Without the dot, in lower case.
    extensions: ClassVar[tuple[str, ...]] = ()
    # What the examples' numbers count.
    unit: ClassVar[str] = "row"
    # Whether `blocks` takes a count of None, and then reads a pipe or a file in little memory.
    _streams: ClassVar[bool] = False
    # Whether the examples' numbers are right from whichever block it starts.
    _knows_numbers: ClassVar[bool] = False
    # What opens a path, where the format is named by an option.
    _file_class: ClassVar[type[File]] = File

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        # The top-level fields that will be used, once they are known. Others need no decoding.
        self.fields: Sequence[str] | None = None

    def cut(self, file: File, block_bytes: int) -> Cut:
        """Cuts a file into blocks of about `block_bytes`, without a pass over it."""
        return Cut()

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        """Yields the file's blocks from number `first` up to `count`, empty ones included.

        The examples' numbers need to be right only when `first` is 0.
        """
        raise NotImplementedError

    def _use(self, first: File, types: Object) -> None:
        """Is told the source's first file and its fields, before any but the sample is read."""
        self.fields = [*types, *sorted(types.unseen)]

    def _former_cut(self, file: File, block_bytes: int) -> Cut:
        """As 0.2.0 cut the file. Each of its blocks must be equally many of today's."""
        return self.cut(file, block_bytes)

    def _count(self, file: File) -> int | None:
        """The number of examples, if the file states it."""
        return None

    def _index(self, file: File) -> FileIndex | None:
        """For a format that has random access of its own."""
        return None


class RecordReader(Reader):
    """Reads a format in which each example is a stretch of bytes, such as a line.

    Records are shuffled as they are, and parsed only by the host that needs them.
    """

    def example(self, record: bytes) -> dict[str, Any] | Exception:
        """Returns the Python values of one record, or why it has none."""
        raise NotImplementedError

    def arrays(self, records: pa.LargeBinaryArray, types: Object) -> Arrays | None:
        """Parses many records at once. None leaves them to `example`."""
        return None

    def stored_types(self) -> Object | None:
        return None

    def can_index(self, file: File) -> bool:
        """Whether the places of its records are offsets in the file as it is stored."""
        return False

    def is_whole(self, record: bytes, is_last: bool) -> bool:
        """Whether some bytes that an index points at can be one record."""
        return True


class Records(Block):
    """Unparsed examples. A record's place is its offset in the file's content, or its number."""

    def __init__(self, reader: RecordReader, records: Any, places: Any, numbers: Any) -> None:
        self.reader, self.records, self.places, self.numbers = reader, records, places, numbers

    def examples(self) -> Iterator[Numbered]:
        for number, record in zip(self.numbers, self.records):
            yield int(number), self.reader.example(record.as_py())

    def _numbers(self) -> np.ndarray:
        return self.numbers

    def _types(self) -> Object | None:
        return self.reader.stored_types()

    def _arrays(self, types: Object) -> Arrays | None:
        return self.reader.arrays(self.records, types) if len(self.records) else None


def split_at(data: bytes, bounds: np.ndarray) -> pa.LargeBinaryArray:
    """Returns the records between consecutive int64 offsets, without copying them."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.LargeBinaryArray.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def end_to_end(records: pa.LargeBinaryArray) -> tuple[pa.Buffer, np.ndarray]:
    """The inverse of `split_at`."""
    _, offsets, data = records.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(records) + 1, 8 * records.offset)
    return data[bounds[0] : bounds[-1]], bounds - bounds[0]


def cut_by_size(file: File, block_bytes: int, *, compressed: bool, in_order: bool = False) -> Cut:
    assert file.size is not None
    count = max(1, round(file.size * (EXPANSION if compressed else 1) / block_bytes))
    return Cut(count, count if compressed or in_order else 1) if file.size else Cut(0)
