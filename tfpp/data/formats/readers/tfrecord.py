"""TFRecord files of tf.train.Example or SequenceExample, from any program.

A record is a header (its length in 8 bytes and a checksum of that), the data, and a checksum of the
data. The format has no index, but a header can be recognised anywhere by its checksum. So in a
plain file a record belongs to the range of bytes in which it starts, and any block can be read by
itself. A compressed file is read from its start, and a record belongs to the range that completes
it.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from tfpp.data.files.compression import DamagedError
from tfpp.data.files.file import File, equal_part
from tfpp.data.formats.base import (
    Block,
    Cut,
    Piece,
    cut_by_size,
    join_records,
)
from tfpp.data.formats.helpers.protos import ExampleReader
from tfpp_registry import ConfigError, Registry

_HEADER_BYTES = 12
# The header and the final checksum together.
_FRAME_BYTES = 16
_DAMAGED = "the file is damaged, cut short or not a TFRecord file."

_MASK_DELTA = 0xA282EAD8
_HEADER = struct.Struct("<QI")
_SEARCH_BYTES = 2**14


@Registry.register("formats.tfrecord")
class TFRecordReader(ExampleReader):
    extensions = ("tfrecord", "tfrecords", "tfrec")
    can_stream = True

    def can_index(self, file: File) -> bool:
        return detect_compression(file) is None

    def cut(self, file: File, block_bytes: int) -> Cut:
        if self.can_index(file) and file.size:
            length = _length_at(file.head, 0)
            if length is None or _FRAME_BYTES + length > file.size:
                raise file.error(1, _DAMAGED, self.unit)
            first = pa.array([file.read(0, _FRAME_BYTES + length)], pa.large_binary())
            self.check_first_record(file, first)
        return cut_by_size(file, block_bytes, compressed=not self.can_index(file))

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        if count is not None and self.can_index(file):  # `cut` has checked the first record.
            parts = (equal_part(file.size or 0, index, count) for index in range(first, count))
            pieces = (_read_records_starting_in(file, part.start, part.stop) for part in parts)
            return self._make_blocks(file, pieces)
        return itertools.islice(self._stream_blocks(file, count), first, None)

    def unframe(self, records: pa.LargeBinaryArray) -> list[Any]:
        data, bounds = join_records(records)
        view, places = memoryview(data), bounds.tolist()
        protos: list[Any] = [
            bytes(view[start + _HEADER_BYTES : end - 4]) for start, end in zip(places, places[1:])
        ]
        stored = np.frombuffer(data, np.uint8)[bounds[1:, None] + np.arange(-4, 0)].view("<u4")
        for index in np.flatnonzero(masked_checksums(protos) != stored[:, 0]):
            protos[index] = ValueError(_DAMAGED)
        return protos

    def _stream_blocks(self, file: File, count: int | None) -> Iterator[Block]:
        content = file.iter_content(count, detect_compression(file))
        for block in self._make_blocks(file, _align_to_record_ends(content, count)):
            if len(block.numbers) and block.numbers[0] == 1:
                self.check_first_record(file, block.records)
            yield block

    def _describe_damage(self, error: DamagedError) -> str:
        # The codec's own message would mislead if the file only happens to start as zlib does.
        return _DAMAGED


def starts_with_a_record(data: bytes) -> bool:
    """Whether some bytes start with the valid header of a record."""
    return _length_at(data, 0) is not None


def detect_compression(file: File) -> str | None:
    """Returns the codec of a TFRecord file, which unlike other files may be zlib, or None."""
    # A length can spell any magic number, so the checksum decides.
    if starts_with_a_record(file.head):
        return None
    is_zlib = file.head[:1] == b"\x78" and int.from_bytes(file.head[:2], "big") % 31 == 0
    return "zlib" if is_zlib else file.compression


def masked_checksum(data: bytes) -> int:
    """Returns the checksum that TFRecord stores: a CRC-32C, rotated and with a constant added."""
    checksum = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + _MASK_DELTA) & 0xFFFFFFFF


def masked_checksums(records: Sequence[bytes]) -> np.ndarray:
    """Like `masked_checksum`, for many records at once."""
    checksums = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    return (checksums >> 15 | checksums << 17) + np.uint32(_MASK_DELTA)


def _length_at(data: bytes, place: int) -> int | None:
    """Returns the length of the record whose header is at `place`, or None if none is there."""
    header = data[place : place + _HEADER_BYTES]
    return _parse_header(header) if len(header) == _HEADER_BYTES else None


@functools.lru_cache(maxsize=2**14)
def _parse_header(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == masked_checksum(header[:8]) else None


def _follow_headers(data: bytes, place: int, stop: int) -> list[int]:
    """Returns the bounds of the records that start from `place` up to `stop`.

    The last record may end beyond the data.
    """
    bounds = [place]
    stop = min(len(data) - _HEADER_BYTES + 1, stop)
    while place < stop:
        length = _parse_header(data[place : place + _HEADER_BYTES])
        if length is None:
            raise DamagedError(_DAMAGED, good_records=len(bounds) - 1)
        place += _FRAME_BYTES + length
        bounds.append(place)
    return bounds


def _search_headers(data: bytes, stop: int) -> Iterator[int]:
    """Yields the offset of each valid header that starts before `stop`.

    Computing a checksum at every offset would be slow. A header's length ends in four zero bytes
    and its checksum is not zero, so only the offsets that look like that are tried.
    """
    stop = min(stop, len(data) - _HEADER_BYTES + 1)
    for origin in range(0, stop, _SEARCH_BYTES):
        count = min(_SEARCH_BYTES, stop - origin)
        # Whether the four bytes from each offset on are all zero.
        is_zero: Any = np.ndarray(count + 8, "<u4", data, origin, (1,)).copy() == 0
        for place in np.flatnonzero(is_zero[4:-4] & ~is_zero[8:]).tolist():
            if _length_at(data, origin + place) is not None:
                yield origin + place


def _read_records_starting_in(file: File, start: int, end: int) -> Piece:
    assert file.size is not None
    data, stop = file.read(start, end - start + _HEADER_BYTES), end - start
    first = next(_search_headers(data, stop), stop) if start else 0
    if first >= stop:
        return b"", start, [0]
    bounds = _follow_headers(data, first, stop)
    if start + bounds[-1] > file.size:
        raise DamagedError(_DAMAGED, good_records=len(bounds) - 2)
    data += file.read(start + len(data), bounds[-1] + _HEADER_BYTES - len(data))
    # The next range would not notice a first record whose header is damaged.
    if start + bounds[-1] < file.size and _length_at(data, bounds[-1]) is None:
        raise DamagedError(_DAMAGED, good_records=len(bounds) - 1)
    return data, start, bounds


def _align_to_record_ends(pieces: Iterator[bytes], count: int | None) -> Iterator[Piece]:
    """Yields the records that each piece completes. `count` is the number of pieces, or None."""
    unfinished: list[bytes] = []
    missing_bytes = offset = 0
    for index, data in enumerate(pieces, 1):
        unfinished.append(data)
        missing_bytes -= len(data)
        bounds = [0]
        if missing_bytes <= 0:
            data = b"".join(unfinished)
            bounds = _follow_headers(data, 0, len(data))
            missing_bytes = bounds.pop() - len(data) if bounds[-1] > len(data) else 0
            unfinished = [data[bounds[-1] :]]
        if index == count:
            if any(unfinished):
                raise DamagedError(_DAMAGED, good_records=len(bounds) - 1)
            next(pieces, None)  # This raises if the compressed data is cut short.
        yield data, offset, bounds
        offset += bounds[-1]
    if any(unfinished):
        raise DamagedError(_DAMAGED)


def check_end(file: File) -> None:
    """Fails unless a plain file ends with a whole record. TensorFlow's reader may not notice."""
    # The search goes further back until it finds a header.
    size = _SEARCH_BYTES
    while file.size:
        data = file.read(max(file.size - size, 0), size)
        places = _search_headers(data, len(data))
        ends = [place + _FRAME_BYTES + (_length_at(data, place) or 0) for place in places]
        if len(data) in ends:
            return
        if ends or size >= file.size:
            raise ConfigError(f"{file.label}: {_DAMAGED}")
        size *= 4
