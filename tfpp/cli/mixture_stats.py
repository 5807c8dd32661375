"""Estimates how many rows a run draws from each source of a mixture, for `tfpp stats`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfpp.data.loading.config import SourceConfig, weight_at


def estimate_rows(
    sources: Sequence[SourceConfig], rows_per_epoch: Sequence[int], batch_size: int, steps: int
) -> list[float]:
    """Returns the expected number of rows from each source in the first `steps` training steps.

    It follows weights that change, and a source's share goes to the others once it has run out.
    """
    left = np.array([rows * (s.epochs or np.inf) for s, rows in zip(sources, rows_per_epoch)])
    # Finite sources without weights mix in proportion to their sizes.
    sizes = left.copy() if np.isfinite(left).all() and sources[0].weights is None else None
    drawn = np.zeros(len(sources))
    changes = sorted({0, *(step for source in sources for step, _ in source.weights or ())})
    for start, end in zip(changes, [*changes[1:], np.inf]):
        weights = np.array([weight_at(s, start) for s in sources]) if sizes is None else sizes
        wanted = max(0, min(end, steps) - start) * batch_size
        # Each turn ends when a source runs out. Less than half a row is rounding error.
        while wanted > 0.5 and (live := weights * (left > 0.5)).any():
            shares = live / live.sum()
            taken = min(wanted, (left[live > 0] / shares[live > 0]).min())
            drawn += taken * shares
            left = left - taken * shares
            wanted -= taken
    return drawn.tolist()
