"""Lets `tfpp.read` resume from a checkpoint of 0.2.0, which cut some files into larger blocks."""

from __future__ import annotations

from typing import Callable

import numpy as np

from tfpp.data.sources.blocks import Blocks


def number_blocks(blocks: Blocks) -> tuple[range, Callable[[int], int]]:
    """Returns the numbers that `read` counts through, and a function from each to its block.

    A checkpoint holds the next number, which in 0.2.0 was the index of one of its blocks. Where
    today's blocks differ, the numbers rise in steps that are larger than any such index. A number's
    remainder then says at which old block the reading began, and its quotient how many of today's
    blocks have come since. The function may give an index beyond the last block.
    """
    if any(blocks.source.rows):  # 0.2.0 could not read a slice.
        return range(len(blocks)), int
    old = Blocks(blocks.source, blocks.block_bytes, legacy_cuts=True)
    if len(old) == len(blocks):
        return range(len(blocks)), int
    # Each old block of a file is equally many of today's.
    old_counts = [cut.blocks for cut in old.cuts]
    sizes = [cut.blocks // max(count, 1) for cut, count in zip(blocks.cuts, old_counts)]
    firsts = np.cumsum([0, *np.repeat(sizes, old_counts)]).tolist()
    step = len(firsts)
    return range(0, step * len(blocks), step), lambda number: firsts[number % step] + number // step
