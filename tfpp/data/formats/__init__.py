"""Reads each file format, and chooses the format of a file.

    base           what a format is: a `Reader` that cuts a file into `Block`s. Start here.
    options        what a user may say about how to read files
    wrong_format   tells from a file's content that it has another format than its name says
    readers/       one reader for each format, registered as "formats.NAME"
    helpers/       the parsing and encoding that readers and writers build on

`tfpp.formats` exports the names that a user's own reader needs.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.data import workers
from tfpp.data.files.file import File
from tfpp.data.files.names import STANDARD_STREAM, extension
from tfpp.data.formats import readers, wrong_format  # noqa: F401
from tfpp.data.formats.base import Reader
from tfpp.data.formats.options import ReadOptions
from tfpp_registry import ConfigError, Registry
from tfpp_registry.errors import did_you_mean
from tfpp_registry.registry import names_under

_PREFIX = "formats."


def extension_formats() -> dict[str, str]:
    """Returns the name of the format that each known extension stands for."""
    return {ext: name for name, reader in _reader_classes().items() for ext in reader.extensions}


def file_class(options: ReadOptions) -> type[File]:
    """Returns the class that opens the paths of a source."""
    return _reader_classes().get(options.format or "", Reader).file_class


def make_readers(files: Sequence[File], options: ReadOptions) -> tuple[list[str], list[Reader]]:
    """Returns the name of each file's format, and its reader. Files of one format share one."""
    classes, by_extension = _reader_classes(), extension_formats()
    if options.format is not None and options.format not in classes:
        raise ConfigError(
            f"there is no format {options.format!r}.{did_you_mean(options.format, classes)} "
            f"The formats: {', '.join(classes)}."
        )

    def choose_format(file: File) -> str:
        implied = "json" if file.path == STANDARD_STREAM else by_extension.get(extension(file.path))
        name = options.format or implied
        if name is None:
            advice = wrong_format.find_mismatch(file, None, options.encoding)
            choose = f". Pass --format with one of {', '.join(classes)}."
            fix = f", but {advice}" if advice else choose
            raise ConfigError(f"the name {file.path} does not tell its format{fix}")
        # Both an array and JSON Lines are published as .json.
        if name == "json":
            text = file.first_content().decode(options.encoding, "ignore")
            return "json" if text.lstrip("\ufeff \t\r\n").startswith("[") else "jsonl"
        return name

    is_remote = any(file.is_remote for file in files)
    names = workers.readers.map(choose_format, files) if is_remote else [*map(choose_format, files)]
    by_name = {}
    for file, name in zip(files, names):
        if name not in by_name:
            wrong_format.check_format(file, name, options)
            by_name[name] = classes[name](options)
    return names, [by_name[name] for name in names]


def _reader_classes() -> dict[str, type[Reader]]:
    return {name: Registry.global_registry()[_PREFIX + name] for name in names_under(_PREFIX)}
