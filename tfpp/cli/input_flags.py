"""The flags that name input files and say how to read them, and the opening of those files."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import select
import shlex
import stat
import sys
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from tfpp.cli import terminal
from tfpp_registry import ConfigError
from tfpp_registry.language import parse
from tfpp_registry.registry import temporary_ops

if TYPE_CHECKING:
    from tfpp.cli.pipeline_flags import Pipeline
    from tfpp.data.formats.options import ReadOptions
    from tfpp.data.loading.config import SourceConfig
    from tfpp.data.loading.sequential import SequentialInput
    from tfpp.plan.plan import Plan


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "input",
        None,
        "A file, a folder, a glob, or - for standard input. Can be repeated, or given without the "
        "flag. Default: what is piped in, or else the config's input.data.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "format",
        None,
        "The input's format: txt, jsonl, json, csv, tsv, parquet, tfrecord, array_record, "
        "webdataset, image_folder, megatron or tokens. Default: what the file's extension says, "
        "and JSON for standard input.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "split",
        None,
        "Read only a slice of the examples, such as '[:1000]', or a split of a dataset's folder, "
        "such as 'train[:99%]'.",
        flag_values=flags,
    )
    absl_flags.DEFINE_list(
        "fields",
        [],
        "The fields to read, each with an optional type, as in text,label:int64,words:string[]. "
        "Write weight:float32=1 to use 1 where that field is missing. Default: all fields.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string("encoding", "utf-8", "The encoding of text files.", flag_values=flags)
    absl_flags.DEFINE_string(
        "delimiter",
        None,
        "The character between the cells of a CSV file, or 'tab'. Default: found from the "
        "file's first rows.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "header_line",
        None,
        "The line of a CSV file that holds its header, counted from 1. Default: the first line, "
        "or the first below a title.",
        lower_bound=1,
        flag_values=flags,
    )
    absl_flags.DEFINE_list(
        "columns", [], "The column names of a CSV file that has no header.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "quotes",
        None,
        "Double quotes enclose the cells of a CSV file. With --noquotes they are ordinary text.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "dtype", None, "The type of the ids in token files, such as uint16.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "eos",
        None,
        "The id that ends each document in token files, or False if none does.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "model", None, "The model whose tokenizer wrote the token files.", flag_values=flags
    )


def _read_options(flags: absl_flags.FlagValues, pp: str) -> ReadOptions:
    from tfpp.data.formats.options import ALL_OPTION_NAMES, ReadOptions

    # A string such as inkey="body" may name a column, which helps to find the header of a table.
    keywords = (value for call in parse(pp) for value in call.kwargs.values())
    expected = frozenset({"text", *(value for value in keywords if isinstance(value, str))})
    given = {name: getattr(flags, name) for name in ALL_OPTION_NAMES}
    eos = flags.eos or ""
    if eos.isdecimal():
        given["eos"] = int(eos)
    elif eos.lower() == "false":
        given["eos"] = False
    return ReadOptions(**given, expected=expected, warn=terminal.warn)


def has_named_input(flags: absl_flags.FlagValues, pipeline: Pipeline) -> bool:
    return bool(flags.input) or pipeline.data is not None


def choose_sources(
    flags: absl_flags.FlagValues, pipeline: Pipeline, *, takes_pipe: bool = True
) -> list[SourceConfig]:
    """Returns the files that the flags name, or else what is piped in, or else the config's data.

    A flag such as --format overrides that option in each source of the config. Sources whose
    weight is always 0 are left out.
    """
    from tfpp.data.formats.options import ALL_OPTION_NAMES
    from tfpp.data.loading.config import SourceConfig, read_sources

    if flags.input or pipeline.data is None or (takes_pipe and _is_piped()):
        if not flags.input and sys.stdin.isatty():
            raise ConfigError("there is no input. Name a file with --input, or pipe one in.")
        options = _read_options(flags, pipeline.pp)
        return [SourceConfig("", flags.input or ["-"], pipeline.pp, options, split=flags.split)]
    sources = []
    for source in read_sources(pipeline.data, pipeline.pp, pipeline.epochs, pipeline.section):
        if source.weights and not any(weight for _, weight in source.weights):
            continue
        unset = [name for name in ALL_OPTION_NAMES if not flags[name].present]
        from_config = {name: getattr(source.options, name) for name in [*unset, "skip_decode"]}
        options = dataclasses.replace(_read_options(flags, source.pp), **from_config)
        sources.append(
            dataclasses.replace(source, options=options, split=flags.split or source.split)
        )
    return sources


def build_source_plan(source: SourceConfig, engine: str) -> Plan:
    """Builds the ops of a source, with what its files say about their tokens."""
    from tfpp.data.sources.opening import known_facts
    from tfpp.plan.build import build_plan

    facts = known_facts(source.files, source.options)
    with temporary_ops(**source.ops):
        return build_plan(source.pp, engine=engine, facts=facts, in_process=True)


def open_input(source: SourceConfig, plan: Plan, batch_size: int) -> SequentialInput:
    """Opens a source to read in order. Inside `with`, an op's error gains its file and line."""
    from tfpp.data.files.names import NoFileError
    from tfpp.data.loading.sequential import SequentialInput
    from tfpp.data.sources.opening import find_wanted_fields, open_source

    try:
        # Reading in order needs no index, except for the count of examples that a split is of.
        index = False if source.split is None else source.index
        opened, _ = open_source(
            source.files, source.options, find_wanted_fields(plan), split=source.split, index=index
        )
        return SequentialInput(opened, plan, batch_size)
    except NoFileError as error:
        looks_like_path = re.fullmatch(r"\S*[/*]\S*|.*\.\w+", error.pattern)
        if looks_like_path:
            raise
        text = shlex.quote(error.pattern)
        raise ConfigError(
            f"{error} If that is the text itself, use `tfpp show --text {text}`, or pipe it in: "
            f"`echo {text} | tfpp run --format txt`."
        ) from None


def print_heading(source: SourceConfig) -> None:
    """Prints the name of a source above its part of a report, if it belongs to a mixture."""
    if source.name:
        terminal.console().print(f"== {terminal.escape(source.name)} ==", style="bold cyan")


def _is_piped() -> bool:
    """Whether standard input has data now. It does not wait, since a pipe may stay idle."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        is_ready = not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]
        if is_ready and sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            return True
        if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
            terminal.note("Reading the config's data, as the pipe is empty. Name - to wait for it.")
    return False
