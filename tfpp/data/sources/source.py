"""Some files with one set of fields."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable, TypeVar

import numpy as np
import pyarrow as pa

from tfpp.data import formats, workers
from tfpp.data.failures import without_failures
from tfpp.data.files import systems
from tfpp.data.files.file import File
from tfpp.data.formats.base import EXPANSION, Block, Cut, Reader, RecordReader, Records
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays, from_values
from tfpp.data.schema import types as schema
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.fields import column_name
from tfpp.data.schema.infer import choose_types, warn_of_late_fields
from tfpp.data.schema.types import MisfitError, Object, WantedFields
from tfpp.data.sources.example_tables import ERROR, FILE, NUMBER, ORIGIN, PLACE, RECORD, take
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError, did_you_mean

_SAMPLE_EXAMPLES = 1000
_SAMPLE_BYTES = 2**22
_STREAMED_BLOCK_BYTES = 2**20
_SAMPLE_BLOCK_BYTES = 2**17
_ANY_NAME = "a name that no op knows"
_USUAL_TEXT_NAMES = ("content", "body", "document", "sentence", "caption", "review")

_Result = TypeVar("_Result")


class Source:
    """Opens files and learns their fields from the first examples, with no pass over the rest.

    Args:
        paths: The files.
        options: How to read them.
        needs: The fields that the ops want. By default, all.
        types: The fields' types, where another process has chosen them already.

    Attributes:
        fields: The features of an example.
        spec: The specs of a batch of them.
        rows: For each file, the slice of its examples that counts, or None for all.
        holds_records: Whether its tables hold unparsed records.
    """

    # Whether a whole set of shards that tfpp wrote got its examples in turn, as from `tfpp run`.
    is_dealt = True
    # The index files that come with the source.
    index_paths: Sequence[str] = ()

    def __init__(
        self,
        paths: Sequence[str],
        options: ReadOptions,
        needs: WantedFields | None = None,
        types: Object | None = None,
    ) -> None:
        needs = needs or WantedFields()
        named = [*(needs.read or ()), *map(column_name, schema.parse_fields(options.fields))]
        self.options = options = dataclasses.replace(
            options, expected=options.expected.union(named), warn=_once_each(options.warn)
        )
        self.is_remote = any(map(systems.is_remote, paths))
        files = self.for_each(formats.file_class(options), paths)
        self.formats, self.readers = formats.readers_of(files, options)
        self.holds_records = len({*self.formats}) == 1 and isinstance(self.readers[0], RecordReader)
        self._copies: list[Any] = []
        self.files = list(map(self._seekable, files, self.readers))
        self.rows: list[range | None] = [None] * len(paths)
        # The blocks of the pipes that the sample was taken from, which cannot be read again.
        self._begun: dict[int, Iterator[Block]] = {}
        # The fields that the first examples have, whether they are read or not.
        self.first_names: set[str] = set()
        self._needs = needs
        self.types = self._learn(needs) if types is None else types
        self.fields = schema.fields_in(self.types)
        self.spec = schema.batch_spec(self.fields)
        for reader in dict.fromkeys(self.readers):
            reader._use(self.files[self.readers.index(reader)], self.types)

    def close(self) -> None:
        """Removes the copies of pipes."""
        for copy in self._copies:
            copy.close()

    @property
    def label(self) -> str:
        others = len(self.files) - 1
        return self.files[0].label + (f" and {others:,} more" if others else "")

    def digest(self) -> str:
        """Differs for other files, but not for the same ones in another place."""
        described = [(file.size, file.digest) for file in self.files]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def for_each(self, function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        """Maps a function that reads files, with many requests at once if they are remote."""
        return workers.readers.map(function, items) if self.is_remote else [*map(function, items)]

    def stated_counts(self) -> list[int | None]:
        """The examples in each file, where the file itself states them."""
        return self.for_each(
            lambda i: self.readers[i]._count(self.files[i]), range(len(self.files))
        )

    def counts(self, most_read_bytes: int) -> list[int] | None:
        """The examples in each file, or None if finding out means reading more than that."""
        stated = self.stated_counts()
        unknown = (file for file, count in zip(self.files, stated) if count is None)
        sizes = (file.size and file.size * EXPANSION ** bool(file.compression) for file in unknown)
        if sum(most_read_bytes + 1 if size is None else size for size in sizes) > most_read_bytes:
            return None
        counts = [
            sum(len(block._numbers()) for block in self.blocks(file)) if count is None else count
            for file, count in enumerate(stated)
        ]
        for file in self.files:
            file.bytes_read = 0
        return counts

    def count(self, most_read_bytes: int) -> int | None:
        """Like `counts`, for the examples of the source as a whole."""
        counts = self.counts(most_read_bytes)
        wanted = (rows or range(count) for rows, count in zip(self.rows, counts or ()))
        return None if counts is None else sum(map(len, wanted))

    def check_count(self, file: int, count: int) -> None:
        """Takes the number of examples found in a whole file, for a source that knows better."""

    def select(self, rows: Sequence[range], counts: Sequence[int]) -> None:
        """Narrows the source to some examples of each file."""
        kept = [file for file, part in enumerate(rows) if part]
        self.rows = [None if len(rows[file]) == counts[file] else rows[file] for file in kept]
        self.files = [self.files[file] for file in kept]
        self.readers = [self.readers[file] for file in kept]
        self.formats = [self.formats[file] for file in kept]

    def blocks(self, file: int, block_bytes: int = _STREAMED_BLOCK_BYTES) -> Iterator[Block]:
        """Yields all of a file's blocks in order, in little memory, and from a pipe too."""
        if file in self._begun:
            return self._begun.pop(file)
        reader = self.readers[file]
        count = None if reader._streams else reader.cut(self.files[file], block_bytes).blocks
        return iter(reader.blocks(self.files[file], count, 0))

    def tables(self, file: int, block_bytes: int = _STREAMED_BLOCK_BYTES) -> Iterator[pa.Table]:
        """Yields a file's examples in order."""
        before, rows = 0, self.rows[file]
        for block in self.blocks(file, block_bytes):
            table = self.table(file, block)
            if wanted := self.within_slice(file, table, before):
                yield wanted
            before += table.num_rows
            if rows is not None and before >= rows.stop:
                return
        self.check_count(file, before)

    def first_tables(self) -> Iterator[pa.Table]:
        """Yields the examples of all files in order, in small tables for those who want a few."""
        for file in range(len(self.files)):
            yield from self.tables(file, _SAMPLE_BLOCK_BYTES)

    def within_slice(self, file: int, table: pa.Table, before: int) -> pa.Table:
        """Cuts a table that comes after `before` examples of its file down to `rows`."""
        rows = self.rows[file]
        return table[max(rows.start - before, 0) : max(rows.stop - before, 0)] if rows else table

    def table(self, file: int, block: Block, index: int = 0, cut: Cut | None = None) -> pa.Table:
        """Makes a table of a block, which is number `index` of `cut` if it was reached directly."""
        reader, numbers = self.readers[file], block._numbers()
        is_exact = (
            not cut or not index or reader._knows_numbers or (reader._streams and cut.run > 1)
        )
        places = block.places if isinstance(block, Records) else numbers
        if cut and not is_exact:
            numbers = np.full(len(numbers), -cut.blocks)
            if not isinstance(block, Records):
                places = (index << 32) + np.arange(len(numbers))
        origins = {FILE: np.full(len(numbers), file), PLACE: places, NUMBER: numbers}
        if isinstance(block, Records) and self.holds_records:
            return pa.table({RECORD: block.records, **origins})
        table = self._parsed(block)
        return pa.table({**dict(zip(table.column_names, table.columns)), **origins})

    def arrays(self, table: pa.Table) -> Arrays:
        """Returns the fields of a table's examples, or raises MisfitError if any is bad."""
        if not self.holds_records:
            for cause in table[ERROR].drop_null():
                raise MisfitError(cause.as_py())
            return arrays.from_table(self.fields, table)
        reader, records = self.readers[0], arrays.whole(table[RECORD])
        assert isinstance(reader, RecordReader)
        fast = reader.arrays(records, self.types) if len(records) else None
        return fast or self._checked(list(map(reader.example, records.to_pylist())))

    def checked_arrays(self, table: pa.Table) -> Arrays:
        """Like `arrays`, with an error that names the first bad example's file and line."""

        def fail(row: int, cause: str) -> None:
            raise self.error(table, row, cause)

        return without_failures(lambda rows: self.arrays(take(table, rows)), len(table), fail)[0]

    def numbers(self, origins: pa.Table) -> list[int]:
        """Returns each example's line, row or record. That may take a pass over its file."""
        files, places, numbers = (origins[name].to_numpy().copy() for name in ORIGIN)
        for file in np.unique(files[numbers < 1]).tolist():
            count = -int(numbers[files == file].min()) or None
            for index, block in enumerate(self.readers[file].blocks(self.files[file], count, 0)):
                theirs = block._numbers()
                known = getattr(block, "places", (index << 32) + np.arange(len(theirs)))
                here = (files == file) & (numbers < 1) & np.isin(places, known)
                numbers[here] = theirs[np.searchsorted(known, places[here])]
                if (numbers[files == file] > 0).all():
                    break
        return numbers.tolist()

    def error(self, table: pa.Table, row: int, cause: object) -> ConfigError:
        """Returns an error that names the file and the line of one of a table's examples."""
        (number,) = self.numbers(table.slice(row, 1))
        return self._error(table[FILE][row].as_py(), number, cause)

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

    def _error(self, file: int, number: int, cause: object) -> ConfigError:
        return self.files[file].error(number, cause, self.readers[file].unit)

    def _checked(self, examples: Sequence[Any]) -> Arrays:
        for example in examples:
            if isinstance(example, Exception):
                raise MisfitError(str(example))
        parts = from_values.arrays(examples, self.types)
        warn_of_late_fields(examples, self.types, self._needs, self.options.warn)
        return parts

    def _parsed(self, block: Block) -> pa.Table:
        """A bad example keeps its row, so that the others' places do not depend on the fields."""
        if fast := block._arrays(self.types):
            table = arrays.to_table(self.fields, fast)
            return table.append_column(ERROR, pa.nulls(table.num_rows, pa.string()))
        examples = [example for _, example in block.examples()]
        good, causes = without_failures(
            lambda rows: self._checked([examples[row] for row in rows.tolist()]), len(examples)
        )
        table = arrays.to_table(self.fields, good)
        is_bad = np.isin(range(len(examples)), list(causes))
        table = table.take(pa.array(np.cumsum(~is_bad) - 1, mask=is_bad)) if causes else table
        errors = pa.array(map(causes.get, range(len(examples))), pa.string())
        return table.append_column(ERROR, errors)

    def _seekable(self, file: File, reader: Reader) -> File:
        if file.size is not None or reader._streams:
            return file
        self._copies.append(tempfile.NamedTemporaryFile())  # noqa: SIM115
        return file.copy_to(self._copies[-1])

    def _learn(self, needs: WantedFields) -> Object:
        sample: list[dict[str, Any]] = []
        stored, first, first_bad, size, seen = None, None, None, 0, 0
        with contextlib.closing(self._first_blocks()) as blocks:
            for file, block in blocks:
                for number, example in itertools.islice(block.examples(), _SAMPLE_EXAMPLES - seen):
                    seen += 1
                    if isinstance(example, Exception):
                        first_bad = first_bad or self._error(file, number, example)
                        continue
                    if first is None:
                        first, stored = (file, number), block._types()
                    sample.append(example)
                    self.first_names.update(example)
                    size += _size(example)
                if seen == _SAMPLE_EXAMPLES or size >= _SAMPLE_BYTES:
                    break
        if first is None:
            others = " or in the other files" if len(self.files) > 1 else ""
            empty = f"there are no examples in {self.files[0].label}{others}."
            raise first_bad or ConfigError(empty)
        try:
            types = choose_types(sample, stored, self.options.fields, needs, self.options.warn)
            names = [key for field in schema.fields_in(types) for key in field.path]
            from_values.encoded(names, "a field's name")
            if not names:
                raise MisfitError("the example has no values.")
        except MisfitError as error:
            raise self._error(*first, error) from None
        matters = any(needs.passes(_ANY_NAME, type_) for type_ in ("string", ["int64"]))
        if not self.options.fields and (matters or types.unseen or types.closed):
            filled = {key for item in sample for key, value in item.items() if value is not None}
            # A closed source refuses what it has no type for, unless its file stores the types.
            types.passed_over = set() if types.closed and stored is None else filled - set(types)
        return types

    def _chosen_among(self, stored: Object, needs: WantedFields, owner: str) -> Object:
        """Picks the fields of a source that states their types."""
        if declared := schema.parse_fields(self.options.fields):
            for name in declared:
                if name not in stored and name.partition("/")[0] not in stored:
                    raise ConfigError(
                        f"{owner} has no feature {name!r}; it has {list(stored)}."
                        + did_you_mean(name, stored)
                    )
            return schema.select(stored, declared, [])
        read = set(needs.read or ())
        types = Object((k, v) for k, v in stored.items() if k in read or needs.passes(k, v))
        # An op that lacks its feature lists those that there are.
        return stored if not types or (read and read.isdisjoint(stored)) else types

    def _first_blocks(self) -> Any:
        for index, file in enumerate(self.files):
            blocks = self.blocks(index, _SAMPLE_BLOCK_BYTES)
            if file.size is None:
                self._begun[index], blocks = itertools.tee(blocks)
            try:
                for block in blocks:
                    yield index, block
            finally:
                file.bytes_read = 0


def _size(value: Any) -> int:
    """Roughly the bytes that a value holds."""
    size, pending = 0, [value]
    while pending:
        value = pending.pop()
        size += len(value) if isinstance(value, (str, bytes, list)) else 1
        items: Iterable[Any] = ()
        if isinstance(value, dict):
            items = value.values()
        elif isinstance(value, np.ndarray):
            size += value.nbytes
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
