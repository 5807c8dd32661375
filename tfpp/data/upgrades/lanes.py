"""How 0.2.0 shared a source among lanes. None of these numbers may change."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.failures import without_failures
from tfpp.data.loading.loader import Opened
from tfpp.data.loading.pipeline import row_bytes
from tfpp.data.schema import arrays
from tfpp.data.schema.columns import columns_of
from tfpp.data.sources import example_tables
from tfpp.data.sources.blocks import Blocks
from tfpp.graph.batches import size_of
from tfpp.graph.random import child_seeds
from tfpp.run.on_batch import run_batch

PLACES = 8


def pool_bytes(opened: Opened, sources: int, absent: Collection[str]) -> int:
    """Repeats the trial that sized a pool. The fields in `absent` were not read then."""
    source, fields = opened.source, opened.halves.second.fields

    def features_of(parts: Sequence[object], rows: np.ndarray) -> dict[str, object]:
        return arrays.to_features(
            source.fields, source.arrays(example_tables.joined(parts).take(rows))
        )

    parts, count, size = [], 0, 0
    for table in source.first_tables():
        _, bad = without_failures(lambda rows, t=table: source.arrays(t.take(rows)), len(table))  # type: ignore[misc]
        parts.append(table.take(np.delete(np.arange(len(table)), list(bad))[: 256 - count]))
        count += len(parts[-1])
        for path, column in columns_of(features_of(parts[-1:], np.arange(len(parts[-1])))).items():
            values = column.values[: 0 if path[0] in absent else None]
            size += (
                sum(map(len, values)) + len(values) if values.dtype == object else 3 * len(values)
            )
        if count == 256 or size >= 2**17:
            break
    rows, _ = without_failures(
        lambda some: int(
            size_of(run_batch(opened.ops.plan, features_of(parts, some), tf.constant(some)))
        ),
        count,
    )
    most = max(2**20, 128 * max(max([1, *filter(None, field.shape)]) for field in fields))
    budget = max(min(2**29 // (2 * PLACES * sources), 2**23), 16 * row_bytes(fields))
    fitting = (
        budget * size // ((rows - 1) * row_bytes(fields))
        if rows > 1 and row_bytes(fields)
        else most
    )
    return max(1, min(most, fitting))


class Deal(NamedTuple):
    lanes: int
    # In one lane's epoch.
    pools: int
    tracks: int

    @classmethod
    def of(cls, blocks: Blocks, pool: int, batch_size: int, most_lanes: int, shuffle: bool) -> Deal:
        pools = min(max(1, round(sum(blocks.content_sizes()) / pool)), len(blocks))
        most_lanes = min(most_lanes, pools // 16) if shuffle else 1
        lanes = max(n for n in range(1, max(most_lanes, 1) + 1) if batch_size % n == 0)
        is_in_order = any(cut.run > 1 for cut in blocks.cuts)
        tracks = 1 if not shuffle else -(-PLACES // lanes) if is_in_order else PLACES
        return cls(lanes, round(pools / lanes), tracks)

    def unfinished(
        self, blocks: Blocks, epoch: int, seed: int | None, done: Sequence[int]
    ) -> np.ndarray:
        """The blocks left of an epoch after each lane's first pools. No seed means no shuffle."""
        starts = run_starts(blocks)
        sizes = np.diff(starts, append=len(blocks))
        if seed is not None:
            order_seed = child_seeds(child_seeds(tf.constant(seed, tf.int64), epoch), 0)
            order = np.argsort(child_seeds(order_seed, tf.range(len(starts))).numpy())[::-1]
            starts, sizes = starts[order], sizes[order]
        ends, tracks = np.cumsum(sizes), np.arange(self.tracks + 1)
        slots: list[np.ndarray] = []
        for lane, pools in enumerate(done):
            part = (lane + epoch) % self.lanes
            bounds = ends[-1] * (part * self.tracks + tracks) // (self.lanes * self.tracks)
            phases = tracks[:-1] * self.pools // self.tracks
            firsts = bounds[:-1] + (np.diff(bounds) * pools + phases) // self.pools
            slots += map(np.arange, firsts, bounds[1:])
        left = np.concatenate(slots)
        return np.sort(left + (starts - ends + sizes)[np.searchsorted(ends, left, "right")])


def run_starts(blocks: Blocks) -> np.ndarray:
    least = -(-len(blocks) // 2**16)
    files = zip(blocks.starts, blocks.cuts)
    return np.concatenate(
        [np.arange(at, at + cut.blocks, max(cut.run, least)) for at, cut in files]
    )
