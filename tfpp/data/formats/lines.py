"""Cuts text files into blocks of whole lines.

A line of a plain UTF-8 file belongs to the range of bytes in which it starts. One of any other
file belongs to the stretch that completes it.
"""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data.files.compression import DamagedError
from tfpp.data.files.file import File
from tfpp.data.formats.base import Cut, RecordReader, Records, cut_by_size, end_to_end, split_at
from tfpp.data.schema import from_values

MAX_LINE_CHARACTERS = 128 * 2**20

_LINE_END = re.compile(b"\r\n?|\n")
# The bytes with which a blank line can start: those of spaces, and of a byte-order mark.
_MAY_BE_BLANK = np.isin(range(256), [*range(9, 14), *range(28, 33), 0xC2, 0xE1, 0xE2, 0xE3, 0xEF])
# What another encoding cannot decode becomes a byte that is not UTF-8, to be found on its line.
codecs.register_error("tfpp", lambda error: ("\udcff", error.end))


def not_text(encoding: str) -> str:
    return (
        f"this is not {encoding} text. Name the file's encoding, as in --encoding cp1252 or "
        "--encoding utf-16, or save it as UTF-8."
    )


def _too_long() -> str:
    return f"it has over {MAX_LINE_CHARACTERS:,} characters; split the text."


class LineReader(RecordReader):
    """Each line that is not blank is a record, with its line end."""

    unit = "line"
    _streams = True

    def can_index(self, file: File) -> bool:
        return file.compression is None and self._is_utf8()

    def is_whole(self, record: bytes, is_last: bool) -> bool:
        return record.find(b"\n", 0, -1) < 0 and (is_last or record.endswith((b"\n", b"\r")))

    def cut(self, file: File, block_bytes: int) -> Cut:
        compressed = file.compression is not None
        return cut_by_size(
            file, block_bytes, compressed=compressed, in_order=not self.can_index(file)
        )

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Any]:
        return map(_without_blanks, self.all_lines(file, count, first))

    def all_lines(self, file: File, count: int | None, first: int) -> Iterator[Records]:
        if count is not None and self.can_index(file):
            ranges = (_lines_starting_in(file, *file.bounds(i, count)) for i in range(first, count))
            return self._numbered(file, ranges, is_start=first == 0)
        pieces = _whole_lines(self._in_utf8(file.stretches(count, file.compression)), count)
        return itertools.islice(self._numbered(file, pieces, is_start=True), first, None)

    def text(self, line: bytes) -> str | Exception:
        """Decodes a line, with its end."""
        try:
            # Files joined with `cat` have a byte-order mark at the start of each part.
            text = line.decode().removeprefix("\ufeff")
        except UnicodeError:
            return ValueError(not_text(self.options.encoding))
        is_long = len(text) > MAX_LINE_CHARACTERS and len(text.rstrip("\r\n")) > MAX_LINE_CHARACTERS
        return ValueError(_too_long()) if is_long else text

    def _is_utf8(self) -> bool:
        return codecs.lookup(self.options.encoding).name in ("utf-8", "utf-8-sig")

    def _numbered(
        self, file: File, pieces: Iterator[tuple[int, bytes]], *, is_start: bool
    ) -> Iterator[Records]:
        before = 0
        try:
            for offset, data in pieces:
                if is_start and before < 2:
                    self._check_for_utf16(file, data, before)
                bounds = _line_bounds(data)
                numbers = np.arange(before + 1, before + len(bounds))
                yield Records(self, split_at(data, bounds), bounds[:-1] + offset, numbers)
                before += len(numbers)
        except DamagedError as error:
            raise file.error(before + 1, error, self.unit) from None

    def _check_for_utf16(self, file: File, data: bytes, before: int) -> None:
        """Without a byte-order mark, it shows by a NUL beside each line end."""
        for number, line in enumerate(_LINE_END.split(data, 2)[: 2 - before], before + 1):
            if line.startswith(b"\0") or line.endswith(b"\0"):
                raise file.error(number, not_text(self.options.encoding))

    def _in_utf8(self, stretches: Iterator[bytes]) -> Iterator[bytes]:
        if self._is_utf8():
            yield from stretches
            return
        decoder = codecs.getincrementaldecoder(self.options.encoding)("tfpp")
        try:
            for data in stretches:
                yield decoder.decode(data).encode(errors="surrogateescape")
            if decoder.decode(b"", final=True):
                raise UnicodeError
        except UnicodeError:
            raise DamagedError(not_text(self.options.encoding)) from None


def are_plain_text(lines: pa.LargeBinaryArray) -> bool:
    """Whether the lines are all UTF-8, and none can be over a limit."""
    try:
        lines.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    longest = np.diff(end_to_end(lines)[1]).max()
    return longest <= min(MAX_LINE_CHARACTERS, from_values.MAX_TEXT_BYTES)


def _line_bounds(data: bytes) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in data:
        is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_end[1:]
    is_end[-1:] = True
    return np.concatenate([[0], np.flatnonzero(is_end) + 1]).astype(np.int64, copy=False)


def _without_blanks(block: Records) -> Records:
    data, bounds = end_to_end(block.records)
    doubtful = np.flatnonzero(_MAY_BE_BLANK[np.frombuffer(data, np.uint8)[bounds[:-1]]])
    if not len(doubtful):
        return block
    lines = (line.decode(errors="replace") for line in block.records.take(doubtful).to_pylist())
    is_blank = [not line.removeprefix("\ufeff").strip() for line in lines]
    kept = np.delete(np.arange(len(block.records)), doubtful[is_blank])
    return Records(block.reader, block.records.take(kept), block.places[kept], block.numbers[kept])


def _next_line_end(data: bytes, place: int) -> re.Match[bytes] | None:
    """The pattern's own search takes as long as parsing the line."""
    line_feed = data.find(b"\n", place)
    first_cr = data.find(b"\r", place, None if line_feed < 0 else line_feed)
    start = line_feed if first_cr < 0 else first_cr
    return None if start < 0 else _LINE_END.match(data, start)


def _lines_starting_in(file: File, start: int, end: int) -> tuple[int, bytes]:
    """Returns the offset of the first of those lines, and all of them."""
    # The byte before the range tells whether a line starts with it. A little more than the range
    # usually holds the end of its last line, which saves a second request.
    origin, size = max(start - 1, 0), (end - start) // 32 + 256
    data = file.read(origin, end + size - origin)
    begin = 0
    if start:
        found = _next_line_end(data, 0)
        begin = found.end() if found else len(data)
    if origin + begin >= end:
        return end, b""
    place = end - 1 - origin
    while True:
        found = _next_line_end(data, place)
        # A last CR may be half of a CRLF.
        if found and found.end() < len(data):
            return origin + begin, data[begin : found.end()]
        if len(data) > 4 * MAX_LINE_CHARACTERS + end - start:
            raise DamagedError(_too_long())
        more = file.read(origin + len(data), size)
        if not more:
            return origin + begin, data[begin:]
        place, size = found.start() if found else len(data), 2 * size
        data += more


def _whole_lines(stretches: Iterator[bytes], count: int | None) -> Iterator[tuple[int, bytes]]:
    held: list[bytes] = []
    size = offset = 0
    for index, data in enumerate(stretches, 1):
        # A last CR may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if index == count:
            end = len(data)
            next(stretches, None)  # This is what finds a file cut short.
        if end or index == count:
            yield offset, b"".join([*held, data[:end]])
            held, size, offset = [], 0, offset + size + end
        else:
            yield offset, b""
        held.append(data[end:])
        size += len(data) - end
        if size > 4 * MAX_LINE_CHARACTERS:
            raise DamagedError(_too_long())
    if count is None:
        yield offset, b"".join(held)
