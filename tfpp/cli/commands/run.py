"""Preprocesses files, and writes the examples as TFRecord or JSON Lines.

Examples:
  tfpp run --pp "bert_tokenize('vocab.txt')|pad(128)" in.jsonl --output out.tfrecord
  tfpp run --config configs/bert_mlm.py:seq_len=256 --input 'data/*.jsonl.gz'
"""

from __future__ import annotations

import contextlib
import sys
import time
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from tfpp.cli import input_flags, pipeline_flags, process, progress, terminal

if TYPE_CHECKING:
    from tfpp.data.inputs import Inputs
    from tfpp.run.feeding import Fed
    from tfpp.run.steps import Step

POSITIONAL = "input"


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_string(
        "output",
        None,
        "A .tfrecord or .jsonl file; add .gz to compress it. Default: JSON Lines on standard "
        "output.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "shards", 1, "Deal the examples to this many files.", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier output.", flag_values=flags)
    absl_flags.DEFINE_string(
        "service",
        None,
        "Run the ops on the workers of the tf.data service at HOST:PORT.",
        flag_values=flags,
    )
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.cli.tokens import count_tokens
    from tfpp.data.columns import columns_of, fields_of
    from tfpp.data.output import Output
    from tfpp.ops.context import Build
    from tfpp.run.steps import build_steps

    pipeline = pipeline_flags.read(flags)
    path = "-" if flags.output is None else flags.output
    output = Output(path, shards=flags.shards, overwrite=flags.overwrite)
    inputs = input_flags.open_inputs(flags, pipeline.pp)
    build = Build(engine=pipeline.engine)
    steps = build_steps(pipeline.pp, build)

    started = time.perf_counter()
    examples = tokens = 0
    with contextlib.ExitStack() as stack:
        results = _results(stack.enter_context(inputs), steps, pipeline, flags.service)
        write = stack.enter_context(output.writing(fields_of(results.spec)))
        shares_terminal = output.is_standard_output and sys.stdout.isatty()
        show_progress = stack.enter_context(progress.reading(inputs, visible=not shares_terminal))
        batches = stack.enter_context(contextlib.closing(process.interruptibly(results)))
        for columns in map(columns_of, batches):
            write(columns)
            examples += next(iter(columns.values())).size
            tokens += count_tokens(columns, build.token_keys)
            show_progress(examples)
    seconds = time.perf_counter() - started

    files = output.names[0] if flags.shards == 1 else f"{output.names[0]} to {output.names[-1]}"
    terminal.note(
        f"{terminal.count(examples, 'example')}, {terminal.count(tokens, 'token')} in "
        f"{seconds:.1f} s ({examples / seconds:,.0f} examples/s, {tokens / seconds:,.0f} tokens/s)"
        + ("" if output.is_standard_output else f": {files}")
    )


def _results(
    inputs: Inputs, steps: list[Step], pipeline: pipeline_flags.Pipeline, address: str | None
) -> Fed:
    from tfpp.run import service
    from tfpp.run.feeding import Fed

    source: Inputs | service.Remote = inputs
    if address is not None:
        remote_steps, steps = service.split(steps)
        source = service.Remote(
            inputs,
            inputs.spec,
            remote_steps,
            address,
            engine=pipeline.engine,
            seed=pipeline.seed,
            warn=terminal.warn,
        )
    return Fed(source, source.spec, steps, batch_size=pipeline.batch_size, seed=pipeline.seed)
