"""TFRecord files of tf.train.Example or SequenceExample, from any program.

A record is its length in 8 bytes, a checksum of that, the data, and a checksum of the data. It
belongs to the range of bytes in which it starts. A range's first record is found by its checksum.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import IO, Any, Union

import google_crc32c
import numpy as np

from tfpp.data.files import DamagedError, File
from tfpp.data.formats.base import Block, Cut, cut_by_size
from tfpp.data.formats.examples import ExampleReader, Records
from tfpp_registry import ConfigError, Registry

HEADER_BYTES = 12
FRAME_BYTES = 16
MASK_DELTA = 0xA282EAD8
DAMAGED = "the file is damaged, cut short or not a TFRecord file."

_HEADER = struct.Struct("<QI")
_SEARCH_BYTES = 2**14

_Record = Union[bytes, Exception]


@Registry.register("formats.tfrecord")
class TFRecordReader(ExampleReader):
    extensions = ("tfrecord", "tfrecords", "tfrec")
    _streams = True

    def cut(self, file: File, block_bytes: int) -> Cut:
        if compression_of(file) is None and file.size:
            with file.open() as stream:
                length = _length(file.head, 0)
                if length is None or FRAME_BYTES + length > file.size:
                    raise file.error(1, DAMAGED, self.unit)
                self.check_first_record(file, _split(stream.read(FRAME_BYTES + length))[0][0])
        return cut_by_size(file, block_bytes, compressed=compression_of(file) is not None)

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        if count is not None and compression_of(file) is None:
            return self._numbered(file, _ranges(file, count, first), is_start=False)
        groups = _whole_records(file.stretches(count, compression_of(file)), count)
        return itertools.islice(self._numbered(file, groups, is_start=True), first, None)

    def _numbered(self, file: File, groups: Iterator[Any], *, is_start: bool) -> Iterator[Block]:
        before = 0
        try:
            for records in groups:
                if is_start and records and not before:
                    self.check_first_record(file, records[0])
                yield Records(self, records, before)
                before += len(records)
        except _BrokenError as error:
            raise file.error(before + error.whole + 1, DAMAGED, self.unit) from None
        except DamagedError:
            raise file.error(before + 1, DAMAGED, self.unit) from None


class _BrokenError(Exception):
    """After `whole` records, the next cannot be found."""

    def __init__(self, whole: int) -> None:
        self.whole = whole


def compression_of(file: File) -> str | None:
    # A length can spell any magic number, so the checksum decides.
    if _length(file.head, 0) is not None:
        return None
    is_zlib = file.head[:1] == b"\x78" and int.from_bytes(file.head[:2], "big") % 31 == 0
    return "zlib" if is_zlib else file.compression


def masked_checksum(data: bytes) -> int:
    checksum = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + MASK_DELTA) & 0xFFFFFFFF


def masked_checksums(records: Sequence[bytes]) -> np.ndarray:
    checksums = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    return (checksums >> 15 | checksums << 17) + np.uint32(MASK_DELTA)


def _length(data: bytes, place: int) -> int | None:
    """The length of the record whose header is at `place`, or None if there is none."""
    header = data[place : place + HEADER_BYTES]
    return _length_in(header) if len(header) == HEADER_BYTES else None


@functools.lru_cache(maxsize=2**14)
def _length_in(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == masked_checksum(header[:8]) else None


def _split(data: bytes, place: int = 0, stop: int | None = None) -> tuple[list[_Record], int]:
    """Returns the whole records that start before `stop`, and where they end."""
    records: list[Any] = []
    stored = []
    size = len(data)
    stop = min(size - HEADER_BYTES + 1, size if stop is None else stop)
    while place < stop:
        start = place + HEADER_BYTES
        length = _length_in(data[place:start])
        if length is None:
            raise _BrokenError(len(records))
        end = start + length
        if end + 4 > size:
            break
        place = end + 4
        records.append(data[start:end])
        stored.append(data[end:place])
    for index in np.flatnonzero(
        masked_checksums(records) != np.frombuffer(b"".join(stored), "<u4")
    ):
        records[index] = ValueError(DAMAGED)
    return records, place


def _header_places(data: bytes, start: int, stop: int) -> Iterator[int]:
    """No record has 2**32 bytes, so a length ends in four zeros."""
    for origin in range(start, stop, _SEARCH_BYTES):
        zero = np.frombuffer(data[origin : min(origin + _SEARCH_BYTES, stop) + 7], np.uint8) == 0
        for place in np.flatnonzero(zero[4:-3] & zero[5:-2] & zero[6:-1] & zero[7:]).tolist():
            if _length(data, origin + place) is not None:
                yield origin + place


def _ranges(file: File, count: int, first: int) -> Iterator[list[_Record]]:
    with file.open() as stream:
        for index in range(first, count):
            yield _records_starting_in(file, stream, *file.bounds(index, count))


def _records_starting_in(file: File, stream: IO[bytes], start: int, end: int) -> list[_Record]:
    assert file.size is not None
    stream.seek(start)
    data, stop = stream.read(end - start + HEADER_BYTES), end - start
    place = next(_header_places(data, 0, stop), stop) if start else 0
    if place >= stop:
        return []
    records, place = _split(data, place, stop)
    if place < stop:
        length = _length(data, place)
        if length is None or start + place + FRAME_BYTES + length > file.size:
            raise _BrokenError(len(records))
        data += stream.read(place + FRAME_BYTES + length - len(data))
        last, place = _split(data, place, stop)
        records += last
    # The next range would not notice a first record whose header is damaged.
    stream.seek(start + place)
    if start + place < file.size and _length(stream.read(HEADER_BYTES), 0) is None:
        raise _BrokenError(len(records))
    return records


def _whole_records(stretches: Iterator[bytes], count: int | None) -> Iterator[list[_Record]]:
    held: list[bytes] = []
    missing = 0
    for index, data in enumerate(stretches, 1):
        held.append(data)
        missing -= len(data)
        records: list[_Record] = []
        if missing <= 0:
            data = b"".join(held)
            records, place = _split(data)
            held = [data[place:]]
            missing = FRAME_BYTES + (_length(data, place) or 0) - len(held[0])
        if index == count:
            if any(held):
                raise _BrokenError(len(records))
            next(stretches, None)  # This is what finds compressed data cut short.
        yield records
    if any(held):
        raise _BrokenError(0)


def check_end(file: File) -> None:
    """Fails unless a plain file ends with a whole record. TensorFlow's reader may not notice."""
    assert file.size is not None
    size = _SEARCH_BYTES
    with file.open() as stream:
        while file.size:
            stream.seek(max(file.size - size, 0))
            data = stream.read(size)
            places = _header_places(data, 0, len(data))
            ends = [place + FRAME_BYTES + (_length(data, place) or 0) for place in places]
            if len(data) in ends:
                return
            if ends or size >= file.size:
                raise ConfigError(f"{file.label}: {DAMAGED}")
            size *= 4
