"""The unigram model, which splits each distinct word once and then corrects for rounding.

sentencepiece keeps one float32 sum of scores over a whole text. When that sum is large, rounding
can decide between two splits of a word that score almost alike, so the same word may split
differently later in the text. Such words are found and split again, from the true sum.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.lattice import RESET_SCORE, Lattice
from tfpp.tokenizers.engines.portable.stream import (
    WORD_BREAK,
    find_runs,
    has_items_left,
    indices_where,
    loop,
    put,
    ranges,
    select,
)
from tfpp.tokenizers.engines.portable.unknowns import UnknownChars
from tfpp.tokenizers.engines.portable.words import Words, find_spans, gather_words

# The search takes a round for each character of the longest word.
MAX_CHARS = 65_536
# Pieces whose scores are added up in one round.
_WINDOW = 256


class UnigramEncoder:
    length_limit = f"a word has more than {MAX_CHARS:,} characters"

    def __init__(self, model: steps.Unigram) -> None:
        self._lattice = Lattice(model)
        self._unknowns = UnknownChars(model.unk_id, True, model.byte_ids, model.pieces)
        self._unk_id = model.unk_id
        self._has_running_sum = model.running_float32
        self._largest_score = max(map(abs, (*model.scores, model.unk_score)))

    def __call__(self, stream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        starts, ends = find_runs(stream >= 0)
        is_within_limit = tf.reduce_all(ends - starts <= MAX_CHARS)
        stream = tf.where(is_within_limit, stream, tf.minimum(stream, -1))
        words = Words(stream)
        zeros = tf.zeros_like(find_spans(words.distinct)[0], tf.float64)
        splits = self._lattice.best_splits(words.distinct, zeros)
        ids = words.replaced_by(splits.ids)
        if self._has_running_sum:
            ids = self._follow_running_sums(ids, stream, words, splits.margins)
        is_unknown = tf.equal(ids, self._lattice.unknown) | tf.equal(ids, self._unk_id)
        return self._unknowns.finish(ids, is_unknown, stream), is_within_limit

    def _follow_running_sums(
        self, ids: tf.Tensor, stream: tf.Tensor, words: Words, margins: tf.Tensor
    ) -> tf.Tensor:
        """Splits anew each word whose result may depend on sentencepiece's sum up to that word.

        Each round takes every text on to its next such word. Up to there its pieces are certain,
        and a cumulative sum adds their scores just as sentencepiece does.
        """
        is_end = (stream < 0) & tf.not_equal(stream, WORD_BREAK)
        pieces = indices_where((ids >= 0) | is_end)
        piece_ids = tf.gather(ids, pieces)
        scores = tf.cast(tf.gather(self._lattice.scores, tf.maximum(piece_ids, 0)), tf.float32)
        first_pieces = tf.searchsorted(pieces, words.starts)
        # The magnitude of sum from which each word must be split again, held at its first piece. At
        # the end of a text, any sum stops.
        bounds = put(
            tf.where(piece_ids < 0, -np.inf, np.inf),
            first_pieces,
            self._safe_sums(words.ends - words.starts, tf.gather(margins, words.numbers)),
        )
        window, last = tf.range(_WINDOW), tf.size(pieces) - 1

        def advance(cursors: tf.Tensor, sums: tf.Tensor, ids: tf.Tensor) -> Any:
            ahead = tf.minimum(tf.expand_dims(cursors, 1) + window, last)
            addends = tf.concat([tf.expand_dims(sums, 1), tf.gather(scores, ahead[:, :-1])], 1)
            running = tf.cumsum(addends, axis=1)
            is_unsafe = tf.abs(running) >= tf.gather(bounds, ahead)
            strides = tf.reduce_min(tf.where(is_unsafe, window, _WINDOW - 1), 1)
            cursors, sums = cursors + strides, tf.gather(running, strides, batch_dims=1)
            cursors, sums = select(tf.gather(piece_ids, cursors) >= 0, cursors, sums)

            texts = indices_where(tf.abs(sums) >= tf.gather(bounds, cursors))
            unsafe = tf.searchsorted(first_pieces, tf.gather(cursors, texts))
            starts, ends = (tf.gather(words.starts, unsafe), tf.gather(words.ends, unsafe))
            again = gather_words(stream, starts, ends)
            splits = self._lattice.best_splits(again, tf.gather(sums, texts))
            ids = put(ids, ranges(starts, ends), select(again >= 0, splits.ids)[0])
            cursors = put(cursors, texts, tf.searchsorted(pieces, ends))
            return cursors, put(sums, texts, splits.scores), ids

        cursors = indices_where(piece_ids < 0)[:-1] + 1
        return loop(has_items_left, advance, cursors, tf.zeros_like(cursors, tf.float32), ids)[-1]

    def _safe_sums(self, lengths: tf.Tensor, margins: tf.Tensor) -> tf.Tensor:
        """Returns the sum below which each word meets no reset, and rounding cannot change it."""
        lengths = tf.cast(lengths, tf.float64)
        # Each of two splits has at most `lengths` additions, each off by at most 2**-24 of the sum.
        sums = tf.minimum(margins / lengths * 2.0**22, RESET_SCORE - 1)
        return tf.cast(sums - lengths * self._largest_score, tf.float32)
