"""Cuts text files into blocks of whole lines.

A line of a plain UTF-8 file belongs to the range of bytes in which it starts. One of any other
file belongs to the stretch that completes it.
"""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tfpp.data.files import DamagedError, File
from tfpp.data.formats.base import Block, Cut, Reader, cut_by_size

MAX_LINE_CHARACTERS = 128 * 2**20

_LINE_END = re.compile(b"\r\n?|\n")
_FIRST_SEARCH_BYTES = 2**13
# What another encoding cannot decode becomes a byte that is not UTF-8, to be found on its line.
codecs.register_error("tfpp", lambda error: ("\udcff", error.end))


class Lines(Block):
    """Whole lines in UTF-8, and the number of those before them."""

    def __init__(self, data: bytes, before: int, encoding: str) -> None:
        self.data, self.before, self._encoding = data, before, encoding

    @functools.cached_property
    def lone_crs(self) -> int:
        return self.data.count(b"\r") - self.data.count(b"\r\n") if b"\r" in self.data else 0

    @functools.cached_property
    def count(self) -> int:
        line_feeds = np.count_nonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))
        return int(line_feeds) + self.lone_crs + (self.data[-1:] not in b"\r\n")

    def lines(self, *, keepends: bool = False) -> Iterator[tuple[int, str | Exception]]:
        for number, raw in enumerate(self.data.splitlines(keepends), self.before + 1):
            try:
                # Files joined with `cat` have a byte-order mark at the start of each part.
                line = raw.decode().removeprefix("\ufeff")
            except UnicodeError:
                yield number, ValueError(not_text(self._encoding))
                continue
            yield number, ValueError(_too_long()) if len(line) > MAX_LINE_CHARACTERS else line


def not_text(encoding: str) -> str:
    return (
        f"this is not {encoding} text. Name the file's encoding, as in --encoding cp1252 or "
        "--encoding utf-16, or save it as UTF-8."
    )


def _too_long() -> str:
    return f"it has over {MAX_LINE_CHARACTERS:,} characters; split the text."


class LineReader(Reader):
    unit = "line"
    _streams = True
    _block: type[Lines] = Lines

    def is_plain(self, file: File) -> bool:
        return file.compression is None and self._is_utf8()

    def cut(self, file: File, block_bytes: int) -> Cut:
        compressed = file.compression is not None
        return cut_by_size(file, block_bytes, compressed=compressed, in_order=not self._is_utf8())

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Any]:
        if count is not None and self.is_plain(file):
            return self._numbered(file, _ranges(file, count, first), is_start=first == 0)
        pieces = _whole_lines(self._in_utf8(file.stretches(count, file.compression)), count)
        return itertools.islice(self._numbered(file, pieces, is_start=True), first, None)

    def _is_utf8(self) -> bool:
        return codecs.lookup(self.options.encoding).name in ("utf-8", "utf-8-sig")

    def _numbered(self, file: File, pieces: Iterator[bytes], *, is_start: bool) -> Iterator[Lines]:
        before = 0
        try:
            for data in pieces:
                if is_start and before < 2:
                    self._check_for_utf16(file, data, before)
                block = self._block(data, before, self.options.encoding)
                yield block
                before += block.count
        except DamagedError as error:
            raise file.error(before + 1, error) from None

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


def _ranges(file: File, count: int, first: int) -> Iterator[bytes]:
    with file.open() as stream:
        for index in range(first, count):
            yield _lines_starting_in(stream, *file.bounds(index, count))


def _next_line_end(data: bytes, place: int) -> re.Match[bytes] | None:
    """The pattern's own search takes as long as parsing the line."""
    line_feed = data.find(b"\n", place)
    first_cr = data.find(b"\r", place, None if line_feed < 0 else line_feed)
    start = line_feed if first_cr < 0 else first_cr
    return None if start < 0 else _LINE_END.match(data, start)


def _lines_starting_in(stream: IO[bytes], start: int, end: int) -> bytes:
    # The byte before the range tells whether a line starts with it, and the one after whether a
    # last CR is half of a CRLF.
    origin = max(start - 1, 0)
    stream.seek(origin)
    data = stream.read(end + 1 - origin)
    begin = 0
    if start:
        found = _next_line_end(data, 0)
        begin = found.end() if found else len(data)
    if origin + begin >= end:
        return b""
    place, size = end - 1 - origin, _FIRST_SEARCH_BYTES
    while True:
        found = _next_line_end(data, place)
        if found and found.end() < len(data):
            return data[begin : found.end()]
        if len(data) > 4 * MAX_LINE_CHARACTERS + end - start:
            raise DamagedError(_too_long())
        more = stream.read(size)
        if not more:
            return data[begin:]
        place, size = found.start() if found else len(data), 2 * size
        data += more


def _whole_lines(stretches: Iterator[bytes], count: int | None) -> Iterator[bytes]:
    held: list[bytes] = []
    size = 0
    for index, data in enumerate(stretches, 1):
        # A last CR may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if index == count:
            end = len(data)
            next(stretches, None)  # This is what finds a file cut short.
        if end or index == count:
            yield b"".join([*held, data[:end]])
            held, size = [], 0
        else:
            yield b""
        held.append(data[end:])
        size += len(data) - end
        if size > 4 * MAX_LINE_CHARACTERS:
            raise DamagedError(_too_long())
    if count is None:
        yield b"".join(held)
