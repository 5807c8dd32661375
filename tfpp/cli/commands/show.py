"""Prints the features after each op: shapes, dtypes, and tokens above their ids.

With -o it also draws each example's images after each op, with its caption.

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
    from tfpp.op.building import KnownFacts
    from tfpp.plan.plan import Plan
    from tfpp.run.feeding import FedSteps

POSITIONAL = "input"

# For each feature of one example: its dtype and shape, and its cells.
_View = dict[str, tuple[str, Any]]
_Stages = list[tuple[str, list["Panel"]]]


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_multi_string(
        "text", None, "In place of --input, an example's text. Can be repeated.", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "examples", 1, "How many examples of the input to show.", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "limit", 64, "How many items of a sequence to show.", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_string(
        "output",
        None,
        "Also draw the images, as .png, .svg or .pdf.",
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
    # Each op's text and panels, if they are to be drawn.
    stages: _Stages | None = None if flags.output is None else []
    if flags.text:
        batch = {"text": tf.constant([os.fsencode(text) for text in flags.text])}
        plan = build_plan(pipeline.pp, engine=pipeline.engine)
        _show(
            plan, [batch], {"text": tf.TensorSpec([None], tf.string)}, pipeline, flags.limit, stages
        )
    for source in [] if flags.text else input_flags.sources(flags, pipeline):
        plan = input_flags.plan_for(source, pipeline.engine)
        with input_flags.open_inputs(source, plan, pipeline.batch_size) as inputs:
            input_flags.announce(source)
            _show(plan, _first(inputs, flags.examples), inputs.spec, pipeline, flags.limit, stages)
    if stages is not None:
        write_whole(flags.output, image_grid.draw(stages, flags.output))
        terminal.note(f"Saved {flags.output}.")


def _show(
    plan: Plan,
    batches: list[Features],
    spec: Features,
    pipeline: pipeline_flags.Pipeline,
    limit: int,
    stages: _Stages | None,
) -> None:
    from tfpp.cli.feature_view import LOSS_MARK, STYLES
    from tfpp.run.feeding import FedSteps
    from tfpp.run.token_marks import marking_tokens

    console = terminal.console()
    before: list[_View] = []
    for done, step in enumerate([None, *plan.steps]):
        # Running the string up to each op gives exactly what `run` would, random ops included.
        steps = marking_tokens(plan.with_steps(plan.steps[:done])).steps
        results = FedSteps(batches, spec, steps, batch_size=pipeline.batch_size, seed=pipeline.seed)
        panels: list[Panel] | None = None if stages is None else []
        after = _views(results, steps[-1].known, limit, panels)
        if stages is not None and panels:
            stages.append((step.text if step else "input", panels))
        title = terminal.printable(step.text) if step else "input"
        console.print(Text.assemble("\n" if step else "", (title, "bold yellow")), soft_wrap=True)
        _print_examples(console, before if len(before) == len(after) else [], after, limit)
        before = after
    if any(facts.loss for step in plan.steps for _, facts in step.known.items()):
        console.print(f"\n{LOSS_MARK} marks the tokens that count for the loss.")
    if console.color_system:
        console.print("\nColours:", *(Text(kind, style) for kind, style in STYLES.items()))


def _first(inputs: SequentialInput, wanted: int) -> list[Features]:
    import tensorflow as tf

    from tfpp.graph.batches import size_of

    batches = []
    for batch in inputs:
        batches.append(tf.nest.map_structure(lambda rows, end=wanted: rows[:end], batch))
        wanted -= int(size_of(batch))
        if wanted <= 0:
            break
    return batches


def _views(
    results: FedSteps, known: KnownFacts, limit: int, panels: list[Panel] | None
) -> list[_View]:
    """Also adds each example to `panels`, if that is a list."""
    from tfpp.cli.feature_view import cells_of, shape_of
    from tfpp.cli.image_grid import panels_of
    from tfpp.data.schema.columns import columns_of
    from tfpp.data.schema.fields import fields_of
    from tfpp.run.token_marks import unmarked, without_marks

    fields = fields_of(without_marks(results.spec))
    views: list[_View] = []
    for batch, marks in map(unmarked, results):
        columns = columns_of(batch)
        if panels is not None:
            panels += panels_of(columns, known, marks)
        by_field = [cells_of(columns, field.path, known, marks, limit) for field in fields]
        views += [
            {
                field.name: (terminal.signature(field.dtype, shape_of(c, len(field.shape))), c)
                for field, c in zip(fields, example)
            }
            for example in zip(*by_field)
        ]
    return views


def _print_examples(console: Console, before: list[_View], after: list[_View], limit: int) -> None:
    from tfpp.cli.feature_view import draw

    if not after:
        console.print("  no examples are left", style="dim")
    for index, view in enumerate(after):
        earlier = before[index] if before else {}
        if len(after) > 1:
            console.print(f" example {index + 1} of {len(after)}", style="underline")
        changed = [name for name in view if view[name] != earlier.get(name)]
        for name in changed:
            signature, cells = view[name]
            console.print(Text.assemble("  ", (terminal.printable(name), "bold"), "  ", signature))
            for line in draw(cells, console.width - 4, limit):
                console.print(Text.assemble("    ", line), soft_wrap=True)
        unchanged = [name for name in view if name not in changed]
        removed = [name for name in earlier if name not in view]
        for label, names in [("unchanged", unchanged), ("removed", removed)]:
            if names:
                summary = terminal.printable(f"  {label}: {', '.join(names)}")
                console.print(summary, style="dim", soft_wrap=True)
