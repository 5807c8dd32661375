"""Finds the file system of a path: the local one, one of pyarrow's, or one that fsspec knows."""

from __future__ import annotations

import collections
import functools
import os
import stat
from typing import Any, NamedTuple

import fsspec
import pyarrow as pa
import pyarrow.fs

from tfpp_registry import ConfigError

_ARROW_SCHEMES = ("file", "s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")


class Status(NamedTuple):
    """What a file system says about a path. A file whose status differs has changed."""

    is_folder: bool
    # None for a pipe.
    size: int | None
    modified_ns: int | None


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    """Returns a URL as it is, and a local path from the root."""
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def resolve(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """Returns the file system of a path, and the name that the path has there."""
    if not is_remote(path):
        return pyarrow.fs.LocalFileSystem(), absolute(path)
    scheme, _, name = path.rstrip("/").partition("://")
    if scheme not in _ARROW_SCHEMES:
        system = _fsspec_system(scheme)
        return system, system.handler.fs._strip_protocol(path)
    bucket, _, inside = name.partition("/")
    system, root = _arrow_system(scheme, bucket)
    return system, f"{root.rstrip('/')}/{inside}".rstrip("/")


def status(path: str) -> Status | None:
    """Returns the status of a file or folder, or None if nothing has this path."""
    if is_remote(path):
        system, name = resolve(path)
        info = system.get_file_info(name)
        if info.type == pyarrow.fs.FileType.NotFound:
            return None
        return Status(not info.is_file, info.size, info.mtime_ns)
    # pyarrow knows neither pipes nor names that are not UTF-8.
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    size = found.st_size if stat.S_ISREG(found.st_mode) else None
    return Status(stat.S_ISDIR(found.st_mode), size, found.st_mtime_ns)


def entries(folder: str) -> dict[str, bool]:
    """Returns the sorted names in a folder, each with whether it is a folder itself."""
    found = status(folder or ".")
    if found is None or not found.is_folder:
        return {}
    if not is_remote(folder):
        return dict(sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder or ".")))
    system, name = resolve(folder)
    infos = system.get_file_info(pyarrow.fs.FileSelector(name))
    return dict(sorted((info.base_name, not info.is_file) for info in infos))


def sizes_under(folder: str) -> dict[str, int]:
    """Returns the size of each file at any depth, by its path from the folder."""
    if is_remote(folder):
        system, name = resolve(folder)
        infos = system.get_file_info(pyarrow.fs.FileSelector(name, recursive=True))
        start = len(name.strip("/")) + 1
        return {info.path.lstrip("/")[start:]: info.size for info in infos if info.is_file}
    sizes, seen = {}, set()
    # Links are followed last, so that a folder is found under its own name if it can be.
    pending = collections.deque([""])
    while pending:
        inside = pending.popleft()
        if (real := os.path.realpath(os.path.join(folder, inside))) in seen:
            continue
        seen.add(real)
        for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
            if entry.is_dir():
                add = pending.append if entry.is_symlink() else pending.appendleft
                add(f"{inside}{entry.name}/")
            else:  # A broken link is reported when it is read.
                sizes[inside + entry.name] = entry.stat().st_size if entry.is_file() else 0
    return sizes


def open_ranges(path: str) -> pa.NativeFile:
    """Opens a file for `read_at`, which fetches just the bytes that are asked for."""
    if not is_remote(path):
        return pa.OSFile(os.fsencode(path))
    system, name = resolve(path)
    return system.open_input_file(name)


@functools.cache
def _arrow_system(scheme: str, bucket: str) -> tuple[pyarrow.fs.FileSystem, str]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and endpoint:
        # Given a URI, pyarrow may ask Amazon for the region of a bucket that is not Amazon's.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region=region), bucket
    return pyarrow.fs.FileSystem.from_uri(f"{scheme}://{bucket}/")


class _UnbufferedHandler(pyarrow.fs.FSSpecHandler):
    def open_input_file(self, path: str) -> Any:
        # By default fsspec reads megabytes ahead.
        return pa.PythonFile(self.fs.open(path, "rb", cache_type="none"), mode="r")


@functools.cache
def _fsspec_system(scheme: str) -> pyarrow.fs.PyFileSystem:
    try:
        return pyarrow.fs.PyFileSystem(_UnbufferedHandler(fsspec.filesystem(scheme)))
    except (ValueError, ImportError) as error:
        raise ConfigError(f"neither pyarrow nor fsspec can open {scheme}:// ({error}).") from None
