"""The formats. Each is one reader, registered as "formats.NAME"."""

from __future__ import annotations

from collections.abc import Sequence

from tfpp.data.files.names import STANDARD_STREAM, extension
from tfpp.data.formats import array_record, jsonl, parquet, tables, text, tfrecord  # noqa: F401
from tfpp.data.formats.base import Reader
from tfpp.data.formats.options import ReadOptions
from tfpp_registry import ConfigError, Registry
from tfpp_registry.errors import did_you_mean
from tfpp_registry.registry import names_under

_PREFIX = "formats."


def readers() -> dict[str, type[Reader]]:
    return {name: Registry.global_registry()[_PREFIX + name] for name in names_under(_PREFIX)}


def readers_of(files: Sequence[str], options: ReadOptions) -> tuple[list[str], list[Reader]]:
    """Returns the name of each file's format, and its reader. Files of one format share one."""
    names, known = _formats_of(files, options.format), readers()
    by_name = {name: known[name](options) for name in dict.fromkeys(names)}
    return names, [by_name[name] for name in names]


def _formats_of(files: Sequence[str], chosen: str | None) -> list[str]:
    """Returns the name of each file's format: the chosen one, or that of its extension."""
    known = readers()
    if chosen is not None and chosen not in known:
        raise ConfigError(
            f"there is no format {chosen!r}.{did_you_mean(chosen, known)} "
            f"The formats: {', '.join(known)}."
        )
    by_extension = {ext: name for name, reader in known.items() for ext in reader.extensions}
    names = []
    for file in files:
        implied = by_extension.get(extension(file))
        name = chosen or ("jsonl" if file == STANDARD_STREAM else implied)
        if name is None:
            raise ConfigError(
                f"the name {file} does not tell its format. Pass --format with one of "
                f"{', '.join(known)}; save a spreadsheet as CSV first."
            )
        names.append(name)
    return names
