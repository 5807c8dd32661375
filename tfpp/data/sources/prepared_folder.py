"""The files of a prepared folder: the results of ops on a corpus, in shards made independently.

    data-00000-of-00064.tfrecord    the shards
    _index/00000                    where each record of a TFRecord shard lies
    data-00000-of-00064.idx         the same for a shard in Megatron's format, which ends in .bin
    _manifest.json                  the job and every shard's receipt; written last
    _tfpp/job.json                  all that decides the shards' bytes; written first
    _tfpp/receipts/00000.json       written after its shard
    _tfpp/tokenizers/0/             as `Tokenizer.save` writes it
    _tfpp/unshuffled/               the first pass of --shuffle, until the folder is complete

Every file is published whole, and equal jobs write equal bytes. So nothing needs a lock: any number
of processes may work on a folder, even on the same shard.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from typing import Any

from tfpp.data.files import publish, systems
from tfpp.data.files.file import File
from tfpp_registry import ConfigError

VERSION = 1
MANIFEST = "_manifest.json"
OWN = "_tfpp"
JOB = f"{OWN}/job.json"
RECEIPTS = f"{OWN}/receipts"
TOKENIZERS = f"{OWN}/tokenizers"
UNSHUFFLED = f"{OWN}/unshuffled"

_PARTIAL = f"{OWN}/partial"
_HASHED_AT_ONCE = 2**22

# The content of one of the JSON files: the job, a receipt or the manifest.
Record = dict[str, Any]


class DamagedRecordError(ConfigError):
    """One of the folder's JSON files cannot be parsed, or does not match its checksum."""


class PreparedFolder:
    """A prepared folder, finished or not. `folder / name` is the path of a file in it.

    Attributes:
        path: Its absolute path or URL.
        label: What messages call it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.label = os.fspath(path)
        self.path = systems.absolute(self.label)

    def __truediv__(self, name: str) -> str:
        return os.path.join(self.path, name)

    def inside(self, name: str) -> PreparedFolder:
        """Returns the prepared folder that lies inside this one under `name`."""
        folder = PreparedFolder(self / name)
        folder.label = os.path.join(self.label, name)
        return folder

    def has(self, name: str) -> bool:
        """Whether a file or folder of this name exists in it."""
        return systems.status(self / name) is not None

    def is_prepared(self) -> bool:
        """Whether `tfpp prepare` has at least begun to write this folder."""
        return self.has(MANIFEST) or self.has(JOB)

    def names(self, inside: str = "") -> list[str]:
        """Returns the sorted names in the folder, or in a folder inside it."""
        return list(systems.entries(self / inside))

    def read(self, name: str) -> bytes | None:
        """Returns the bytes of a file, or None if it does not exist."""
        try:
            with systems.open_ranges(self / name) as stream:
                return stream.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_record(self, name: str) -> Record | None:
        """Returns the checked content of a JSON file, or None if it does not exist."""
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
            if record.pop("checksum") == json_sha256(record):
                return record
        except ConfigError:
            raise
        except (ValueError, LookupError, TypeError):
            pass
        raise DamagedRecordError(
            f"{label} is damaged or was edited. Delete it, and repeat the `tfpp prepare` command."
        )

    def write_record(self, name: str, record: Record) -> None:
        """Publishes a JSON file, with the version of the format and a checksum."""
        record = {"version": VERSION, **record}
        text = json.dumps({**record, "checksum": json_sha256(record)}, indent=1)
        self.write(name, f"{text}\n".encode())

    def write(self, name: str, data: bytes) -> None:
        """Publishes a file, unless it is there already with the same bytes."""
        if self.read(name) == data:
            return
        try:
            with self.publishing(name) as path, open(path, "wb") as file:
                file.write(data)
        except ConfigError:
            # A process that finished the folder meanwhile has swept up the partial file.
            if self.read(name) != data:
                raise

    def publishing(self, name: str) -> contextlib.AbstractContextManager[str]:
        """Gives a local path. What is written there appears as `name`, whole or not at all."""
        return publish.publishing(self / name, os.path.join(self.label, name), self / _PARTIAL)

    def damage_error(self, fault: str) -> ConfigError:
        """Returns the error for a file that is missing or changed, as `fault` describes it."""
        return ConfigError(f"{self.label} is damaged: {fault} Repeat the `tfpp prepare` command.")

    def sweep(self) -> None:
        """Removes what a complete folder does not need, and what killed processes left."""
        if self.has(UNSHUFFLED):
            system, path = systems.resolve(self / UNSHUFFLED)
            # Another process may be doing the same.
            with contextlib.suppress(FileNotFoundError):
                system.delete_dir(path)
        for name in self.names(_PARTIAL):
            with contextlib.suppress(OSError):
                os.remove(self / f"{_PARTIAL}/{name}")


def json_sha256(value: Any) -> str:
    """Returns the SHA-256 of a value as JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_sha256(file: File) -> str:
    """Returns the SHA-256 of all of a file's bytes."""
    digest = hashlib.sha256()
    for start in range(0, file.size or 0, _HASHED_AT_ONCE):
        digest.update(file.read(start, _HASHED_AT_ONCE))
    return digest.hexdigest()
