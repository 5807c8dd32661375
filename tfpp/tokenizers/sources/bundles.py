"""Gathers the files that a config string reads, so that it can be built again without them.

A bundle is a zip archive. `names.json` maps each name that an op asked for (a file, a folder or a
hub model) to a place in the archive. Files keep their own names and their neighbours there, so
they are read exactly as the originals were.
"""

from __future__ import annotations

import contextlib
import contextvars
import io
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Callable

from tfpp_registry import ConfigError

MAX_BYTES = 2**30
_INDEX = "names.json"


class Disk:
    """Where files come from. `files.py` asks the current one, and nothing else reads a file."""

    def locate(self, name: str, find: Callable[[], str]) -> str:
        """Returns the path for a name in a config string."""
        return find()

    def read(self, path: str, read: Callable[[str], bytes]) -> bytes:
        return read(path)


class Recorder(Disk):
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._paths: dict[str, str] = {}
        self._files: dict[str, bytes] = {}

    def locate(self, name: str, find: Callable[[], str]) -> str:
        self._paths[name] = self._disk.locate(name, find)
        return self._paths[name]

    def read(self, path: str, read: Callable[[str], bytes]) -> bytes:
        data = self._files[_absolute(path)] = self._disk.read(path, read)
        # An op may read a path that it never located. A path in the hub's cache is not one.
        elsewhere = (found for name, found in self._paths.items() if found != name)
        if not any(_holds(os.path.dirname(_absolute(found)), path) for found in elsewhere):
            self._paths.setdefault(path, path)
        return data

    def seen(self) -> tuple[list[str], list[bytes]]:
        """The names that were asked for, and the content of the files that were read."""
        return list(self._paths), list(self._files.values())

    def contents_outside(self, names: list[str]) -> list[bytes]:
        """The content of the files that were read, but for those that `names` stand for."""
        roots = [_absolute(self._paths[name]) for name in names]
        files = self._files.items()
        return [data for path, data in files if not any(_holds(root, path) for root in roots)]

    def bundle(self) -> bytes:
        if sum(map(len, self._files.values())) > MAX_BYTES:
            raise ConfigError(f"the config string's files exceed {MAX_BYTES >> 20} MiB in all.")
        folders = sorted(set(map(_absolute, self._paths.values())) - set(self._files))
        numbers: dict[str, int] = {}

        def place(path: str) -> str:
            """A folder that was named keeps its subfolders. The rest of a path is left out."""
            path = _absolute(path)
            root = next((one for one in folders if _holds(one, path)), os.path.dirname(path))
            inside = os.path.relpath(path, root).replace(os.sep, "/")
            return f"{numbers.setdefault(root, len(numbers))}/{inside}".removesuffix("/.")

        index = {name: place(path) for name, path in self._paths.items()}
        members = {place(path): data for path, data in self._files.items()}
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, data in {_INDEX: json.dumps(index).encode(), **members}.items():
                # A ZipInfo has a fixed date, so equal files give an equal bundle.
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return stream.getvalue()


class _Unpacked(Disk):
    """A bundle may come from a stranger, so nothing outside it can be reached."""

    def __init__(self, folder: str, places: dict[str, str]) -> None:
        self._folder = folder
        self._paths = {name: os.path.join(folder, place) for name, place in places.items()}

    def locate(self, name: str, find: Callable[[], str]) -> str:
        path = self._paths.get(name, name)
        if not _holds(self._folder, path):
            raise ConfigError(f"{name} is not among the files saved with this config string.")
        return path

    def read(self, path: str, read: Callable[[str], bytes]) -> bytes:
        return read(self.locate(path, str))


_disk: contextvars.ContextVar[Disk] = contextvars.ContextVar("tfpp_disk")


def current_disk() -> Disk:
    return _disk.get(Disk())


@contextlib.contextmanager
def recording() -> Iterator[Recorder]:
    """Notes every file that is read within the block."""
    recorder = Recorder(current_disk())
    with _using(recorder):
        yield recorder


@contextlib.contextmanager
def reading_from(bundle: bytes) -> Iterator[None]:
    """Within the block, files come from `bundle` and from nowhere else."""
    with tempfile.TemporaryDirectory(prefix="tfpp-") as folder:
        try:
            with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
                if sum(member.file_size for member in archive.infolist()) > 2 * MAX_BYTES:
                    raise ValueError("they are too large")
                disk = _Unpacked(folder, dict(json.loads(archive.read(_INDEX))))
                archive.extractall(folder)
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise ConfigError(f"the saved files are damaged: {error}") from None
        with _using(disk):
            yield


@contextlib.contextmanager
def _using(disk: Disk) -> Iterator[None]:
    token = _disk.set(disk)
    try:
        yield
    finally:
        _disk.reset(token)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _holds(folder: str, path: str) -> bool:
    return os.path.join(_absolute(path), "").startswith(os.path.join(folder, ""))
