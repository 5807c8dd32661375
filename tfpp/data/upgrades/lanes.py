"""Repeats how 0.2.0 divided a source among lanes. None of these numbers or formulas may change."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpp.data.failures import run_on_good_examples
from tfpp.data.loading.opening import OpenedSource
from tfpp.data.loading.pipeline import row_bytes
from tfpp.data.schema import arrays
from tfpp.data.schema.columns import to_columns
from tfpp.data.sources import example_tables
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.source import Source
from tfpp.graph.batches import get_batch_size
from tfpp.graph.random import child_seeds
from tfpp.graph.tensors import Features
from tfpp.run.on_batch import run_batch

# A shuffled pool took its blocks from this many places.
BLOCKS_IN_A_POOL = 8
_SAMPLE_EXAMPLES = 256
_SAMPLE_BYTES = 2**17
_LEAST_POOLS_IN_A_LANE = 16
_MOST_RUNS = 2**16


def find_pool_bytes(opened: OpenedSource, source_count: int, unread: Collection[str]) -> int:
    """Returns the size of a pool, which 0.2.0 chose by trying the ops on the first examples.

    `unread` has the fields that it did not read.
    """
    sample, sample_bytes = _read_sample(opened.source, unread)

    def count_rows(indices: np.ndarray) -> int:
        features = _to_features(opened.source, sample, indices)
        return int(
            get_batch_size(run_batch(opened.identified.plan, features, tf.constant(indices)))
        )

    rows, _ = run_on_good_examples(count_rows, len(sample))
    fields = opened.ops.second_half.fields
    longest_axis = max(size or 1 for field in fields for size in (1, *field.shape))
    most_bytes = max(2**20, 128 * longest_axis)
    if rows <= 1 or not row_bytes(fields):
        return most_bytes
    # The rows of one pool had to fit in this much memory.
    memory = max(min(2**29 // (2 * BLOCKS_IN_A_POOL * source_count), 2**23), 16 * row_bytes(fields))
    return max(1, min(most_bytes, memory * sample_bytes // ((rows - 1) * row_bytes(fields))))


class LaneLayout(NamedTuple):
    """How one source was divided. A position stores these numbers, in this order.

    Attributes:
        lanes: The number of lanes.
        pools: The pools in one lane's epoch.
        tracks: The stretches of the shuffled blocks that each lane read side by side.
    """

    lanes: int
    pools: int
    tracks: int

    def find_unfinished_blocks(
        self, blocks: Blocks, epoch: int, seed: int | None, pools_done: Sequence[int]
    ) -> np.ndarray:
        """Returns the blocks that are left after each lane's first pools. None means no shuffle."""
        starts = find_run_starts(blocks)
        sizes = np.diff(starts, append=len(blocks))
        if seed is not None:
            order_seed = child_seeds(child_seeds(tf.constant(seed, tf.int64), epoch), 0)
            order = np.argsort(child_seeds(order_seed, tf.range(len(starts))).numpy())[::-1]
            starts, sizes = starts[order], sizes[order]
        # The runs lie end to end, and a slot is a block's index along that line.
        ends, tracks = np.cumsum(sizes), np.arange(self.tracks + 1)
        slots: list[np.ndarray] = []
        for lane, pools in enumerate(pools_done):
            part = (lane + epoch) % self.lanes
            bounds = ends[-1] * (part * self.tracks + tracks) // (self.lanes * self.tracks)
            phases = tracks[:-1] * self.pools // self.tracks
            firsts = bounds[:-1] + (np.diff(bounds) * pools + phases) // self.pools
            slots += map(np.arange, firsts, bounds[1:])
        left = np.concatenate(slots)
        return np.sort(left + (starts - ends + sizes)[np.searchsorted(ends, left, "right")])


def lay_out_lanes(
    blocks: Blocks, pool_bytes: int, batch_size: int, most_lanes: int, shuffle: bool
) -> LaneLayout:
    """Returns the layout that 0.2.0 chose. `most_lanes` is its setting `input.lanes`."""
    pools = min(max(1, round(sum(blocks.content_sizes()) / pool_bytes)), len(blocks))
    if not shuffle:
        return LaneLayout(1, pools, 1)
    most_lanes = max(min(most_lanes, pools // _LEAST_POOLS_IN_A_LANE), 1)
    lanes = max(count for count in range(1, most_lanes + 1) if batch_size % count == 0)
    is_sequential = any(cut.run > 1 for cut in blocks.cuts)
    tracks = -(-BLOCKS_IN_A_POOL // lanes) if is_sequential else BLOCKS_IN_A_POOL
    return LaneLayout(lanes, round(pools / lanes), tracks)


def find_run_starts(blocks: Blocks) -> np.ndarray:
    """Returns the first block of each run of blocks that stayed together in a shuffle."""
    least_size = -(-len(blocks) // _MOST_RUNS)
    starts = [
        np.arange(first, first + cut.blocks, max(cut.run, least_size))
        for first, cut in zip(blocks.starts, blocks.cuts)
    ]
    return np.concatenate(starts)


def _read_sample(source: Source, unread: Collection[str]) -> tuple[pa.Table, int]:
    """Returns the first good examples, and their size as 0.2.0 measured it."""
    parts, count, size = [], 0, 0
    for table in source.first_tables():
        _, bad = run_on_good_examples(functools.partial(_to_features, source, table), len(table))
        good = np.delete(np.arange(len(table)), list(bad))[: _SAMPLE_EXAMPLES - count]
        parts.append(table.take(good))
        count += len(good)
        for path, column in to_columns(_to_features(source, table, good)).items():
            values = column.values[:0] if path[0] in unread else column.values
            is_text = values.dtype == object
            size += sum(map(len, values)) + len(values) if is_text else 3 * len(values)
        if count == _SAMPLE_EXAMPLES or size >= _SAMPLE_BYTES:
            break
    return example_tables.concatenate(parts), size


def _to_features(source: Source, table: pa.Table, indices: np.ndarray) -> Features:
    return arrays.to_features(source.fields, source.arrays(table.take(indices)))
