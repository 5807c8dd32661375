"""Prints the features after each op: their shapes, dtypes and values, with tokens above their ids.

Use it to see what a config string does to your data. With -o it also saves a picture of each
example's images after each op.

Examples:
  tfpp show --pp "bert_tokenize('vocab.txt')|add_cls|pad(16)" --text "Hello!"
  tfpp show --config configs/bert_mlm.py --input data.jsonl --examples 3
  tfpp show --config configs/lit.py --examples 4 -o grid.png
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from absl import flags as absl_flags
from rich.console import Console
from rich.text import Text

from tfpp.cli import input_flags, pipeline_flags, plots, terminal
from tfpp_registry import ConfigError

if TYPE_CHECKING:
    from tfpp.cli.image_grid import Panel
    from tfpp.data.loading.sequential import SequentialInput
    from tfpp.graph.tensors import Features
    from tfpp.plan.plan import Plan

POSITIONAL = "input"

# One example as it is printed. For each feature, it has the text of its type, and its cells.
_View = dict[str, tuple[str, Any]]


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_multi_string(
        "text", None, "A text to use in place of --input. Can be repeated.", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "examples", 1, "How many examples to take from the input.", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "limit", 64, "How many items of a sequence to show.", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_string(
        "output",
        None,
        "Also draw the images, and save them to this .png, .svg or .pdf file.",
        short_name="o",
        flag_values=flags,
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier picture.", flag_values=flags)
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    import tensorflow as tf

    from tfpp.cli import image_grid
    from tfpp.data.writing.output import write_whole
    from tfpp.plan.build import build_plan

    pipeline = pipeline_flags.read(flags)
    if flags.text and flags.input:
        raise ConfigError("give either --text or --input.")
    if flags.output is not None:
        plots.check_can_save(flags.output, "-o", overwrite=flags.overwrite)
    stages = []
    if flags.text:
        batch = {"text": tf.constant([os.fsencode(text) for text in flags.text])}
        plan = build_plan(pipeline.pp, engine=pipeline.engine)
        stages += _show(plan, [batch], {"text": tf.TensorSpec([None], tf.string)}, pipeline, flags)
    else:
        for source in input_flags.choose_sources(flags, pipeline):
            plan = input_flags.build_source_plan(source, pipeline.engine)
            with input_flags.open_input(source, plan, pipeline.batch_size) as inputs:
                input_flags.print_heading(source)
                stages += _show(plan, _take(inputs, flags.examples), inputs.spec, pipeline, flags)
    if flags.output is not None:
        write_whole(flags.output, image_grid.draw(stages, flags.output))
        terminal.note(f"Saved {flags.output}.")


def _take(inputs: SequentialInput, count: int) -> list[Features]:
    """Returns batches that hold the first `count` examples."""
    import tensorflow as tf

    from tfpp.graph.batches import get_batch_size

    batches = []
    for batch in inputs:
        batches.append(tf.nest.map_structure(lambda rows, end=count: rows[:end], batch))
        count -= int(get_batch_size(batch))
        if count <= 0:
            break
    return batches


def _show(
    plan: Plan,
    batches: list[Features],
    spec: Features,
    pipeline: pipeline_flags.Pipeline,
    flags: absl_flags.FlagValues,
) -> list[tuple[str, list[Panel]]]:
    """Prints the input and the result of each op. With -o, returns each op's text and panels."""
    from tfpp.cli.feature_view import LOSS_MARK, STYLES

    console = terminal.console()
    stages = []
    before: list[_View] = []
    for count, title in enumerate(["input", *(step.text for step in plan.steps)]):
        # Running from the start each time gives exactly what `run` would, random ops included.
        after, panels = _run(plan.with_steps(plan.steps[:count]), batches, spec, pipeline, flags)
        if panels:
            stages.append((title, panels))
        heading = Text.assemble("\n" if count else "", (terminal.escape(title), "bold yellow"))
        console.print(heading, soft_wrap=True)
        _print_examples(console, before if len(before) == len(after) else [], after, flags.limit)
        before = after
    if any(facts.loss for step in plan.steps for _, facts in step.known.items()):
        console.print(f"\n{LOSS_MARK} marks the tokens that count for the loss.")
    if console.color_system:
        console.print("\nColours:", *(Text(kind, style) for kind, style in STYLES.items()))
    return stages


def _run(
    plan: Plan,
    batches: list[Features],
    spec: Features,
    pipeline: pipeline_flags.Pipeline,
    flags: absl_flags.FlagValues,
) -> tuple[list[_View], list[Panel]]:
    """Runs a plan, and returns a view of each resulting example and, with -o, its panel."""
    from tfpp.cli.feature_view import find_shape, make_cells
    from tfpp.cli.image_grid import make_panels
    from tfpp.data.schema.columns import to_columns
    from tfpp.data.schema.fields import fields_from_spec
    from tfpp.run.python_batches import BatchRunner
    from tfpp.run.token_marks import add_marking_step, drop_marks, split_off_marks

    steps = add_marking_step(plan).steps
    results = BatchRunner(batches, spec, steps, batch_size=pipeline.batch_size, seed=pipeline.seed)
    fields = fields_from_spec(drop_marks(results.spec))
    views, panels = [], []
    for batch, is_token in map(split_off_marks, results):
        columns = to_columns(batch)
        if flags.output is not None:
            panels += make_panels(columns, plan.known, is_token)
        by_field = [make_cells(columns, f.path, plan.known, is_token, flags.limit) for f in fields]
        for example in zip(*by_field):
            view: _View = {}
            for field, cells in zip(fields, example):
                shape = find_shape(cells, len(field.shape))
                view[field.name] = terminal.format_signature(field.dtype, shape), cells
            views.append(view)
    return views, panels


def _print_examples(console: Console, before: list[_View], after: list[_View], limit: int) -> None:
    """Prints the features that differ from `before` in full, and only names the others."""
    from tfpp.cli.feature_view import render_lines

    if not after:
        console.print("  no examples are left", style="dim")
    for index, view in enumerate(after):
        earlier = before[index] if before else {}
        if len(after) > 1:
            console.print(f" example {index + 1} of {len(after)}", style="underline")
        changed = [name for name in view if view[name] != earlier.get(name)]
        for name in changed:
            signature, cells = view[name]
            console.print(Text.assemble("  ", (terminal.escape(name), "bold"), "  ", signature))
            for line in render_lines(cells, console.width - 4, limit):
                console.print(Text.assemble("    ", line), soft_wrap=True)
        unchanged = [name for name in view if name not in changed]
        removed = [name for name in earlier if name not in view]
        for label, names in [("unchanged", unchanged), ("removed", removed)]:
            if names:
                summary = terminal.escape(f"  {label}: {', '.join(names)}")
                console.print(summary, style="dim", soft_wrap=True)
