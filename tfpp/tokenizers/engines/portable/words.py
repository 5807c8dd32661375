"""Finds the words of a stream, so that a step can work on each distinct word only once."""

from __future__ import annotations

import tensorflow as tf

from tfpp.tokenizers.engines.portable.stream import (
    WORD_BREAK,
    find_runs,
    indices_where,
    put,
    ranges,
    splice,
    to_strings,
)


def find_spans(words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and end of the span, empty or not, between each two word or text breaks."""
    breaks = indices_where((words < 0) & (words >= WORD_BREAK))
    return breaks[:-1] + 1, breaks[1:]


def word_numbers(words: tf.Tensor) -> tf.Tensor:
    """Returns the number of each item's word. A boundary counts with the word after it."""
    return tf.cumsum(tf.cast(words < 0, tf.int32)) - 1


def gather_words(stream: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns a stream of these words, with a WORD_BREAK before each and after the last."""
    words = tf.gather(stream, tf.concat([ranges(starts - 1, ends), [0]], 0))
    return tf.where(words < 0, WORD_BREAK, words)


class Words:
    """The runs of items between the boundaries of a stream.

    Attributes:
        starts, ends: The span of each word.
        distinct: A stream that holds each different word once.
        numbers: For each word, its number in `distinct`.
    """

    def __init__(self, stream: tf.Tensor) -> None:
        self._stream = stream
        self.starts, self.ends = find_runs(stream >= 0)
        keys, self.numbers = tf.unique(to_strings(stream, self.starts, self.ends))
        # One occurrence of each distinct word.
        chosen = put(tf.zeros_like(keys, tf.int32), self.numbers, tf.range(tf.size(self.starts)))
        self.distinct = gather_words(
            stream, tf.gather(self.starts, chosen), tf.gather(self.ends, chosen)
        )

    def replaced_by(self, results: tf.Tensor) -> tf.Tensor:
        """Returns the whole stream with each word replaced, given what `distinct` has become."""
        starts, ends = (tf.gather(bounds, self.numbers) for bounds in find_spans(results))
        return splice(self._stream, self.starts, self.ends, results, starts, ends)
