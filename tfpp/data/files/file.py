"""An input file: its size, any range of its bytes, and its content if it is compressed."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from typing import IO, Any

from tfpp.data import workers
from tfpp.data.files import compression, systems
from tfpp.data.files.names import STANDARD_STREAM
from tfpp_registry import ConfigError

_HEAD_BYTES = 16
_DIGESTED_BYTES = 4096
_STREAMED_BYTES = 2**18
_SECONDS_BEFORE_RETRIES = (0.1, 0.5, 2.0, 8.0)
_SECONDS_BETWEEN_REMOTE_CHECKS = 30

# Files stay open, but not so many that the process runs out of descriptors.
_opened = functools.lru_cache(maxsize=128)(lambda file: systems.open_ranges(file.path))


class ReadError(ConfigError, OSError):
    """The storage failed, which says nothing about the file's content."""


class File:
    """A local or remote file, or a pipe.

    Attributes:
        path: Its name.
        size: Its size in bytes, or None for a pipe.
        head: Its first 16 bytes.
        digest: A checksum of 12 KB, which tells files apart without a pass over them.
    """

    def __init__(self, path: str) -> None:
        self.path, self.is_remote = path, systems.is_remote(path)
        self.label = "standard input" if path == STANDARD_STREAM else path
        self.bytes_read = self.digest = 0
        self._status, self._checked_at = systems.status(path), time.monotonic()
        if self._status is None and path != STANDARD_STREAM:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        self.size = self._status.size if self._status and path != STANDARD_STREAM else None
        self._pipe: Any = None
        if self.size is None:
            self._pipe = sys.stdin.buffer if path == STANDARD_STREAM else open(path, "rb")  # noqa: SIM115
            self.head: bytes = self._pipe.read(_HEAD_BYTES)
            return
        later = (self.size // 2, self.size - _DIGESTED_BYTES) if self.size > _DIGESTED_BYTES else ()
        sample = b"".join(self.read(start, _DIGESTED_BYTES) for start in (0, *later))
        self.head, self.digest, self.bytes_read = sample[:_HEAD_BYTES], zlib.crc32(sample), 0

    @functools.cached_property
    def compression(self) -> str | None:
        """The name of its codec, such as "gzip", judged by the content."""
        return compression.codec_of(self.head)

    def read(self, start: int, size: int) -> bytes:
        """Returns a range of the stored bytes, which is short only at the end of the file."""
        assert self.size is not None
        size = max(0, min(size, self.size - start))
        delays = iter(_SECONDS_BEFORE_RETRIES if self.is_remote else ())
        while True:
            workers.check_not_exiting()
            try:
                data = _opened(self).read_at(size, start) if size else b""
                if len(data) == size:
                    self.bytes_read += size
                    return data
                raise OSError("it has changed since it was first opened, and is now shorter")
            except OSError as error:
                delay = None if isinstance(error, FileNotFoundError) else next(delays, None)
                if delay is None:
                    raise ReadError(f"cannot read {self.label}: {error}") from error
            time.sleep(delay)

    def first_content(self) -> bytes:
        """Returns the start of the expanded content, which is very short for a pipe."""
        if self.size is None:
            return self.head
        decompressor = self.compression and compression.Decompressor(self.compression)
        content, start, bytes_read = b"", 0, self.bytes_read
        with contextlib.suppress(compression.DamagedError):  # The reader reports it.
            while len(content) < _DIGESTED_BYTES and (data := self.read(start, _DIGESTED_BYTES)):
                content += decompressor.expand(data) if decompressor else data
                start += len(data)
        self.bytes_read = bytes_read
        return content[: 16 * _DIGESTED_BYTES]

    def open(self) -> IO[bytes]:
        """Returns the bytes as they are stored, as a stream that can seek."""
        return _Stream(self)  # type: ignore[return-value]

    def check_unchanged(self) -> None:
        """Call it after reading. A remote store is asked only now and then."""
        now = time.monotonic()
        is_recent = self.is_remote and now - self._checked_at < _SECONDS_BETWEEN_REMOTE_CHECKS
        if self.size is None or is_recent:
            return
        found = systems.status(self.path)
        if found != self._status:
            event = "has changed" if found else "has vanished"
            raise ReadError(f"{self.label} {event} since it was first opened.")
        self._checked_at = now

    def error(self, number: int, cause: object, unit: str = "line") -> ConfigError:
        return ConfigError(f"{self.label}, {unit} {number}: {cause}")

    def copy_to(self, stream: IO[bytes]) -> File:
        """Saves a pipe to a named file, for a reader that needs to seek."""
        stream.write(self.head)
        shutil.copyfileobj(self._pipe, stream)
        stream.flush()
        copy = File(stream.name)
        copy.label = self.label
        return copy

    def bounds(self, index: int, count: int) -> tuple[int, int]:
        """The start and end of one of `count` equal ranges of bytes."""
        assert self.size is not None
        return self.size * index // count, self.size * (index + 1) // count

    def stretches(self, count: int | None, codec: str | None) -> Iterator[bytes]:
        """Yields the content of each of `count` equal ranges, or with None pieces of any size."""
        decompressor = compression.Decompressor(codec) if codec else None
        step = compression.CODECS[codec].piece_bytes if codec else _STREAMED_BYTES
        parts, size = [], 0
        for stored, ends_range in self._stored(count):
            for start in range(0, len(stored), step):
                piece = stored[start : start + step]
                parts.append(decompressor.expand(piece) if decompressor else piece)
                size += len(parts[-1])
                if count is None and size >= _STREAMED_BYTES:
                    yield b"".join(parts)
                    parts, size = [], 0
            if ends_range:
                yield b"".join(parts)
                parts = []
        if count is None:
            yield b"".join(parts)
        if decompressor:
            decompressor.finish()

    def _stored(self, count: int | None) -> Iterator[tuple[bytes, bool]]:
        if self.size is None:
            yield self.head, False
            while piece := self._pipe.read1(_STREAMED_BYTES):
                yield piece, False
        elif count is None:
            for start in range(0, self.size, _STREAMED_BYTES):
                yield self.read(start, _STREAMED_BYTES), False
        else:
            for start, end in (self.bounds(index, count) for index in range(count)):
                yield self.read(start, end - start), True


def read_whole(path: str) -> bytes:
    """Returns the bytes of a small file, with as few requests as can be."""
    try:
        with systems.open_ranges(path) as stream:
            return stream.read()
    except OSError as error:
        raise ReadError(f"cannot read {path}: {error}") from error


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._place = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = (0, self._place, self._file.size or 0)[whence] + offset
        return self._place

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._place, sys.maxsize if size < 0 else size)
        self._place += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
