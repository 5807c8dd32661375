"""Turns what a user writes for some files into their paths: globs, braces and names of shards.

Globs are matched here and not by a library, so that they mean the same on every file system.
"""

from __future__ import annotations

import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, Callable, Union

from tfpp.data.files import shards, systems
from tfpp_registry import ConfigError

STANDARD_STREAM = "-"
PathLike = Union[str, "os.PathLike[str]"]

IMAGE_EXTENSIONS = ("jpg", "jpeg", "png", "webp", "gif", "bmp", "ppm", "pgm", "tif", "tiff", "avif")

# Works as `systems.entries` does, perhaps with a cache.
_ListFolder = Callable[[str], dict[str, bool]]

_FIVE_DIGITS = "[0-9]" * 5
_MOST_NAMES_IN_BRACES = 10**6
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
# As in train.tfrecord@128 or train@*.tfrecord.
_AT_COUNT = re.compile(r"(.*)@(\d+|\*)(\.[^/@]*)?")
# What Spark and Hadoop leave among the files that they write.
_MARKER_FILE = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)")
# What tfpp adds to the name of each shard that it writes.
_OWN_SHARD_SUFFIX = re.compile(r"-(\d{5})-of-(\d{5})(?=[^/]*$)")
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|zz|zlib|xz|bz2)$")
_EXTENSIONS = re.compile(r"(\.[^./]+)?(\.gz)?$", re.IGNORECASE)


class NoFileError(ConfigError):
    """A path or a glob matches nothing."""

    def __init__(self, pattern: str) -> None:
        super().__init__(f"no file matches {pattern}.")
        self.pattern = pattern


def extension(path: str) -> str:
    """Returns "jsonl" for a.jsonl, A.JSONL.GZ or a.jsonl-00000-of-00002.zst."""
    name = _COMPRESSED.sub("", shards.SHARD_OF_COUNT.sub("", path).lower())
    return os.path.splitext(name)[1][1:]


def is_image(path: str) -> bool:
    """Whether a path has the extension of an image."""
    return path.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def is_hidden(name: str) -> bool:
    """Whether wildcards and folders skip a name, as they do ".git" and "_SUCCESS"."""
    return name.startswith(".") or (name.startswith("_") and bool(_MARKER_FILE.fullmatch(name)))


def list_files_under(folder: str) -> dict[str, int]:
    """Like `systems.sizes_under`, but sorted by path and without hidden files and folders."""
    sizes = systems.sizes_under(folder)
    return {path: sizes[path] for path in sorted(sizes) if not any(map(is_hidden, path.split("/")))}


def shard_names(path: str, count: int) -> list[str]:
    """Returns out-00000-of-00002.tfrecord and so on for out.tfrecord, or with one shard `path`."""
    stem, extensions = _split_extensions(path)
    if count == 1:
        return [path]
    return [f"{stem}-{index:05}-of-{count:05}{extensions}" for index in range(count)]


def existing_shards(path: str) -> list[str]:
    """Returns the files that are shards of `path`, of any count."""
    return _glob(_shards_glob(path), systems.entries)


def are_all_shards(files: list[str]) -> bool:
    """Whether `files` are the shards of one output, all of them and in order."""
    return files == shard_names(_OWN_SHARD_SUFFIX.sub("", files[0]), len(files))


def as_list(patterns: Any) -> list[str]:
    """Takes a path or a list of paths, and returns a list of strings with "~" expanded."""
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
    # Braces may stand for thousands of names in one remote folder, which is listed only once.
    entries = functools.cache(systems.entries)
    files = []
    for name in _expand_braces(pattern):
        folder, base = name[: name.rfind("/") + 1], os.path.basename(name)
        is_plain_file = not glob.has_magic(folder) and entries(folder).get(base) is False
        if is_plain_file:
            files.append(name)
            continue
        for candidate in _candidate_globs(name):
            if matches := _glob(candidate, entries):
                shards.check_complete(matches, pattern, os.path.basename(candidate))
                files += matches
                break
        else:
            if name == pattern:
                raise NoFileError(pattern)
            raise ConfigError(f"{pattern} is incomplete: {name} is missing.")
    return list(dict.fromkeys(files))


def _expand_braces(pattern: str) -> list[str]:
    """Expands {00..12} and {a,b} as a shell does."""
    done, pending = [], [pattern]
    while pending:
        name = pending.pop()
        match = _BRACES.search(name)
        if match is None:
            done.append(name)
            continue
        # A range may be far too long to list in full.
        choices = list(itertools.islice(_brace_choices(match), _MOST_NAMES_IN_BRACES + 1))
        if len(done) + len(pending) + len(choices) > _MOST_NAMES_IN_BRACES:
            raise ConfigError(f"{pattern} stands for over {_MOST_NAMES_IN_BRACES:,} names.")
        before, after = name[: match.start()], name[match.end() :]
        pending += [before + choice + after for choice in reversed(choices)]
    return done


def _brace_choices(braces: re.Match[str]) -> Iterable[str]:
    first, last, listed = braces.groups()
    if listed is not None:
        return listed.split(",")
    is_padded = any(len(bound) > 1 and bound[0] == "0" for bound in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    step = 1 if int(first) <= int(last) else -1
    return (str(number).zfill(width) for number in range(int(first), int(last) + step, step))


def _candidate_globs(name: str) -> Iterator[str]:
    """Yields the globs that a name may stand for: itself, and then its shards."""
    yield name
    if sharded := _AT_COUNT.fullmatch(name):
        start, count, end = sharded.groups("")
        mark = f"-[0-9]*-of-{_FIVE_DIGITS if count == '*' else count.zfill(5)}"
        yield start + mark + end
        yield mark.join(_split_extensions(start + end))
    else:
        yield _shards_glob(name)
        yield f"{glob.escape(name)}-{_FIVE_DIGITS}-of-{_FIVE_DIGITS}"


def _shards_glob(path: str) -> str:
    return f"-{_FIVE_DIGITS}-of-{_FIVE_DIGITS}".join(map(glob.escape, _split_extensions(path)))


def _split_extensions(path: str) -> tuple[str, str]:
    """Divides "a.jsonl.gz" into "a" and ".jsonl.gz"."""
    stem = _EXTENSIONS.sub("", path, count=1)
    return stem, path[len(stem) :]


def _glob(pattern: str, entries: _ListFolder) -> list[str]:
    plain = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    folder = plain[: plain.rfind("/") + 1]
    matches = _walk(folder, tuple(pattern[len(folder) :].split("/")), entries, set())
    return sorted(matches)


def _walk(
    folder: str, parts: tuple[str, ...], entries: _ListFolder, seen: set[Any]
) -> Iterator[str]:
    """Yields the files below `folder` that match `parts`, which are a glob split at its slashes.

    As in a shell, `**` stands for any depth of folders, and no wildcard matches a hidden name.
    """
    # A link, or a second `**`, may lead to the same folder again.
    visit = folder if systems.is_remote(folder) else os.path.realpath(folder), parts
    if visit in seen:
        return
    seen.add(visit)
    first, rest = parts[0], parts[1:]
    if first == "**":
        yield from _walk(folder, rest or ("*",), entries, seen)
        rest = parts
    elif first in ("", ".", "..") and rest:
        yield from _walk(f"{folder}{first}/", rest, entries, seen)
    names = [
        name
        for name, is_folder in entries(folder).items()
        if is_folder == bool(rest) and fnmatch.fnmatchcase(name, first)
        if not is_hidden(name) or first[:1] == name[:1]
    ]
    if not rest:
        yield from (folder + name for name in names)
        return
    # Links come last, so that a folder is found under its own name if it can be.
    for name in sorted(names, key=lambda name: os.path.islink(folder + name)):
        yield from _walk(f"{folder}{name}/", rest, entries, seen)
