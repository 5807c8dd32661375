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
# The kinds of member. Each constant lists the values that a header's type flag may have.
_FILE, _LINKS, _WITHOUT_CONTENT = b"07\0", b"12", b"123456"
_PAX, _LONG_NAME, _OTHER_EXTENSIONS, _SPARSE = b"xX", b"L", b"gK", b"S"
_DAMAGED = "the file is damaged, cut short or not a tar file."


class Member(NamedTuple):
    """A file, folder or link in a tar file."""

    name: str
    is_file: bool
    is_link: bool
    # The offsets at which its content starts and ends, and that of the next header.
    start: int
    end: int
    next: int


def iter_members(data: bytes) -> Iterator[Member]:
    """Yields each member whose headers are all in `data`. The last one's content may not be."""
    offset = 0
    # What extended headers have said about the next member.
    extended: dict[bytes, bytes] = {}
    while len(header := data[offset : offset + BLOCK_BYTES]) == BLOCK_BYTES:
        start = offset = offset + BLOCK_BYTES
        if header == _ZEROS:  # The end of a tar, but `cat` may have put another after it.
            continue
        kind, size = header[156:157], _parse_size(header)
        is_extension = kind in _PAX + _LONG_NAME + _OTHER_EXTENSIONS
        if not is_extension:
            size = 0 if kind in _WITHOUT_CONTENT else int(extended.get(b"size", size))
        offset += size + -size % BLOCK_BYTES
        if not is_extension:
            if kind == _SPARSE or b"GNU.sparse.major" in extended:
                raise DamagedError("a member is sparse. Make the file without tar's --sparse.")
            name = (extended.get(b"path") or _parse_name(header)).decode(errors="replace")
            is_file = kind in _FILE and not name.endswith("/")
            yield Member(name, is_file, kind in _LINKS, start, start + size, offset)
            extended = {}
        elif offset > len(data):
            return
        elif kind == _LONG_NAME:
            extended[b"path"] = data[start : start + size].rstrip(b"\0")
        elif kind in _PAX:
            extended.update(_parse_pax(data[start : start + size]))


def check_end(data: bytes, last_member_end: int) -> None:
    """Fails unless the block of zeros that ends a tar comes after its last member."""
    if data[last_member_end : last_member_end + BLOCK_BYTES] != _ZEROS or data[-1]:
        raise DamagedError(_DAMAGED)


def _parse_size(header: bytes) -> int:
    """Returns the size that a header states, after checking the header's checksum."""
    # The checksum is the sum of the bytes. Adler-32 computes that faster than `sum`: its low half
    # is 1 plus the sum, as long as that is below 65,521.
    total = sum((zlib.adler32(half) & 0xFFFF) - 1 for half in (header[:256], header[256:]))
    try:
        # The checksum's own field counts as spaces.
        if _parse_octal(header[148:156]) == total - sum(header[148:156]) + 8 * ord(" "):
            is_binary = header[124] == 0x80
            size = (
                int.from_bytes(header[125:136], "big")
                if is_binary
                else _parse_octal(header[124:136])
            )
            if size >= 0:
                return size
    except ValueError:
        pass
    raise DamagedError(_DAMAGED)


def _parse_octal(field: bytes) -> int:
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _parse_name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    folder = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return folder + b"/" + name if folder else name


def _parse_pax(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields keys and values. An entry is "LENGTH KEY=VALUE\\n", and LENGTH counts all of it."""
    while data:
        length = data.partition(b" ")[0]
        if not length.isdigit() or int(length) <= len(length):
            raise DamagedError(_DAMAGED)
        key, _, value = data[len(length) + 1 : int(length) - 1].partition(b"=")
        if key == b"size" and not value.isdigit():
            raise DamagedError(_DAMAGED)
        yield key, value
        data = data[int(length) :]
