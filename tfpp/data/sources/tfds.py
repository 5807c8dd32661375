"""A folder that TensorFlow Datasets wrote, as a source. TFDS itself is not needed.

This module finds the folder and the shards of a split. The TFDS reader in `formats` decodes them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from tfpp.data.files import names, systems
from tfpp.data.files.file import read_whole
from tfpp.data.formats.helpers.tfds_features import TfdsFeature, read_features
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import types as schema
from tfpp.data.schema.infer import choose_stored_types
from tfpp.data.schema.types import ObjectType, WantedFields
from tfpp.data.sources import slices
from tfpp.data.sources.source import Source
from tfpp_registry import ConfigError
from tfpp_registry.errors import UnknownNameError, did_you_mean

_INFO = "dataset_info.json"
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclasses.dataclass(frozen=True)
class DatasetName:
    """The name of a data set, such as "coco/2014:1.*.*", which can be used as a path.

    The folder that it stands for is looked up only when the path is needed.

    Attributes:
        name: The name, with a config and a version if they are wanted.
        data_dir: The folder that holds the data sets. By default it is the one that TFDS uses.
    """

    name: str
    data_dir: names.PathLike | None = None

    def __fspath__(self) -> str:
        root = self.data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        root = os.path.expanduser(root)
        if self.name == "from_data_dir":
            return root
        name, _, version = self.name.partition(":")
        folder = os.path.join(root, name)
        inside = [name for name, is_folder in systems.entries(folder).items() if is_folder]
        if "/" not in name and (config := _default_config(folder, inside)):
            return os.fspath(DatasetName(f"{name}/{config}:{version}", root))
        versions = list(filter(_VERSION.fullmatch, inside))
        matching = fnmatch.filter(versions, version.replace("experimental_latest", "") or "*")
        if not matching:
            others = systems.entries(os.path.dirname(folder))
            hint = did_you_mean(os.path.basename(folder), others) if not inside else ""
            detail = f", only its versions {versions}." if versions else f".{hint}"
            raise ConfigError(
                f"there is no TFDS data set {self.name.rstrip(':')!r} in {root}{detail} "
                "tfpp downloads nothing: build it with TFDS, or point data_dir or the "
                "environment variable TFDS_DATA_DIR at the folder that holds it."
            )
        return os.path.join(folder, max(matching, key=lambda v: list(map(int, v.split(".")))))


def _default_config(folder: str, inside: list[str]) -> str | None:
    metadata = os.path.join(folder, ".config", "metadata.json")
    if systems.status(metadata):
        return _read_json(metadata).get("default_config_name")
    configs = [name for name in inside if not name.startswith(".")]
    if any(map(_VERSION.match, configs)) or not configs:
        return None
    if len(configs) > 1:
        example = f"{os.path.basename(folder)}/{configs[0]}"
        raise ConfigError(f"{folder} has the configs {configs}. Name one, as in {example!r}.")
    return configs[0]


def _read_json(path: str) -> dict[str, Any]:
    with contextlib.suppress(json.JSONDecodeError, UnicodeError):
        if isinstance(content := json.loads(read_whole(path)), dict):
            return content
    raise ConfigError(f"{path} is damaged: it is not a JSON object.")


def find_folder(files: Any) -> str | None:
    """Returns the TFDS folder that a source names, or None if it names something else."""
    first, *others = names.as_list(files)
    info = os.path.join(first, _INFO)
    # Hugging Face's data sets have a file of the same name, in which the splits are no list.
    if not (systems.status(info) and isinstance(_read_json(info).get("splits"), list)):
        if isinstance(files, DatasetName):
            raise ConfigError(f"{first} has no {_INFO} with splits, so TFDS did not finish it.")
        return None
    if others:
        raise ConfigError(f"{first} is a TFDS folder, which must be a source of its own.")
    return first


class TfdsSource(Source):
    """The examples that a split such as "train[:99%]+test" takes, in TFDS's order of shards."""

    is_dealt = False

    def __init__(
        self, folder: str, split: str | None, options: ReadOptions, needs: WantedFields | None
    ) -> None:
        info = _read_json(os.path.join(folder, _INFO))
        stored = info.get("fileFormat") or "tfrecord"
        if stored not in ("tfrecord", "array_record"):
            raise ConfigError(
                f"{folder} is stored as {stored}. Build it with --file_format=tfrecord or "
                "--file_format=array_record."
            )
        if options.format not in (None, stored):
            raise ConfigError(f"{folder} is a TFDS folder of {stored} files; remove the format.")
        self._folder, self._takes_all = folder, needs is None
        self._features = read_features(folder, options)
        splits = {one["name"]: one for one in info["splits"]}
        counts = {name: list(map(int, one.get("shardLengths", ()))) for name, one in splits.items()}
        paths, rows, self._counts = [], [], []
        present = systems.entries(folder)
        for name, shard, part in slices.rows_by_shard(split, counts, folder):
            path = os.path.join(folder, _shard_name(info, splits[name], shard))
            if os.path.basename(path) not in present:
                raise ConfigError(f"{folder} is incomplete: the shard {path} is missing.")
            paths.append(path)
            rows.append(part)
            self._counts.append(counts[name][shard])
        super().__init__(paths, dataclasses.replace(options, format=f"tfds_{stored}"), needs)
        self.select_examples(rows, self._counts)
        # Any other shard is checked once it has been read to its end.
        for file, count in enumerate(self.stated_counts()):
            if count is not None or not self.files[file].size:
                self.check_count(file, count or 0)

    def check_count(self, file: int, count: int) -> None:
        if count != self._counts[file]:
            raise ConfigError(
                f"{self.files[file].label} has {count:,} examples, where {_INFO} states "
                f"{self._counts[file]:,}. Copy or build the data set again."
            )

    def counts(self, most_read_bytes: int) -> list[int]:
        return self._counts

    @contextlib.contextmanager
    def explain_missing_text(self) -> Iterator[None]:
        """Also explains that a feature is missing because tfpp cannot read its class."""
        try:
            with super().explain_missing_text():
                yield
        except UnknownNameError as error:
            for feature in self._features:
                is_needed = error.feature in (feature.field.name, feature.path[0])
                if is_needed and feature.unknown_class:
                    raise ConfigError(self._describe_unknown(feature)) from error
            raise

    def _choose_types(self, needs: WantedFields) -> ObjectType:
        stored = schema.types_from_fields(feature.field for feature in self._features)
        self.sampled_names = set(stored)
        owner = f"the data set in {self._folder}"
        types = choose_stored_types(stored, self.options.fields, needs, owner)
        used = {field.path for field in schema.list_fields(types)}
        for feature in (f for f in self._features if f.unknown_class and f.path in used):
            # An op such as flatten does not say what it reads, and fails later if it needs this.
            if needs.read is not None or self._takes_all or self.options.fields:
                raise ConfigError(self._describe_unknown(feature))
            self.options.warn(f"{self._describe_unknown(feature)} It is left out.")
            types = schema.types_from_fields(
                f for f in schema.list_fields(types) if f.path != feature.path
            )
        return types

    def _describe_unknown(self, feature: TfdsFeature) -> str:
        others = ",".join(f.field.name for f in self._features if not f.unknown_class)
        return (
            f"the feature {feature.field.name!r} of {self._folder} is a tfds.features."
            f"{feature.unknown_class}, which tfpp cannot read. Without it: --fields {others}."
        )


def _shard_name(info: dict[str, Any], split: dict[str, Any], shard: int) -> str:
    count = len(split["shardLengths"])
    number, total = (str(value).zfill(max(5, len(str(count)))) for value in (shard, count))
    return split.get("filepathTemplate", _USUAL_TEMPLATE).format(
        DATASET=info["name"],
        SPLIT=split["name"],
        FILEFORMAT=info.get("fileFormat") or "tfrecord",
        SHARD_INDEX=number,
        NUM_SHARDS=total,
        SHARD_X_OF_Y=f"{number}-of-{total}",
    )
