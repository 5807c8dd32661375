"""A JSON file that is one array of objects.

As it is read, its text is rewritten as JSON Lines, with one line for each item. So it needs little
memory, and is parsed by the same rules.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterator

import numpy as np

from tfpp.data.files.compression import DamagedError
from tfpp.data.files.file import File
from tfpp.data.formats.jsonl import JsonLinesReader
from tfpp_registry import Registry

# Each byte's meaning outside strings, and how it changes the depth.
_IS_SPACE = np.isin(range(256), list(b" \t\r\n"))
_STEP = np.isin(range(256), list(b"[{")).astype(np.int8) - np.isin(range(256), list(b"]}"))
_MARK = np.isin(range(256), list(codecs.BOM_UTF8))


@Registry.register("formats.json")
class JsonArrayReader(JsonLinesReader):
    extensions = ("json",)
    unit = "item"

    def can_index(self, file: File) -> bool:
        return False

    def _in_utf8(self, stretches: Iterator[bytes]) -> Iterator[bytes]:
        rewriter = _Rewriter()
        yield from map(rewriter.lines, super()._in_utf8(stretches))
        if rewriter.depth:
            raise DamagedError("the array does not end: the file is damaged or cut short.")


class _Rewriter:
    """Takes the text in pieces, which may end anywhere."""

    def __init__(self) -> None:
        self.depth = self._arrays = 0
        self._is_in_string = self._is_escaped = False

    def lines(self, data: bytes) -> bytes:
        if not data:
            return data
        codes = np.frombuffer(data, np.uint8).copy()
        outside = ~self._in_strings(data)
        steps = _STEP[codes] * outside
        after = np.cumsum(steps, dtype=np.int32) + self.depth
        before, self.depth = after - steps, int(after[-1])
        is_start = (before == 0) & (codes == ord("["))
        is_dropped = is_start | (outside & (before <= 1) & _IS_SPACE[codes])
        self._arrays += int(is_start.sum())
        is_dropped |= (before == 0) & _MARK[codes]
        if self._arrays > 1 or ((before <= 0) & ~is_dropped).any():
            raise DamagedError(
                "there is text outside the array. The file must be one array of objects, or have "
                "one object on each line."
            )
        # A raw line end in a string is not JSON, and stays a mistake as another control character.
        is_line_end = (codes == ord("\n")) | (codes == ord("\r"))
        codes[is_line_end] = np.where(outside[is_line_end], ord(" "), 1)
        codes[outside & (before == 1) & ((codes == ord(",")) | (codes == ord("]")))] = ord("\n")
        return codes[~is_dropped].tobytes()

    def _in_strings(self, data: bytes) -> np.ndarray:
        """Whether a string is open after each byte."""
        data = b"_" + data[1:] if self._is_escaped else data
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        quotes = np.frombuffer(data, np.uint8) == ord('"')
        is_open = np.logical_xor.accumulate(quotes) ^ self._is_in_string
        self._is_in_string, self._is_escaped = bool(is_open[-1]), data.endswith(b"\\")
        return is_open
