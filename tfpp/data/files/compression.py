"""Recognises compressed files, and feeds their bytes to the codecs' own libraries.

A block of a compressed file is what a range of its stored bytes expands to, so that the blocks can
be counted without a pass. The libraries' file objects hide that boundary, and so are not used.
"""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from typing import Any, Callable, NamedTuple

from tfpp.data.extras import import_extra


class DamagedError(ValueError):
    """A file cannot be read past this point. The reader knows which line or record it is."""


def _zstd() -> Any:
    zstandard = import_extra("zstandard", "zstd", "Reading zstd")
    return zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj()


class Codec(NamedTuple):
    magic: bytes  # a pattern
    decompressor: Callable[[], Any]
    # The stored bytes to take at once, few enough that they do not expand to very much.
    piece_bytes: int


CODECS = {
    "gzip": Codec(b"\x1f\x8b\x08", lambda: zlib.decompressobj(31), 2**14),
    # Its two bytes could be text, so only the TFRecord reader looks for them.
    "zlib": Codec(b"(?!)", zlib.decompressobj, 2**14),
    "zstd": Codec(b"\\\x28\xb5\x2f\xfd|[\x50-\x5f]\\\x2a\x4d\x18", _zstd, 2**11),
    "xz": Codec(b"\xfd7zXZ\0", lzma.LZMADecompressor, 2**13),
    "bzip2": Codec(b"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.BZ2Decompressor, 2**11),
}


def codec_of(head: bytes) -> str | None:
    return next((name for name, codec in CODECS.items() if re.match(codec.magic, head)), None)


class Decompressor:
    """Expands a file piece by piece, also where several were joined with `cat`."""

    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._member: Any = None

    def expand(self, data: bytes) -> bytes:
        output = []
        # Some programs fill a file's last block with zeros.
        while data := data if self._member else data.lstrip(b"\0"):
            self._member = self._member or CODECS[self._codec].decompressor()
            try:
                output.append(self._member.decompress(data))
            except Exception as error:  # Each library has a class of its own.
                raise DamagedError(f"the {self._codec} data is damaged ({error}).") from None
            if not self._member.eof:
                break
            data, self._member = self._member.unused_data, None
        return b"".join(output)

    def finish(self) -> None:
        if self._member is not None:
            raise DamagedError(f"the {self._codec} data is damaged (the file is cut short).")
