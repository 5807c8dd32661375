"""Decides which source gives each row of the global stream.

Every host must know the source of any row, and `start=N` must know how many rows each source has
given so far without visiting them. Random draws cannot tell that. So row r gets the fractional
part of (r + 1) times the golden ratio, and each source owns a part of the interval from 0 to 1 that
is as large as its share. These fractions fill the interval evenly over any stretch of rows, and
the number that fall into a part has a closed form.
"""

from __future__ import annotations

import bisect
import logging
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpp.data.loading.permutations import GOLDEN_RATIO
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.row_range import RowRange
from tfpp.data.loading.stream import RowStream
from tfpp_registry import ConfigError

# A number of rows that no run reaches.
ENDLESS = 2**62
# Fractions are integers below 2**64, of which the bits that a float can hold are compared.
_FRACTION_BITS = 53
_SECONDS_BETWEEN_REPORTS = 10
_STRIDES_BETWEEN_REPORTS = 64


class WeightSchedule(NamedTuple):
    """The weights of all sources, in stages.

    Attributes:
        first_rows: The row at which each stage begins.
        weights: A matrix with a row for each stage and a column for each source.
        is_sequential: Whether each source waits until those before it have run out.
    """

    first_rows: Sequence[int]
    weights: np.ndarray
    is_sequential: bool = False

    @property
    def shares(self) -> np.ndarray:
        """The weights, scaled so that those of each stage add up to 1."""
        return self.weights / self.weights.sum(1, keepdims=True)


class Draw(NamedTuple):
    """Some consecutive rows of the global stream, which have not been read yet.

    Attributes:
        first_row: The number of the first in the global stream.
        sources: The source of each row.
        ranges: For each source, the rows that it gave.
        cursors_before: Each source's cursor before the draw.
        ended_at: `Mixer.ended_at` after the draw.
    """

    first_row: int
    sources: np.ndarray
    ranges: list[list[RowRange]]
    cursors_before: list[Cursor]
    ended_at: np.ndarray


def choose_sources(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the source of each of some rows."""
    fractions = (rows + 1).astype(np.uint64) * np.uint64(GOLDEN_RATIO)
    fractions >>= np.uint64(64 - _FRACTION_BITS)
    return np.searchsorted(_part_ends(weights), fractions.astype(np.int64), "right")


def count_rows_by_source(start: int, stop: int, weights: np.ndarray) -> np.ndarray:
    """Counts each source's rows from `start` to `stop`, in time that grows with their digits."""
    # For 0 <= t <= m, x % m < t exactly when x // m - (x - t) // m is 1; otherwise that is 0.
    first = (start + 1) * GOLDEN_RATIO
    bounds = [end << (64 - _FRACTION_BITS) for end in [0, *_part_ends(weights).tolist()]]
    sums = [_floor_sum(stop - start, first - bound) for bound in bounds]
    return np.array([before - after for before, after in zip(sums, sums[1:])], np.int64)


def _part_ends(weights: np.ndarray) -> np.ndarray:
    totals = np.cumsum(weights, dtype=float)
    return np.round(totals / totals[-1] * 2.0**_FRACTION_BITS).astype(np.int64)


def _floor_sum(count: int, offset: int) -> int:
    """Sums (offset + i * GOLDEN_RATIO) // 2**64 for i below `count`, by Euclid's algorithm."""
    total, step, divisor = 0, GOLDEN_RATIO, 2**64
    while count:
        total += count * (count - 1) // 2 * (step // divisor) + count * (offset // divisor)
        step, offset = step % divisor, offset % divisor
        count, offset = divmod(step * count + offset, divisor)
        step, divisor = divisor, step
    return total


class Mixer:
    """Draws the rows of the global stream from the sources' streams, in order.

    A source that runs out leaves the mixture, and the others share its rows by their weights.

    Attributes:
        row: The number of the next row.
        ended_at: For each source, the row at which it was found to have run out. It is ENDLESS if
            the source has not, and -1 if it had before the mixer began.
    """

    def __init__(
        self,
        streams: Sequence[RowStream],
        schedule: WeightSchedule,
        row: int,
        have_ended: Sequence[bool],
    ) -> None:
        self.streams, self._schedule, self.row = streams, schedule, row
        self.ended_at = np.where(have_ended, -1, ENDLESS)

    def draw(self, count: int) -> Draw:
        """Takes that many rows, or fewer at the end of the stream."""
        first_row, cursors_before = self.row, [stream.cursor for stream in self.streams]
        stop, parts = first_row + count, [np.zeros(0, np.int64)]
        ranges: list[list[RowRange]] = [[] for _ in self.streams]
        while self.row < stop and (stage := self._current_stage()):
            weights, stage_end = stage
            sources = choose_sources(np.arange(self.row, min(stop, stage_end)), weights)
            if shortage := self._find_first_shortage(sources):
                index, source = shortage
                sources, self.ended_at[source] = sources[:index], self.row + index
            for source, taken in enumerate(np.bincount(sources).tolist()):
                ranges[source] += self.streams[source].take(taken)
            parts.append(sources)
            self.row += len(sources)
        return Draw(first_row, np.concatenate(parts), ranges, cursors_before, self.ended_at.copy())

    def skip_to(self, row: int, stride: int) -> None:
        """Passes over rows. Where a source might run out, it draws `stride` rows at a time."""
        reported = time.monotonic()
        while self.row < row and (stage := self._current_stage()):
            weights, stage_end = stage
            stop = min(row, stage_end)
            active = [stream for stream, weight in zip(self.streams, weights) if weight]
            if not all(stream.has_random_access() for stream in active):
                stop = min(stop, self.row + _STRIDES_BETWEEN_REPORTS * stride)
            safe_row = self._find_last_safe_row(stop, weights, active)
            counts = count_rows_by_source(self.row, safe_row, weights)
            for stream, count in zip(self.streams, counts.tolist()):
                stream.skip(count)
            self.row = safe_row
            self.draw(min(stride, stop - safe_row))
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported, goal = time.monotonic(), "" if row >= ENDLESS else f" of {row:,}"
                logging.getLogger("tfpp").warning(f"replayed {self.row:,} rows{goal}.")

    def _find_first_shortage(self, sources: np.ndarray) -> tuple[int, int] | None:
        """Returns the first index in `sources` whose source has no row left, and that source."""
        shortages = []
        for source, wanted in enumerate(np.bincount(sources).tolist()):
            available = self.streams[source].available(wanted)
            if available < wanted:
                shortages.append((int(np.flatnonzero(sources == source)[available]), source))
        return min(shortages, default=None)

    def _find_last_safe_row(self, stop: int, weights: np.ndarray, active: list[RowStream]) -> int:
        """Returns the furthest row, up to `stop`, before which no source can run out."""
        limits = [stream.remaining() or 0 for stream in active]
        if min(limits) == math.inf:
            return stop
        low, high = self.row, stop if min(limits) else self.row
        while low < high:
            middle = (low + high + 1) // 2
            fits = (count_rows_by_source(self.row, middle, weights)[weights > 0] <= limits).all()
            low, high = (middle, high) if fits else (low, middle - 1)
        return low

    def _current_stage(self) -> tuple[np.ndarray, int] | None:
        """Returns the next row's weights and the row at which they change, or None at the end."""
        first_rows = self._schedule.first_rows
        stage = bisect.bisect_right(first_rows, self.row) - 1
        weights_from_now = self._schedule.weights[stage:] * (self.ended_at == ENDLESS)
        if not weights_from_now.any():
            return None
        weights = weights_from_now[0]
        if not weights.any():
            raise ConfigError(
                f"after {self.row:,} rows, every source that has a weight has run out, and the "
                "others have one only later. Raise epochs, or give another source a weight sooner."
            )
        if self._schedule.is_sequential:
            weights[np.argmax(weights > 0) + 1 :] = 0
        return weights, first_rows[stage + 1] if stage + 1 < len(first_rows) else ENDLESS
