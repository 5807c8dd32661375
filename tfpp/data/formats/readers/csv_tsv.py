"""CSV and TSV as spreadsheets save them. Every cell is read as text.

Such files differ in their delimiter, and may have title rows above the header. So the first lines
are parsed with each possible delimiter, and the most plausible `_TableParser` reads the file.
"""

from __future__ import annotations

import csv
import dataclasses
import functools
import importlib.util
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, NumberedExample, Reader
from tfpp.data.formats.helpers.lines import MAX_LINE_CHARACTERS, LineReader
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.fields import column_name
from tfpp_registry import Registry

_DELIMITERS = ",;\t|"
# The header and the delimiter are decided from the start of the file.
_HEAD_LINES = 200
_HEAD_CHARACTERS = 2**22
_MOST_TITLE_ROWS = 10
_TOTALS = ("total", "totals", "grand_total", "sum")
_NUMBER = re.compile(r"\s*-?\d+([.,]\d+)?\s*")

_JOINED_ROWS = (
    "a quote here joins several rows into one cell. Pass --quotes if that is meant, or --noquotes "
    "if quotes are ordinary text."
)

# The number of a row's first line, and its cells.
_Row = tuple[int, list[str]]


@Registry.register("formats.csv")
class CsvReader(Reader):
    """Reads a table, always from its start, because a quoted cell may hold line ends."""

    extensions: ClassVar[tuple[str, ...]] = ("csv",)
    unit = "line"
    can_stream = has_exact_numbers = True
    _usual_delimiter = ","

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._lines = LineReader(options)

    def cut(self, file: File, block_bytes: int) -> Cut:
        count = self._lines.cut(file, block_bytes).blocks
        return Cut(count, run=max(count, 1))

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        return itertools.islice(self._all_blocks(file, count), first, None)

    def _all_blocks(self, file: File, count: int | None) -> Iterator[Block]:
        """Yields a block of rows for each block of lines. A row is in the block where it ends."""
        # The index of the block that the parser is reading, and of the one that is being filled.
        line_block = row_block = 0

        def lines() -> Iterator[str]:
            nonlocal line_block
            for line_block, block in enumerate(self._lines.blocks_with_blank_lines(file, count, 0)):  # noqa: B007
                for number, record in zip(block.numbers, block.records.to_pylist()):
                    if isinstance(line := self._lines.decode_line(record), Exception):
                        raise file.error(number, line)
                    if sys.version_info < (3, 11) and "\0" in line:
                        raise file.error(number, "a NUL in a table needs Python 3.11 or later.")
                    yield line

        rows: list[NumberedExample] = []
        for row in _read_table(file, lines(), self._usual_delimiter, self.options):
            for _ in range(row_block, line_block):
                yield Block(rows)
                rows = []
            row_block = line_block
            rows.append(row)
        yield Block(rows)
        yield from (Block() for _ in range(row_block, line_block))


@Registry.register("formats.tsv")
class TsvReader(CsvReader):
    extensions = ("tsv", "tab")
    _usual_delimiter = "\t"


@functools.cache
def _csv_module() -> Any:
    """Returns a private copy of Python's CSV parser, with a higher limit on the size of a cell.

    Raising that limit in the `csv` module would change it for the whole process. Python 3.9 leaves
    no choice, because there a second copy would break the first.
    """
    parser: Any = csv
    if sys.version_info >= (3, 10):
        spec: Any = importlib.util.find_spec("_csv")
        parser = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_LINE_CHARACTERS)
    return parser


def _read_table(
    file: File, lines: Iterator[str], usual_delimiter: str, options: ReadOptions
) -> Iterator[NumberedExample]:
    """Yields each row as a dict by column name, with the number of its first line."""
    skipped = sum(1 for _ in itertools.islice(lines, (options.header_line or 1) - 1))
    head = _take_head(lines)
    # Excel takes a first line such as "sep=;" to name the delimiter.
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]+', head[0], re.IGNORECASE)):
        options = dataclasses.replace(options, delimiter=options.delimiter or declared[1])
        head[0] = "\n"

    delimiters = options.delimiter or usual_delimiter + _DELIMITERS.replace(usual_delimiter, "")
    parsers = [_TableParser(file, head, skipped, delimiter, options) for delimiter in delimiters]
    parser = max(parsers, key=_TableParser.plausibility)
    rows = parser.rows(itertools.chain(head, lines))
    for number, cells in itertools.islice(rows, parser.title_rows):
        title = " ".join(cells).strip()[:60]
        options.warn(
            f"{file.label}, line {number}: {title!r} is above the header, and is not read."
        )
    header = (0, list(options.columns)) if options.columns else next(rows, None)
    if header is None:
        return
    if not options.columns and not options.header_line and parser.header_looks_like_data():
        raise file.error(
            header[0],
            "this should be the header, but holds a number. If the table has no header, name its "
            f"columns with --columns. If this is one, pass --header_line {header[0]}.",
        )
    yield from _warn_of_odd_rows(file, parser.examples(header, rows), options)


def _warn_of_odd_rows(
    file: File, examples: Iterator[NumberedExample], options: ReadOptions
) -> Iterator[NumberedExample]:
    """Passes the examples on, and warns of an empty cell that an op reads and of a row of totals.

    A table cannot say that a cell is null or that a row is no example, so both are read as usual.
    """
    number, first_cell = 0, ""
    never_empty = sorted(options.expected)
    for number, example in examples:
        if not isinstance(example, Exception):
            first_cell = next(iter(example.values()))
            for name in [name for name in never_empty if example.get(name) == ""]:
                never_empty.remove(name)
                cause = f'{name!r} is empty. Empty cells are read as "".'
                options.warn(f"{file.label}, line {number}: {cause}")
        yield number, example
    if column_name(first_cell).rstrip(":") in _TOTALS:
        cause = "this looks like a row of totals, but is read too."
        options.warn(f"{file.label}, line {number}: {cause}")


def _take_head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == _HEAD_LINES or size > _HEAD_CHARACTERS:
            break
    return head


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


class _TableParser:
    """Parses a table with one delimiter.

    Args:
        file: The file, for messages.
        head: Its first lines, from which the header is found.
        skipped_lines: How many lines came before those.
        delimiter: The character between cells.
        options: The source's options.

    Attributes:
        title_rows: How many rows stand above the header.
    """

    def __init__(
        self, file: File, head: list[str], skipped_lines: int, delimiter: str, options: ReadOptions
    ) -> None:
        self._file, self._skipped_lines = file, skipped_lines
        self._delimiter, self._options = delimiter, options
        self._has_spaces = False
        self._sample = self._parse_head(head)
        self.title_rows = self._count_title_rows()
        self._sample = self._sample[self.title_rows :]
        # "text, label" puts a space after each delimiter, which belongs to no cell.
        names = self._sample[0][1:] if self._sample and not options.columns else []
        if names and all(name.startswith(" ") for name in names):
            self._has_spaces = True
            self._sample = self._parse_head(head)[self.title_rows :]

    def plausibility(self) -> tuple[bool, bool, float]:
        """Ranks the delimiter: by an expected name, then several columns, then equal widths."""
        if not self._sample:
            return False, False, 0
        header = list(self._options.columns) or self._sample[0]
        even_share = sum(len(cells) == len(header) for cells in self._sample) / len(self._sample)
        return self._has_expected_name(header), len(header) > 1 and even_share > 0.5, even_share

    def header_looks_like_data(self) -> bool:
        header = self._sample[0] if self._sample else []
        return not self._has_expected_name(header) and any(map(_NUMBER.fullmatch, header))

    def rows(self, lines: Iterable[str]) -> Iterator[_Row]:
        """Yields the rows that hold anything, each with the number of its first line."""
        reader = self._csv_reader(lines, strict=True)
        number = self._skipped_lines + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield number, cells
                number = self._skipped_lines + reader.line_num + 1
        except _csv_module().Error:
            raise self._file.error(
                number,
                "a cell opens with a quote that is not closed at the cell's end. Write a quote "
                'inside a quoted cell as "", or pass --noquotes if quotes are ordinary text here.',
            ) from None

    def examples(self, header: _Row, rows: Iterator[_Row]) -> Iterator[NumberedExample]:
        """Yields each row as a dict, or as an error if it has too few or too many cells."""
        names = self._column_names(*header)
        guesses_quotes = self._delimiter == "\t" and self._options.quotes is None
        for number, cells in rows:
            if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
                cause = (
                    f"the columns are {names}, but this row has {len(cells)}. Quote a cell that "
                    f"holds {self._delimiter!r}; --delimiter and --header_line correct a wrong "
                    "reading of the header."
                )
                yield number, ValueError(cause)
                continue
            # Many TSV files quote nothing, and two stray quotes would join the rows between them.
            multiline = [c for c in cells if "\n" in c or "\r" in c] if guesses_quotes else []
            if any("\t" in cell or len(names) == 1 for cell in multiline):
                raise self._file.error(number, _JOINED_ROWS)
            yield number, dict(zip(names, cells))

    def _csv_reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        return _csv_module().reader(
            lines,
            delimiter=self._delimiter,
            quoting=csv.QUOTE_NONE if self._options.quotes is False else csv.QUOTE_MINIMAL,
            skipinitialspace=self._has_spaces,
            strict=strict,
        )

    def _parse_head(self, head: list[str]) -> list[list[str]]:
        try:
            return [cells for cells in self._csv_reader(head, strict=False) if _count_filled(cells)]
        except _csv_module().Error:
            return []  # `rows` reports it, with its line.

    def _has_expected_name(self, cells: list[str]) -> bool:
        return any(column_name(cell) in self._options.expected for cell in cells)

    def _count_title_rows(self) -> int:
        """The header is the first row with an expected name, or else the first with two cells."""
        if self._options.header_line or self._options.columns or not self._sample:
            return 0
        top = self._sample[: _MOST_TITLE_ROWS + 1]
        first_wide = next((i for i, cells in enumerate(top) if _count_filled(cells) > 1), None)
        named = next((i for i, cells in enumerate(top) if self._has_expected_name(cells)), None)
        # Below a row that is as full, an expected name is more likely a value than the header.
        if named is not None and all(
            _count_filled(cells) < _count_filled(top[named]) for cells in top[:named]
        ):
            return named
        if first_wide is None:
            return named or 0
        widths = [len(cells) for cells in self._sample[first_wide:]]
        # A few notes below the table must not hide its title. They are reported as bad rows.
        notes = len(list(itertools.takewhile(lambda width: width == 1, reversed(widths))))
        if len(widths) - notes > max(notes, 2):
            widths = widths[: len(widths) - notes]
        # ",text" is a header whose first column has no name; a title starts in the first cell.
        is_title = all(cells[0].strip() for cells in top[:first_wide])
        return first_wide if is_title and len(widths) > 1 and len(set(widths)) == 1 else 0

    def _column_names(self, number: int, cells: list[str]) -> list[str]:
        names = [column_name(cell) for cell in cells]
        # Spreadsheets save empty columns on the right.
        while not names[-1] and not any(
            _count_filled(row[len(names) - 1 :]) for row in self._sample
        ):
            names.pop()
        names = [name or f"column_{index}" for index, name in enumerate(names, 1)]
        if len(set(names)) < len(names):
            raise self._file.error(
                number,
                f"two columns have the same name: {names}. Rename one, or if the table has no "
                "header, name its columns with --columns.",
            )
        return names
