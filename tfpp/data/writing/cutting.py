"""Which blocks make each shard, and which of them the ops take at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tfpp.data.formats.base import Cut
from tfpp_registry import ConfigError

# The names of shards have five digits.
MAX_SHARDS = 99_999
_LEAST_BLOCKS_IN_A_SHARD = 16
# A shard that starts inside a compressed file first decompresses all that lies before it.
_MOST_SHARDS_IN_A_RUN = 8


def shard_starts(
    cuts: Sequence[Cut], sizes: Sequence[int], block_bytes: int, count: int | None
) -> list[int]:
    """Returns the first block of each shard, and then the number of blocks.

    `sizes` has about the bytes of each file's content.
    """
    counts = np.array([cut.blocks for cut in cuts], np.int64)
    starts = np.cumsum([0, *counts])
    total = int(starts[-1])
    if count is not None:
        if count > min(total, MAX_SHARDS):
            raise ConfigError(
                f"this input makes at most {min(total, MAX_SHARDS):,} shards, since each takes "
                f"whole blocks of about {block_bytes / 1e6:.2g} MB. Lower --shards."
            )
        return [total * index // count for index in range(count + 1)]
    # The root keeps both the number of files and the work lost in a crash small.
    full = max(1.0, sum(sizes) / block_bytes)
    count = min(math.ceil(full / max(_LEAST_BLOCKS_IN_A_SHARD, math.sqrt(full))), MAX_SHARDS)
    chosen = {0, total}
    for block in (total * index // count for index in range(1, count)):
        file = int(np.searchsorted(starts, block, "right")) - 1
        step = -(-cuts[file].run // _MOST_SHARDS_IN_A_RUN)
        chosen.add(int(block - (block - starts[file]) % step))
    return sorted(chosen)


def pools(blocks: range, sizes: Iterator[float], block_bytes: int) -> Iterator[range]:
    """Joins the blocks of small files, so that `pack` has enough to fill its rows."""
    start, held = blocks.start, 0.0
    for block, size in zip(blocks, sizes):
        held += size
        if 2 * held >= block_bytes or block + 1 == blocks.stop:
            yield range(start, block + 1)
            start, held = block + 1, 0
