"""A lookup table with a value for each code point."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description.unicode import Ranges

CODE_POINTS = 0x110000
_BLOCK = 256


def to_mask(chars: Ranges) -> np.ndarray:
    """Returns a bool for each code point."""
    mask = np.zeros(CODE_POINTS, bool)
    for first, last in zip(chars[::2], chars[1::2]):
        mask[first : last + 1] = True
    return mask


class CharTable:
    """Maps each item of a stream to its value. Equal blocks are stored once, to save space."""

    def __init__(self, values: np.ndarray, for_boundaries: Any) -> None:
        rows = np.concatenate([np.full(_BLOCK, for_boundaries, values.dtype), values])
        blocks: dict[bytes, int] = {}
        numbers = [
            blocks.setdefault(row.tobytes(), len(blocks)) for row in rows.reshape(-1, _BLOCK)
        ]
        self._shifts = constant((numbers - np.arange(len(numbers))) * _BLOCK, tf.int32)
        self._values = constant(np.frombuffer(b"".join(blocks), values.dtype))

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        index = tf.maximum(stream, -1) + _BLOCK
        shifts = tf.gather(self._shifts, tf.bitwise.right_shift(index, _BLOCK.bit_length() - 1))
        return tf.gather(self._values, index + shifts)


def char_set(chars: Ranges) -> CharTable:
    """Returns a table that tells whether each item is one of these characters."""
    return CharTable(to_mask(chars), False)


def char_numbers(pairs: Iterable[tuple[int, int]], default: int = -1) -> CharTable:
    """Returns a table of (code point, int32) pairs. All other items get the default."""
    values = np.full(CODE_POINTS, default, np.int32)
    for code, value in pairs:
        values[code] = value
    return CharTable(values, default)
