"""Decides which files of a folder are its data.

A downloaded data set also holds descriptions, and often several splits or formats. Reading all of
that as one would silently train on the test set, so whatever is ambiguous is an error or a warning.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import re
import urllib.parse
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tfpp.data import formats
from tfpp.data.files import names, shards, systems
from tfpp.data.formats.options import ReadOptions
from tfpp.data.formats.readers.image_folder import list_classes
from tfpp.data.formats.readers.tfds import FEATURES
from tfpp.data.sources.prepared_folder import MANIFEST
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_IMAGES = "image_folder"
_SPLIT = re.compile(r"(?<![a-z])(train|training|test|testing|val|valid|validation|dev)(?![a-z])")
_NOT_DATA = re.compile(
    r"(?i)(.*/)?((readme|licen[cs]e|notice)(\.txt|\.rst)?|dataset_(infos?|dict)\.json"
    r"|.*\.(md|py|ya?ml|idx|ds\.\w+))"
)
# The files that mark a TFDS folder and a prepared folder.
_OTHER_SOURCES = (f"/{FEATURES}", f"/{MANIFEST}")
# The formats whose files are found under the extensions of another format.
_SHARED_EXTENSIONS = {"json": "jsonl", "megatron": "tokens"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER_OR_NULL = re.compile(rf"-?\d{{1,18}}|{_NULL_PARTITION}")


def find_files(
    given: Any, options: ReadOptions, split: str | None
) -> tuple[list[str], ReadOptions]:
    """Expands paths, globs and folders.

    Args:
        given: One of those, or a list of them.
        options: The user's options.
        split: The name of the split to take from each folder, such as "train".

    Returns:
        The files, and the options with the format or the partitions that the folders imply. A
            folder of class folders counts as one file.
    """
    patterns, paths, found_formats = names.as_list(given), [], set()
    for pattern in patterns:
        status = None if pattern == names.STANDARD_STREAM else systems.status(pattern)
        if status and status.is_folder:
            format_, files = _find_in_folder(pattern, options, split)
        elif split is not None:
            raise ConfigError(
                f"only a folder has a split named {split!r}, and {pattern} is none. For a part of "
                "these files, write a slice such as '[:1000]' or '[99%:]'."
            )
        else:
            format_, files = None, [pattern] if status else names.expand_all(pattern)
        paths += files
        found_formats.add(format_)
    names.check_no_repeats(paths)
    if _IMAGES in found_formats and len(found_formats) > 1:
        raise ConfigError("a folder of images cannot be listed with files. Make them two sources.")
    if _IMAGES in found_formats:
        _check_same_classes(paths)
        return paths, dataclasses.replace(options, format=_IMAGES)
    partitions = _find_partitions(patterns, paths)
    implied = formats.extension_formats().get(names.extension(paths[0]))
    if partitions and (options.format or implied) != "parquet":
        keys = sorted({key for columns in partitions.values() for key in columns})
        options.warn(f"the folders' names give {keys}, but only Parquet files get such columns.")
    return paths, dataclasses.replace(options, partitions=partitions)


def _group_by_format(folder: str, files: Iterable[str]) -> dict[Any, list[str]]:
    """Returns the names that may be data by their format, which is None where it is unknown."""
    by_extension, by_format = formats.extension_formats(), collections.defaultdict(list)
    by_extension["json"] = "jsonl"  # The content tells these two apart.
    for name in files:
        if name.endswith(_OTHER_SOURCES):
            inside = os.path.join(folder, os.path.dirname(name))
            raise ConfigError(f"{folder} holds a data set in a folder of its own. Name {inside}.")
        if name.startswith("_delta_log/"):
            raise ConfigError(
                f"{folder} is a Delta table, whose files may hold deleted rows. Export it first."
            )
        if not (_NOT_DATA.fullmatch(name) or name.startswith("_temporary/")):
            kind = _IMAGES if names.is_image(name) else by_extension.get(names.extension(name))
            by_format[kind].append(name)
    return by_format


def _find_in_folder(folder: str, options: ReadOptions, split: str | None) -> tuple[str, list[str]]:
    """Returns the format of a folder's data, and its files."""
    if options.format == _IMAGES:
        return _IMAGES, [_find_image_root(folder, split)]
    inside_folder = names.list_files_under(folder)
    by_format = _group_by_format(folder, inside_folder)
    unknown = by_format.pop(None, [])
    chosen = _SHARED_EXTENSIONS.get(options.format or "", options.format)
    if chosen is None and len(by_format) > 1:
        samples = " and ".join(files[0] for files in by_format.values())
        fixes = " or ".join(f"--format {name}" for name in by_format)
        raise ConfigError(
            f"{folder} holds files of several formats, such as {samples}. Pass {fixes}."
        )
    chosen = chosen or next(iter(by_format), None)
    if chosen == _IMAGES:
        return _IMAGES, [_find_image_root(folder, split)]
    files = by_format.get(chosen)
    if files and unknown:
        options.warn(_describe_left_out(folder, unknown, "format"))
    if not files:
        # No extension stands for the format, so the files must have another one.
        by_format.pop(_IMAGES, None)
        files = unknown or sorted(name for some in by_format.values() for name in some)
    if not files:
        raise ConfigError(f"there are no data files in the folder {folder}.")
    _check_no_tokens_are_missing(folder, inside_folder)
    splits = {name: _split_name(name) for name in files}
    if split is not None or not _is_one_split(folder, files):
        _check_split(folder, set(splits.values()) - {None}, split)
    if split is not None and (unplaced := [name for name in files if splits[name] is None]):
        options.warn(_describe_left_out(folder, unplaced, "split"))
    paths = [os.path.join(folder, name) for name in files if split in (None, splits[name])]
    shards.check_complete(paths, folder, "*")
    return chosen or "", paths


def _describe_left_out(folder: str, files: Sequence[str], unknown: str) -> str:
    return (
        f"{len(files):,} files in {folder} are left out, such as {files[0]}: their names "
        f"tell no {unknown}. To read them too, name the files with a glob."
    )


def _check_no_tokens_are_missing(folder: str, files: Collection[str]) -> None:
    """In a folder of Megatron's files, an index without its tokens shows a broken copy."""
    indexed = {name.removesuffix(".idx") for name in files if name.endswith(".idx")}
    stored = {name.removesuffix(".bin") for name in files if name.endswith(".bin")}
    if indexed & stored and indexed - stored:
        stem = min(indexed - stored)
        raise ConfigError(f"{folder} is incomplete: it has {stem}.idx, but not {stem}.bin.")


def _find_split_word(name: str) -> re.Match[str] | None:
    """A folder named just as a split counts first, and then a word in the innermost name."""
    parts = name.lower().split("/")
    matches = [*map(_SPLIT.fullmatch, parts[:-1]), *map(_SPLIT.search, reversed(parts))]
    return next(filter(None, matches), None)


def _split_name(name: str) -> str | None:
    word = _find_split_word(name)
    return word[1] if word else None


def _is_named_as_split(folder: str) -> bool:
    name = os.path.basename(systems.absolute(folder).rstrip("/"))
    return _SPLIT.fullmatch(name.lower()) is not None


def _is_one_split(folder: str, files: Sequence[str]) -> bool:
    """Whether the folder's own name, such as train/, overrules the words in its files' names.

    It overrules dev_tools.jsonl and unit_test.jsonl. But names that differ only in that word, such
    as imdb_train.csv and imdb_test.csv, are splits even in a project's folder called training/.
    """
    if not _is_named_as_split(folder):
        return False
    splits_by_rest = collections.defaultdict(set)
    for word in filter(None, map(_find_split_word, files)):
        before, after = word.string[: word.start()], word.string[word.end() :]
        # Shard numbers and extensions may differ between the splits.
        splits_by_rest[before, re.split(r"[-_]?[\d.]", after)[0]].add(word[1])
    return all(len(splits) == 1 for splits in splits_by_rest.values())


def _check_split(folder: str, known: Collection[Any], split: str | None) -> None:
    """Fails unless `split` is one of the known ones, or there is no need to choose."""
    if split is None and len(known) > 1:
        raise ConfigError(
            f"{folder} holds the splits {sorted(known)}. Choose one, as in split={min(known)!r}, "
            "or name the files with a glob."
        )
    if split == "all" and split not in known:
        raise ConfigError(
            f"only a TFDS folder has the split 'all', and {folder} is none. To read all of its "
            "splits as one, name the files with a glob, and keep any slice, as in split='[:50%]'."
        )
    if split is not None and split not in known:
        raise ConfigError(
            f"{folder} has no split {split!r}.{did_you_mean(split, known)} The names of its files "
            f"and folders show {sorted(known) or 'none'}; a glob can name any others."
        )


def _find_image_root(folder: str, split: str | None) -> str:
    """Returns the folder that holds the class folders: `folder` itself, or one of its splits."""
    inside = list_classes(folder)
    splits = [name for name in inside if _SPLIT.fullmatch(name.lower())]
    # A class may be called "train", so one such name among many others is no split.
    has_splits = len(splits) == len(inside) or (len(splits) > 1 and len(inside) <= 5)
    root = folder
    if split is not None or (splits and has_splits):
        _check_split(folder, inside if split in inside else splits, split)
        root = os.path.join(folder, split or splits[0])
    if split is not None or _is_named_as_split(root):
        _check_no_class_is_missing(root)
    return root


def _check_no_class_is_missing(split_folder: str) -> None:
    """A split that lacks a class of its siblings would shift the labels of the later classes."""
    parent = os.path.dirname(systems.absolute(split_folder).rstrip("/"))
    classes = set(list_classes(split_folder))
    # The user may be allowed to list only the folder that was named.
    with contextlib.suppress(OSError):
        for name in list_classes(parent):
            sibling = os.path.join(parent, name)
            theirs = set(list_classes(sibling)) if _is_named_as_split(sibling) else set()
            # A split that shares no class, such as test/unlabelled/, has no labels to compare.
            if theirs & classes and theirs - classes:
                raise _different_classes_error(split_folder, sibling, theirs - classes)


def _check_same_classes(folders: Sequence[str]) -> None:
    first = set(list_classes(folders[0]))
    for other in folders[1:]:
        if difference := first ^ set(list_classes(other)):
            raise _different_classes_error(folders[0], other, difference)


def _different_classes_error(one: str, other: str, classes: set[str]) -> ConfigError:
    return ConfigError(
        f"only one of {one} and {other} has the class {min(classes)!r}, so their labels would "
        "differ. Give the other an empty folder of that name."
    )


def _find_partitions(patterns: Sequence[str], paths: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns the columns that folders such as lang=en/ give, below those that were named."""
    # Only the folders below the part that all the patterns spell out count.
    plain = [re.split(r"[*?[{]", pattern, maxsplit=1)[0] for pattern in patterns]
    folders = set(patterns) - set(paths)
    named = [os.path.join(name, "") if name in folders else name for name in plain]
    depth = len(os.path.commonprefix([name.split("/")[:-1] for name in named]))  # noqa: RUF071
    found = {}
    for path in paths:
        pairs = (part.partition("=") for part in path.split("/")[depth:-1])
        if columns := {key: urllib.parse.unquote(value) for key, sign, value in pairs if sign}:
            found[path] = columns
    # A column holds integers only if all of its values are integers.
    text_keys: set[str] = set()
    for columns in found.values():
        text_keys.update(key for key in columns if not _INTEGER_OR_NULL.fullmatch(columns[key]))

    def convert(key: str, value: str) -> Any:
        return None if value == _NULL_PARTITION else value if key in text_keys else int(value)

    return {
        systems.absolute(path): {key: convert(key, value) for key, value in columns.items()}
        for path, columns in found.items()
    }
