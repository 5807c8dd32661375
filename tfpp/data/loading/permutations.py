"""Seeds and permutations in NumPy. Stored positions rely on the exact values.

NumPy's own generators may change between its releases, and they cannot give one entry of a
permutation without making all of it.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

# The fraction of the golden ratio, times 2**64.
GOLDEN_RATIO = 0x9E3779B97F4A7C15
# Up to this many numbers are sorted by random keys, which is faster and exactly uniform.
_MOST_SORTED = 2**22
_FEISTEL_ROUNDS = 6


def hash_ints(*parts: Any) -> np.ndarray:
    """Mixes integers, or arrays of them, into an array of uint64s that look random (SplitMix64)."""
    bits: Any = np.zeros(1, np.uint64)
    for part in parts:
        part = np.uint64(part % 2**64) if isinstance(part, int) else part.astype(np.uint64)
        bits = (bits ^ part) + np.uint64(GOLDEN_RATIO)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return bits


def permutation(count: int, *seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that gives the numbers at some indices of a shuffled range(count)."""
    key = hash_ints(*seed)
    if count <= _MOST_SORTED:
        # No two keys are equal, so every sorting algorithm gives the same order.
        return np.argsort(hash_ints(key, np.arange(count))).__getitem__
    half_bits = np.uint64(((count - 1).bit_length() + 1) // 2)
    mask = np.uint64(2 ** int(half_bits) - 1)

    def permute(indices: np.ndarray) -> np.ndarray:
        # A Feistel network permutes the numbers below a power of four. A result that is not below
        # `count` goes through it again, which is called cycle walking.
        numbers, pending = indices.astype(np.uint64), np.arange(len(indices))
        while len(pending):
            left, right = numbers[pending] >> half_bits, numbers[pending] & mask
            for round_ in range(_FEISTEL_ROUNDS):
                left, right = right, left ^ (hash_ints(key, round_, right) & mask)
            numbers[pending] = (left << half_bits) | right
            pending = pending[numbers[pending] >= count]
        return numbers.astype(np.int64)

    return permute
