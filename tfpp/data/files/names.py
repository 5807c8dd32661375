"""File names: globs, braces, extensions and shards."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, Callable, Union

from tfpp.data.files import shards, systems
from tfpp_registry import ConfigError

STANDARD_STREAM = "-"
PathLike = Union[str, "os.PathLike[str]"]

IMAGE_EXTENSIONS = ("jpg", "jpeg", "png", "webp", "gif", "bmp", "ppm", "pgm", "tif", "tiff", "avif")

_Entries = Callable[[str], dict[str, bool]]

_DIGITS = "[0-9]" * 5
_MOST_NAMES_IN_BRACES = 10**6
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_SHARD_COUNT = re.compile(r"(.*)@(\d+|\*)(\.[^/@]*)?")
# What Spark and Hadoop leave among the files that they write.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)")
# As tfpp names the shards that it writes.
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=[^/]*$)")
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|zz|zlib|xz|bz2)$")
_EXTENSIONS = re.compile(r"(\.[^./]+)?(\.gz)?$", re.IGNORECASE)


class NoFileError(ConfigError):
    def __init__(self, pattern: str) -> None:
        super().__init__(f"no file matches {pattern}.")
        self.pattern = pattern


def extension(path: str) -> str:
    """Returns "jsonl" for a.jsonl, A.JSONL.GZ or a.jsonl-00000-of-00002.zst."""
    name = _COMPRESSED.sub("", shards.COUNTED.sub("", path).lower())
    return os.path.splitext(name)[1][1:]


def is_image(path: str) -> bool:
    return path.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def is_hidden(name: str) -> bool:
    """Whether wildcards and folders pass over a name."""
    return name.startswith(".") or (name.startswith("_") and bool(_MARKER.fullmatch(name)))


def files_under(folder: str) -> dict[str, int]:
    """Returns the size of each file at any depth, by its path from the folder, in order."""
    sizes = systems.sizes_under(folder)
    return {path: sizes[path] for path in sorted(sizes) if not any(map(is_hidden, path.split("/")))}


def shard_names(path: str, count: int) -> list[str]:
    """Returns out-00000-of-00002.tfrecord and so on for out.tfrecord, or with one shard `path`."""
    stem, extensions = _split(path)
    if count == 1:
        return [path]
    return [f"{stem}-{index:05}-of-{count:05}{extensions}" for index in range(count)]


def existing_shards(path: str) -> list[str]:
    """Returns the files that are shards of `path`, of any count."""
    return _glob(_shards_glob(path), systems.entries)


def are_all_shards(files: list[str]) -> bool:
    """Whether `files` are the shards of one output, all of them and in order."""
    return files == shard_names(_SHARD.sub("", files[0]), len(files))


def as_list(patterns: Any) -> list[str]:
    """Returns a name, or each of a list of names, as a string."""
    listed = patterns if isinstance(patterns, (list, tuple)) else [patterns]
    if not listed or not all(isinstance(name, (str, os.PathLike)) for name in listed):
        raise ConfigError(f"name the files with a path, a glob or a list of these: {patterns!r}.")
    return [os.path.expanduser(name) for name in listed]


def expand_all(patterns: Any) -> list[str]:
    """Returns the files that a pattern, or a list of patterns, stands for. "-" is kept as it is."""
    files = []
    for pattern in as_list(patterns):
        files += [pattern] if pattern == STANDARD_STREAM else expand(pattern)
    check_no_repeats(files)
    return files


def check_no_repeats(paths: Iterable[str]) -> None:
    """Fails if two paths name one file or folder, whose examples would silently come twice."""
    # Links to folders are followed, but not those to files: Hugging Face's cache links different
    # shards to one file if their contents are equal.
    real_folder = functools.cache(os.path.realpath)
    seen = set()
    for path in paths:
        folder, name = os.path.split(systems.absolute(path).rstrip("/"))
        identity = (folder if systems.is_remote(path) else real_folder(folder), name)
        if identity in seen:
            raise ConfigError(
                f"the list of files names {path} twice. Name it once. To see its examples more "
                "often, make it a source with its own `weight`, or raise `epochs`."
            )
        seen.add(identity)


def expand(pattern: str) -> list[str]:
    """Returns the files that a path, a glob, braces or the name of some shards stands for."""
    found = systems.status(pattern)
    if found and found.is_folder:
        example = os.path.join(pattern, "*.tfrecord")
        raise ConfigError(f"{pattern} is a folder; name its files with a glob such as {example!r}.")
    if found:
        return [pattern]
    # Braces may stand for thousands of names in one remote folder.
    entries = functools.cache(systems.entries)
    files = []
    for name in _without_braces(pattern):
        folder, base = name[: name.rfind("/") + 1], os.path.basename(name)
        if not glob.has_magic(folder) and entries(folder).get(base) is False:
            files.append(name)
            continue
        matches = ((one, _glob(one, entries)) for one in _spellings(name))
        spelling, found_files = next((pair for pair in matches if pair[1]), (name, []))
        if not found_files:
            if name == pattern:
                raise NoFileError(pattern)
            raise ConfigError(f"{pattern} is incomplete: {name} is missing.")
        shards.check_complete(found_files, pattern, os.path.basename(spelling))
        files += found_files
    return list(dict.fromkeys(files))


def _without_braces(pattern: str) -> list[str]:
    """Expands {00..12} and {a,b} as a shell does."""
    done, pending = [], [pattern]
    while pending:
        name = pending.pop()
        match = _BRACES.search(name)
        if match is None:
            done.append(name)
            continue
        first, last, listed = match.groups()
        parts: Any = listed and listed.split(",")
        if listed is None:
            step = 1 if int(first) <= int(last) else -1
            parts = range(int(first), int(last) + step, step)
            is_padded = any(len(bound) > 1 and bound[0] == "0" for bound in (first, last))
        if (
            len(done) + len(pending) + len(parts[: _MOST_NAMES_IN_BRACES + 1])
            > _MOST_NAMES_IN_BRACES
        ):
            raise ConfigError(f"{pattern} stands for over {_MOST_NAMES_IN_BRACES:,} names.")
        width = max(len(first), len(last)) if listed is None and is_padded else 0
        before, after = name[: match.start()], name[match.end() :]
        pending += [before + str(part).zfill(width) + after for part in reversed(parts)]
    return done


def _spellings(name: str) -> Iterator[str]:
    """Yields the globs that a name may stand for: itself, and then its shards."""
    yield name
    if sharded := _SHARD_COUNT.fullmatch(name):
        start, count, end = sharded.groups("")
        mark = f"-[0-9]*-of-{_DIGITS if count == '*' else count.zfill(5)}"
        yield start + mark + end
        yield mark.join(_split(start + end))
    else:
        yield _shards_glob(name)
        yield f"{glob.escape(name)}-{_DIGITS}-of-{_DIGITS}"


def _shards_glob(path: str) -> str:
    return f"-{_DIGITS}-of-{_DIGITS}".join(map(glob.escape, _split(path)))


def _split(path: str) -> tuple[str, str]:
    stem = _EXTENSIONS.sub("", path, count=1)
    return stem, path[len(stem) :]


def _glob(pattern: str, entries: _Entries) -> list[str]:
    plain = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    folder = plain[: plain.rfind("/") + 1]
    matches = _matches(folder, tuple(pattern[len(folder) :].split("/")), entries, set())
    return sorted(matches)


def _matches(
    folder: str, parts: tuple[str, ...], entries: _Entries, seen: set[Any]
) -> Iterator[str]:
    """As in a shell, `**` stands for any folders, and no wildcard matches a leading dot."""
    # A link, or a second `**`, leads to the same folder again.
    visit = folder if systems.is_remote(folder) else os.path.realpath(folder), parts
    if visit in seen:
        return
    seen.add(visit)
    first, rest = parts[0], parts[1:]
    if first == "**":
        yield from _matches(folder, rest or ("*",), entries, seen)
        rest = parts
    elif first in ("", ".", "..") and rest:
        yield from _matches(f"{folder}{first}/", rest, entries, seen)
    names = [
        name
        for name, is_folder in entries(folder).items()
        if is_folder == bool(rest) and fnmatch.fnmatchcase(name, first)
        if not is_hidden(name) or first[:1] == name[:1]
    ]
    if not rest:
        yield from (folder + name for name in names)
        return
    for name in sorted(names, key=lambda name: os.path.islink(folder + name)):
        yield from _matches(f"{folder}{name}/", rest, entries, seen)
