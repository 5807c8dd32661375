"""The flags that name input files and say how to read them."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from tfpp.cli import terminal
from tfpp_registry import ConfigError
from tfpp_registry.language import parse

if TYPE_CHECKING:
    from tfpp.data.inputs import Inputs


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "input",
        None,
        "A .txt, .jsonl, .csv, .tsv or .tfrecord file, gzipped or not, a glob, or - for standard "
        "input. Can be repeated.",
        flag_values=flags,
    )
    absl_flags.DEFINE_enum(
        "format",
        None,
        ["txt", "jsonl", "csv", "tsv", "tfrecord"],
        "The input's format. Default: by its name, and jsonl for standard input.",
        flag_values=flags,
    )
    absl_flags.DEFINE_list(
        "fields",
        [],
        "The fields to read, each with a dtype if you wish: text,label:int64,words:string[]. "
        "Default: all.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string("encoding", "utf-8", "The encoding of text files.", flag_values=flags)
    absl_flags.DEFINE_string(
        "delimiter",
        None,
        "The character between a table's cells, or 'tab'. Default: found from its first rows.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "header_line",
        None,
        "The line on which a table starts. Default: the first, or the first below a title.",
        lower_bound=1,
        flag_values=flags,
    )
    absl_flags.DEFINE_list(
        "columns", [], "The names of the columns of a table that has no header.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "quotes",
        None,
        "Double quotes enclose a table's cells. With --noquotes they are ordinary text.",
        flag_values=flags,
    )


def open_inputs(flags: absl_flags.FlagValues, pp: str) -> Inputs:
    """Returns the input that the flags name, to be entered with `with`."""
    from tfpp.data.inputs import Inputs, ReadOptions
    from tfpp.data.schema import parse_fields
    from tfpp.data.tables import TableOptions

    if not flags.input and sys.stdin.isatty():
        raise ConfigError("there is no input. Name a file with --input, or pipe one in.")
    delimiter = "\t" if flags.delimiter in ("tab", "\\t") else flags.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"--delimiter must be one character or 'tab', not {delimiter!r}.")
    table = TableOptions(delimiter, flags.quotes, flags.header_line, tuple(flags.columns))
    keywords = (value for call in parse(pp) for value in call.kwargs.values())
    expected = frozenset({"text", *(value for value in keywords if isinstance(value, str))})
    options = ReadOptions(flags.format, flags.encoding, parse_fields(flags.fields), table, expected)
    return Inputs(flags.input or ["-"], options, terminal.warn)
