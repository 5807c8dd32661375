"""Records the files that a config string reads, so that it can be built again without them.

A Keras layer or a Beam worker builds its ops far from the user's files. So the first build runs
inside `recording()`, which gives a bundle, and later ones run inside `reading_from(bundle)`.

A bundle is a zip archive. `names.json` maps each name that an op asked for (a file, a folder or a
hub model) to a path in the archive. Files keep their own names and their neighbours there, so they
are read exactly as the originals were.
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
from typing import Callable, NamedTuple

from tfpp_registry import ConfigError

MAX_BYTES = 2**30
_INDEX = "names.json"


class FileAccess:
    """The hooks through which model_files.py reaches every file. These ones change nothing."""

    def locate(self, name: str, find: Callable[[], str]) -> str:
        """Returns the local path for a name in a config string. `find` is the usual way."""
        return find()

    def read(self, path: str, read: Callable[[str], bytes]) -> bytes:
        """Returns a file's bytes. `read` is the usual way."""
        return read(path)

    def note_commit(self, revision: str, commit: str) -> None:
        """Is told which commit a hub model's "owner/name@revision" turned out to be."""


class RecordedFiles(NamedTuple):
    names: list[str]  # the files, folders and hub models that ops asked for
    contents: list[bytes]  # of each file that was read


class Recorder(FileAccess):
    """Keeps each name and file that passes through it.

    Attributes:
        commits: The commit of each hub model, by a key such as "openai-community/gpt2@main".
    """

    def __init__(self, access: FileAccess) -> None:
        self._access = access
        self._paths: dict[str, str] = {}
        self._files: dict[str, bytes] = {}
        self.commits: dict[str, str] = {}

    def locate(self, name: str, find: Callable[[], str]) -> str:
        self._paths[name] = self._access.locate(name, find)
        return self._paths[name]

    def read(self, path: str, read: Callable[[str], bytes]) -> bytes:
        data = self._files[_absolute(path)] = self._access.read(path, read)
        # An op may read a path that it never located, which then counts as a name of its own. That
        # does not hold for the files that came with another name, such as a hub model's.
        elsewhere = (found for name, found in self._paths.items() if found != name)
        if not any(_is_within(os.path.dirname(_absolute(found)), path) for found in elsewhere):
            self._paths.setdefault(path, path)
        return data

    def note_commit(self, revision: str, commit: str) -> None:
        self.commits[revision] = commit
        self._access.note_commit(revision, commit)

    def seen(self) -> RecordedFiles:
        """Returns what has been recorded, in the order of first use."""
        return RecordedFiles(list(self._paths), list(self._files.values()))

    def contents_outside(self, names: list[str]) -> list[bytes]:
        """Returns the content of the files that were read, except those that belong to `names`."""
        roots = [_absolute(self._paths[name]) for name in names]
        files = self._files.items()
        return [data for path, data in files if not any(_is_within(root, path) for root in roots)]

    def bundle(self) -> bytes:
        """Returns the recorded files as a zip archive, for `reading_from`."""
        if sum(map(len, self._files.values())) > MAX_BYTES:
            raise ConfigError(f"the config string's files exceed {MAX_BYTES >> 20} MiB in all.")
        folders = sorted(set(map(_absolute, self._paths.values())) - set(self._files))
        numbers: dict[str, int] = {}

        def archive_path(path: str) -> str:
            """A folder that was named keeps its subfolders. All above it becomes a number."""
            path = _absolute(path)
            root = next((one for one in folders if _is_within(one, path)), os.path.dirname(path))
            inside = os.path.relpath(path, root).replace(os.sep, "/")
            return f"{numbers.setdefault(root, len(numbers))}/{inside}".removesuffix("/.")

        index = {name: archive_path(path) for name, path in self._paths.items()}
        members = {archive_path(path): data for path, data in self._files.items()}
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, data in {_INDEX: json.dumps(index).encode(), **members}.items():
                # A ZipInfo has a fixed date, so equal files give an equal bundle.
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return stream.getvalue()


class _BundleAccess(FileAccess):
    """Reads from an unpacked bundle. It may come from a stranger, so nothing else is reachable."""

    def __init__(self, folder: str, archive_paths: dict[str, str]) -> None:
        self._folder = folder
        self._paths = {
            name: os.path.join(folder, archive_path) for name, archive_path in archive_paths.items()
        }

    def locate(self, name: str, find: Callable[[], str]) -> str:
        path = self._paths.get(name, name)
        if not _is_within(self._folder, path):
            raise ConfigError(f"{name} is not among the files saved with this config string.")
        return path

    def read(self, path: str, read: Callable[[str], bytes]) -> bytes:
        return read(self.locate(path, str))


# This is ambient because files are read inside op factories, users' own among them, which get only
# the arguments in the config string and call `tfpp.get_tokenizer` as any program would.
_access: contextvars.ContextVar[FileAccess] = contextvars.ContextVar("tfpp_file_access")


def current_access() -> FileAccess:
    """Returns the hooks of the innermost `recording` or `reading_from` block, or the plain ones."""
    return _access.get(FileAccess())


@contextlib.contextmanager
def recording() -> Iterator[Recorder]:
    """Records every file that this thread's ops read within the block."""
    recorder = Recorder(current_access())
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
                access = _BundleAccess(folder, dict(json.loads(archive.read(_INDEX))))
                archive.extractall(folder)
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise ConfigError(f"the saved files are damaged: {error}") from None
        with _using(access):
            yield


@contextlib.contextmanager
def _using(access: FileAccess) -> Iterator[None]:
    token = _access.set(access)
    try:
        yield
    finally:
        _access.reset(token)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _is_within(folder: str, path: str) -> bool:
    return os.path.join(_absolute(path), "").startswith(os.path.join(folder, ""))
