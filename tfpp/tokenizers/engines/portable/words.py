"""Lets a step work on each distinct word of a batch once."""

from __future__ import annotations

import tensorflow as tf

from tfpp.tokenizers.engines.portable.stream import (
    BREAK,
    as_strings,
    places,
    put,
    ranges,
    runs,
    splice,
)


def spans(words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and end of the span, empty or not, between each two BREAKs or ROWs."""
    markers = places((words < 0) & (words >= BREAK))
    return markers[:-1] + 1, markers[1:]


def word_numbers(words: tf.Tensor) -> tf.Tensor:
    """Numbers the words from 0. A marker counts with the word after it."""
    return tf.cumsum(tf.cast(words < 0, tf.int32)) - 1


def gather_words(stream: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns a stream of these words, with a BREAK before each and after the last."""
    words = tf.gather(stream, tf.concat([ranges(starts - 1, ends), [0]], 0))
    return tf.where(words < 0, BREAK, words)


class Words:
    """The runs of items between the markers of a stream."""

    def __init__(self, stream: tf.Tensor) -> None:
        self._stream = stream
        self.starts, self.ends = runs(stream >= 0)
        # For each word, its number among the distinct ones.
        keys, self.numbers = tf.unique(as_strings(stream, self.starts, self.ends))
        examples = put(tf.zeros_like(keys, tf.int32), self.numbers, tf.range(tf.size(self.starts)))
        self.distinct = gather_words(
            stream, tf.gather(self.starts, examples), tf.gather(self.ends, examples)
        )

    def replaced_by(self, results: tf.Tensor) -> tf.Tensor:
        """Returns the whole stream, given what `distinct` has become."""
        starts, ends = (tf.gather(bounds, self.numbers) for bounds in spans(results))
        return splice(self._stream, self.starts, self.ends, results, starts, ends)
