"""Records what lies just outside a row that was cut from a longer text.

Labels depend on it. `answer_span` must know whether a token that was cut off holds a part of the
answer, and `word_labels` whether the row starts in the middle of a word. The encoder writes each of
these as one small number for each row, in a hidden feature.

The number 0 describes a row that was cut between two ordinary words. Rows in checkpoints of 0.1.0,
which lack the numbers, read as 0. `apply`'s checkpoints store the numbers in spare bits of other
features, so they must not grow.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph.ranges import row_ids_and_indices
from tfpp.graph.tensors import is_ragged
from tfpp.op import Tensor
from tfpp.ops.encoding.framing import TokenSpans

_GAP_BITS = 14
_WIDEST_GAP = 2 ** (_GAP_BITS - 1) - 1


def encode_gaps(kept: TokenSpans, whole: TokenSpans) -> tf.Tensor:
    """Returns the gap before each row's tokens and the gap after them, packed into one int32.

    A gap is the number of characters between the row's outermost token and the next token of the
    text. It is negative if the two share a character, and the widest possible at the text's ends.
    """
    # After this padding, index 2i is where token i - 1 ends, and 2i + 1 is where token i begins.
    offsets = tf.concat([[0], tf.reshape(kept.offsets, [-1]), [0]], 0)
    places = tf.stack([kept.starts, kept.starts + kept.lengths])
    is_end = places == tf.stack([whole.starts, whole.starts + whole.lengths])
    sizes = tf.gather(offsets, 2 * places + 1) - tf.gather(offsets, 2 * places)
    sizes = tf.clip_by_value(tf.where(is_end, _WIDEST_GAP, sizes), -_WIDEST_GAP, _WIDEST_GAP)
    before, after = tf.unstack(sizes % 2**_GAP_BITS, 2)
    return before * 2**_GAP_BITS + after


def decode_gaps(codes: tf.Tensor) -> list[tf.Tensor]:
    """Returns the gap before each row, and the one after."""
    parts = (codes // 2**_GAP_BITS, codes % 2**_GAP_BITS)
    return [tf.where(part > _WIDEST_GAP, part - 2**_GAP_BITS, part) for part in parts]


def encode_split_words(
    kept_spans: Sequence[TokenSpans], whole_spans: Sequence[TokenSpans]
) -> tf.Tensor:
    """Returns a number for each row, whose bit i is set if its text i starts inside a word."""
    bits = []
    for index, (kept, whole) in enumerate(zip(kept_spans, whole_spans)):
        words = tf.pad(kept.word_ids, [[1, 1]], constant_values=-1)
        continues = tf.gather(words, kept.starts) == tf.gather(words, kept.starts + 1)
        bits.append(tf.cast(continues & (kept.starts > whole.starts), tf.int32) * 2**index)
    return tf.add_n(bits)


def repeat_for_tokens(ids: Tensor, numbers: tf.Tensor) -> Tensor:
    """Repeats each row's number for each of its tokens. Dense rows get just one column."""
    if not is_ragged(ids):
        return numbers[:, None]
    return ids.with_values(tf.gather(numbers, row_ids_and_indices(ids.row_lengths())[0]))
