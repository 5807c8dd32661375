"""Opens a folder that `tfpp prepare` wrote as a source, and checks it for damage."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Callable

from tfpp.data import workers
from tfpp.data.files.file import File
from tfpp.data.files.names import check_no_repeats
from tfpp.data.formats.helpers.protos import ExampleReader
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import types as schema
from tfpp.data.schema.fields import Field
from tfpp.data.schema.infer import choose_stored_types
from tfpp.data.schema.types import ObjectType, WantedFields
from tfpp.data.sources import prepared_facts as facts
from tfpp.data.sources.prepared_folder import (
    JOB,
    MANIFEST,
    RECEIPTS,
    PreparedFolder,
    Record,
    file_sha256,
)
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_files import check_no_token_options
from tfpp.op.building import KnownFacts
from tfpp.op.facts import is_hidden
from tfpp_registry import ConfigError

_KEYS_THAT_MUST_AGREE = ("format", "features", "facts", "token_key", "tokenizer_files")


def find_folders(files: Any) -> list[PreparedFolder]:
    """Returns the prepared folders that a source names, or none if it names files."""
    names = files if isinstance(files, (list, tuple)) else [files]
    if not names or not all(isinstance(name, (str, os.PathLike)) for name in names):
        return []
    # Only the first is tried, so that a source of many files does not pay for a look at each.
    if not PreparedFolder(names[0]).is_prepared():
        return []
    folders = list(map(PreparedFolder, names))
    for folder in folders:
        if not folder.is_prepared():
            raise ConfigError(
                f"{folders[0].label} is a prepared folder and {folder.label} is not. Make them two "
                "sources of a mixture."
            )
    check_no_repeats(folder.label for folder in folders)
    return folders


def read_manifest(folder: PreparedFolder) -> Record:
    """Returns a folder's manifest, or fails if the folder is unfinished."""
    if manifest := folder.read_record(MANIFEST):
        return manifest
    job = folder.read_record(JOB)
    if job is None:
        raise ConfigError(f"{folder.label} is not a folder that `tfpp prepare` wrote.")
    raise ConfigError(
        f"{folder.label} is unfinished: it has no manifest, and {len(folder.names(RECEIPTS)):,} of "
        f"{len(job['shard_starts']) - 1:,} shards are done. Repeat the `tfpp prepare` command."
    )


def _read_manifests(folders: Sequence[PreparedFolder]) -> list[Record]:
    manifests = list(map(read_manifest, folders))
    for folder, manifest in zip(folders, manifests):
        for key in _KEYS_THAT_MUST_AGREE:
            if manifest[key] != manifests[0][key]:
                raise ConfigError(
                    f"{folders[0].label} and {folder.label} differ in their "
                    f"{key.replace('_', ' ')}. Make them two sources of a mixture."
                )
    return manifests


def read_facts(folders: Sequence[PreparedFolder]) -> KnownFacts:
    """Returns what the ops that made some folders knew about their features."""
    return facts.restore_facts(folders[0], _read_manifests(folders)[0])


def fields_from_json(record: Record) -> list[Field]:
    """Returns the fields that a job or a manifest lists."""
    return [Field(tuple(f["path"]), f["dtype"], tuple(f["shape"])) for f in record["features"]]


def find_shard_fault(
    folder: PreparedFolder, shard: Record, *, thorough: bool = False
) -> str | None:
    """Returns what is wrong with a shard, or None if it matches its receipt.

    Args:
        folder: The folder.
        shard: The shard's receipt.
        thorough: Whether to compare every byte, and not only the size and a sample.
    """
    try:
        file = File(folder / shard["name"])
    except FileNotFoundError:
        return f"{shard['name']} is missing."
    if file.size != shard["bytes"]:
        return f"{shard['name']} has {file.size:,} bytes, not {shard['bytes']:,}."
    if file.digest != shard["sample"] or (thorough and file_sha256(file) != shard["sha256"]):
        return f"{shard['name']} does not match its checksum."
    if "index" in shard and not folder.has(shard["index"]):
        return f"{shard['index']} is missing."
    if thorough and "index" in shard:
        is_same = file_sha256(File(folder / shard["index"])) == shard["index_sha256"]
        return None if is_same else f"{shard['index']} does not match its checksum."
    return None


def find_faults(
    folder: PreparedFolder, manifest: Record, advance: Callable[[int], None]
) -> list[str]:
    """Reads every file, and lists what is wrong. `advance` is given the size of each shard."""
    found = list(facts.find_tokenizer_faults(folder, manifest))
    for shard in manifest["shards"]:
        found += filter(None, [find_shard_fault(folder, shard, thorough=True)])
        advance(shard["bytes"])
    listed = {shard.get(key) for shard in manifest["shards"] for key in ("name", "index")}
    strays = (name for name in folder.names() if name.startswith("data-") and name not in listed)
    return found + [f"{name} is not in the manifest." for name in strays]


class PreparedSource(Source):
    """The shards of one or more finished folders, which must hold the same features."""

    is_dealt = False

    def __init__(
        self, folders: Sequence[PreparedFolder], options: ReadOptions, needs: WantedFields | None
    ) -> None:
        check_no_token_options(options, "a prepared folder")
        manifests = _read_manifests(folders)
        self._stored, self._feeds_ops = fields_from_json(manifests[0]), needs is not None
        shards = []
        for folder, manifest in zip(folders, manifests):
            shards += [(folder, shard) for shard in manifest["shards"]]
        if not any(shard["examples"] for _, shard in shards):
            raise ConfigError(f"there are no examples in {folders[0].label}.")
        found = workers.readers.map(lambda pair: find_shard_fault(*pair), shards)
        for (folder, _), fault in zip(shards, found):
            if fault:
                raise folder.damage_error(fault)
        shards = [(folder, shard) for folder, shard in shards if shard["examples"]]
        names = [folder / shard["name"] for folder, shard in shards]
        self._counts = {folder / shard["name"]: shard["examples"] for folder, shard in shards}
        if manifests[0]["format"] == "megatron":
            self._stored = [field._replace(dtype="int32", shape=(None,)) for field in self._stored]
        elif all("index" in shard for _, shard in shards):
            self.index_paths = [folder / shard["index"] for folder, shard in shards]
        super().__init__(names, dataclasses.replace(options, format=manifests[0]["format"]), needs)

    def counts(self, most_read_bytes: int) -> list[int]:
        return [self._counts[file.path] for file in self.files]

    def _choose_types(self, needs: WantedFields) -> ObjectType:
        if isinstance(self.readers[0], ExampleReader):
            self.readers[0].assume_layout(self._stored)
        stored = schema.types_from_fields(self._stored)
        visible = ObjectType((name, type_) for name, type_ in stored.items() if not is_hidden(name))
        types = choose_stored_types(visible, self.options.fields, needs, "the prepared folder")
        if self._feeds_ops:
            # Hidden features, such as the mask of the padding, are for later ops and not for users.
            for name, type_ in stored.items():
                if is_hidden(name) and needs.reaches_output(name, type_):
                    types[name] = type_
        return types
