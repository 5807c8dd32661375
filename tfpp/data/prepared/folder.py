"""The files of a prepared folder, on any `tf.io.gfile` path."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfpp.data import paths
from tfpp.data.output import reporting_failure
from tfpp_registry import ConfigError

VERSION = 1
MANIFEST = "_manifest.json"
OWN = "_tfpp"
JOB = f"{OWN}/job.json"
RECEIPTS = f"{OWN}/receipts"
TOKENIZERS = f"{OWN}/tokenizers"

_PARTIAL = f"{OWN}/partial"
_HASHED_AT_ONCE = 2**22

Record = dict[str, Any]


class DamagedRecordError(ConfigError):
    pass


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.label = os.fspath(path)
        self.path = absolute(self.label)

    def __truediv__(self, name: str) -> str:
        return os.path.join(self.path, name)

    def has(self, name: str) -> bool:
        return (tf.io.gfile if paths.is_remote(self.path) else os.path).exists(self / name)

    def is_prepared(self) -> bool:
        """Whether `tfpp prepare` has at least begun on it."""
        return self.has(MANIFEST) or self.has(JOB)

    def names(self, inside: str = "") -> list[str]:
        try:
            return sorted(name.rstrip("/") for name in tf.io.gfile.listdir(self / inside))
        except tf.errors.NotFoundError:
            return []

    def read(self, name: str) -> bytes | None:
        try:
            with paths.open_binary(self / name) as stream:
                return stream.read()
        except (FileNotFoundError, NotADirectoryError, tf.errors.NotFoundError):
            return None

    def read_record(self, name: str) -> Record | None:
        data, label = self.read(name), os.path.join(self.label, name)
        if data is None:
            return None
        try:
            record = json.loads(data)
            if record["version"] > VERSION:
                raise ConfigError(
                    f"{label} has version {record['version']} of the prepared format, and this "
                    f"tfpp reads up to version {VERSION}. Upgrade tfpp."
                )
            if record.pop("checksum") == digest_of(record):
                return record
        except ConfigError:
            raise
        except (ValueError, LookupError, TypeError):
            pass
        raise DamagedRecordError(
            f"{label} is damaged or was edited. Delete it, and repeat the `tfpp prepare` command."
        )

    def write_record(self, name: str, record: Record) -> None:
        record = {"version": VERSION, **record}
        text = json.dumps({**record, "checksum": digest_of(record)}, indent=1)
        self.write(name, f"{text}\n".encode())

    def write(self, name: str, data: bytes) -> None:
        if self.read(name) == data:
            return
        try:
            with self.publishing(name) as path, open(path, "wb") as file:
                file.write(data)
        except ConfigError:
            # A process that finished the folder meanwhile has swept up the partial file.
            if self.read(name) != data:
                raise

    @contextlib.contextmanager
    def publishing(self, name: str) -> Iterator[str]:
        """Yields a local path. What is written there gets `name`, whole or not at all."""
        partial, target = self / f"{_PARTIAL}/{uuid.uuid4().hex}", self / name
        with reporting_failure(os.path.join(self.label, name)), contextlib.ExitStack() as stack:
            stack.callback(_remove, partial)
            for path in (partial, target):
                tf.io.gfile.makedirs(os.path.dirname(path))
            if paths.is_remote(self.path):
                local = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "file")
                yield local
                tf.io.gfile.copy(local, partial)
            else:
                yield partial
                with open(partial, "rb") as file:
                    os.fsync(file.fileno())
            tf.io.gfile.rename(partial, target, overwrite=True)

    def sweep(self) -> None:
        """Removes what killed processes left."""
        for name in self.names(_PARTIAL):
            _remove(self / f"{_PARTIAL}/{name}")


def absolute(path: str) -> str:
    return path if paths.is_remote(path) else os.path.abspath(os.path.expanduser(path))


def modified(path: str) -> int:
    if paths.is_remote(path):
        return tf.io.gfile.stat(path).mtime_nsec
    return os.stat(path).st_mtime_ns


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with paths.open_binary(path) as stream:
        while data := stream.read(_HASHED_AT_ONCE):
            digest.update(data)
    return digest.hexdigest()


def _remove(path: str) -> None:
    with contextlib.suppress(tf.errors.OpError):
        tf.io.gfile.remove(path)
