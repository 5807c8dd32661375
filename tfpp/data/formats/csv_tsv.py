"""CSV and TSV as spreadsheets save them. Every cell is read as text."""

from __future__ import annotations

import csv
import dataclasses
import functools
import importlib.util
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Callable, ClassVar

from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, Numbered, Reader
from tfpp.data.formats.lines import MAX_LINE_CHARACTERS, LineReader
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

_Row = tuple[int, list[str]]


@Registry.register("formats.csv")
class CsvReader(Reader):
    """A quoted cell may hold line ends, so a table is always read from its start."""

    extensions: ClassVar[tuple[str, ...]] = ("csv",)
    unit = "line"
    _streams = _knows_numbers = True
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
        """A row belongs to the block of lines that was last read when it was complete."""
        reached = done = 0

        def lines() -> Iterator[str]:
            nonlocal reached
            for reached, block in enumerate(self._lines.all_lines(file, count, 0)):  # noqa: B007
                for number, record in zip(block.numbers, block.records.to_pylist()):
                    if isinstance(line := self._lines.text(record), Exception):
                        raise file.error(number, line)
                    yield line

        rows: list[Numbered] = []
        for row in _read_table(file, lines(), self._usual_delimiter, self.options):
            for _ in range(done, reached):
                yield Block(rows)
                rows = []
            done = reached
            rows.append(row)
        yield Block(rows)
        yield from (Block() for _ in range(done, reached))


@Registry.register("formats.tsv")
class TsvReader(CsvReader):
    extensions = ("tsv", "tab")
    _usual_delimiter = "\t"


@functools.cache
def _parser() -> Any:
    """A copy of Python's parser, whose limit on a cell's size is not the whole process's.

    Before Python 3.10, all copies share that limit.
    """
    spec: Any = importlib.util.find_spec("_csv")
    parser: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_LINE_CHARACTERS)
    return parser


def _read_table(
    file: File, source: Iterator[str], usual_delimiter: str, options: ReadOptions
) -> Iterator[Numbered]:
    """Yields each row under its column names. A row with an expected name is the header."""
    wanted, warn = options.expected, options.warn
    skipped = sum(1 for _ in itertools.islice(source, (options.header_line or 1) - 1))
    head = _head(source)
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]+', head[0], re.IGNORECASE)):
        options = dataclasses.replace(options, delimiter=options.delimiter or declared[1])
        head[0] = "\n"

    delimiters = options.delimiter or usual_delimiter + _DELIMITERS.replace(usual_delimiter, "")
    tables = [_Table(file, head, skipped, delimiter, options, wanted) for delimiter in delimiters]
    table = max(tables, key=_Table.plausibility)
    rows = table.rows(itertools.chain(head, source))
    for number, cells in itertools.islice(rows, table.title_rows):
        title = " ".join(cells).strip()[:60]
        warn(f"{file.label}, line {number}: {title!r} is above the header, and is not read.")
    header = (0, list(options.columns)) if options.columns else next(rows, None)
    if header is None:
        return
    if not options.columns and not options.header_line and table.header_looks_like_data():
        raise file.error(
            header[0],
            "this should be the header, but holds a number. If the table has no header, name its "
            f"columns with --columns. If this is one, pass --header_line {header[0]}.",
        )
    yield from _noting_oddities(file, table.examples(header, rows), wanted, warn)


def _noting_oddities(
    file: File,
    examples: Iterator[Numbered],
    wanted: Collection[str],
    warn: Callable[[str], None],
) -> Iterator[Numbered]:
    """A table cannot say that a cell is null, or that a row is no example; both are read as is."""
    number, last = 0, {"": ""}
    never_empty = set(wanted)
    for number, example in examples:
        if isinstance(example, Exception):
            yield number, example
            continue
        last = example
        for name in [name for name in never_empty if example.get(name) == ""]:
            never_empty.remove(name)
            warn(f'{file.label}, line {number}: {name!r} is empty. Empty cells are read as "".')
        yield number, example
    if column_name(next(iter(last.values()))).rstrip(":") in _TOTALS:
        warn(f"{file.label}, line {number}: this looks like a row of totals, but is read too.")


def _head(source: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in source:
        head.append(line)
        size += len(line)
        if len(head) == _HEAD_LINES or size > _HEAD_CHARACTERS:
            break
    return head


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


class _Table:
    """A file as it reads with one delimiter."""

    def __init__(
        self,
        file: File,
        head: list[str],
        skipped: int,
        delimiter: str,
        options: ReadOptions,
        wanted: Collection[str],
    ) -> None:
        self._file, self._skipped, self._delimiter = file, skipped, delimiter
        self._options, self._wanted = options, wanted
        self._spaced = False
        self._sample = self._sample_of(head)
        self.title_rows = self._count_title_rows()
        self._sample = self._sample[self.title_rows :]
        # "text, label" puts a space after each delimiter, which belongs to no cell.
        names = self._sample[0][1:] if self._sample and not options.columns else []
        if names and all(name.startswith(" ") for name in names):
            self._spaced = True
            self._sample = self._sample_of(head)[self.title_rows :]

    def plausibility(self) -> tuple[bool, bool, float]:
        """Orders the delimiters: a known name, then several columns, then rows of equal width."""
        if not self._sample:
            return False, False, 0
        header = list(self._options.columns) or self._sample[0]
        even = sum(len(cells) == len(header) for cells in self._sample) / len(self._sample)
        return self._names_wanted(header), len(header) > 1 and even > 0.5, even

    def header_looks_like_data(self) -> bool:
        header = self._sample[0] if self._sample else []
        return not self._names_wanted(header) and any(map(_NUMBER.fullmatch, header))

    def rows(self, source: Iterable[str]) -> Iterator[_Row]:
        """Yields the rows that hold anything, each with the number of its first line."""
        reader = self._reader(source, strict=True)
        number = self._skipped + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield number, cells
                number = self._skipped + reader.line_num + 1
        except _parser().Error:
            raise self._file.error(
                number,
                "a cell opens with a quote that is not closed at the cell's end. Write a quote "
                'inside a quoted cell as "", or pass --noquotes if quotes are ordinary text here.',
            ) from None

    def examples(self, header: _Row, rows: Iterator[_Row]) -> Iterator[Numbered]:
        names = self._names(*header)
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
            broken = [c for c in cells if "\n" in c or "\r" in c] if guesses_quotes else []
            if any("\t" in cell or len(names) == 1 for cell in broken):
                raise self._file.error(number, _JOINED_ROWS)
            yield number, dict(zip(names, cells))

    def _reader(self, source: Iterable[str], *, strict: bool) -> Any:
        return _parser().reader(
            source,
            delimiter=self._delimiter,
            quoting=csv.QUOTE_NONE if self._options.quotes is False else csv.QUOTE_MINIMAL,
            skipinitialspace=self._spaced,
            strict=strict,
        )

    def _sample_of(self, head: list[str]) -> list[list[str]]:
        try:
            return [cells for cells in self._reader(head, strict=False) if _filled(cells)]
        except _parser().Error:
            return []  # `rows` reports it, with its line.

    def _names_wanted(self, cells: list[str]) -> bool:
        return any(column_name(cell) in self._wanted for cell in cells)

    def _count_title_rows(self) -> int:
        if self._options.header_line or self._options.columns or not self._sample:
            return 0
        top = self._sample[: _MOST_TITLE_ROWS + 1]
        first_wide = next((i for i, cells in enumerate(top) if _filled(cells) > 1), None)
        named = next((i for i, cells in enumerate(top) if self._names_wanted(cells)), None)
        # Below a full row, a known name is more likely a value than the header.
        if named is not None and all(_filled(cells) < _filled(top[named]) for cells in top[:named]):
            return named
        if first_wide is None:
            return named or 0
        widths = [len(cells) for cells in self._sample[first_wide:]]
        # ",text" is a header whose first column has no name; a title starts in the first cell.
        is_title = all(cells[0].strip() for cells in top[:first_wide])
        return first_wide if is_title and len(widths) > 1 and len(set(widths)) == 1 else 0

    def _names(self, number: int, cells: list[str]) -> list[str]:
        names = [column_name(cell) for cell in cells]
        # Spreadsheets save empty columns on the right.
        while not names[-1] and not any(_filled(row[len(names) - 1 :]) for row in self._sample):
            names.pop()
        names = [name or f"column_{index}" for index, name in enumerate(names, 1)]
        if len(set(names)) < len(names):
            raise self._file.error(
                number,
                f"two columns have the same name: {names}. Rename one, or if the table has no "
                "header, name its columns with --columns.",
            )
        return names
