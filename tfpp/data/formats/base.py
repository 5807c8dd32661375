"""What a format is: a reader that cuts a file into blocks of examples.

To shuffle a large file and to resume in the middle of it, the loader must reach any part of it
without reading the rest. So a `Reader` says how many blocks a file has, and yields them from any
one on.

A `RecordReader` is a reader whose examples are ranges of bytes, such as lines. Its blocks hold
these records unparsed, so that each host parses only the ones that it needs.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Union

import numpy as np
import pyarrow as pa

from tfpp.data.files.compression import DamagedError
from tfpp.data.files.file import File, equal_part
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.types import ObjectType

# Compressed text is assumed to expand by this factor. The order of examples depends on it.
_EXPANSION = 4

# The number of an example's line, row or record, and its values or else why it cannot be read.
NumberedExample = tuple[int, Union[dict[str, Any], Exception]]
# Some bytes, their offset in the file's content, and the bounds of the whole records among them.
Piece = tuple[bytes, int, Any]


class Cut(NamedTuple):
    """How a file is cut into blocks. `Reader.cut` returns one.

    Attributes:
        blocks: The number of blocks.
        run: How many consecutive blocks are best read together, because reaching one means decoding
            those before it. For a file that can be read only from its start, this is `blocks`.

    Example:
        >>> tfpp.formats.Cut(blocks=8)
        Cut(blocks=8, run=1)
    """

    blocks: int = 1
    run: int = 1


class Block:
    """Some consecutive examples of a file. `Reader.blocks` yields these.

    Args:
        examples: A pair for each example. The first item is the number of its line, row or record,
            counted from 1, which messages show. The second is a dict of strings, bytes, numbers,
            NumPy arrays, lists and dicts. An exception in place of that dict marks a bad example,
            which is an error unless `on_error="skip"`.

    Example:
        >>> block = tfpp.formats.Block([(1, {"text": "Hello"}), (2, ValueError("it is garbled."))])
        >>> list(block.examples())
        [(1, {'text': 'Hello'}), (2, ValueError('it is garbled.'))]
    """

    def __init__(self, examples: Iterable[NumberedExample] = ()) -> None:
        self._examples = list(examples)

    def examples(self) -> Iterable[NumberedExample]:
        """Returns the pairs of a number and an example."""
        return self._examples

    # tfpp's own blocks override the methods below for speed. They may change between releases.

    def example_numbers(self) -> np.ndarray:
        """Returns the number of each example."""
        return np.array([number for number, _ in self.examples()], np.int64)

    def stored_types(self) -> ObjectType | None:
        """Returns the types that the file states, or None if they must be inferred."""
        return None

    def to_arrays(self, types: ObjectType) -> Arrays | None:
        """Converts the block without making a Python value for each example, if it can.

        Args:
            types: The fields to read.

        Returns:
            The same values as `examples` gives, or None to have those converted instead.
        """
        return None


class FileIndex(Protocol):
    """Gives the records of one file in any order. `count` is the number of records."""

    count: int

    def read(self, indices: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        """Returns the records at some ascending indices, and their places (see `RecordBlock`)."""


class Reader:
    """Reads one file format. To add a format, register a subclass as "formats.NAME".

    A subclass defines `blocks`. It should also define `cut`, so that large files are shuffled well
    and are never held whole. Each source makes one instance for all its files, and calls it from
    several threads.

    Args:
        options: The source's options, such as its `encoding`.

    Attributes:
        extensions: The extensions that stand for the format, in lower case and without the dot.
        unit: What the numbers of the examples count, for messages.
        fields: The names of the top-level fields in use, so that a reader need not decode the
            others. It is None until the first examples have been read.

    Example:
        >>> import pathlib
        >>> from tfpp.formats import Block, Cut, Reader
        >>> @tfpp.Registry.register("formats.codes")
        ... class CodeReader(Reader):
        ...     extensions = ("codes",)
        ...
        ...     def cut(self, file, block_bytes):
        ...         return Cut(blocks=1 + file.size // block_bytes)
        ...
        ...     def blocks(self, file, count, first):
        ...         total = file.size // 4  # Each example is four bytes.
        ...         for index in range(first, count):
        ...             rows = range(total * index // count, total * (index + 1) // count)
        ...             data = file.read(4 * rows.start, 4 * len(rows))
        ...             codes = (data[start : start + 4] for start in range(0, len(data), 4))
        ...             yield Block((row + 1, {"code": code}) for row, code in zip(rows, codes))
        >>> _ = pathlib.Path("a.codes").write_bytes(b"ABCDEFGH")
        >>> list(tfpp.read("a.codes").as_numpy_iterator())
        [{'code': b'ABCD'}, {'code': b'EFGH'}]
    """

    extensions: ClassVar[tuple[str, ...]] = ()
    unit: str = "row"

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.fields: Sequence[str] | None = None

    def cut(self, file: File, block_bytes: int) -> Cut:
        """Decides how many blocks a file has, without a pass over it. By default it has one.

        The order of the examples depends on the result, so it must be the same on every host.

        Args:
            file: The file.
            block_bytes: About how many bytes of content a block should hold.

        Returns:
            The number of blocks, and how many of them are best read together.
        """
        return Cut()

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        """Reads the blocks of a file in order. The caller may stop at any one.

        Args:
            file: The file.
            count: The number of blocks, as `cut` gave it.
            first: The block to start at, counted from 0.

        Yields:
            Each block from `first` to `count - 1`, even if it is empty. Every example must be in
            exactly one block. The examples' numbers need to be right only when `first` is 0.
        """
        raise NotImplementedError

    # The members below serve tfpp's own readers, and may change between releases.

    # Whether `blocks` also takes None as `count`, and then reads a pipe or a file in little memory.
    can_stream: ClassVar[bool] = False
    # Whether the examples' numbers are right whichever block it starts at.
    has_exact_numbers: ClassVar[bool] = False
    # The class that opens each path. It counts only if the `format` option names this reader.
    file_class: ClassVar[type[File]] = File

    def set_types(self, first_file: File, types: ObjectType) -> None:
        """Tells the reader which fields are in use, as soon as the source has chosen them.

        Args:
            first_file: The source's first file in this format.
            types: The fields and their types.
        """
        self.fields = [*types, *sorted(types.absent_from_sample)]

    def with_all_fields(self) -> Reader:
        """Returns a copy that cuts files as if every field were in use."""
        reader = copy.copy(self)
        reader.fields = None
        return reader

    def legacy_cut(self, file: File, block_bytes: int) -> Cut:
        """Returns the cut that 0.2.0 made, to which its stored checkpoints refer.

        Each of those blocks must consist of the same number of the blocks of `cut`.

        Args:
            file, block_bytes: As for `cut`.
        """
        return self.cut(file, block_bytes)

    def stated_count(self, file: File) -> int | None:
        """Returns the number of examples, or None if finding it takes a pass.

        Args:
            file: The file.
        """
        return None

    def open_index(self, file: File) -> FileIndex | None:
        """Returns random access to the records, or None if the format has none of its own.

        Args:
            file: The file.
        """
        return None


class RecordReader(Reader):
    """Reads a format in which each example is a range of bytes, such as a line.

    Its blocks are `RecordBlock`s. Records are shuffled as they are, and parsed only by the host
    that needs them.
    """

    def parse_record(self, record: bytes) -> dict[str, Any] | Exception:
        """Returns the Python values of one record, or an exception that says why it is bad."""
        raise NotImplementedError

    def parse_records(self, records: pa.LargeBinaryArray, types: ObjectType) -> Arrays | None:
        """Parses many records at once, or returns None to leave them to `parse_record`."""
        return None

    def stored_types(self) -> ObjectType | None:
        """Returns the types that the files state, or None if they must be inferred."""
        return None

    def can_index(self, file: File) -> bool:
        """Whether the places of the records are offsets in the file as it is stored."""
        return False

    def is_one_record(self, record: bytes, is_last: bool) -> bool:
        """Whether the bytes that an index points at can be one record, and so match the index."""
        return True

    def _make_blocks(self, file: File, pieces: Iterable[Piece]) -> Iterator[RecordBlock]:
        """Yields a block for each piece, and numbers their records from 1."""
        records_before = 0
        try:
            for data, offset, bounds in pieces:
                bounds = np.asarray(bounds, np.int64)
                numbers = np.arange(1, len(bounds)) + records_before
                yield RecordBlock(self, split_records(data, bounds), bounds[:-1] + offset, numbers)
                records_before += len(numbers)
        except DamagedError as error:
            number = records_before + error.good_records + 1
            raise file.error(number, self._describe_damage(error), self.unit) from None

    def _describe_damage(self, error: DamagedError) -> str:
        return str(error)

    def _read_blocks_by_index(self, index: FileIndex, count: int, first: int) -> Iterator[Block]:
        """Does the work of `blocks`, for a format whose places are the numbers of its records."""
        for block in range(first, count):
            part = equal_part(index.count, block, count)
            records, numbers = index.read(np.arange(part.start, part.stop))
            yield RecordBlock(self, pa.array(records, pa.large_binary()), numbers, numbers)


class RecordBlock(Block):
    """A block of unparsed records.

    Attributes:
        reader: The reader that can parse them.
        records: An Arrow array with the bytes of each.
        places: What identifies each record within its file, from whichever block the reading began.
            It is the record's offset in the content, or for some formats its number.
        numbers: The number of each record's line or record, as `Reader.blocks` describes it.
    """

    def __init__(self, reader: RecordReader, records: Any, places: Any, numbers: Any) -> None:
        self.reader, self.records, self.places, self.numbers = reader, records, places, numbers

    def examples(self) -> Iterator[NumberedExample]:
        for number, record in zip(self.numbers, self.records):
            yield int(number), self.reader.parse_record(record.as_py())

    def example_numbers(self) -> np.ndarray:
        return self.numbers

    def stored_types(self) -> ObjectType | None:
        return self.reader.stored_types()

    def to_arrays(self, types: ObjectType) -> Arrays | None:
        return self.reader.parse_records(self.records, types) if len(self.records) else None


def split_records(data: bytes, bounds: np.ndarray) -> pa.LargeBinaryArray:
    """Returns the records between consecutive int64 offsets into `data`, without copying them."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.LargeBinaryArray.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def join_records(records: pa.LargeBinaryArray) -> tuple[pa.Buffer, np.ndarray]:
    """Returns the bytes of all the records and their offsets. It undoes `split_records`."""
    _, offsets, data = records.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(records) + 1, 8 * records.offset)
    return data[bounds[0] : bounds[-1]], bounds - bounds[0]


def content_size(file: File) -> int:
    """Returns about how many bytes a file holds when it is expanded."""
    return (file.size or 0) * (_EXPANSION if file.compression else 1)


def cut_by_size(file: File, block_bytes: int, *, compressed: bool, in_order: bool = False) -> Cut:
    """Cuts a file into equal ranges of its stored bytes.

    Args:
        file: The file.
        block_bytes: About how many bytes of content a block should hold.
        compressed: Whether the content is larger than the file. That implies `in_order`.
        in_order: Whether a block can be reached only by reading those before it.
    """
    if not file.size:
        return Cut(0)
    count = max(1, round(file.size * (_EXPANSION if compressed else 1) / block_bytes))
    return Cut(count, run=count if compressed or in_order else 1)
