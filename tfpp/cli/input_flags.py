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
    from tfpp.data.options import ReadOptions


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "input",
        None,
        "A .txt, .jsonl, .csv, .tsv, .parquet, .tfrecord or .array_record file, a glob, or - for "
        "standard input. Can be repeated.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "format",
        None,
        "txt, jsonl, csv, tsv, parquet, tfrecord or array_record. Default: by the file's name, and "
        "jsonl for standard input.",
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


def read_options(flags: absl_flags.FlagValues, pp: str) -> ReadOptions:
    from tfpp.data.options import OPTION_NAMES, ReadOptions

    keywords = (value for call in parse(pp) for value in call.kwargs.values())
    expected = frozenset({"text", *(value for value in keywords if isinstance(value, str))})
    given = {name: getattr(flags, name) for name in OPTION_NAMES}
    return ReadOptions(**given, expected=expected, warn=terminal.warn)


def open_inputs(flags: absl_flags.FlagValues, pp: str) -> Inputs:
    """Returns the input that the flags name."""
    from tfpp.data.inputs import Inputs
    from tfpp.data.source import Source

    if not flags.input and sys.stdin.isatty():
        raise ConfigError("there is no input. Name a file with --input, or pipe one in.")
    return Inputs(Source(flags.input or ["-"], read_options(flags, pp)))
