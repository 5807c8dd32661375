"""Text files, a line at a time, and the two formats that hold an example on each line."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from tfpp.data.paths import STANDARD_STREAM, open_binary
from tfpp_registry import ConfigError

MAX_LINE_CHARACTERS = 128 * 2**20
GZIP_MAGIC = b"\x1f\x8b\x08"

# The number of the line or record where an example starts, and the example as Python values.
Numbered = tuple[int, dict[str, Any]]


class InputFile(io.RawIOBase):
    """A local or remote file, or standard input, which counts the bytes read from it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.label = "standard input" if path == STANDARD_STREAM else path
        self.bytes_read = 0
        self._read: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self.bytes_read += len(data)
        return len(data)

    @contextlib.contextmanager
    def opened(self) -> Iterator[io.BufferedReader]:
        stream: Any
        with contextlib.ExitStack() as stack:
            if self.path == STANDARD_STREAM:
                stream = sys.stdin.buffer
            else:
                stream = stack.enter_context(open_binary(self.path))
            self._read = getattr(stream, "read1", stream.read)
            yield io.BufferedReader(self, 2**17)

    def error(self, number: int, cause: object, unit: str = "line") -> ConfigError:
        return ConfigError(f"{self.label}, {unit} {number}: {cause}")


def lines(file: InputFile, encoding: str) -> Iterator[str]:
    """Yields each line, decompressed if need be, with any kind of line ending as "\\n"."""
    number = 0
    with file.opened() as stream:
        plain: Any = gzip.open(stream) if stream.peek(3).startswith(GZIP_MAGIC) else stream  # noqa: SIM115
        # A strict decoder fails on a whole buffer. Escaped bytes are found on their own line.
        text = io.TextIOWrapper(plain, encoding, errors="surrogateescape")
        try:
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    cause = f"it has over {MAX_LINE_CHARACTERS:,} characters; split the text."
                    raise file.error(number + 1, cause)
                if not line.isascii():
                    line.encode()
                    # Files joined with `cat` have a byte-order mark at the start of each part.
                    line = line.removeprefix("\ufeff")
                # Without a byte-order mark, UTF-16 shows by a NUL beside each line end.
                if number < 2 and (line.startswith("\0") or line.endswith(("\0", "\0\n"))):
                    raise UnicodeError
                number += 1
                yield line
        except UnicodeError:
            raise file.error(
                number + 1,
                f"this is not {encoding} text. Name the file's encoding, as in "
                "--encoding cp1252 or --encoding utf-16, or save it as UTF-8.",
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise file.error(number + 1, f"the gzip data is damaged ({error}).") from None


def read_txt(file: InputFile, encoding: str) -> Iterator[Numbered]:
    for number, line in enumerate(lines(file, encoding), 1):
        if line.strip():
            yield number, {"text": line.removesuffix("\n")}


def read_jsonl(file: InputFile, encoding: str) -> Iterator[Numbered]:
    decode = json.JSONDecoder(object_pairs_hook=_without_duplicates).decode
    for number, line in enumerate(lines(file, encoding), 1):
        if not line or line.isspace():
            continue
        try:
            example = decode(line)
        except json.JSONDecodeError as error:
            raise file.error(
                number,
                f"this is not JSON ({error.msg}, column {error.pos + 1}). {_about_jsonl(line)}",
            ) from None
        except RecursionError:
            raise file.error(number, "the JSON is nested too deeply.") from None
        except ValueError as error:
            raise file.error(number, error) from None
        if not isinstance(example, dict):
            raise file.error(number, f"this is not an object. {_about_jsonl(line)}")
        yield number, example


def _about_jsonl(line: str) -> str:
    fixes = {"[": "; `jq -c '.[]'` converts an array", "{": ""}
    fix = fixes.get(line.lstrip()[0], "; for plain text, pass --format txt")
    return f"JSON Lines has one JSON object on each line{fix}."


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the field {name!r} appears twice in one object.")
            seen.add(name)
    return result
