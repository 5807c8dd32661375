"""The flags that name input files and say how to read them."""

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
        "A file such as .txt, .jsonl, .csv, .parquet, .tfrecord or .tar, a folder, a glob, or - "
        "for standard input. Can be repeated. Default: the config's input.data.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "format",
        None,
        "txt, jsonl, json, csv, tsv, parquet, tfrecord, array_record, webdataset, image_folder, "
        "megatron or tokens. Default: by the file's name, and JSON for standard input.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "split",
        None,
        "A part of the examples, such as '[:1000]', or of a folder 'train[:99%]'.",
        flag_values=flags,
    )
    absl_flags.DEFINE_list(
        "fields",
        [],
        "The fields to read, each with a dtype if you wish: text,label:int64,words:string[]. "
        "weight:float32=1 also fills the field's gaps. Default: all.",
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
    absl_flags.DEFINE_string(
        "dtype", None, "The type of the ids in token files, such as uint16.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "eos", None, "The id that ends a document in token files, or False.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "model", None, "The model whose ids token files hold.", flag_values=flags
    )


def read_options(flags: absl_flags.FlagValues, pp: str) -> ReadOptions:
    from tfpp.data.formats.options import ALL_OPTION_NAMES, ReadOptions

    keywords = (value for call in parse(pp) for value in call.kwargs.values())
    expected = frozenset({"text", *(value for value in keywords if isinstance(value, str))})
    given = {name: getattr(flags, name) for name in ALL_OPTION_NAMES}
    if eos := given["eos"]:
        given["eos"] = int(eos) if eos.isdecimal() else eos.lower() != "false" and eos
    return ReadOptions(**given, expected=expected, warn=terminal.warn)


def names_input(flags: absl_flags.FlagValues, pipeline: Pipeline) -> bool:
    return bool(flags.input) or pipeline.data is not None


def sources(
    flags: absl_flags.FlagValues, pipeline: Pipeline, *, takes_pipe: bool = True
) -> list[SourceConfig]:
    """The files that the flags name, or else what is piped in, or else the config's data."""
    from tfpp.data.formats.options import ALL_OPTION_NAMES
    from tfpp.data.loading.config import SourceConfig, read_sources

    if flags.input or pipeline.data is None or (takes_pipe and _is_piped()):
        if not flags.input and sys.stdin.isatty():
            raise ConfigError("there is no input. Name a file with --input, or pipe one in.")
        options = read_options(flags, pipeline.pp)
        return [SourceConfig("", flags.input or ["-"], pipeline.pp, options, split=flags.split)]
    found = []
    for source in read_sources(pipeline.data, pipeline.pp, pipeline.epochs, pipeline.section):
        if source.weights and not any(weight for _, weight in source.weights):
            continue
        unset = [name for name in ALL_OPTION_NAMES if not flags[name].present]
        from_config = {name: getattr(source.options, name) for name in [*unset, "skip_decode"]}
        options = dataclasses.replace(read_options(flags, source.pp), **from_config)
        found.append(
            dataclasses.replace(source, options=options, split=flags.split or source.split)
        )
    return found


def plan_for(source: SourceConfig, engine: str) -> Plan:
    from tfpp.data.sources.opening import known_facts
    from tfpp.plan.build import build_plan

    facts = known_facts(source.files, source.options)
    with temporary_ops(**source.ops):
        return build_plan(source.pp, engine=engine, facts=facts, in_process=True)


def open_inputs(source: SourceConfig, plan: Plan, batch_size: int) -> SequentialInput:
    """Returns the input, whose `with` block adds the file and line to an op's error."""
    from tfpp.data.files.names import NoFileError
    from tfpp.data.loading.sequential import SequentialInput
    from tfpp.data.sources.opening import needs_of, open_source

    try:
        # In order, an index only tells the count that a split needs.
        index = False if source.split is None else source.index
        opened, _ = open_source(
            source.files, source.options, needs_of(plan), split=source.split, index=index
        )
        return SequentialInput(opened, plan, batch_size)
    except NoFileError as error:
        if re.fullmatch(r"\S*[/*]\S*|.*\.\w+", error.pattern):
            raise
        text = shlex.quote(error.pattern)
        raise ConfigError(
            f"{error} If that is the text itself, use `tfpp show --text {text}`, or pipe it in: "
            f"`echo {text} | tfpp run --format txt`."
        ) from None


def announce(source: SourceConfig) -> None:
    """Heads the part of a report that is about one source of a mixture."""
    if source.name:
        terminal.console().print(f"== {terminal.printable(source.name)} ==", style="bold cyan")


def _is_piped() -> bool:
    """Whether standard input has something to read. An idle pipe may stay open for ever."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        is_ready = not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]
        if is_ready and sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            return True
        if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
            terminal.note("Reading the config's data, as the pipe is empty. Name - to wait for it.")
    return False
