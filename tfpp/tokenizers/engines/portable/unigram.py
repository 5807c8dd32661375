"""Unigram: each distinct word's best split, corrected where a running sum would round it away."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.lattice import RESET_SCORE, Lattice
from tfpp.tokenizers.engines.portable.stream import (
    BREAK,
    any_left,
    loop,
    places,
    put,
    ranges,
    runs,
    select,
)
from tfpp.tokenizers.engines.portable.unknowns import Unknowns
from tfpp.tokenizers.engines.portable.words import Words, gather_words, spans

# The search takes a round for each character of the longest word.
MAX_CHARS = 65_536
# Pieces whose scores are added up in one round.
_WINDOW = 256


class Unigram:
    limit = f"a word has more than {MAX_CHARS:,} characters"

    def __init__(self, model: steps.Unigram) -> None:
        self._lattice = Lattice(model)
        self._unknowns = Unknowns(model.unk_id, True, model.byte_ids, model.pieces)
        self._unk_id = model.unk_id
        self._has_running_sum = model.running_float32
        self._largest_score = max(map(abs, (*model.scores, model.unk_score)))

    def __call__(self, stream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        starts, ends = runs(stream >= 0)
        is_within_limit = tf.reduce_all(ends - starts <= MAX_CHARS)
        stream = tf.where(is_within_limit, stream, tf.minimum(stream, -1))
        words = Words(stream)
        zeros = tf.zeros_like(spans(words.distinct)[0], tf.float64)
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
        is_end = (stream < 0) & tf.not_equal(stream, BREAK)
        pieces = places((ids >= 0) | is_end)
        piece_ids = tf.gather(ids, pieces)
        scores = tf.cast(tf.gather(self._lattice.scores, tf.maximum(piece_ids, 0)), tf.float32)
        first_pieces = tf.searchsorted(pieces, words.starts)
        # The size of sum from which each piece is in doubt. Any sum stops at the end of a text.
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
            in_doubt = tf.abs(running) >= tf.gather(bounds, ahead)
            strides = tf.reduce_min(tf.where(in_doubt, window, _WINDOW - 1), 1)
            cursors, sums = cursors + strides, tf.gather(running, strides, batch_dims=1)
            cursors, sums = select(tf.gather(piece_ids, cursors) >= 0, cursors, sums)

            texts = places(tf.abs(sums) >= tf.gather(bounds, cursors))
            doubtful = tf.searchsorted(first_pieces, tf.gather(cursors, texts))
            starts, ends = tf.gather(words.starts, doubtful), tf.gather(words.ends, doubtful)
            again = gather_words(stream, starts, ends)
            splits = self._lattice.best_splits(again, tf.gather(sums, texts))
            ids = put(ids, ranges(starts, ends), select(again >= 0, splits.ids)[0])
            cursors = put(cursors, texts, tf.searchsorted(pieces, ends))
            return cursors, put(sums, texts, splits.scores), ids

        cursors = places(piece_ids < 0)[:-1] + 1
        return loop(any_left, advance, cursors, tf.zeros_like(cursors, tf.float32), ids)[-1]

    def _safe_sums(self, lengths: tf.Tensor, margins: tf.Tensor) -> tf.Tensor:
        """Below these sums, a word meets no reset, and rounding cannot close its margin."""
        lengths = tf.cast(lengths, tf.float64)
        # Each of two splits has at most `lengths` additions, each off by at most 2**-24 of the sum.
        sums = tf.minimum(margins / lengths * 2.0**22, RESET_SCORE - 1)
        return tf.cast(sums - lengths * self._largest_score, tf.float32)
