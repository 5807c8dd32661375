"""An input file: its size, its bytes, and its content if it is compressed."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

import tensorflow as tf

from tfpp.data import paths
from tfpp.data.extras import import_extra
from tfpp_registry import ConfigError

_HEAD_BYTES = 16
_DIGESTED_BYTES = 4096
_STREAMED_BYTES = 2**18
# Compressed bytes to take at once, so that no piece can grow past about 64 MiB.
_PIECE_BYTES = {None: _STREAMED_BYTES, "gzip": 2**14, "zlib": 2**14, "zstd": 2**11}
_MAGIC = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}


class DamagedError(ValueError):
    """A file cannot be read past this point. The reader knows which line or record it is."""


class File:
    """A local or remote file, or a pipe.

    Attributes:
        path: Its name, which `tf.io.gfile` can open.
        size: Its size in bytes, or None for a pipe.
        head: Its first 16 bytes.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.label = "standard input" if path == paths.STANDARD_STREAM else path
        self.bytes_read = 0
        self.size = _size(path)
        # Tells files apart by content, without a pass over them.
        self.digest = 0
        self._pipe: Any = None
        if self.size is None:
            self._pipe = sys.stdin.buffer if path == paths.STANDARD_STREAM else open(path, "rb")  # noqa: SIM115
            self.head: bytes = self._pipe.read(_HEAD_BYTES)
            return
        with paths.open_binary(path) as stream:
            sample = stream.read(_DIGESTED_BYTES)
            for start in (self.size // 2, self.size - _DIGESTED_BYTES):
                if self.size > _DIGESTED_BYTES:
                    stream.seek(start)
                    sample += stream.read(_DIGESTED_BYTES)
        self.head, self.digest = sample[:_HEAD_BYTES], zlib.crc32(sample)

    @property
    def compression(self) -> str | None:
        """ "gzip", "zstd" or None, by the content."""
        return next((name for magic, name in _MAGIC.items() if self.head.startswith(magic)), None)

    def open(self) -> IO[bytes]:
        """Returns the bytes as they are stored, as a stream that can seek."""
        assert self.size is not None
        if _size(self.path) != self.size:
            raise ConfigError(f"{self.label} has changed since it was first opened.")
        return _Counted(self)  # type: ignore[return-value]

    def error(self, number: int, cause: object, unit: str = "line") -> ConfigError:
        return ConfigError(f"{self.label}, {unit} {number}: {cause}")

    def copy_to(self, stream: IO[bytes]) -> File:
        """Saves a pipe to a named file, for a format that needs to seek."""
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

    def stretches(self, count: int | None, compression: str | None) -> Iterator[bytes]:
        """Yields the content of each of `count` equal ranges, or with None pieces of any size."""
        unpacker = _Unpacker(compression)
        with contextlib.closing(self._pieces(count, _PIECE_BYTES[compression])) as pieces:
            parts, size = [], 0
            for piece, ends_range in pieces:
                parts.append(unpacker.feed(piece))
                size += len(parts[-1])
                if ends_range or (count is None and size >= _STREAMED_BYTES):
                    yield b"".join(parts)
                    parts, size = [], 0
        if count is None:
            yield b"".join(parts)
        unpacker.finish()

    def _pieces(self, count: int | None, most: int) -> Any:
        if self._pipe is not None:
            yield self.head, False
            while piece := self._pipe.read1(most):
                yield piece, False
            return
        with self.open() as stream:
            for index in range(count or 1):
                start, end = self.bounds(index, count or 1)
                for place in range(start, max(end, start + 1), most):
                    ends_range = count is not None and place + most >= end
                    yield stream.read(min(most, end - place)), ends_range


def _size(path: str) -> int | None:
    if paths.is_remote(path):
        return tf.io.gfile.stat(path).length
    if path == paths.STANDARD_STREAM:
        return None
    status = os.stat(path)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


class _Counted(io.RawIOBase):
    """Gives local and remote files one behaviour, and counts the bytes read."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._stream = paths.open_binary(file.path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._stream.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self._stream.tell()

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self._file.bytes_read += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()


class _Unpacker:
    """Decompresses piece by piece, also where several files were joined with `cat`."""

    def __init__(self, compression: str | None) -> None:
        self._name = compression
        self._part: Any = None
        if compression == "zstd":
            zstandard = import_extra("zstandard", "zstd", "Reading zstd")
            self._start = zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj
            self._error = zstandard.ZstdError
        else:
            self._start = lambda: zlib.decompressobj(31 if compression == "gzip" else 15)
            self._error = zlib.error

    def feed(self, data: bytes) -> bytes:
        if self._name is None:
            return data
        output = []
        # Some programs fill a file's last block with zeros.
        while data := data if self._part else data.lstrip(b"\0"):
            self._part = self._part or self._start()
            try:
                output.append(self._part.decompress(data))
            except self._error as error:
                raise DamagedError(f"the {self._name} data is damaged ({error}).") from None
            if not self._part.eof:
                break
            data, self._part = self._part.unused_data, None
        return b"".join(output)

    def finish(self) -> None:
        if self._part is not None:
            raise DamagedError(f"the {self._name} data is damaged (the file is cut short).")
