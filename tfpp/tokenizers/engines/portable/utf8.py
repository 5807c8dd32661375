"""Converts between strings, streams of code points and streams of bytes.

TensorFlow's own Unicode ops cannot keep invalid bytes, which byte-level models need. Here each
becomes a lone surrogate and returns as the same byte, as with Python's "surrogateescape".
"""

from __future__ import annotations

import tensorflow as tf

from tfpp.tokenizers.engines.portable.stream import (
    ABSORBED,
    TEXT_BREAK,
    indices_where,
    put,
    ranges,
    select,
    splice,
)

_ESCAPE = 0xDC00
# The range of a character's second byte, by its first. These rule out overlong forms, surrogates,
# and codes past Unicode's last.
_LOWEST_SECOND = [{0xE0: 0xA0, 0xF0: 0x90}.get(lead, 0x80) for lead in range(256)]
_HIGHEST_SECOND = [{0xED: 0x9F, 0xF4: 0x8F}.get(lead, 0xBF) for lead in range(256)]


def decode(texts: tf.Tensor, *, keep_invalid: bool = True) -> tf.Tensor:
    """Returns the code points of a vector of strings. Invalid bytes are escaped, or are U+FFFD."""
    joined = tf.strings.reduce_join(tf.concat([[""], texts, [""]], 0), separator=" ")
    data = tf.cast(tf.io.decode_raw(joined, tf.uint8), tf.int32)
    data = put(data, tf.cumsum(tf.concat([[0], tf.strings.length(texts) + 1], 0)), TEXT_BREAK)
    leads = indices_where((data >= 0xC2) & (data <= 0xF4))
    lead = tf.gather(data, leads)
    wanted = _count_reached(lead, [0xE0, 0xF0]) + 1
    code, taken = lead % tf.gather([0, 32, 16, 8], wanted), tf.zeros_like(leads)
    lowest, highest = tf.gather(_LOWEST_SECOND, lead), tf.gather(_HIGHEST_SECOND, lead)
    for _ in range(3):
        # A byte that does not fit is tried again, and fails again.
        byte = tf.gather(data, leads + taken + 1)
        fits = (taken < wanted) & (byte >= lowest) & (byte <= highest)
        code, taken = tf.where(fits, code * 64 + byte - 0x80, code), taken + tf.cast(fits, tf.int32)
        lowest, highest = tf.where(fits, 0x80, lowest), tf.where(fits, 0xBF, highest)
    is_whole = tf.equal(taken, wanted)
    if keep_invalid:
        leads, code, taken = select(is_whole, leads, code, taken)
        stream = put(tf.where(data >= 0x80, data + _ESCAPE, data), leads, code)
    else:
        stream = put(tf.where(data >= 0x80, 0xFFFD, data), *select(is_whole, leads, code))
    stream = put(stream, ranges(leads + 1, leads + 1 + taken), ABSORBED)
    return select(tf.not_equal(stream, ABSORBED), stream)[0]


def encode(stream: tf.Tensor) -> tf.Tensor:
    """Turns a stream of code points into one of bytes."""
    wide = indices_where(stream >= 0x80)
    code = tf.gather(stream, wide)
    count = sizes(code)
    # Each character's bytes, aligned to the right of a row of four.
    groups = tf.bitwise.right_shift(tf.expand_dims(code, 1), [18, 12, 6, 0])
    table = tf.reshape(tf.bitwise.bitwise_and(groups, 63) + 0x80, [-1])
    ends = tf.range(1, tf.size(wide) + 1) * 4
    lead = tf.gather(table, ends - count) + tf.gather([0, 0, 0x40, 0x60, 0x70], count)
    table = put(table, ends - count, tf.where(count > 1, lead, code - _ESCAPE))
    return splice(stream, wide, wide + 1, table, ends - count, ends)


def sizes(stream: tf.Tensor) -> tf.Tensor:
    """Returns how many bytes `encode` makes of each item. A boundary counts as one."""
    return tf.where(_is_escape(stream), 1, _count_reached(stream, [0x80, 0x800, 0x10000]) + 1)


def _count_reached(values: tf.Tensor, thresholds: list[int]) -> tf.Tensor:
    return tf.raw_ops.Bucketize(input=values, boundaries=thresholds)


def _is_escape(stream: tf.Tensor) -> tf.Tensor:
    return (stream >= _ESCAPE + 0x80) & (stream <= _ESCAPE + 0xFF)
