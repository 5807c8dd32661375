"""Which source gives each row of the global stream.

Row r falls at the fraction (r + 1) times the golden ratio, and each source owns a part of the unit
interval as large as its share. Those fractions fill the interval evenly over any stretch of rows,
and their number in a part can be computed without visiting them.
"""

from __future__ import annotations

import bisect
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpp.data.loading.randomness import GOLDEN_RATIO
from tfpp.data.loading.span import Span
from tfpp.data.loading.stream import Stream
from tfpp_registry import ConfigError

ENDLESS = 2**62
_FRACTION_BITS = 53
_SECONDS_BETWEEN_REPORTS = 10


class Schedule(NamedTuple):
    """The weights of all sources, in stages."""

    first_rows: Sequence[int]
    weights: np.ndarray  # [stages, sources]
    # Whether a source waits until those before it have run out, as in evaluation.
    in_turn: bool = False


class Draw(NamedTuple):
    """Some consecutive rows of the global stream."""

    # The source of each row, and the rows that each source gave.
    sources: np.ndarray
    spans: list[list[Span]]


def sources_of(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    fractions = (rows + 1).astype(np.uint64) * np.uint64(GOLDEN_RATIO)
    fractions >>= np.uint64(64 - _FRACTION_BITS)
    return np.searchsorted(_bounds(weights), fractions.astype(np.int64), "right")


def counts_between(start: int, stop: int, weights: np.ndarray) -> np.ndarray:
    """How many of those rows each source gives, in time that grows with the digits of `stop`."""
    # x % m < t exactly when x // m - (x - t) // m is 1.
    origin, bounds = (start + 1) * GOLDEN_RATIO, [0, *_bounds(weights).tolist()]
    sums = [_floor_sum(stop - start, origin - (t << 64 - _FRACTION_BITS)) for t in bounds]
    return np.array([before - after for before, after in zip(sums, sums[1:])], np.int64)


def _bounds(weights: np.ndarray) -> np.ndarray:
    totals = np.cumsum(weights, dtype=float)
    return np.round(totals / totals[-1] * 2.0**_FRACTION_BITS).astype(np.int64)


def _floor_sum(count: int, offset: int, step: int = GOLDEN_RATIO, divisor: int = 2**64) -> int:
    """The sum of (offset + i * step) // divisor for i below `count`, by Euclid's algorithm."""
    total = 0
    while count:
        total += count * (count - 1) // 2 * (step // divisor) + count * (offset // divisor)
        step, offset = step % divisor, offset % divisor
        count, offset = divmod(step * count + offset, divisor)
        step, divisor = divisor, step
    return total


class Mixer:
    """Draws the rows of the global stream from its sources, in order.

    Attributes:
        row: The number of the next row.
        ended_at: For each source, the row at which it was found to have run out, or ENDLESS.
    """

    def __init__(
        self, streams: Sequence[Stream], schedule: Schedule, row: int, ended: Sequence[bool]
    ) -> None:
        self.streams, self._schedule, self.row = streams, schedule, row
        self.ended_at = np.where(ended, -1, ENDLESS)

    def draw(self, count: int) -> Draw:
        """Takes that many rows, or fewer at the end of the stream."""
        stop, parts = self.row + count, [np.zeros(0, np.int64)]
        spans: list[list[Span]] = [[] for _ in self.streams]
        while self.row < stop and (stage := self._stage()):
            sources = sources_of(np.arange(self.row, min(stop, stage[1])), stage[0])
            shortages = [
                (np.flatnonzero(sources == source)[there], source)
                for source, wanted in enumerate(np.bincount(sources).tolist())
                if (there := self.streams[source].available(wanted)) < wanted
            ]
            if shortages:
                end, source = min(shortages)
                sources, self.ended_at[source] = sources[:end], self.row + end
            for source, taken in enumerate(np.bincount(sources).tolist()):
                spans[source] += self.streams[source].take(taken)
            parts.append(sources)
            self.row += len(sources)
        return Draw(np.concatenate(parts), spans)

    def skip_to(self, row: int, stride: int) -> None:
        """Passes over rows. Where a source may run out unforeseen, it draws `stride` at a time."""
        reported = time.monotonic()
        while self.row < row and (stage := self._stage()):
            weights, stop = stage[0], min(row, stage[1])
            drawn = [stream for stream, weight in zip(self.streams, weights) if weight]
            if not all(stream.is_addressable() for stream in drawn):
                stop = min(stop, self.row + 64 * stride)  # So that there is progress to report.
            limits = [stream.remaining() or 0 for stream in drawn]
            # The furthest row before which no source can run out.
            low, high = self.row if min(limits) < np.inf else stop, stop
            while low < high and min(limits):
                middle = (low + high + 1) // 2
                fits = (counts_between(self.row, middle, weights)[weights > 0] <= limits).all()
                low, high = (middle, high) if fits else (low, middle - 1)
            for stream, count in zip(self.streams, counts_between(self.row, low, weights).tolist()):
                stream.skip(count)
            self.row = low
            self.draw(min(stride, stop - low))
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported, goal = time.monotonic(), "" if row >= ENDLESS else f" of {row:,}"
                logging.getLogger("tfpp").warning(f"replayed {self.row:,} rows{goal}.")

    def _stage(self) -> tuple[np.ndarray, int] | None:
        """Returns the weights of the next row and the row at which they change, if any is left."""
        first_rows, weights, in_turn = self._schedule
        stage = bisect.bisect_right(first_rows, self.row) - 1
        live = weights[stage:] * (self.ended_at == ENDLESS)
        if not live.any():
            return None
        if not live[0].any():
            raise ConfigError(
                f"after {self.row:,} rows, every source that has a weight has run out, and the "
                "others have one only later. Raise epochs, or give another source a weight sooner."
            )
        now = live[0] * (np.arange(len(live[0])) == np.argmax(live[0] > 0)) if in_turn else live[0]
        return now, first_rows[stage + 1] if stage + 1 < len(first_rows) else ENDLESS
