"""Finds the members in some bytes of a tar file, in its ustar, GNU or pax form.

Python's tarfile needs the whole stream, and takes several times as long for each header.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tfpp.data.files.compression import DamagedError

BLOCK_BYTES = 512

_ZEROS = bytes(BLOCK_BYTES)
_FILE, _LINKS, _WITHOUT_CONTENT = b"07\0", b"12", b"123456"
_PAX, _LONG_NAME, _OTHER_EXTENSIONS, _SPARSE = b"xX", b"L", b"gK", b"S"
_DAMAGED = "the file is damaged, cut short or not a tar file."


class Member(NamedTuple):
    name: str
    is_file: bool
    is_link: bool
    # The offsets of its content, and of the header after it.
    start: int
    end: int
    next: int


def members(data: bytes) -> Iterator[Member]:
    """Yields each member whose headers are all in `data`. The last one's content may not be."""
    place = 0
    # What extended headers have said about the next member.
    stated: dict[bytes, bytes] = {}
    while len(header := data[place : place + BLOCK_BYTES]) == BLOCK_BYTES:
        start = place = place + BLOCK_BYTES
        if header == _ZEROS:  # An end, after which `cat` may have put another file.
            continue
        kind, size = header[156:157], _checked_size(header)
        is_extension = kind in _PAX + _LONG_NAME + _OTHER_EXTENSIONS
        if not is_extension:
            size = 0 if kind in _WITHOUT_CONTENT else int(stated.get(b"size", size))
        place += size + -size % BLOCK_BYTES
        if not is_extension:
            if kind == _SPARSE or b"GNU.sparse.major" in stated:
                raise DamagedError("a member is sparse. Make the file without tar's --sparse.")
            name = (stated.get(b"path") or _name(header)).decode(errors="replace")
            is_file = kind in _FILE and not name.endswith("/")
            yield Member(name, is_file, kind in _LINKS, start, start + size, place)
            stated = {}
        elif place > len(data):
            return
        elif kind == _LONG_NAME:
            stated[b"path"] = data[start : start + size].rstrip(b"\0")
        elif kind in _PAX:
            stated.update(_pax_entries(data[start : start + size]))


def check_end(data: bytes, last_member_end: int) -> None:
    """Fails unless the block of zeros that ends a tar comes after its last member."""
    if data[last_member_end : last_member_end + BLOCK_BYTES] != _ZEROS or data[-1]:
        raise DamagedError(_DAMAGED)


def _checked_size(header: bytes) -> int:
    # The low half of Adler-32 is 1 plus the sum of the bytes, while that is below 65,521.
    total = sum((zlib.adler32(half) & 0xFFFF) - 1 for half in (header[:256], header[256:]))
    try:
        # The checksum's own field counts as spaces.
        if _octal(header[148:156]) == total - sum(header[148:156]) + 8 * ord(" "):
            is_binary = header[124] == 0x80
            size = int.from_bytes(header[125:136], "big") if is_binary else _octal(header[124:136])
            if size >= 0:
                return size
    except ValueError:
        pass
    raise DamagedError(_DAMAGED)


def _octal(field: bytes) -> int:
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    folder = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return folder + b"/" + name if folder else name


def _pax_entries(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each is "LENGTH KEY=VALUE" and a line end, where the length counts all of that."""
    while data:
        length = data.partition(b" ")[0]
        if not length.isdigit() or int(length) <= len(length):
            raise DamagedError(_DAMAGED)
        key, _, value = data[len(length) + 1 : int(length) - 1].partition(b"=")
        if key == b"size" and not value.isdigit():
            raise DamagedError(_DAMAGED)
        yield key, value
        data = data[int(length) :]
