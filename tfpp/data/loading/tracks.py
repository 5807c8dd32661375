"""The order in which an epoch reads a streamed source's blocks.

Each window should hold blocks from all over the source. But a block of a compressed file can be
reached only through the blocks before it, so blocks cannot simply be shuffled. They are grouped
into *runs*, each of which is read from its start; in a plain file every block is a run. An epoch
shuffles the runs, lays them end to end, and divides that line into *tracks*. All tracks advance
together, each in proportion to its length. So every window has about the same share of each long
file, and all files end with the epoch. Stored positions rely on every size and formula here.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tfpp.data.loading.permutations import permutation
from tfpp.data.sources.blocks import Blocks

# Each track through a compressed file holds a decompressor, with its memory.
MOST_SEQUENTIAL_TRACKS = 64
# Beyond this many runs, neighbouring blocks stay together when they are shuffled.
_MOST_RUNS = 2**20
_MOST_JOINED_RUNS = 4


@dataclasses.dataclass(frozen=True)
class BlockRuns:
    """Some of a source's blocks, as runs: the first block of each, and its number of blocks."""

    blocks: Blocks
    starts: np.ndarray
    sizes: np.ndarray

    @property
    def content_bytes(self) -> int:
        block_counts = [max(cut.blocks, 1) for cut in self.blocks.cuts]
        block_bytes = np.ceil(np.divide(self.blocks.content_sizes(), block_counts)).astype(np.int64)
        files = np.searchsorted(self.blocks.starts, self.starts, "right") - 1
        return int((block_bytes[files] * self.sizes).sum())


def group_into_runs(blocks: Blocks, window_bytes: int) -> BlockRuns:
    """Groups all the blocks that hold any of a source's examples."""
    # Starting a run inside a row group wastes the rows before it. So the files' own runs are
    # joined where that costs no mixing: if one window holds all, or there are many for each track.
    if sum(blocks.content_sizes()) <= window_bytes:
        joined = len(blocks)
    else:
        run_count = sum(-(-cut.blocks // cut.run) for cut in blocks.cuts)
        joined = min(max(run_count // MOST_SEQUENTIAL_TRACKS, 1), _MOST_JOINED_RUNS)
    least_size = -(-len(blocks) // _MOST_RUNS)
    starts, sizes = [], []
    for file, cut in enumerate(blocks.cuts):
        wanted = blocks.wanted(file)
        size = cut.run * joined if cut.run > 1 else 1
        starts.append(np.arange(wanted.start, wanted.stop, max(size, least_size)))
        sizes.append(np.diff(starts[-1], append=wanted.stop) if wanted else starts[-1])
    return BlockRuns(blocks, np.concatenate(starts), np.concatenate(sizes))


class Tracks:
    """One epoch's tracks. The epoch lasts from moment 0 to `total`, its number of blocks.

    Args:
        starts, sizes: The first block of each run, and its number of blocks.
        count: The most tracks to make.
        seed: The seed of the runs' order. An empty one keeps their order.
    """

    def __init__(
        self, starts: np.ndarray, sizes: np.ndarray, count: int, seed: tuple[int, ...]
    ) -> None:
        if seed:
            order = permutation(len(starts), *seed)(np.arange(len(starts)))
            starts, sizes = starts[order], sizes[order]
        # A *slot* is a block's index along the line. Adding its run's shift gives the block.
        self._run_ends = np.cumsum(sizes)
        self._run_shifts = starts - (self._run_ends - sizes)
        self.total = int(self._run_ends[-1])
        # A track ends where a run does, since a run's second part is reached through its first.
        even_ends = self.total * np.arange(1, count + 1) // count
        bounds = np.unique([0, *self._run_ends[np.searchsorted(self._run_ends, even_ends)]])
        self._first_slots, self._lengths = bounds[:-1], np.diff(bounds)
        # Tracks of equal length must not all advance at the same moment.
        self._phases = self.total * np.arange(len(self._lengths)) // len(self._lengths)

    def blocks_between(self, start: int, end: int) -> np.ndarray:
        """Returns the sorted blocks that the tracks pass between two moments."""
        stops = self._slots_at(end)
        counts = stops - self._slots_at(start)
        slots = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        return np.sort(slots + self._run_shifts[np.searchsorted(self._run_ends, slots, "right")])

    def _slots_at(self, moment: int) -> np.ndarray:
        return self._first_slots + (self._lengths * moment + self._phases) // self.total
