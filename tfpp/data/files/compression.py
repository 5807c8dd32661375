"""Recognises compressed files, and expands them piece by piece.

The blocks of a file must be counted without a pass over it. So a block of a compressed file is
defined as whatever one range of its stored bytes expands to. File objects such as `gzip.open` hide
where such a range ends, which is why this module feeds the codecs itself.
"""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from typing import Any, Callable, NamedTuple

from tfpp.data.extras import import_extra


class DamagedError(ValueError):
    """A file cannot be read past this point. The reader adds the number of the line or record.

    Args:
        cause: What is wrong.
        good_records: How many whole records come before the damage, in the piece that has it.
    """

    def __init__(self, cause: str, good_records: int = 0) -> None:
        super().__init__(cause)
        self.good_records = good_records


def _zstd_decompressor() -> Any:
    zstandard = import_extra("zstandard", "zstd", "Reading zstd")
    return zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj()


class Codec(NamedTuple):
    # A regular expression for the first bytes of a file.
    magic: bytes
    decompressor: Callable[[], Any]
    # How many stored bytes to expand at once. This bounds the memory that a step can take.
    piece_bytes: int


CODECS = {
    "gzip": Codec(b"\x1f\x8b\x08", lambda: zlib.decompressobj(31), 2**14),
    # This never matches. Text can start as zlib does, so only the TFRecord reader looks for it.
    "zlib": Codec(b"(?!)", zlib.decompressobj, 2**14),
    "zstd": Codec(b"\\\x28\xb5\x2f\xfd|[\x50-\x5f]\\\x2a\x4d\x18", _zstd_decompressor, 2**11),
    "xz": Codec(b"\xfd7zXZ\0", lzma.LZMADecompressor, 2**13),
    "bzip2": Codec(b"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.BZ2Decompressor, 2**11),
}


def detect_codec(head: bytes) -> str | None:
    """Returns the name of the codec that a file's first bytes show, or None if there is none."""
    return next((name for name, codec in CODECS.items() if re.match(codec.magic, head)), None)


class Decompressor:
    """Expands a file piece by piece. Files that were joined with `cat` are read as one."""

    def __init__(self, codec: str) -> None:
        self._codec = codec
        # The library's decompressor for the current one of the joined files.
        self._member: Any = None

    def expand(self, data: bytes) -> bytes:
        """Takes the next stored bytes, and returns the content that they complete."""
        output = []
        while data:
            if self._member is None:
                # Some programs pad the end of a file with zeros.
                data = data.lstrip(b"\0")
                if not data:
                    break
                self._member = CODECS[self._codec].decompressor()
            try:
                output.append(self._member.decompress(data))
            except Exception as error:  # Each library has a class of its own.
                raise DamagedError(f"the {self._codec} data is damaged ({error}).") from None
            if not self._member.eof:
                break
            data, self._member = self._member.unused_data, None
        return b"".join(output)

    def finish(self) -> None:
        """Fails if the stored bytes ended in the middle of the compressed data."""
        if self._member is not None:
            raise DamagedError(f"the {self._codec} data is damaged (the file is cut short).")
