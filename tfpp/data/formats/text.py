"""Plain text: each line that is not blank is an example, with the feature `text`."""

from __future__ import annotations

from collections.abc import Iterator

from tfpp.data.formats.base import Numbered
from tfpp.data.formats.lines import LineReader, Lines
from tfpp_registry import Registry


class _Texts(Lines):
    def examples(self) -> Iterator[Numbered]:
        for number, line in self.lines():
            if isinstance(line, Exception):
                yield number, line
            elif line and not line.isspace():
                yield number, {"text": line}


@Registry.register("formats.txt")
class TextReader(LineReader):
    extensions = ("txt",)
    _block = _Texts
