"""`Source`: a set of files with one schema, which gives their examples as Arrow tables."""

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
from tfpp.data.failures import run_on_good_examples
from tfpp.data.files import systems
from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, Reader, RecordBlock, RecordReader, content_size
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays, from_values
from tfpp.data.schema import types as schema
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.fields import column_name
from tfpp.data.schema.infer import choose_types, warn_of_late_fields, watch_for_late_fields
from tfpp.data.schema.types import BadExampleError, ObjectType, WantedFields
from tfpp.data.sources.example_tables import ERROR, FILE, NUMBER, ORIGIN, PLACE, RECORD, take
from tfpp.data.sources.sampling import take_sample
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError

_STREAMED_BLOCK_BYTES = 2**20
_SAMPLE_BLOCK_BYTES = 2**17
_USUAL_TEXT_NAMES = ("content", "body", "document", "sentence", "caption", "review", "txt")
_NEVER_TEXT_NAMES = ("image", "jpg", "jpeg", "png", "webp", "__key__")

_Result = TypeVar("_Result")


class Source:
    """Opens files, and infers the types of their fields from the first examples.

    Methods name a file by its index in `files`.

    Args:
        paths: The files.
        options: How to read them.
        needs: The fields that the ops need. By default, all.
        types: The types of the fields, if another process has chosen them already.

    Attributes:
        files, formats, readers: Each file, the name of its format, and its reader.
        rows: For each file, the range of its examples that `split` takes, or None for all.
        types: The fields that are read, with their types.
        fields: The same as a flat list.
        spec: The specs of a batch of them.
        holds_records: Whether its tables hold unparsed records, and not a column for each field.
        sampled_names: The fields that the first examples have, whether they are read or not.
        is_dealt: Whether a whole set of shards that tfpp wrote was given its examples in turn, as
            `tfpp run` does it, and not one shard after another.
        index_paths: The index files that come with the source.
    """

    is_dealt = True
    index_paths: Sequence[str] = ()

    def __init__(
        self,
        paths: Sequence[str],
        options: ReadOptions,
        needs: WantedFields | None = None,
        types: ObjectType | None = None,
    ) -> None:
        needs = needs or WantedFields()
        named = [*(needs.read or ()), *map(column_name, schema.parse_fields(options.fields))]
        self.options = options = dataclasses.replace(
            options, expected=options.expected.union(named), warn=_without_repeats(options.warn)
        )
        self.is_remote = any(map(systems.is_remote, paths))
        files = self.for_each(formats.file_class(options), paths)
        self.formats, self.readers = formats.make_readers(files, options)
        self.holds_records = len({*self.formats}) == 1 and isinstance(self.readers[0], RecordReader)
        self._copies: list[Any] = []
        self.files = list(map(self._copy_if_pipe, files, self.readers))
        self.rows: list[range | None] = [None] * len(paths)
        # A pipe cannot be read again, so this keeps the blocks that the sample took from it.
        self._sampled_pipes: dict[int, Iterator[Block]] = {}
        self.sampled_names: set[str] = set()
        self._needs = needs
        self.types = self._choose_types(needs) if types is None else types
        self.fields = schema.list_fields(self.types)
        self.spec = schema.batch_spec(self.fields)
        for reader in dict.fromkeys(self.readers):
            reader.set_types(self.files[self.readers.index(reader)], self.types)

    def close(self) -> None:
        """Removes the copies of pipes."""
        for copy in self._copies:
            copy.close()

    @property
    def label(self) -> str:
        """What messages call the source."""
        others = len(self.files) - 1
        return self.files[0].label + (f" and {others:,} more" if others else "")

    def digest(self) -> str:
        """Returns a checksum that differs for other files, but not for the same ones elsewhere."""
        described = [(file.size, file.digest) for file in self.files]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def for_each(self, function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        """Maps a function that reads files, with many requests at once if they are remote."""
        return workers.readers.map(function, items) if self.is_remote else [*map(function, items)]

    def stated_counts(self) -> list[int | None]:
        """Returns the number of examples that each file states, or None where it states none."""
        return self.for_each(
            lambda i: self.readers[i].stated_count(self.files[i]), range(len(self.files))
        )

    def counts(self, most_read_bytes: int) -> list[int] | None:
        """Returns each file's number of examples, or None if that takes reading too many bytes."""
        stated = self.stated_counts()
        unknown = [file for file, count in zip(self.files, stated) if count is None]
        is_any_a_pipe = any(file.size is None for file in unknown)
        if is_any_a_pipe or sum(map(content_size, unknown)) > most_read_bytes:
            return None
        counts = []
        for file, count in enumerate(stated):
            if count is None:
                count = sum(len(block.example_numbers()) for block in self.blocks(file))
            counts.append(count)
        self._reset_progress()
        return counts

    def count(self, most_read_bytes: int) -> int | None:
        """Like `counts`, but returns the number of all the examples that `split` takes."""
        counts = self.counts(most_read_bytes)
        if counts is None:
            return None
        return sum(len(rows) if rows else count for rows, count in zip(self.rows, counts))

    def check_count(self, file: int, count: int) -> None:
        """Is given the number of examples found in a whole file, for a subclass to check."""

    def select_examples(self, rows: Sequence[range], counts: Sequence[int]) -> None:
        """Keeps only `rows` of each file's `counts` examples, and drops files that keep none."""
        kept = [file for file, part in enumerate(rows) if part]
        self.rows = [None if len(rows[file]) == counts[file] else rows[file] for file in kept]
        self.files = [self.files[file] for file in kept]
        self.readers = [self.readers[file] for file in kept]
        self.formats = [self.formats[file] for file in kept]

    def blocks(self, file: int, block_bytes: int = _STREAMED_BLOCK_BYTES) -> Iterator[Block]:
        """Yields all of a file's blocks in order, in little memory, and from a pipe too."""
        if file in self._sampled_pipes:
            return self._sampled_pipes.pop(file)
        reader = self.readers[file]
        count = None if reader.can_stream else reader.cut(self.files[file], block_bytes).blocks
        return iter(reader.blocks(self.files[file], count, 0))

    def tables(self, file: int, block_bytes: int = _STREAMED_BLOCK_BYTES) -> Iterator[pa.Table]:
        """Yields the examples that `split` takes from a file, in order."""
        before, rows = 0, self.rows[file]
        for block in self.blocks(file, block_bytes):
            table = self.table(file, block)
            if wanted := self.apply_slice(file, table, before):
                yield wanted
            before += table.num_rows
            if rows is not None and before >= rows.stop:
                return
        self.check_count(file, before)

    def first_tables(self) -> Iterator[pa.Table]:
        """Like `tables` for all the files, in small tables, for a caller that wants only a few."""
        for file in range(len(self.files)):
            yield from self.tables(file, _SAMPLE_BLOCK_BYTES)

    def apply_slice(self, file: int, table: pa.Table, examples_before: int) -> pa.Table:
        """Keeps the examples that `split` takes, given how many of the file precede the table."""
        rows = self.rows[file]
        if not rows:
            return table
        return table[max(rows.start - examples_before, 0) : max(rows.stop - examples_before, 0)]

    def table(self, file: int, block: Block, index: int = 0, cut: Cut | None = None) -> pa.Table:
        """Makes a table of a block.

        Args:
            file: The file that the block is from.
            block: The block.
            index, cut: Which block it is, and of which cut. They are needed only if the reader
                did not start at the first block.
        """
        reader, numbers = self.readers[file], block.example_numbers()
        places = block.places if isinstance(block, RecordBlock) else numbers
        # A streaming reader with runs goes through the earlier blocks, so it has counted them.
        if cut and index and not (reader.has_exact_numbers or (reader.can_stream and cut.run > 1)):
            # The numbers count from this block. `numbers` finds the true ones if they are needed.
            places, numbers = _places_in(block, index), np.full(len(numbers), -cut.blocks)
        origins = {FILE: np.full(len(numbers), file), PLACE: places, NUMBER: numbers}
        if isinstance(block, RecordBlock) and self.holds_records:
            return pa.table({RECORD: block.records, **origins})
        table = self._parse_block(block)
        return pa.table({**dict(zip(table.column_names, table.columns)), **origins})

    def arrays(self, table: pa.Table) -> Arrays:
        """Returns the fields of a table's examples, or raises BadExampleError if any is bad."""
        if not self.holds_records:
            if causes := table[ERROR].drop_null():
                raise BadExampleError(causes[0].as_py())
            return arrays.from_table(self.fields, table)
        reader, records = self.readers[0], arrays.as_one_array(table[RECORD])
        assert isinstance(reader, RecordReader)
        fast = reader.parse_records(records, self.types) if len(records) else None
        return fast or self._convert_examples(list(map(reader.parse_record, records.to_pylist())))

    def checked_arrays(self, table: pa.Table) -> Arrays:
        """Like `arrays`, with an error that names the first bad example's file and line."""

        def fail(row: int, cause: str) -> None:
            raise self.error(table, row, cause)

        return run_on_good_examples(lambda rows: self.arrays(take(table, rows)), len(table), fail)[
            0
        ]

    def numbers(self, origins: pa.Table) -> list[int]:
        """Returns the number of each example's line, row or record.

        Where the table does not have it, the file is read again from its start, up to the example.
        """
        files, places, numbers = (origins[name].to_numpy().copy() for name in ORIGIN)
        for file in np.unique(files[numbers < 1]).tolist():
            is_in_file = files == file
            block_count = -int(numbers[is_in_file].min()) or None
            blocks = self.readers[file].blocks(self.files[file], block_count, 0)
            for index, block in enumerate(blocks):
                block_places = _places_in(block, index)
                is_found = is_in_file & (numbers < 1) & np.isin(places, block_places)
                rows = np.searchsorted(block_places, places[is_found])
                numbers[is_found] = block.example_numbers()[rows]
                if (numbers[is_in_file] > 0).all():
                    break
        return numbers.tolist()

    def error(self, table: pa.Table, row: int, cause: object) -> ConfigError:
        """Returns an error that names the file and the line of one of a table's examples."""
        (number,) = self.numbers(table.slice(row, 1))
        return self._error(table[FILE][row].as_py(), number, cause)

    @contextlib.contextmanager
    def explain_missing_text(self) -> Iterator[None]:
        """Adds the fix to the error of an op that needs `text`, if the text has another name."""
        try:
            yield
        except UnknownNameError as error:
            scalars = (field for field in self.fields if len(field.path) == 1 and not field.shape)
            names = [field.name for field in scalars if field.dtype == "string"]
            # A field that no op reads is not among the fields, though it may well be the text.
            usual = [name for name in _USUAL_TEXT_NAMES if name in {*names, *self.sampled_names}]
            names = usual or [name for name in names if name not in _NEVER_TEXT_NAMES]
            if error.feature != "text" or not names or "text" in self.types:
                raise
            name = names[0]
            raise UnknownNameError(
                f"{error} If the text of {self.files[0].label} is in {name!r}, start the ops with "
                f"rename({name!r}, 'text')."
            ) from error

    def _reset_progress(self) -> None:
        """Keeps what was read only to open the source out of the progress bars."""
        for file in self.files:
            file.bytes_read = 0

    def _error(self, file: int, number: int, cause: object) -> ConfigError:
        return self.files[file].error(number, cause, self.readers[file].unit)

    def _convert_examples(self, examples: Sequence[Any]) -> Arrays:
        for example in examples:
            if isinstance(example, Exception):
                raise BadExampleError(str(example))
        parts = from_values.to_arrays(examples, self.types)
        warn_of_late_fields(examples, self.types, self._needs, self.options.warn)
        return parts

    def _parse_block(self, block: Block) -> pa.Table:
        """Returns a table with a column for each field, and the ERROR column.

        A bad example keeps its row, so that the order of the others does not depend on the fields.
        """
        if fast := block.to_arrays(self.types):
            table = arrays.to_table(self.fields, fast)
            return table.append_column(ERROR, pa.nulls(table.num_rows, pa.string()))
        examples = [example for _, example in block.examples()]
        good, causes = run_on_good_examples(
            lambda rows: self._convert_examples([examples[row] for row in rows.tolist()]),
            len(examples),
        )
        table = arrays.to_table(self.fields, good)
        # This inserts a row of nulls for each bad example.
        is_bad = np.isin(range(len(examples)), list(causes))
        table = table.take(pa.array(np.cumsum(~is_bad) - 1, mask=is_bad)) if causes else table
        errors = pa.array(map(causes.get, range(len(examples))), pa.string())
        return table.append_column(ERROR, errors)

    def _copy_if_pipe(self, file: File, reader: Reader) -> File:
        if file.size is not None or reader.can_stream:
            return file
        self._copies.append(tempfile.NamedTemporaryFile())  # noqa: SIM115
        return file.copy_to(self._copies[-1])

    def _choose_types(self, needs: WantedFields) -> ObjectType:
        """Returns the fields to read. A source whose folder states their types overrides this."""
        sample = take_sample(self._iter_sample_blocks())
        self._reset_progress()
        if sample.first is None:
            if sample.first_bad:
                raise self._error(*sample.first_bad)
            others = " or in the other files" if len(self.files) > 1 else ""
            raise ConfigError(f"there are no examples in {self.files[0].label}{others}.")
        examples, stored = sample.examples, sample.stored_types
        self.sampled_names.update(*examples)
        try:
            types = choose_types(examples, stored, self.options.fields, needs, self.options.warn)
            names = [key for field in schema.list_fields(types) for key in field.path]
            from_values.encode_texts(names, "a field's name")  # This checks them.
            if not names:
                raise BadExampleError("the example has no values.")
        except BadExampleError as error:
            raise self._error(*sample.first, error) from None
        if not self.options.fields:
            watch_for_late_fields(types, examples, needs, is_stored=stored is not None)
        return types

    def _iter_sample_blocks(self) -> Iterator[tuple[int, Block]]:
        for index, file in enumerate(self.files):
            blocks = self.blocks(index, _SAMPLE_BLOCK_BYTES)
            if file.size is None:
                self._sampled_pipes[index], blocks = itertools.tee(blocks)
            for block in blocks:
                yield index, block


def _places_in(block: Block, index: int) -> np.ndarray:
    """Returns what identifies each example of block number `index`, without knowing its number."""
    if isinstance(block, RecordBlock):
        return block.places
    return (index << 32) + np.arange(len(block.example_numbers()))


def _without_repeats(warn: Callable[[str], None]) -> Callable[[str], None]:
    """Gives each warning only once, although a file may be read many times."""
    said: set[str] = set()

    def warn_once(message: str) -> None:
        if message not in said:
            said.add(message)
            warn(message)

    return warn_once
