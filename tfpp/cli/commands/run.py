"""Preprocesses files, and writes the examples as TFRecord or JSON Lines.

Every example is read once, in order. The sources of a mixture are written one after another, and
their weights are not applied. For a job that must survive a restart, use `tfpp prepare`.

Examples:
  tfpp run --pp "bert_tokenize('vocab.txt')|pad(128)" in.jsonl --output out.tfrecord
  tfpp run --config configs/bert_mlm.py:seq_len=256 --input 'data/*.jsonl.gz'
"""

from __future__ import annotations

import collections
import contextlib
import sys
import time
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from tfpp.cli import input_flags, pipeline_flags, process, progress, terminal
from tfpp_registry import ConfigError

if TYPE_CHECKING:
    from tfpp.data.loading.sequential import SequentialInput
    from tfpp.data.schema.columns import Columns
    from tfpp.data.writing.output import OutputFiles
    from tfpp.plan.plan import Plan

POSITIONAL = "input"

# A string feature is warned of once it is this many times the input's size, and also this large.
_MAX_GROWTH = 20
_MIN_BYTES_TO_WARN = 2**24


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_string(
        "output",
        None,
        "The .tfrecord or .jsonl file to write. Add .gz to compress it. Default: JSON Lines on "
        "standard output.",
        short_name="o",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "shards",
        1,
        "Write this many files, which get the examples in turn.",
        lower_bound=1,
        flag_values=flags,
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier output.", flag_values=flags)
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.data.writing.output import OutputFiles

    pipeline = pipeline_flags.read(flags)
    path = "-" if flags.output is None else flags.output
    output = OutputFiles(path, shards=flags.shards, overwrite=flags.overwrite)
    # Every source is opened first, so that a mistake in any is found before the work starts.
    sources = []
    for source in input_flags.choose_sources(flags, pipeline):
        plan = input_flags.build_source_plan(source, pipeline.engine)
        inputs = input_flags.open_input(source, plan, pipeline.batch_size)
        output.check_is_not_among([file.path for file in inputs.source.files])
        sources.append((source.name, plan, inputs))

    started = time.perf_counter()
    examples, tokens = _write_sources(sources, output, pipeline)
    seconds = time.perf_counter() - started

    files = output.names[0] if flags.shards == 1 else f"{output.names[0]} to {output.names[-1]}"
    terminal.note(
        f"{terminal.format_count(examples, 'example')}, {terminal.format_count(tokens, 'token')} "
        f"in {seconds:.1f} s ({examples / seconds:,.0f} examples/s, "
        f"{tokens / seconds:,.0f} tokens/s)" + ("" if output.is_standard_output else f": {files}")
    )


def _write_sources(
    sources: list[tuple[str, Plan, SequentialInput]],
    output: OutputFiles,
    pipeline: pipeline_flags.Pipeline,
) -> tuple[int, int]:
    """Runs each source into the output, and returns the number of examples and of tokens."""
    from tfpp.data.schema.columns import to_columns
    from tfpp.data.schema.fields import fields_from_spec
    from tfpp.run.python_batches import BatchRunner
    from tfpp.run.token_marks import add_marking_step, drop_marks, select_countable, split_off_marks

    examples = tokens = 0
    has_bar = not (output.is_standard_output and sys.stdout.isatty())
    first_fields = None
    with contextlib.ExitStack() as open_output:
        for name, plan, inputs in sources:
            with inputs, progress.track_examples(inputs, visible=has_bar) as show_progress:
                steps = add_marking_step(plan).steps
                results = BatchRunner(
                    inputs, inputs.spec, steps, batch_size=pipeline.batch_size, seed=pipeline.seed
                )
                fields = fields_from_spec(drop_marks(results.spec))
                if first_fields is None:
                    first_fields, write = fields, open_output.enter_context(output.writing(fields))
                if differing := sorted({field.name for field in set(fields) ^ set(first_fields)}):
                    raise ConfigError(
                        f"the sources {sources[0][0]!r} and {name!r} differ in {differing}, and an "
                        "output has one set of features. End the ops with keep(...)."
                    )
                growth = _GrowthWarning(inputs)
                with contextlib.closing(process.iterate_interruptibly(results)) as batches:
                    for batch, is_token in map(split_off_marks, batches):
                        columns = to_columns(batch)
                        growth.check(columns)
                        write(columns)
                        examples += next(iter(columns.values())).size
                        tokens += sum(
                            int(m.sum()) for m in select_countable(is_token, plan.known).values()
                        )
                        show_progress(examples)
    return examples, tokens


class _GrowthWarning:
    """Warns once when an op such as `windows` makes the output repeat the input's text."""

    def __init__(self, inputs: SequentialInput) -> None:
        self._inputs = inputs
        self._written: collections.Counter[str] = collections.Counter()
        self._warned = False

    def check(self, columns: Columns) -> None:
        if self._warned:
            return
        for path, column in columns.items():
            if column.values.dtype == object:
                self._written["/".join(path)] += sum(map(len, column.values))
        read = self._inputs.content_bytes
        for name, size in self._written.most_common(1):
            if size > max(_MAX_GROWTH * read, _MIN_BYTES_TO_WARN):
                self._warned = True
                terminal.warn(
                    f"the output already repeats {size / 1e6:,.0f} MB under {name!r}, from "
                    f"{read / 1e6:,.1f} MB of input. If it is not needed in every example, end the "
                    f"ops with drop({name.split('/')[0]!r}) or keep(...)."
                )
