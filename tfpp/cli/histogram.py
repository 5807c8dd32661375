"""The histogram of token lengths that `tfpp stats --plot` saves."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tfpp.cli import plots
from tfpp.cli.token_stats import TokenLengths

_MAX_BARS = 60


def draw(features: Mapping[str, TokenLengths], path: str) -> bytes:
    """Returns the bytes of the picture for `path`, with one histogram for each feature."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8, 3.6 * len(features)), layout="constrained")
    panels = figure.subplots(len(features), squeeze=False)[:, 0]
    for axes, (title, lengths) in zip(panels, features.items()):
        # A few very long texts would squeeze the rest into one bar.
        end = min(lengths.percentile(100), math.ceil(lengths.percentile(99) * 1.25))
        step = end // _MAX_BARS + 1
        edges = np.arange(0, end + step + 1, step) - 0.5
        sizes, counts = np.array(list(lengths.counts.items())).T
        axes.hist(sizes, edges, weights=counts, color="#4878a8", rwidth=0.9)
        for percent, name, line in [(50, "median", ":"), (99, "99th percentile", "--")]:
            length = lengths.percentile(percent)
            axes.axvline(length, color="#b03a2e", linestyle=line, label=f"{name}: {length:,}")
        beyond = int(counts[sizes > edges[-1]].sum())
        note = f" ({beyond:,} longer, up to {lengths.percentile(100):,}, not drawn)"
        axes.set_title(f"{title}: {lengths.examples:,} examples", loc="left", parse_math=False)
        axes.set_xlabel("Tokens before truncation" + (note if beyond else ""))
        axes.set_ylabel("Examples")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend()
    return plots.render(figure, path, dpi=120)
