"""A JSON file that is one array of objects.

A JSON parser would hold the whole array in memory. So as the file is read, its text is rewritten as
JSON Lines, with one line for each item, and those lines are parsed as usual.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterator

import numpy as np

from tfpp.data.files.compression import DamagedError
from tfpp.data.files.file import File
from tfpp.data.formats.readers.jsonl import JsonLinesReader
from tfpp_registry import Registry

# Tables that give each byte's meaning outside of strings.
_IS_SPACE = np.isin(range(256), list(b" \t\r\n"))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_IS_IN_BOM = np.isin(range(256), list(codecs.BOM_UTF8))


@Registry.register("formats.json")
class JsonArrayReader(JsonLinesReader):
    extensions = ("json",)
    unit = "item"

    def can_index(self, file: File) -> bool:
        return False

    def _to_utf8(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        rewriter = _ArrayToLines()
        yield from map(rewriter.rewrite, super()._to_utf8(pieces))
        if rewriter.depth:
            raise DamagedError("the array does not end: the file is damaged or cut short.")


class _ArrayToLines:
    """Rewrites an array as lines. It takes the text in pieces, which may end anywhere.

    Attributes:
        depth: How many brackets and braces are open. Between the items of the array it is 1.
    """

    def __init__(self) -> None:
        self.depth = self._arrays = 0
        self._is_in_string = self._is_escaped = False

    def rewrite(self, data: bytes) -> bytes:
        if not data:
            return data
        codes = np.frombuffer(data, np.uint8).copy()
        outside = ~self._find_strings(data)
        steps = _DEPTH_CHANGE[codes] * outside
        # The depth after each byte, and before it.
        after = np.cumsum(steps, dtype=np.int32) + self.depth
        before, self.depth = after - steps, int(after[-1])
        is_start = (before == 0) & (codes == ord("["))
        is_dropped = is_start | (outside & (before <= 1) & _IS_SPACE[codes])
        self._arrays += int(is_start.sum())
        is_dropped |= (before == 0) & _IS_IN_BOM[codes]
        if self._arrays > 1 or ((before <= 0) & ~is_dropped).any():
            raise DamagedError(
                "there is text outside the array. The file must be one array of objects, or have "
                "one object on each line."
            )
        # A raw line end in a string is not JSON. It becomes the byte 1, which is refused too.
        is_line_end = (codes == ord("\n")) | (codes == ord("\r"))
        codes[is_line_end] = np.where(outside[is_line_end], ord(" "), 1)
        # The comma or bracket after an item becomes the end of its line.
        codes[outside & (before == 1) & ((codes == ord(",")) | (codes == ord("]")))] = ord("\n")
        return codes[~is_dropped].tobytes()

    def _find_strings(self, data: bytes) -> np.ndarray:
        """Returns whether a string is open after each byte."""
        # Escaped quotes and backslashes are blanked out, so that every quote that is left counts.
        data = b"_" + data[1:] if self._is_escaped else data
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        quotes = np.frombuffer(data, np.uint8) == ord('"')
        is_open = np.logical_xor.accumulate(quotes) ^ self._is_in_string
        self._is_in_string, self._is_escaped = bool(is_open[-1]), data.endswith(b"\\")
        return is_open
