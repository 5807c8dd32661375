"""Checks that byte pieces such as <0xE2>, which each stand for one byte, add up to UTF-8."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpp.graph.ragged_rows import is_first, shift
from tfpp.graph.tensors import constant

_NOT_A_BYTE = 256
# Well-formed UTF-8: a range of first bytes, the character's length, the range of its second byte.
_FORMS = (
    (0x00, 0x7F, 1, 0x00, _NOT_A_BYTE),
    (0xC2, 0xDF, 2, 0x80, 0xBF),
    (0xE0, 0xE0, 3, 0xA0, 0xBF),
    (0xE1, 0xEC, 3, 0x80, 0xBF),
    (0xED, 0xED, 3, 0x80, 0x9F),
    (0xEE, 0xEF, 3, 0x80, 0xBF),
    (0xF0, 0xF0, 4, 0x90, 0xBF),
    (0xF1, 0xF3, 4, 0x80, 0xBF),
    (0xF4, 0xF4, 4, 0x80, 0x8F),
)


class ByteFallback:
    """Finds the byte pieces that the reference decodes as U+FFFD.

    sentencepiece replaces each byte that is part of no character. Hugging Face replaces the whole
    run of byte pieces around such a byte, good characters included, and `whole_run` asks for that.
    """

    def __init__(self, byte_of_id: Mapping[int, int], vocab_size: int, *, whole_run: bool) -> None:
        values = np.full(vocab_size, _NOT_A_BYTE, np.int32)
        values[list(byte_of_id)] = list(byte_of_id.values())
        forms = np.zeros([3, _NOT_A_BYTE + 1], np.int32)
        for first, last, *form in _FORMS:
            forms[:, first : last + 1] = np.array(form)[:, None]
        self._values = constant(values)
        self._lengths, self._lowest, self._highest = map(constant, forms)
        self._whole_run = whole_run

    def is_invalid(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """Returns, for each of the flat ids, whether it must be replaced."""
        values = tf.gather(self._values, ids.values)
        is_byte, starts_row = values < _NOT_A_BYTE, is_first(ids)
        # No character continues into the next row.
        following = tf.where(starts_row, _NOT_A_BYTE, values)
        continues = (following >= 0x80) & (following <= 0xBF)
        second = shift(following, -1, _NOT_A_BYTE)
        lengths = tf.gather(self._lengths, values)
        is_whole = (
            (second >= tf.gather(self._lowest, values))
            & (second <= tf.gather(self._highest, values))
            & ((lengths < 3) | shift(continues, -2, False))
            & ((lengths < 4) | shift(continues, -3, False))
        )
        # Characters cannot overlap, so each is found without knowing where the last one ended.
        lengths = tf.where(is_whole, lengths, 0)
        invalid = is_byte & (lengths < 1)
        for distance in (1, 2, 3):
            invalid &= shift(lengths, distance, 0) <= distance
        if not self._whole_run:
            return invalid
        runs = tf.cumsum(tf.cast(starts_row | ~is_byte, tf.int32))
        faults = tf.math.unsorted_segment_sum(tf.cast(invalid, tf.int32), runs, tf.size(runs) + 1)
        return is_byte & (tf.gather(faults, runs) > 0)
