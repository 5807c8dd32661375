"""TFRecord files of tf.train.Example or SequenceExample, from any program.

A record is its length in 8 bytes, a checksum of that, the data, and a checksum of the data. It
belongs to the range of bytes in which it starts. A range's first record is found by its checksum.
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
from tfpp.data.files.file import File
from tfpp.data.formats.base import Block, Cut, Records, cut_by_size, end_to_end, split_at
from tfpp.data.formats.protos import ExampleReader
from tfpp_registry import ConfigError, Registry

HEADER_BYTES = 12
FRAME_BYTES = 16
DAMAGED = "the file is damaged, cut short or not a TFRecord file."

_MASK_DELTA = 0xA282EAD8
_HEADER = struct.Struct("<QI")
_SEARCH_BYTES = 2**14

# Some bytes, their offset in the file's content, and the bounds of the whole records among them.
_Framed = tuple[bytes, int, list[int]]


@Registry.register("formats.tfrecord")
class TFRecordReader(ExampleReader):
    extensions = ("tfrecord", "tfrecords", "tfrec")
    _streams = True

    def can_index(self, file: File) -> bool:
        return compression_of(file) is None

    def cut(self, file: File, block_bytes: int) -> Cut:
        if self.can_index(file) and file.size:
            length = _length(file.head, 0)
            if length is None or FRAME_BYTES + length > file.size:
                raise file.error(1, DAMAGED, self.unit)
            first = pa.array([file.read(0, FRAME_BYTES + length)], pa.large_binary())
            self.check_first_record(file, first)
        return cut_by_size(file, block_bytes, compressed=not self.can_index(file))

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        if count is not None and self.can_index(file):
            ranges = (_starting_in(file, *file.bounds(i, count)) for i in range(first, count))
            return self._numbered(file, ranges, is_start=False)
        groups = _whole_records(file.stretches(count, compression_of(file)), count)
        return itertools.islice(self._numbered(file, groups, is_start=True), first, None)

    def unframed(self, records: pa.LargeBinaryArray) -> list[Any]:
        data, bounds = end_to_end(records)
        view, places = memoryview(data), bounds.tolist()
        protos: list[Any] = [
            bytes(view[start + HEADER_BYTES : end - 4]) for start, end in zip(places, places[1:])
        ]
        stored = np.frombuffer(data, np.uint8)[bounds[1:, None] + np.arange(-4, 0)].view("<u4")
        for index in np.flatnonzero(masked_checksums(protos) != stored[:, 0]):
            protos[index] = ValueError(DAMAGED)
        return protos

    def _numbered(
        self, file: File, groups: Iterator[_Framed], *, is_start: bool
    ) -> Iterator[Block]:
        before = 0
        try:
            for data, offset, places in groups:
                bounds = np.array(places, np.int64)
                records = split_at(data, bounds)
                if is_start and len(records) and not before:
                    self.check_first_record(file, records)
                numbers = np.arange(before + 1, before + len(bounds))
                yield Records(self, records, bounds[:-1] + offset, numbers)
                before += len(records)
        except _BrokenError as error:
            raise file.error(before + error.whole + 1, DAMAGED, self.unit) from None
        except DamagedError:
            raise file.error(before + 1, DAMAGED, self.unit) from None


class _BrokenError(Exception):
    """After `whole` records, the next cannot be found."""

    def __init__(self, whole: int) -> None:
        self.whole = whole


def starts_with_a_record(data: bytes) -> bool:
    return _length(data, 0) is not None


def compression_of(file: File) -> str | None:
    # A length can spell any magic number, so the checksum decides.
    if starts_with_a_record(file.head):
        return None
    is_zlib = file.head[:1] == b"\x78" and int.from_bytes(file.head[:2], "big") % 31 == 0
    return "zlib" if is_zlib else file.compression


def masked_checksum(data: bytes) -> int:
    checksum = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + _MASK_DELTA) & 0xFFFFFFFF


def masked_checksums(records: Sequence[bytes]) -> np.ndarray:
    checksums = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    return (checksums >> 15 | checksums << 17) + np.uint32(_MASK_DELTA)


def _length(data: bytes, place: int) -> int | None:
    """The length of the record whose header is at `place`, or None if there is none."""
    header = data[place : place + HEADER_BYTES]
    return _length_in(header) if len(header) == HEADER_BYTES else None


@functools.lru_cache(maxsize=2**14)
def _length_in(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == masked_checksum(header[:8]) else None


def _bounds(data: bytes, place: int, stop: int) -> list[int]:
    """Follows the headers from `place` up to `stop`. The last record may end beyond the data."""
    bounds = [place]
    stop = min(len(data) - HEADER_BYTES + 1, stop)
    while place < stop:
        length = _length_in(data[place : place + HEADER_BYTES])
        if length is None:
            raise _BrokenError(len(bounds) - 1)
        place += FRAME_BYTES + length
        bounds.append(place)
    return bounds


def _header_places(data: bytes, stop: int) -> Iterator[int]:
    """A length ends in four zeros. Its checksum is not zero, which rules out long runs of them."""
    stop = min(stop, len(data) - HEADER_BYTES + 1)
    for origin in range(0, stop, _SEARCH_BYTES):
        count = min(_SEARCH_BYTES, stop - origin)
        words: Any = np.ndarray(count + 8, "<u4", data, origin, (1,)).copy() == 0
        for place in np.flatnonzero(words[4:-4] & ~words[8:]).tolist():
            if _length(data, origin + place) is not None:
                yield origin + place


def _starting_in(file: File, start: int, end: int) -> _Framed:
    assert file.size is not None
    data, stop = file.read(start, end - start + HEADER_BYTES), end - start
    first = next(_header_places(data, stop), stop) if start else 0
    if first >= stop:
        return b"", start, [0]
    bounds = _bounds(data, first, stop)
    if start + bounds[-1] > file.size:
        raise _BrokenError(len(bounds) - 2)
    data += file.read(start + len(data), bounds[-1] + HEADER_BYTES - len(data))
    # The next range would not notice a first record whose header is damaged.
    if start + bounds[-1] < file.size and _length(data, bounds[-1]) is None:
        raise _BrokenError(len(bounds) - 1)
    return data, start, bounds


def _whole_records(stretches: Iterator[bytes], count: int | None) -> Iterator[_Framed]:
    held: list[bytes] = []
    missing = offset = 0
    for index, data in enumerate(stretches, 1):
        held.append(data)
        missing -= len(data)
        bounds = [0]
        if missing <= 0:
            data = b"".join(held)
            bounds = _bounds(data, 0, len(data))
            missing = bounds.pop() - len(data) if bounds[-1] > len(data) else 0
            held = [data[bounds[-1] :]]
        if index == count:
            if any(held):
                raise _BrokenError(len(bounds) - 1)
            next(stretches, None)  # This is what finds compressed data cut short.
        yield data, offset, bounds
        offset += bounds[-1]
    if any(held):
        raise _BrokenError(0)


def check_end(file: File) -> None:
    """Fails unless a plain file ends with a whole record. TensorFlow's reader may not notice."""
    size = _SEARCH_BYTES
    while file.size:
        data = file.read(max(file.size - size, 0), size)
        places = _header_places(data, len(data))
        ends = [place + FRAME_BYTES + (_length(data, place) or 0) for place in places]
        if len(data) in ends:
            return
        if ends or size >= file.size:
            raise ConfigError(f"{file.label}: {DAMAGED}")
        size *= 4
