"""Which blocks make each pool, and which source each row of a batch comes from.

Stored positions rely on every result here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.bridge import plain
from tfpp.data.source import Blocks
from tfpp.graph.random import child_seeds

# A batch draws on at least this many places in a source, each of which is a track of some lane.
PLACES = 8
# Lanes end an epoch at different times. With this many pools each, they differ by a few percent.
_LEAST_POOLS_IN_A_LANE = 16
# Shuffling more would delay the first batch. Beyond this, neighbouring blocks stay together.
_MOST_RUNS = 2**16
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Pool(NamedTuple):
    # Counts a lane's pools through all epochs.
    number: tf.Tensor
    blocks: tf.Tensor
    seed: tf.Tensor


def shuffled(seed: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Returns the int32s below `count` in a random order."""
    keys = child_seeds(seed, tf.range(tf.cast(count, tf.int64)))
    return tf.math.top_k(keys, tf.cast(count, tf.int32)).indices


def sources_of(rows: tf.Tensor, shares: Sequence[float]) -> tf.Tensor:
    """Returns the source of each row of the whole stream.

    Multiples of the golden ratio fill the unit interval evenly over any stretch of rows, and also
    at any stride, so every lane gets its share of every source.
    """
    places = tf.bitwise.right_shift(tf.cast(rows + 1, tf.uint64) * _GOLDEN_RATIO, np.uint64(11))
    ends = np.round(np.cumsum(shares)[:-1] * 2.0**53).astype(np.int64)
    return tf.reduce_sum(tf.cast(tf.cast(places, tf.int64)[..., None] >= ends, tf.int32), -1)


@dataclasses.dataclass(frozen=True)
class Deal:
    """How one source is shared among lanes."""

    lanes: int
    # In one lane's epoch.
    pools: int
    tracks: int
    shuffle: bool
    # A run is some consecutive blocks that stay together when the blocks are shuffled.
    run_starts: tf.Tensor
    run_sizes: tf.Tensor

    @classmethod
    def of(
        cls, blocks: Blocks, pool_bytes: int, *, batch_size: int, most_lanes: int, shuffle: bool
    ) -> Deal:
        size = sum(blocks.content_sizes())
        pools = min(max(1, round(size / pool_bytes)), len(blocks))
        most_lanes = min(most_lanes, pools // _LEAST_POOLS_IN_A_LANE) if shuffle else 1
        lanes = max(n for n in range(1, max(most_lanes, 1) + 1) if batch_size % n == 0)
        # Each track through a compressed file needs a reader of its own.
        is_in_order = any(cut.run > 1 for cut in blocks.cuts)
        tracks = 1 if not shuffle else -(-PLACES // lanes) if is_in_order else PLACES
        least_run = -(-len(blocks) // _MOST_RUNS)
        starts = np.concatenate(
            [
                np.arange(start, start + cut.blocks, max(cut.run, least_run))
                for start, cut in zip(blocks.starts, blocks.cuts)
            ]
        )
        sizes = np.diff(starts, append=len(blocks))
        constants = (tf.constant(array, tf.int64) for array in (starts, sizes))
        return cls(lanes, round(pools / lanes), tracks, shuffle, *constants)

    def pools_from(self, seed: tf.Tensor, lane: Any, first: Any) -> tf.data.Dataset:
        """A lane's pools without end, each as the fields of a Pool."""

        def epoch_pools(epoch: tf.Tensor) -> tf.data.Dataset:
            epoch_seed = child_seeds(seed, epoch)
            starts, sizes = self.run_starts, self.run_sizes
            if self.shuffle:
                order = shuffled(child_seeds(epoch_seed, 0), tf.size(starts))
                starts, sizes = tf.gather(starts, order), tf.gather(sizes, order)
            ends = tf.cumsum(sizes)
            shifts = starts - ends + sizes
            # Lanes take the parts in turn, so that none is always the one with fewer rows.
            part = (lane + epoch) % self.lanes
            origin = epoch * self.pools

            def pool(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
                slots = self._slots(ends[-1], part, number - origin)
                runs = tf.searchsorted(ends, slots, side="right")
                blocks = slots + tf.gather(shifts, runs)
                return (
                    number,
                    blocks,
                    child_seeds(epoch_seed, 1 + part * self.pools + number - origin),
                )

            numbers = tf.data.Dataset.range(tf.maximum(origin, first), origin + self.pools)
            return numbers.map(plain(pool))

        epochs = tf.data.Dataset.range(first // self.pools, tf.int64.max)
        return epochs.flat_map(plain(epoch_pools))

    def _slots(self, total: tf.Tensor, part: tf.Tensor, pool: tf.Tensor) -> tf.Tensor:
        """Places in the epoch's order: the next few from each of the part's tracks."""
        tracks = tf.range(self.tracks + 1, dtype=tf.int64)
        bounds = total * (part * self.tracks + tracks) // (self.lanes * self.tracks)
        starts, sizes = bounds[:-1], bounds[1:] - bounds[:-1]
        # Tracks with fewer blocks than there are pools give them at different times.
        phases = tracks[:-1] * self.pools // self.tracks
        before, after = ((sizes * n + phases) // self.pools for n in (pool, pool + 1))
        return tf.ragged.range(starts + before, starts + after).values
