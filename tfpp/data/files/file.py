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

# The most recently used files stay open, but too few to use up the process's descriptors.
_opened = functools.lru_cache(maxsize=128)(lambda file: systems.open_ranges(file.path))


class ReadError(ConfigError, OSError):
    """The storage failed. Unlike other errors, this does not mean that the content is bad."""


class File:
    """A local file, a remote file or a pipe, as a `Reader` is given it.

    Most readers need only `size`, and `open` or `read`. A read from a remote store is retried if it
    fails. A reader of your own is never given a pipe, because tfpp first copies it to a file.

    Args:
        path: A local path, a URL such as "s3://bucket/a.bin", or "-" for standard input.

    Attributes:
        path: The path as it was given.
        label: What messages call the file.
        size: Its size in bytes as it is stored, or None for a pipe.
        head: Its first 16 bytes.
        digest: A checksum of 4 KB each from its start, middle and end. With `size`, this tells
            files apart without a pass over them.
        is_remote: Whether the path is a URL.
        bytes_read: How much of it has been read, for progress bars.

    Example:
        >>> file = tfpp.formats.File("examples/data/image_captions.parquet")
        >>> file.read(file.size - 4, 100)
        b'PAR1'
        >>> with file.open() as stream:
        ...     stream.read(4)
        b'PAR1'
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
        # Stored positions, indexes and prepared folders hold this digest, so it must not change.
        starts = [0]
        if self.size > _DIGESTED_BYTES:
            starts += [self.size // 2, self.size - _DIGESTED_BYTES]
        sample = b"".join(self.read(start, _DIGESTED_BYTES) for start in starts)
        self.head, self.digest = sample[:_HEAD_BYTES], zlib.crc32(sample)
        self.bytes_read = 0

    @functools.cached_property
    def compression(self) -> str | None:
        """The codec that the first bytes show, such as "gzip", or None for a plain file."""
        return compression.detect_codec(self.head)

    def read(self, start: int, size: int) -> bytes:
        """Reads a range of the bytes as they are stored, without expanding them.

        Args:
            start: The offset of the first byte.
            size: The number of bytes.

        Returns:
            The bytes, which are fewer than `size` only at the end of the file.
        """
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
        """Returns the first few kilobytes of the expanded content, or of a pipe only `head`."""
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
        """Returns a binary stream of the bytes as they are stored. It can seek."""
        return _SeekableFile(self)  # type: ignore[return-value]

    def check_unchanged(self) -> None:
        """Fails if the file has changed or vanished since it was opened.

        tfpp calls this after it reads a block. A remote store is asked at most every 30 seconds.
        """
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
        """Makes an error that names this file and a place in it.

        Args:
            number: The number of the line, row or record, counted from 1.
            cause: What is wrong there.
            unit: What `number` counts.

        Returns:
            The error, for the caller to raise.
        """
        return ConfigError(f"{self.label}, {unit} {number}: {cause}")

    def copy_to(self, stream: IO[bytes]) -> File:
        """Saves a pipe to a file, for a reader that needs to seek.

        Args:
            stream: An open file that has a name.

        Returns:
            That file, under the pipe's label.
        """
        stream.write(self.head)
        shutil.copyfileobj(self._pipe, stream)
        stream.flush()
        copy = File(stream.name)
        copy.label = self.label
        return copy

    def iter_content(self, count: int | None, codec: str | None) -> Iterator[bytes]:
        """Reads the whole file in order, and expands it.

        Args:
            count: The number of equal ranges into which the stored bytes are divided. None gives
                pieces of a convenient size instead, and is the only choice for a pipe.
            codec: The file's compression, or None.

        Yields:
            The content of each range. If the compressed data is cut short, the error comes only
                when the caller asks for more after the last piece.
        """
        decompressor = compression.Decompressor(codec) if codec else None
        step = compression.CODECS[codec].piece_bytes if codec else _STREAMED_BYTES
        parts, size = [], 0
        for stored, ends_range in self._iter_stored(count):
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

    def _iter_stored(self, count: int | None) -> Iterator[tuple[bytes, bool]]:
        """Yields the stored bytes in pieces, each with whether it ends one of `count` ranges."""
        if self.size is None:
            yield self.head, False
            while piece := self._pipe.read1(_STREAMED_BYTES):
                yield piece, False
        elif count is None:
            for start in range(0, self.size, _STREAMED_BYTES):
                yield self.read(start, _STREAMED_BYTES), False
        else:
            for index in range(count):
                part = equal_part(self.size, index, count)
                yield self.read(part.start, len(part)), True


def equal_part(total: int, index: int, count: int) -> range:
    """Divides `range(total)` into `count` nearly equal parts, and returns part number `index`."""
    return range(total * index // count, total * (index + 1) // count)


def read_whole(path: str) -> bytes:
    """Returns the bytes of a small file. It takes fewer requests than opening a `File`."""
    try:
        with systems.open_ranges(path) as stream:
            return stream.read()
    except OSError as error:
        raise ReadError(f"cannot read {path}: {error}") from error


class _SeekableFile(io.RawIOBase):
    """A `File` as a stream, for libraries that take one."""

    def __init__(self, file: File) -> None:
        self._file, self._offset = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self._file.size or 0}
        self._offset = origins[whence] + offset
        return self._offset

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._offset, sys.maxsize if size < 0 else size)
        self._offset += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
