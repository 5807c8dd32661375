"""What lies just outside a row that was cut from a longer text, which its labels depend on.

Each fact is a small number for each row. 0 is what holds for a row cut between two plain words,
which is also what the rows in checkpoints of 0.1.0 read as.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph.runs import owners_and_places
from tfpp.graph.tensors import is_ragged
from tfpp.op import Tensor
from tfpp.ops.encoding.framing import Text

_GAP_BITS = 14
_WIDEST_GAP = 2 ** (_GAP_BITS - 1) - 1


def gaps(text: Text, whole: Text) -> tf.Tensor:
    """The characters between the row's tokens and their neighbours; negative if they share one."""
    # Index 2i of the padded vector is the end of the token before i, and the next is i's begin.
    offsets = tf.concat([[0], tf.reshape(text.offsets, [-1]), [0]], 0)
    places = tf.stack([text.starts, text.starts + text.lengths])
    is_end = places == tf.stack([whole.starts, whole.starts + whole.lengths])
    sizes = tf.gather(offsets, 2 * places + 1) - tf.gather(offsets, 2 * places)
    sizes = tf.clip_by_value(tf.where(is_end, _WIDEST_GAP, sizes), -_WIDEST_GAP, _WIDEST_GAP)
    before, after = tf.unstack(sizes % 2**_GAP_BITS, 2)
    return before * 2**_GAP_BITS + after


def unpacked_gaps(codes: tf.Tensor) -> list[tf.Tensor]:
    """Returns the gap before each row, and the one after."""
    parts = (codes // 2**_GAP_BITS, codes % 2**_GAP_BITS)
    return [tf.where(part > _WIDEST_GAP, part - 2**_GAP_BITS, part) for part in parts]


def split_words(texts: Sequence[Text], wholes: Sequence[Text]) -> tf.Tensor:
    """Has bit i set if the row's part of text i starts inside a word."""
    bits = []
    for index, (text, whole) in enumerate(zip(texts, wholes)):
        words = tf.pad(text.word_ids, [[1, 1]], constant_values=-1)
        continues = tf.gather(words, text.starts) == tf.gather(words, text.starts + 1)
        bits.append(tf.cast(continues & (text.starts > whole.starts), tf.int32) * 2**index)
    return tf.add_n(bits)


def for_each_token(ids: Tensor, numbers: tf.Tensor) -> Tensor:
    """Repeats each row's number along a ragged row. For dense rows, a column broadcasts."""
    if not is_ragged(ids):
        return numbers[:, None]
    return ids.with_values(tf.gather(numbers, owners_and_places(ids.row_lengths())[0]))
