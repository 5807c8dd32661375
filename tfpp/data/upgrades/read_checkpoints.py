"""Lets `tfpp.read` go on from a checkpoint of 0.2.0, which cut some files into larger blocks."""

from __future__ import annotations

from typing import Callable

import numpy as np

from tfpp.data.sources.blocks import Blocks


def read_numbers(blocks: Blocks) -> tuple[range, Callable[[int], int]]:
    """Returns the numbers that `read` counts through, and a function from each to its block.

    A checkpoint holds the next number, which for 0.2.0 was that of one of its blocks. Where the
    blocks differ, the numbers rise in steps larger than any of those. A number's remainder then
    says at which former block the reading began, and its quotient how many blocks came since.
    A block beyond the last one is empty.
    """
    files = zip(blocks.source.readers, blocks.source.files)
    former = [reader._former_cut(file, blocks.block_bytes).blocks for reader, file in files]
    if sum(former) == len(blocks):
        return range(len(blocks)), int
    parts = [cut.blocks // max(count, 1) for cut, count in zip(blocks.cuts, former)]
    firsts = np.cumsum([0, *np.repeat(parts, former)]).tolist()
    step = len(firsts)
    return range(0, step * len(blocks), step), lambda number: firsts[number % step] + number // step
