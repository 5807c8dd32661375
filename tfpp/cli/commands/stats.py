"""Runs the ops over a whole input, and reports token lengths, truncation and padding.

Use it to choose a sequence length, and to see how much of your data a pipeline loses. For images it
reports their formats, their sizes, the files that fail to decode, and the range of the values.

Examples:
  tfpp stats --pp "bert_tokenize('vocab.txt')|pad(128)" data.jsonl
  tfpp stats --config configs/bert_mlm.py --input data.jsonl --plot lengths.png
  tfpp stats --config configs/pretrain_mixture.py --steps 10000
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from tfpp.cli import input_flags, pipeline_flags, plots, terminal

if TYPE_CHECKING:
    from tfpp.cli.source_stats import SourceStats
    from tfpp.cli.token_stats import TokenLengths, TruncationCounts

POSITIONAL = "input"

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
# The lines of one section of the report, each a label and a value.
_Lines = list[tuple[str, str]]


def define_flags(flags: absl_flags.FlagValues) -> None:
    pipeline_flags.define(flags)
    absl_flags.DEFINE_string(
        "plot",
        None,
        "Save a histogram of the token lengths to this .png, .svg or .pdf file.",
        flag_values=flags,
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace an earlier plot.", flag_values=flags)
    absl_flags.DEFINE_integer(
        "steps",
        None,
        "Also report the tokens and epochs that each source gives in this many training steps.",
        lower_bound=1,
        flag_values=flags,
    )
    input_flags.define(flags)


def main(flags: absl_flags.FlagValues) -> None:
    from tfpp.cli import histogram
    from tfpp.cli.source_stats import SourceStats, open_as_loader
    from tfpp.data.writing.output import write_whole

    pipeline = pipeline_flags.read(flags)
    if flags.plot is not None:
        plots.check_can_save(flags.plot, "--plot", overwrite=flags.overwrite)
    sources = input_flags.choose_sources(flags, pipeline)
    open_loader = functools.cache(lambda: open_as_loader(sources, pipeline))
    all_stats, histograms = [], {}
    for source in sources:
        stats = SourceStats(source, pipeline)
        stats.measure(open_loader)
        _print_source(stats)
        all_stats.append(stats)
        for title, lengths in _get_lengths_by_title(stats).items():
            histograms[f"{source.name} {title}".strip()] = lengths
    if flags.steps or len(sources) > 1:
        _print_mixture(all_stats, pipeline.batch_size, flags.steps)
    if flags.plot is not None and histograms:
        write_whole(flags.plot, histogram.draw(histograms, flags.plot))
        terminal.note(f"Saved {flags.plot}.")


def _get_lengths_by_title(stats: SourceStats) -> dict[str, TokenLengths]:
    return {
        f"{lengths.key}, from {stats.plan.steps[index].name}": lengths
        for index, lengths in stats.tokens.lengths.items()
        if lengths.examples
    }


def _print_source(stats: SourceStats) -> None:
    input_flags.print_heading(stats.source)
    for title, lengths in _get_lengths_by_title(stats).items():
        _print_section(title, _format_lengths(lengths))
    for title, lines in stats.images.format_sections():
        _print_section(title, lines)
    lines = [("Examples", f"{stats.examples_in:,} in, {stats.rows_out:,} rows out")]
    if stats.has_tokens:
        lines += _format_truncations(stats) + _format_loss_and_padding(stats)
    _print_section("The whole pipeline", lines)


def _format_lengths(lengths: TokenLengths) -> _Lines:
    p99 = lengths.percentile(99)
    special = f" ({p99:,} + {lengths.special} special)" if lengths.special else ""
    percentiles = [f"{name}={lengths.percentile(at)}" for name, at in _PERCENTILES.items()]
    return [
        ("Tokens", f"{lengths.tokens:,}, or {lengths.tokens / lengths.examples:,.1f} an example"),
        ("Lengths", "  ".join(percentiles)),
        ("Unknown tokens", _format_share(lengths.unknown, lengths.tokens)),
        ("Length to cover 99%", f"{p99 + lengths.special:,}{special}"),
    ]


def _format_truncations(stats: SourceStats) -> _Lines:
    def describe(counts: TruncationCounts) -> str:
        lost = f", losing {terminal.format_count(counts.tokens_lost, 'token')}"
        return _format_share(counts.truncated, counts.examples) + (lost if counts.truncated else "")

    tokens = stats.tokens
    worst = max(tokens.total_truncations, key=lambda counts: (counts.truncated, counts.examples))
    lines = [("Truncated", describe(worst) if worst.examples else "not measured")]
    for index, counts in tokens.truncations.items():
        if counts.truncated:
            step = stats.plan.steps[index]
            # The text of a tokenizer op holds a path, which is too long for a label.
            label = step.name if index in tokens.lengths else step.text
            lines.append((f"  by {label}", describe(counts)))
    for key, counts in tokens.emptied_losses.items():
        share = _format_share(counts.truncated, counts.examples)
        lines.append((f"  left with no loss in {key}", share))
    return lines


def _format_loss_and_padding(stats: SourceStats) -> _Lines:
    lines = []
    for key, count in stats.in_loss.items():
        tokens = stats.positions[key] - stats.padding[key]
        lines.append((f"Loss tokens in {key}", _format_share(count, tokens)))
    for key, positions in stats.positions.items():
        lines.append((f"Padding in {key}", _format_share(stats.padding[key], positions)))
    return lines


def _print_mixture(all_stats: Sequence[SourceStats], batch_size: int, steps: int | None) -> None:
    from tfpp.cli.mixture_stats import estimate_rows

    sources = [stats.source for stats in all_stats]
    drawn = estimate_rows(sources, [stats.rows_out for stats in all_stats], batch_size, steps or 1)
    lines = [
        (stats.source.label, _format_usage(stats, rows / max(sum(drawn), 1), rows, steps))
        for stats, rows in zip(all_stats, drawn)
    ]
    if steps:
        _print_section(f"In {terminal.format_count(steps, 'step')} of {batch_size:,} rows", lines)
    else:
        _print_section("The mixture (--steps N gives the tokens and epochs of a run)", lines)


def _format_usage(stats: SourceStats, fraction: float, rows: float, steps: int | None) -> str:
    # Only the feature with the most tokens counts, since inputs and targets hold the same ones.
    tokens = max((stats.positions - stats.padding).values(), default=0)
    share = f"{fraction:.1%} of the rows"
    if not stats.rows_out:
        return "the ops leave no rows"
    if not steps:
        return f"{share}; an epoch has {stats.rows_out:,} rows and {tokens:,} tokens"
    epochs = rows / stats.rows_out
    rounded = f"{epochs:,.2f}" if epochs >= 1 else f"{epochs:.2g}"
    return f"{share}, {round(epochs * tokens):,} tokens, {rounded} epochs of {tokens:,} tokens"


def _format_share(part: int, whole: int) -> str:
    share = part / max(whole, 1)
    percent = "under 0.01%" if 0 < share < 1e-4 else f"{share:.2%}"
    return f"{percent} ({part:,} of {whole:,})"


def _print_section(title: str, lines: _Lines) -> None:
    console = terminal.console()
    console.print(terminal.escape(title), style="bold")
    width = max(len(label) for label, _ in lines)
    for label, value in lines:
        console.print(terminal.escape(f"  {label:{width}}  {value}"), soft_wrap=True)
