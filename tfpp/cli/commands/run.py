"""Preprocesses files, and writes the examples as TFRecord or JSON Lines.

The sources of a mixture are written once each, one after another.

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
    from tfpp.data.schema.fields import Field

POSITIONAL = "input"

_MOST_GROWTH = 20
_NOTABLE_BYTES = 2**24


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_string(
        "output",
        None,
        "A .tfrecord or .jsonl file; add .gz to compress it. Default: JSON Lines on standard "
        "output.",
        short_name="o",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "shards", 1, "Deal the examples to this many files.", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier output.", flag_values=flags)
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.data.schema.columns import columns_of
    from tfpp.data.schema.fields import fields_of
    from tfpp.data.writing.output import OutputFiles
    from tfpp.run.feeding import FedSteps
    from tfpp.run.token_marks import counted, marking_tokens, unmarked, without_marks

    pipeline = pipeline_flags.read(flags)
    path = "-" if flags.output is None else flags.output
    output = OutputFiles(path, shards=flags.shards, overwrite=flags.overwrite)
    parts = []
    for source in input_flags.sources(flags, pipeline):
        plan = input_flags.plan_for(source, pipeline.engine)
        inputs = input_flags.open_inputs(source, plan, pipeline.batch_size)
        output.check_is_not_among([file.path for file in inputs.source.files])
        parts.append((source.name, marking_tokens(plan), inputs))

    started = time.perf_counter()
    examples = tokens = 0
    shares_terminal = output.is_standard_output and sys.stdout.isatty()
    with contextlib.ExitStack() as writing:
        written: list[Field] = []
        for name, plan, inputs in parts:
            with contextlib.ExitStack() as stack:
                results = FedSteps(
                    stack.enter_context(inputs),
                    inputs.spec,
                    plan.steps,
                    batch_size=pipeline.batch_size,
                    seed=pipeline.seed,
                )
                fields = fields_of(without_marks(results.spec))
                if not written:
                    written, write = fields, writing.enter_context(output.writing(fields))
                elif set(fields) != set(written):
                    odd = sorted({field.name for field in set(fields) ^ set(written)})
                    raise ConfigError(
                        f"the sources {parts[0][0]!r} and {name!r} differ in {odd}, and an output "
                        "has one set of features. End the ops with keep(...)."
                    )
                show = stack.enter_context(progress.reading(inputs, visible=not shares_terminal))
                batches = stack.enter_context(contextlib.closing(process.interruptibly(results)))
                growth = _Growth(inputs)
                for batch, marks in map(unmarked, batches):
                    columns = columns_of(batch)
                    growth.check(columns)
                    write(columns)
                    examples += next(iter(columns.values())).size
                    tokens += sum(int(mark.sum()) for mark in counted(marks, plan.known).values())
                    show(examples)
    seconds = time.perf_counter() - started

    files = output.names[0] if flags.shards == 1 else f"{output.names[0]} to {output.names[-1]}"
    terminal.note(
        f"{terminal.count(examples, 'example')}, {terminal.count(tokens, 'token')} in "
        f"{seconds:.1f} s ({examples / seconds:,.0f} examples/s, {tokens / seconds:,.0f} tokens/s)"
        + ("" if output.is_standard_output else f": {files}")
    )


class _Growth:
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
            if size > max(_MOST_GROWTH * read, _NOTABLE_BYTES):
                self._warned = True
                terminal.warn(
                    f"the output already repeats {size / 1e6:,.0f} MB under {name!r}, from "
                    f"{read / 1e6:,.1f} MB of input. If it is not needed in every example, end the "
                    f"ops with drop({name.split('/')[0]!r}) or keep(...)."
                )
