"""The table and the chart."""

from __future__ import annotations

import dataclasses
import pathlib
import statistics
from collections.abc import Sequence

from matplotlib.figure import Figure

from benchmarks.rows import Row


@dataclasses.dataclass
class Score:
    """One contender's results on one row, over all rounds. `rates` are by processor time."""

    rates: list[float] = dataclasses.field(default_factory=list)
    clock_rates: list[float] = dataclasses.field(default_factory=list)
    compared: int = 0
    differing: int = 0

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def clock_rate(self) -> float:
        return statistics.median(self.clock_rates)


@dataclasses.dataclass(frozen=True)
class Result:
    row: Row
    scores: dict[str, Score]

    @property
    def rate(self) -> float:
        return self.scores[self.row.runner].rate

    @property
    def eligible_peers(self) -> Sequence[str]:
        exact = [name for name in self.row.peers if not self.scores[name].differing]
        return exact if exact and self.row.needs_exact_peer else self.row.peers

    @property
    def best_peer(self) -> str:
        return max(self.eligible_peers, key=lambda name: self.scores[name].rate)

    @property
    def clock_ratio(self) -> float:
        """The ratio by the clock, to the peer that is fastest by that measure."""
        best = max(self.scores[name].clock_rate for name in self.eligible_peers)
        return self.scores[self.row.runner].clock_rate / best

    @property
    def ratio(self) -> float:
        return self.rate / self.scores[self.best_peer].rate

    @property
    def ratios(self) -> list[float]:
        """The ratio on each timed part."""
        ours, theirs = self.scores[self.row.runner], self.scores[self.best_peer]
        return [rate / peer_rate for rate, peer_rate in zip(ours.rates, theirs.rates)]


TABLE_HEAD = (
    "| Work | tfpp, MB/s | Share of limit | Peers, MB/s | Ratio | Spread | By the clock |\n"
    "| --- | --: | --: | --- | --: | --: | --: |"
)


def table_line(result: Result) -> str:
    row = result.row
    cells = [
        row.title,
        _number(result.rate),
        f"{result.rate / result.scores['nothing'].rate:.0%}",
        "<br>".join(_peer(result, name) for name in row.peers),
        f"**{_number(result.ratio)}×**",
        f"{_number(min(result.ratios))}–{_number(max(result.ratios))}",
        f"{_number(result.clock_ratio)}×",
    ]
    return f"| {' | '.join(cells)} |"


def save_chart(results: list[Result], path: pathlib.Path) -> None:
    figure = Figure(figsize=(9, 1 + 0.42 * len(results)), layout="constrained")
    axes = figure.subplots()
    places = range(len(results))
    ours = axes.barh([y - 0.2 for y in places], [result.rate for result in results], 0.4)
    peer_rates = [result.scores[result.best_peer].rate for result in results]
    theirs = axes.barh([y + 0.2 for y in places], peer_rates, 0.4, color="0.7")
    axes.bar_label(ours, [f"{_number(result.ratio)}×" for result in results], padding=3, size=8)
    axes.bar_label(theirs, [result.best_peer for result in results], padding=3, size=8)
    axes.set_yticks(places, [result.row.title for result in results], size=9)
    axes.set_xlabel("MB of text per second of processor time")
    axes.margins(x=0.15, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend([ours, theirs], ["tfpp", "peer"], frameon=False)
    figure.savefig(path, dpi=110)


def _peer(result: Result, name: str) -> str:
    score = result.scores[name]
    text = f"{name} {_number(score.rate)}"
    if score.differing:
        text += f" ({score.differing:,} of {score.compared:,} differ)"
    return f"**{text}**" if name == result.best_peer and len(result.row.peers) > 1 else text


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 20 else 1 if value >= 2 else 2}f}"
