"""Cuts text files into blocks of whole lines.

Blocks are ranges of bytes, whose ends fall in the middle of lines. In a plain UTF-8 file, a line
belongs to the range in which it starts, so any block can be read by itself. A file that is
compressed or in another encoding is read from its start, and a line belongs to the range that
completes it.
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
from tfpp.data.files.file import File, equal_part
from tfpp.data.formats.base import (
    Cut,
    RecordBlock,
    RecordReader,
    cut_by_size,
    join_records,
)
from tfpp.data.schema import from_values

MAX_LINE_CHARACTERS = 128 * 2**20

_LINE_END = re.compile(b"\r\n?|\n")
# The bytes with which a blank line can start: those of spaces, and of a byte-order mark.
_MAY_BE_BLANK = np.isin(range(256), [*range(9, 14), *range(28, 33), 0xC2, 0xE1, 0xE2, 0xE3, 0xEF])
# Bytes that are invalid in the file's encoding become a byte that is invalid in UTF-8. The error
# then comes when their line is parsed, and can name that line.
codecs.register_error("tfpp", lambda error: ("\udcff", error.end))


def _describe_wrong_encoding(encoding: str) -> str:
    return (
        f"this is not {encoding} text. Name the file's encoding, as in --encoding cp1252 or "
        "--encoding utf-16, or save it as UTF-8."
    )


def _describe_long_line() -> str:
    return f"it has over {MAX_LINE_CHARACTERS:,} characters; split the text."


class LineReader(RecordReader):
    """The base of the text formats. Each line that is not blank is a record, with its line end."""

    unit = "line"
    can_stream = True

    def can_index(self, file: File) -> bool:
        return file.compression is None and self._is_utf8()

    def is_one_record(self, record: bytes, is_last: bool) -> bool:
        return record.find(b"\n", 0, -1) < 0 and (is_last or record.endswith((b"\n", b"\r")))

    def cut(self, file: File, block_bytes: int) -> Cut:
        compressed, in_order = file.compression is not None, not self.can_index(file)
        return cut_by_size(file, block_bytes, compressed=compressed, in_order=in_order)

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Any]:
        return map(_drop_blank_lines, self.blocks_with_blank_lines(file, count, first))

    def blocks_with_blank_lines(
        self, file: File, count: int | None, first: int
    ) -> Iterator[RecordBlock]:
        """Like `blocks`, but keeps the blank lines, which may be part of a table's quoted cell."""
        if count is not None and self.can_index(file):
            parts = (equal_part(file.size or 0, index, count) for index in range(first, count))
            lines = (_read_lines_starting_in(file, part.start, part.stop) for part in parts)
            yield from self._split_lines(file, lines, is_from_start=first == 0)
        else:
            content = self._to_utf8(file.iter_content(count, file.compression))
            whole_lines = _align_to_line_ends(content, count)
            blocks = self._split_lines(file, whole_lines, is_from_start=True)
            yield from itertools.islice(blocks, first, None)

    def decode_line(self, line: bytes) -> str | Exception:
        """Returns the text of a line with its line end, or an exception that says why it is bad."""
        try:
            # Files joined with `cat` have a byte-order mark at the start of each part.
            text = line.decode().removeprefix("\ufeff")
        except UnicodeError:
            return ValueError(_describe_wrong_encoding(self.options.encoding))
        is_long = len(text) > MAX_LINE_CHARACTERS and len(text.rstrip("\r\n")) > MAX_LINE_CHARACTERS
        return ValueError(_describe_long_line()) if is_long else text

    def _is_utf8(self) -> bool:
        return codecs.lookup(self.options.encoding).name in ("utf-8", "utf-8-sig")

    def _split_lines(
        self, file: File, texts: Iterator[tuple[int, bytes]], *, is_from_start: bool
    ) -> Iterator[RecordBlock]:
        """Makes a block of each text, which is an offset and the whole lines that start there."""
        pieces = ((data, offset, _line_bounds(data)) for offset, data in texts)
        for block in self._make_blocks(file, pieces):
            if is_from_start:
                self._check_for_utf16(file, block)
            yield block

    def _check_for_utf16(self, file: File, block: RecordBlock) -> None:
        """UTF-16 without a byte-order mark can be valid UTF-8, but has a NUL at each line end."""
        for index in np.flatnonzero(block.numbers[:2] <= 2).tolist():
            line = block.records[index].as_py().rstrip(b"\r\n")
            if line.startswith(b"\0") or line.endswith(b"\0"):
                cause = _describe_wrong_encoding(self.options.encoding)
                fix = "If it is UTF-8 already, remove the NUL byte from this line."
                raise file.error(block.numbers[index], f"{cause} {fix}")

    def _to_utf8(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        if self._is_utf8():
            yield from pieces
            return
        decoder = codecs.getincrementaldecoder(self.options.encoding)("tfpp")
        try:
            for data in pieces:
                yield decoder.decode(data).encode(errors="surrogateescape")
            if decoder.decode(b"", final=True):
                raise UnicodeError
        except UnicodeError:
            raise DamagedError(_describe_wrong_encoding(self.options.encoding)) from None


def are_plain_text(lines: pa.LargeBinaryArray) -> bool:
    """Whether the lines are all valid UTF-8, and too short to pass any limit on length."""
    try:
        lines.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    longest = np.diff(join_records(lines)[1]).max()
    return longest <= min(MAX_LINE_CHARACTERS, from_values.MAX_TEXT_BYTES)


def _line_bounds(data: bytes) -> np.ndarray:
    """Returns the offset of each line, and of the end. A line ends in LF, CRLF or CR."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in data:
        is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_end[1:]
    is_end[-1:] = True
    return np.concatenate([[0], np.flatnonzero(is_end) + 1]).astype(np.int64, copy=False)


def _drop_blank_lines(block: RecordBlock) -> RecordBlock:
    data, bounds = join_records(block.records)
    candidates = np.flatnonzero(_MAY_BE_BLANK[np.frombuffer(data, np.uint8)[bounds[:-1]]])
    if not len(candidates):
        return block
    lines = (line.decode(errors="replace") for line in block.records.take(candidates).to_pylist())
    is_blank = [not line.removeprefix("\ufeff").strip() for line in lines]
    kept = np.delete(np.arange(len(block.records)), candidates[is_blank])
    return RecordBlock(
        block.reader, block.records.take(kept), block.places[kept], block.numbers[kept]
    )


def _find_line_end(data: bytes, place: int) -> re.Match[bytes] | None:
    """Does what `_LINE_END.search` does. That would take as long as parsing the line."""
    line_feed = data.find(b"\n", place)
    first_cr = data.find(b"\r", place, None if line_feed < 0 else line_feed)
    start = line_feed if first_cr < 0 else first_cr
    return None if start < 0 else _LINE_END.match(data, start)


def _read_lines_starting_in(file: File, start: int, end: int) -> tuple[int, bytes]:
    """Reads the lines that start in a range of bytes. Returns their offset and their bytes."""
    # The byte before the range tells whether a line starts with it. A little more than the range
    # usually holds the end of its last line, which saves a second request.
    origin, size = max(start - 1, 0), (end - start) // 32 + 256
    data = file.read(origin, end + size - origin)
    begin = 0
    if start:
        found = _find_line_end(data, 0)
        begin = found.end() if found else len(data)
    if origin + begin >= end:
        return end, b""
    place = end - 1 - origin
    while True:
        found = _find_line_end(data, place)
        # A last CR may be half of a CRLF.
        if found and found.end() < len(data):
            return origin + begin, data[begin : found.end()]
        if len(data) > 4 * MAX_LINE_CHARACTERS + end - start:
            raise DamagedError(_describe_long_line())
        more = file.read(origin + len(data), size)
        if not more:
            return origin + begin, data[begin:]
        place, size = found.start() if found else len(data), 2 * size
        data += more


def _align_to_line_ends(pieces: Iterator[bytes], count: int | None) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and the bytes of the lines that each piece completes.

    `count` is the number of pieces, if it is known. The last one also takes a line without an end.
    """
    unfinished: list[bytes] = []
    unfinished_size = offset = 0
    for index, data in enumerate(pieces, 1):
        # A last CR may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if index == count:
            end = len(data)
            next(pieces, None)  # This raises if the file is cut short.
        if end or index == count:
            yield offset, b"".join([*unfinished, data[:end]])
            offset += unfinished_size + end
            unfinished, unfinished_size = [], 0
        else:
            yield offset, b""
        unfinished.append(data[end:])
        unfinished_size += len(data) - end
        if unfinished_size > 4 * MAX_LINE_CHARACTERS:
            raise DamagedError(_describe_long_line())
    if count is None:
        yield offset, b"".join(unfinished)
