"""Reports token lengths, truncation, unknown tokens and padding over a whole input.

For images it reports formats, sizes, failures to decode and the range of the values.

Examples:
  tfpp stats --pp "bert_tokenize('vocab.txt')|pad(128)" data.jsonl
  tfpp stats --config configs/bert_mlm.py --input data.jsonl --plot lengths.png
  tfpp stats --config configs/pretrain_mixture.py --steps 10000
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Callable

from absl import flags as absl_flags

from tfpp.cli import input_flags, pipeline_flags, plots, process, progress, terminal
from tfpp_registry import ConfigError

if TYPE_CHECKING:
    from tfpp.cli.measuring import Cuts, Lengths, Measurements
    from tfpp.data.loading.config import SourceConfig
    from tfpp.data.loading.pipeline import SourcePipeline
    from tfpp.graph.tensors import Features
    from tfpp.plan.steps import Step

POSITIONAL = "input"

_Rows = list[tuple[str, str]]


@dataclasses.dataclass
class _Totals:
    examples_in: int = 0
    examples_out: int = 0
    # For each token feature of the output.
    positions: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    padding: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    in_loss: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def counting_input(self, batches: Iterable[Features]) -> Iterator[Features]:
        from tfpp.graph.batches import size_of

        for batch in batches:
            self.examples_in += int(size_of(batch))
            yield batch


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_string(
        "plot", None, "Save a histogram of the lengths as .png, .svg or .pdf.", flag_values=flags
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier plot.", flag_values=flags)
    absl_flags.DEFINE_integer(
        "steps",
        None,
        "Also give each source's tokens and epochs in this many batches.",
        lower_bound=1,
        flag_values=flags,
    )
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.cli import histogram
    from tfpp.data.writing.output import write_whole

    pipeline = pipeline_flags.read(flags)
    if flags.plot is not None:
        plots.check_can_save(flags.plot, "--plot", overwrite=flags.overwrite)
    sources = input_flags.sources(flags, pipeline)
    packed = functools.cache(lambda: _as_loaded(sources, pipeline))
    plotted, totals = {}, []
    for source in sources:
        features, total = _report(source, pipeline, packed)
        plotted.update({f"{source.name} {title}".strip(): v for title, v in features.items()})
        totals.append(total)
    parts = zip(sources, totals, _rows_drawn(sources, totals, pipeline, flags.steps))
    usage = [(source.label, _usage(total, *drawn, flags.steps)) for source, total, drawn in parts]
    if flags.steps:
        _print(f"In {terminal.count(flags.steps, 'step')} of {pipeline.batch_size:,} rows", usage)
    elif len(sources) > 1:
        _print("The mixture (--steps N gives the tokens and epochs of a run)", usage)
    if flags.plot is not None and plotted:
        write_whole(flags.plot, histogram.draw(plotted, flags.plot))
        terminal.note(f"Saved {flags.plot}.")


def _rows_drawn(
    sources: Sequence[SourceConfig],
    totals: Sequence[_Totals],
    pipeline: pipeline_flags.Pipeline,
    steps: int | None,
) -> list[tuple[float, float]]:
    """Returns each source's share of the rows in that many steps, and about their number."""
    import numpy as np

    from tfpp.data.loading.config import weight_at

    left = np.array(
        [total.examples_out * (s.epochs or np.inf) for s, total in zip(sources, totals)]
    )
    by_size = np.isfinite(left).all() and sources[0].weights is None
    sizes, drawn = left.copy(), np.zeros(len(sources))
    firsts = sorted({0, *(step for source in sources for step, _ in source.weights or ())})
    for first, end in zip(firsts, [*firsts[1:], np.inf]):
        rows = max(0, min(end, steps or 1) - first) * pipeline.batch_size
        weights = sizes if by_size else np.array([weight_at(source, first) for source in sources])
        # The others share the rows of a source that has run out.
        while rows > 0.5 and (live := weights * (left > 0.5)).any():
            shares = live / live.sum()
            taken = min(rows, (left[live > 0] / shares[live > 0]).min())
            drawn, left, rows = drawn + taken * shares, left - taken * shares, rows - taken
    return [(count / max(drawn.sum(), 1), count) for count in drawn.tolist()]


def _usage(totals: _Totals, fraction: float, rows: float, steps: int | None) -> str:
    """Tokens are those of the fullest token feature, so that inputs and targets count once."""
    tokens = max((totals.positions - totals.padding).values(), default=0)
    share = f"{fraction:.1%} of the rows"
    if not totals.examples_out:
        return "the ops leave no rows"
    if not steps:
        return f"{share}; an epoch has {totals.examples_out:,} rows and {tokens:,} tokens"
    epochs = rows / totals.examples_out
    shown = f"{epochs:,.2f}" if epochs >= 1 else f"{epochs:.2g}"
    return f"{share}, {round(epochs * tokens):,} tokens, {shown} epochs of {tokens:,} tokens"


def _as_loaded(
    sources: list[SourceConfig], pipeline: pipeline_flags.Pipeline
) -> dict[str, SourcePipeline]:
    """The sources as `load` has them. Which examples share a packed row depends on its order."""
    from tfpp.data.loading.config import InputConfig, read_input
    from tfpp.data.loading.loader import Loader, open_sources

    config = InputConfig(sources, pipeline.batch_size)
    if pipeline.section is not None:
        given = {
            name: pipeline_flags.entry(pipeline.section, name)
            for name in ("shuffle", "keep_strings", "on_error")
        }
        config = dataclasses.replace(
            read_input({"data": "-", "batch_size": pipeline.batch_size, **given}), sources=sources
        )
    config = dataclasses.replace(config, engine=pipeline.engine)
    return {one.name: one for one in Loader(config, open_sources(config), pipeline.seed).pipelines}


def _report(
    source: SourceConfig,
    pipeline: pipeline_flags.Pipeline,
    loaded: Callable[[], dict[str, SourcePipeline]],
) -> tuple[dict[str, Lengths], _Totals]:
    from tfpp.cli.image_survey import ImageSurvey
    from tfpp.cli.measuring import Measurements
    from tfpp.data.count_and_locate import epoch_of_rows
    from tfpp.data.loading.sequential import SequentialInput
    from tfpp.data.schema.columns import columns_of
    from tfpp.data.schema.fields import fields_of
    from tfpp.data.sources.token_files import token_files_of
    from tfpp.op import Stage
    from tfpp.run import token_marks
    from tfpp.run.feeding import FedSteps

    plan = input_flags.plan_for(source, pipeline.engine)
    inputs = input_flags.open_inputs(source, plan, pipeline.batch_size)
    survey = ImageSurvey(plan)
    plan = survey.plan
    measured, totals = Measurements(plan), _Totals()
    with contextlib.ExitStack() as stack:
        marked = token_marks.marking_tokens(measured.plan)
        fed = FedSteps(
            totals.counting_input(stack.enter_context(inputs)),
            inputs.spec,
            marked.steps,
            batch_size=pipeline.batch_size,
            seed=pipeline.seed,
        )
        fields_of(token_marks.without_marks(fed.spec))
        results: Iterable[Features] = fed
        packs = any(isinstance(step.op, Stage) and step.op.finish for step in plan.steps)
        if packs and all(
            file.label == file.path and file.size is not None for file in inputs.source.files
        ):
            own = loaded()[source.label]
            results = epoch_of_rows(own, marked)
            totals.examples_in, inputs = (
                own.source.count(sys.maxsize) or 0,
                SequentialInput(own.source),
            )
        has_model = any(facts.tokenizer for _, facts in plan.known.items())
        has_tokens = measured.lengths or has_model or packs or token_files_of(inputs.source)
        if not (has_tokens or survey.opens_files):
            raise ConfigError(
                "the pipeline has no tokenizer op and decodes no image: nothing to count."
            )
        show_progress = stack.enter_context(progress.reading(inputs))
        batches = stack.enter_context(contextlib.closing(process.interruptibly(results)))
        for batch, marks in map(token_marks.unmarked, batches):
            columns = columns_of(batch)
            totals.examples_out += next(iter(columns.values())).size
            survey.add(columns)
            for key, is_token in token_marks.counted(
                marks if has_tokens else {}, plan.known
            ).items():
                totals.positions[key] += len(is_token)
                totals.padding[key] += int((~is_token).sum())
                if (mask := columns.get((plan.known[key].loss or "",))) is not None:
                    totals.in_loss[key] += int((mask.values != 0).sum())
            show_progress(totals.examples_in)

    features = {
        f"{lengths.key}, from {plan.steps[index].name}": lengths
        for index, lengths in measured.lengths.items()
        if lengths.examples
    }
    input_flags.announce(source)
    for title, lengths in features.items():
        _print(title, _length_rows(lengths))
    for title, rows in survey.sections():
        _print(title, rows)
    rows = _pipeline_rows(plan.steps, measured, totals)
    _print("The whole pipeline", rows if has_tokens else rows[:1])
    return features, totals


def _length_rows(lengths: Lengths) -> _Rows:
    covering = lengths.percentile(99)
    special = f" ({covering:,} + {lengths.special} special)" if lengths.special else ""
    marks = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
    return [
        ("Tokens", f"{lengths.tokens:,}, or {lengths.tokens / lengths.examples:,.1f} an example"),
        ("Lengths", "  ".join(f"{k}={lengths.percentile(p)}" for k, p in marks.items())),
        ("Unknown tokens", _share(lengths.unknown, lengths.tokens)),
        ("Length to cover 99%", f"{covering + lengths.special:,}{special}"),
    ]


def _pipeline_rows(steps: Sequence[Step], measured: Measurements, totals: _Totals) -> _Rows:
    def truncated(cuts: Cuts) -> str:
        lost = f", losing {terminal.count(cuts.tokens_lost, 'token')}" if cuts.truncated else ""
        return _share(cuts.truncated, cuts.examples) + lost

    worst = max(measured.overall_cuts, key=lambda cuts: (cuts.truncated, cuts.examples))
    rows = [
        ("Examples", f"{totals.examples_in:,} in, {totals.examples_out:,} out"),
        ("Truncated", truncated(worst) if worst.examples else "not measured"),
    ]
    for index, cuts in measured.cuts.items():
        if cuts.truncated:
            name = steps[index].name if index in measured.lengths else steps[index].text
            rows.append((f"  by {name}", truncated(cuts)))
    for key, cuts in measured.left_without_loss.items():
        rows.append((f"  left with no loss in {key}", _share(cuts.truncated, cuts.examples)))
    for key, count in totals.in_loss.items():
        tokens = totals.positions[key] - totals.padding[key]
        rows.append((f"Loss tokens in {key}", _share(count, tokens)))
    for key, positions in totals.positions.items():
        rows.append((f"Padding in {key}", _share(totals.padding[key], positions)))
    return rows


def _share(part: int, whole: int) -> str:
    share = part / max(whole, 1)
    return f"{'under 0.01%' if 0 < share < 1e-4 else f'{share:.2%}'} ({part:,} of {whole:,})"


def _print(title: str, rows: _Rows) -> None:
    console = terminal.console()
    console.print(terminal.printable(title), style="bold")
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        console.print(terminal.printable(f"  {label:{width}}  {value}"), soft_wrap=True)
