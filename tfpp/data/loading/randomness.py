"""Seeds and permutations in NumPy. Stored positions rely on the exact values."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

GOLDEN_RATIO = 0x9E3779B97F4A7C15
# Up to this many numbers are sorted by random keys, which is faster and exactly uniform.
_MOST_SORTED = 2**22
_FEISTEL_ROUNDS = 6


def hashed(*parts: Any) -> np.ndarray:
    """Mixes integers, or arrays of them, into uint64s that look random (SplitMix64)."""
    bits: Any = np.zeros(1, np.uint64)
    for part in parts:
        part = np.uint64(part % 2**64) if isinstance(part, int) else part.astype(np.uint64)
        bits = (bits ^ part) + np.uint64(GOLDEN_RATIO)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return bits


def permutation(count: int, *seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that gives the numbers at some places of a shuffled range(count)."""
    key = hashed(*seed)
    if count <= _MOST_SORTED:
        # No two keys are equal, so every sorting algorithm gives the same order.
        return np.argsort(hashed(key, np.arange(count))).__getitem__
    half = np.uint64(((count - 1).bit_length() + 1) // 2)
    mask = np.uint64(2 ** int(half) - 1)

    def permuted(places: np.ndarray) -> np.ndarray:
        """A Feistel network permutes a power of four. A result that is too large goes in again."""
        numbers, pending = places.astype(np.uint64), np.arange(len(places))
        while len(pending):
            left, right = numbers[pending] >> half, numbers[pending] & mask
            for round_ in range(_FEISTEL_ROUNDS):
                left, right = right, left ^ hashed(key, round_, right) & mask
            numbers[pending] = left << half | right
            pending = pending[numbers[pending] >= count]
        return numbers.astype(np.int64)

    return permuted
