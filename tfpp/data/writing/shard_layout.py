"""Which blocks of the input go into each shard, and which of them the ops take at once."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfpp.data.formats.base import Cut
from tfpp.data.sources.prepared_folder import Record
from tfpp_registry import ConfigError

# The names of shards have five digits.
_MOST_SHARDS = 99_999
_LEAST_BLOCKS_IN_A_SHARD = 16
# A shard that starts inside a compressed file first decompresses all that lies before it.
_MOST_SHARDS_IN_A_RUN = 8


def choose_shard_starts(
    cuts: Sequence[Cut], sizes: Sequence[int], block_bytes: int, count: int | None
) -> list[int]:
    """Returns the first block of each shard, and then the number of blocks.

    Args:
        cuts: How each file is cut into blocks.
        sizes: About the bytes of each file's content.
        block_bytes: About the bytes of a block.
        count: The number of shards, or None to choose it.
    """
    file_starts = np.cumsum([0, *(cut.blocks for cut in cuts)])
    total = int(file_starts[-1])
    if count is not None:
        if count > min(total, _MOST_SHARDS):
            raise ConfigError(
                f"this input makes at most {min(total, _MOST_SHARDS):,} shards, since each takes "
                f"whole blocks of about {block_bytes / 1e6:.2g} MB. Lower --shards."
            )
        return [total * index // count for index in range(count + 1)]
    # The square root keeps both the number of files and the work lost in a crash small.
    full_blocks = max(1.0, sum(sizes) / block_bytes)
    shard_blocks = max(_LEAST_BLOCKS_IN_A_SHARD, math.sqrt(full_blocks))
    count = min(math.ceil(full_blocks / shard_blocks), _MOST_SHARDS)
    starts = {0, total}
    for index in range(1, count):
        block = total * index // count
        file = int(np.searchsorted(file_starts, block, "right")) - 1
        step = -(-cuts[file].run // _MOST_SHARDS_IN_A_RUN)
        starts.add(int(block - (block - file_starts[file]) % step))
    return sorted(starts)


class ShardLayout:
    """Where the blocks of a job's record lie among its files and shards."""

    def __init__(self, record: Record) -> None:
        self._inputs, self._shard_starts = record["inputs"], record["shard_starts"]
        self._block_bytes = record["block_bytes"]
        self._blocks_before = np.cumsum([0, *(file["blocks"] for file in self._inputs)])
        self._bytes_before = np.cumsum([0, *(file["bytes"] for file in self._inputs)])

    def blocks(self, shard: int) -> range:
        return range(self._shard_starts[shard], self._shard_starts[shard + 1])

    def files(self, shard: int) -> range:
        blocks = self.blocks(shard)
        return range(self.locate(blocks[0])[0], self.locate(blocks[-1])[0] + 1)

    def chunks(self, shard: int) -> list[range]:
        """Divides a shard into the blocks that the ops take at once.

        That is one block, except that small files are joined so that `pack` can fill its rows.
        """
        blocks = self.blocks(shard)
        chunks, start, size = [], blocks.start, 0.0
        for block in blocks:
            file = self._inputs[self.locate(block)[0]]
            size += file["content_bytes"] / file["blocks"]
            if 2 * size >= self._block_bytes or block == blocks[-1]:
                chunks.append(range(start, block + 1))
                start, size = block + 1, 0
        return chunks

    def locate(self, block: int) -> tuple[int, int]:
        """Returns a block's file, and its index there."""
        file = int(np.searchsorted(self._blocks_before, block, "right")) - 1
        return file, int(block - self._blocks_before[file])

    def input_bytes(self, blocks: range) -> int:
        """Estimates how many stored bytes of the input some blocks cover."""
        start, end = np.interp([blocks.start, blocks.stop], self._blocks_before, self._bytes_before)
        return round(end) - round(start)
