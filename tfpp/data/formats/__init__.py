"""The formats. Each is one reader, registered as "formats.NAME"."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.data import workers
from tfpp.data.files.file import File
from tfpp.data.files.names import STANDARD_STREAM, extension
from tfpp.data.formats import (  # noqa: F401
    advice,
    array_record,
    csv_tsv,
    image_folder,
    json_array,
    jsonl,
    parquet,
    text,
    tfds,
    tfrecord,
    webdataset,
)
from tfpp.data.formats.base import Reader
from tfpp.data.formats.options import ReadOptions
from tfpp.data.formats.tokens import readers as _token_readers  # noqa: F401
from tfpp_registry import ConfigError, Registry
from tfpp_registry.errors import did_you_mean
from tfpp_registry.registry import names_under

_PREFIX = "formats."


def readers() -> dict[str, type[Reader]]:
    return {name: Registry.global_registry()[_PREFIX + name] for name in names_under(_PREFIX)}


def by_extension() -> dict[str, str]:
    return {ext: name for name, reader in readers().items() for ext in reader.extensions}


def readers_of(files: Sequence[File], options: ReadOptions) -> tuple[list[str], list[Reader]]:
    """Returns the name of each file's format, and its reader. Files of one format share one."""
    known, chosen = readers(), options.format
    if chosen is not None and chosen not in known:
        raise ConfigError(
            f"there is no format {chosen!r}.{did_you_mean(chosen, known)} "
            f"The formats: {', '.join(known)}."
        )
    implied_by = by_extension()

    def format_of(file: File) -> str:
        implied = "json" if file.path == STANDARD_STREAM else implied_by.get(extension(file.path))
        name = chosen or implied
        if name is None:
            found = advice.mismatch(file, None, options.encoding)
            fix = f", but {found}" if found else f". Pass --format with one of {', '.join(known)}."
            raise ConfigError(f"the name {file.path} does not tell its format{fix}")
        # Both an array and JSON Lines are published as .json.
        if name == "json":
            text = file.first_content().decode(options.encoding, "ignore")
            return "json" if text.lstrip("\ufeff \t\r\n").startswith("[") else "jsonl"
        return name

    is_remote = any(file.is_remote for file in files)
    names = workers.readers.map(format_of, files) if is_remote else list(map(format_of, files))
    for name in dict.fromkeys(names):
        check_format(files[names.index(name)], name, options)
    by_name = {name: known[name](options) for name in dict.fromkeys(names)}
    return names, [by_name[name] for name in names]


def check_format(file: File, name: str, options: ReadOptions) -> None:
    """Fails, with advice, if a file is plainly in another format."""
    # A table without a header may start with any text.
    is_free = options.columns and name in ("csv", "tsv")
    if found := advice.mismatch(file, "txt" if is_free else name, options.encoding):
        raise ConfigError(f"{file.label} cannot be read as {name}: {found}")


def file_class(options: ReadOptions) -> type[File]:
    return readers().get(options.format or "", Reader)._file_class
