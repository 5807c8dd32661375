"""Some files with one set of fields, whose blocks can be read in any order."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable, NamedTuple, TypeVar, Union

import numpy as np

from tfpp.data import formats, paths, schema, values
from tfpp.data.columns import Columns, column_name
from tfpp.data.cursors import Cursors
from tfpp.data.files import File
from tfpp.data.formats.base import EXPANSION, Block, Cut, Reader
from tfpp.data.formats.examples import ExampleReader
from tfpp.data.learning import choose_types
from tfpp.data.options import ReadOptions
from tfpp.data.schema import MisfitError, Needs, Object
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError

BLOCK_BYTES = 2**20

_SAMPLE_EXAMPLES = 1000
_SAMPLE_BYTES = 2**22
_SAMPLE_BLOCK_BYTES = 2**17
_REMOTE_THREADS = 32
_USUAL_TEXT_NAMES = ("content", "body", "document", "sentence", "caption", "review")

PathLike = Union[str, "os.PathLike[str]"]
_Result = TypeVar("_Result")


class Chunk(NamedTuple):
    """The examples of one block."""

    file: int
    columns: Columns
    # Each example's line, row or record.
    numbers: Sequence[int]
    # The examples that could not be read, each with the cause.
    bad: list[tuple[int, str]]


class Source:
    """Opens files and learns their fields, with no pass over them.

    Attributes:
        fields: The features of an example.
        spec: The specs of a batch of them.
    """

    # Whether a whole set of shards that tfpp wrote got its examples in turn, as from `tfpp run`.
    is_dealt = True

    def __init__(
        self,
        patterns: PathLike | Sequence[PathLike],
        options: ReadOptions,
        needs: Needs | None = None,
    ) -> None:
        names = paths.expand_all(patterns)
        needs = needs or Needs()
        named = [*(needs.read or ()), *map(column_name, schema.parse_fields(options.fields))]
        self.options = options = dataclasses.replace(
            options, expected=options.expected.union(named), warn=_once_each(options.warn)
        )
        self.formats = formats.formats_of(names, options.format)
        known = formats.readers()
        by_name = {name: known[name](options) for name in dict.fromkeys(self.formats)}
        self.readers: list[Reader] = [by_name[name] for name in self.formats]
        self._is_remote = any(map(paths.is_remote, names))
        self._copies: list[Any] = []
        self.files: list[File] = self._for_each(File, names)
        self.files = list(map(self._seekable, self.files, self.readers))
        # The blocks of the pipes that the sample was taken from, which cannot be read again.
        self._begun: dict[int, Iterator[Block]] = {}
        self.types = self._learn(needs)
        self.fields = schema.fields_in(self.types)
        self.spec = schema.batch_spec(self.fields)
        for reader in by_name.values():
            reader.fields = [*self.types, *sorted(self.types.unseen)]

    def close(self) -> None:
        """Removes the copies of pipes."""
        for copy in self._copies:
            copy.close()

    def digest(self) -> str:
        """Differs for other files, but not for the same ones in another place."""
        described = [(file.size, file.digest) for file in self.files]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def blocks(self, block_bytes: int = BLOCK_BYTES) -> Blocks:
        for file in self.files:
            if file.size is None:
                raise ConfigError(f"{file.label} can be read only once; save it to a file first.")
        pairs = list(zip(self.readers, self.files))
        cuts = self._for_each(lambda pair: pair[0].cut(pair[1], block_bytes), pairs)
        return Blocks(self, cuts, block_bytes)

    def stream(self, file: int, block_bytes: int = BLOCK_BYTES) -> Iterator[Block]:
        """Yields a file's blocks in order. Their sizes may differ from those of `blocks`."""
        if file in self._begun:
            return self._begun.pop(file)
        reader = self.readers[file]
        count = None if reader._streams else reader.cut(self.files[file], block_bytes).blocks
        return iter(reader.blocks(self.files[file], count, 0))

    def decode(self, file: int, block: Block) -> Chunk:
        if fast := block._columns(self.types):
            return Chunk(file, *fast, [])
        good, bad = [], []
        for number, example in block.examples():
            if isinstance(example, Exception):
                bad.append((number, str(example)))
            else:
                good.append((number, example))
        try:
            columns = values.columns([example for _, example in good], self.types)
        except MisfitError:
            misfits = dict(self._misfits(good))
            bad = sorted([*bad, *misfits.items()])
            good = [pair for pair in good if pair[0] not in misfits]
            columns = values.columns([example for _, example in good], self.types)
        return Chunk(file, columns, [number for number, _ in good], bad)

    def decode_together(self, blocks: Sequence[Block]) -> Columns | None:
        """A faster way to the columns of several blocks, if they hold nothing unusual."""
        is_alike = len(set(map(type, blocks))) == 1
        whole = blocks[0]._joined(blocks) if is_alike else None
        fast = whole._columns(self.types) if whole else None
        return fast[0] if fast else None

    def parses_in_graph(self) -> bool:
        """Whether every block is of records, from which `layout.parse` gives the fields."""
        reader = self.readers[0]
        return (
            isinstance(reader, ExampleReader)
            and all(other is reader for other in self.readers)
            and "json" not in self.types.values()
            and reader.parses_in_graph(self.fields)
        )

    def no_columns(self) -> Columns:
        return values.columns([], self.types)

    @contextlib.contextmanager
    def explaining_missing_text(self) -> Iterator[None]:
        """Adds the fix if an op wants `text`, and the text has another name."""
        try:
            yield
        except UnknownNameError as error:
            texts = (f for f in self.fields if f.dtype == "string" and not f.shape + f.path[1:])
            names = [field.name for field in texts]
            if error.feature != "text" or not names or "text" in self.types:
                raise
            name = next((name for name in names if name in _USUAL_TEXT_NAMES), names[0])
            raise UnknownNameError(
                f"{error} If the text of {self.files[0].label} is in {name!r}, start the ops with "
                f"rename({name!r}, 'text')."
            ) from error

    def error(self, file: int, number: int, cause: object) -> ConfigError:
        return self.files[file].error(number, cause, self.readers[file].unit)

    def _misfits(self, examples: list[Any]) -> Iterator[tuple[int, str]]:
        try:
            values.columns([example for _, example in examples], self.types)
        except MisfitError as error:
            if len(examples) == 1:
                yield examples[0][0], str(error)
            elif examples:
                yield from self._misfits(examples[: len(examples) // 2])
                yield from self._misfits(examples[len(examples) // 2 :])

    def _for_each(self, function: Callable[[Any], _Result], items: Sequence[Any]) -> list[_Result]:
        if not self._is_remote:
            return list(map(function, items))
        with concurrent.futures.ThreadPoolExecutor(_REMOTE_THREADS) as threads:
            return list(threads.map(function, items))

    def _seekable(self, file: File, reader: Reader) -> File:
        if file.size is not None or reader._streams:
            return file
        self._copies.append(tempfile.NamedTemporaryFile())  # noqa: SIM115
        return file.copy_to(self._copies[-1])

    def _learn(self, needs: Needs) -> Object:
        sample: list[dict[str, Any]] = []
        stored, first, first_bad, size, seen = None, None, None, 0, 0
        with contextlib.closing(self._first_blocks()) as blocks:
            for file, block in blocks:
                for number, example in itertools.islice(block.examples(), _SAMPLE_EXAMPLES - seen):
                    seen += 1
                    if isinstance(example, Exception):
                        first_bad = first_bad or self.error(file, number, example)
                        continue
                    if first is None:
                        first, stored = (file, number), block._types()
                    sample.append(example)
                    size += _size(example)
                if seen == _SAMPLE_EXAMPLES or size >= _SAMPLE_BYTES:
                    break
        if first is None:
            others = " or in the other files" if len(self.files) > 1 else ""
            empty = f"there are no examples in {self.files[0].label}{others}."
            raise first_bad or ConfigError(empty)
        try:
            types = choose_types(sample, stored, self.options, needs)
            names = [key for field in schema.fields_in(types) for key in field.path]
            values.encoded(names, "a field's name")
            if not names:
                raise MisfitError("the example has no values.")
        except MisfitError as error:
            raise self.error(*first, error) from None
        return types

    def _first_blocks(self) -> Any:
        for index, file in enumerate(self.files):
            blocks = self.stream(index, _SAMPLE_BLOCK_BYTES)
            if file.size is None:
                self._begun[index], blocks = itertools.tee(blocks)
            try:
                for block in blocks:
                    yield index, block
            finally:
                file.bytes_read = 0


class Blocks:
    """All the blocks of a source, numbered through its files."""

    def __init__(self, source: Source, cuts: Sequence[Cut], block_bytes: int) -> None:
        self.source, self.cuts, self.block_bytes = source, cuts, block_bytes
        # The number of each file's first block, and then of all blocks.
        self.starts = np.cumsum([0, *(cut.blocks for cut in cuts)], dtype=np.int64)
        self.cursors = Cursors(self._start)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def content_sizes(self) -> list[int]:
        """About the bytes of each file's content."""
        return [
            cut.blocks * self.block_bytes
            if cut.blocks != 1
            else (file.size or 0) * (EXPANSION if file.compression else 1)
            for file, cut in zip(self.source.files, self.cuts)
        ]

    def content(self, block: int) -> Block:
        file, index = self._place(block)
        cut = self.cuts[file]
        try:
            if cut.run == 1:
                return next(self._start(file, index))
            return self.cursors.block(file, index, is_last=index + 1 == cut.blocks)
        except ConfigError:
            self._from_start(file, index)  # It fails too, with the right number.
            raise

    def read(self, block: int, content: Block | None = None) -> Chunk:
        """Reads one block. The numbers may count from another place than the start of its file."""
        return self.source.decode(self._place(block)[0], content or self.content(block))

    def read_from_start(self, block: int) -> Chunk:
        """The same chunk with the numbers right, which takes a pass over the file up to it."""
        file, index = self._place(block)
        return self.source.decode(file, self._from_start(file, index))

    def read_strictly(self, block: int, content: Block | None = None) -> Chunk:
        """Fails on a bad example, naming its file and line."""
        chunk = self.read(block, content)
        if chunk.bad:
            raise self.source.error(chunk.file, *self.read_from_start(block).bad[0])
        return chunk

    def _place(self, block: int) -> tuple[int, int]:
        file = int(np.searchsorted(self.starts, block, "right")) - 1
        return file, int(block - self.starts[file])

    def _start(self, file: int, index: int) -> Iterator[Block]:
        source = self.source
        return iter(source.readers[file].blocks(source.files[file], self.cuts[file].blocks, index))

    def _from_start(self, file: int, index: int) -> Block:
        return next(itertools.islice(self._start(file, 0), index, None))


def _size(value: Any) -> int:
    """Roughly the bytes that a value holds."""
    size, pending = 0, [value]
    while pending:
        value = pending.pop()
        size += len(value) if isinstance(value, (str, bytes, list)) else 1
        items: Iterable[Any] = ()
        if isinstance(value, dict):
            items = value.values()
        elif isinstance(value, list) and value and not isinstance(value[0], (int, float)):
            items = value
        pending.extend(items)
    return size


def _once_each(warn: Callable[[str], None]) -> Callable[[str], None]:
    """A file may be read many times."""
    said: set[str] = set()

    def warn_once(message: str) -> None:
        if message not in said:
            said.add(message)
            warn(message)

    return warn_once
