"""File names: globs, extensions and shards."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from typing import Any, Union

from tfpp.data.files import systems
from tfpp_registry import ConfigError

STANDARD_STREAM = "-"
PathLike = Union[str, "os.PathLike[str]"]

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=[^/]*$)")
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|zz|zlib|xz|bz2)$")
_EXTENSIONS = re.compile(r"(\.[^./]+)?(\.gz)?$", re.IGNORECASE)


class NoFileError(ConfigError):
    def __init__(self, pattern: str) -> None:
        super().__init__(f"no file matches {pattern}.")
        self.pattern = pattern


def extension(path: str) -> str:
    """Returns "jsonl" for a.jsonl, A.JSONL.GZ or a.jsonl-00000-of-00002.zst."""
    name = _COMPRESSED.sub("", _SHARD.sub("", path).lower())
    return os.path.splitext(name)[1][1:]


def shard_names(path: str, count: int) -> list[str]:
    """Returns out-00000-of-00002.tfrecord and so on for out.tfrecord, or with one shard `path`."""
    stem, extensions = _split(path)
    if count == 1:
        return [path]
    return [f"{stem}-{index:05}-of-{count:05}{extensions}" for index in range(count)]


def existing_shards(path: str) -> list[str]:
    """Returns the files that are shards of `path`, of any count."""
    stem, extensions = _split(path)
    digits = "[0-9]" * 5
    return _glob(f"{glob.escape(stem)}-{digits}-of-{digits}{glob.escape(extensions)}")


def are_all_shards(files: list[str]) -> bool:
    """Whether `files` are the shards of one output, all of them and in order."""
    return files == shard_names(_SHARD.sub("", files[0]), len(files))


def expand_all(patterns: Any) -> list[str]:
    """Expands a pattern or a list of them. "-" stays."""
    patterns = [patterns] if isinstance(patterns, (str, os.PathLike)) else patterns
    if not isinstance(patterns, (list, tuple)) or not patterns:
        raise ConfigError(f"name the files with a path, a glob or a list of these: {patterns!r}.")
    names = map(os.fspath, patterns)
    return [f for name in names for f in ([name] if name == STANDARD_STREAM else expand(name))]


def expand(pattern: str) -> list[str]:
    """Returns the files that a path, a glob or the name of a sharded output stands for."""
    pattern = os.path.expanduser(pattern)
    found = systems.status(pattern)
    if found and found.is_folder:
        example = os.path.join(pattern, "*.jsonl")
        raise ConfigError(f"{pattern} is a folder; name its files with a glob such as {example!r}.")
    if found:
        return [pattern]
    files = _glob(pattern) or existing_shards(pattern)
    if not files:
        raise NoFileError(pattern)
    _check_no_shard_is_missing(files, pattern)
    return files


def _split(path: str) -> tuple[str, str]:
    stem = _EXTENSIONS.sub("", path, count=1)
    return stem, path[len(stem) :]


def _glob(pattern: str) -> list[str]:
    plain = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    folder = plain[: plain.rfind("/") + 1]
    return sorted(set(_matches(folder, pattern[len(folder) :].split("/"))))


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    """As in a shell, `**` stands for any folders, and no wildcard matches a leading dot."""
    first, *rest = parts
    if first == "**":
        yield from _matches(folder, rest or ["*"])
        rest = parts
    elif first in ("", ".", "..") and rest:
        yield from _matches(f"{folder}{first}/", rest)
    for name, is_folder in systems.entries(folder).items():
        is_hidden = name.startswith(".") and not first.startswith(".")
        if fnmatch.fnmatchcase(name, first) and not is_hidden and is_folder == bool(rest):
            yield from _matches(f"{folder}{name}/", rest) if rest else [folder + name]


def _check_no_shard_is_missing(files: list[str], pattern: str) -> None:
    """A pattern may pick some shards on purpose, but must get every one that it would match."""
    present = set(files)
    first_shards = {_SHARD.sub(r"-00000-of-\2", file) for file in files if _SHARD.search(file)}
    for first in sorted(first_shards):
        count = int(_SHARD.findall(first)[0][1])
        for index in range(count):
            shard = _SHARD.sub(rf"-{index:05}-of-\2", first)
            is_wanted = fnmatch.fnmatch(shard, pattern) or _SHARD.sub("", shard) == pattern
            if is_wanted and shard not in present:
                raise ConfigError(f"{pattern} is incomplete: the shard {shard} is missing.")
