"""Finds the best split of each word into unigram pieces, for all words at once.

This is the Viterbi algorithm. A *node* is a gap between characters, and an *edge* is a piece that
spans two nodes. Each round takes the edges that start at one *depth*, or distance from the start of
their word, so the longest word sets the number of rounds.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.stream import ABSORBED, indices_where, loop, put, select
from tfpp.tokenizers.engines.portable.trie import Matches, Trie, mark_paths
from tfpp.tokenizers.engines.portable.words import find_spans, word_numbers

# sentencepiece resets its running score to 0 wherever the magnitude passes this.
RESET_SCORE = 100_000.0


class BestSplits(NamedTuple):
    ids: tf.Tensor  # in place of the words' characters, with ABSORBED inside each piece
    scores: tf.Tensor  # the score at the end of each word
    margins: tf.Tensor  # how far each word's next best split falls short


class Lattice:
    def __init__(self, model: steps.Unigram) -> None:
        self._trie = Trie({piece.decode(): id_ for id_, piece in enumerate(model.pieces) if piece})
        # An unknown character gets the id after the last.
        self.unknown = len(model.pieces)
        self.scores = constant(np.array([*model.scores, model.unk_score]))

    def best_splits(self, words: tf.Tensor, first_scores: tf.Tensor) -> BestSplits:
        """Returns the best split of each word of a stream.

        Args:
            words: A stream with one boundary between each two words.
            first_scores: The score at the start of each word. The sums are made in its dtype, and
                in float32 they round and reset as sentencepiece's do.
        """
        size, (starts, ends) = tf.size(words), find_spans(words)
        # A node is the gap before an item, so a word's last node is at the boundary after it.
        word_of_node = tf.maximum(tf.roll(word_numbers(words), 1, 0), 0)
        edges, bounds = self._edges_by_depth(words, starts, word_of_node)
        scores = tf.cast(tf.gather(self.scores, edges.values), first_scores.dtype)

        def extend(depth: tf.Tensor, best: tf.Tensor, winners: tf.Tensor) -> Any:
            """Takes the edges that start at one depth of their words. No two share an end."""
            taken = tf.range(bounds[depth], bounds[depth + 1])
            sources, targets = tf.gather(edges.starts, taken), tf.gather(edges.ends, taken)
            if best.dtype == tf.float32:
                best = _reset(best, sources, word_of_node)
            totals = tf.gather(best, sources) + tf.gather(scores, taken)
            is_better = totals > tf.gather(best, targets)
            taken, targets, totals = select(is_better, taken, targets, totals)
            return depth + 1, put(best, targets, totals), put(winners, targets, taken)

        best = put(tf.fill([size], tf.constant(-np.inf, scores.dtype)), starts, first_scores)
        _, best, winners = loop(
            lambda depth, *_: depth < tf.size(bounds) - 1,
            extend,
            tf.constant(0),
            best,
            tf.fill([size], -1),
        )
        # Follow the winning edges back from the end of each word.
        reached = indices_where(winners >= 0)
        back = tf.gather(edges.starts, tf.gather(winners, reached))
        on_path = mark_paths(put(tf.fill([size], size), reached, back), ends)
        (path,) = select(on_path & (winners >= 0), winners)
        ids = tf.where(words < 0, words, ABSORBED)
        ids = put(ids, tf.gather(edges.starts, path), tf.gather(edges.values, path))

        # A rival is a losing edge that ends on the best path. The closest one sets the margin.
        shortfalls = tf.gather(best, edges.ends) - (tf.gather(best, edges.starts) + scores)
        is_rival = put(tf.gather(on_path, edges.ends), path, False)
        rivals = select(is_rival, shortfalls, tf.gather(word_of_node, edges.ends))
        margins = tf.math.unsorted_segment_min(*rivals, tf.size(starts))
        return BestSplits(ids, tf.gather(best, ends), margins)

    def _edges_by_depth(
        self, words: tf.Tensor, starts: tf.Tensor, word_of_node: tf.Tensor
    ) -> tuple[Matches, tf.Tensor]:
        """Returns the edges sorted by their start within its word, and where each depth begins."""
        found = self._trie.all_matches(words)
        (known,) = select(tf.equal(found.ends, found.starts + 1), found.starts)
        unknown = indices_where(put(words >= 0, known, False))
        unknowns = unknown, unknown + 1, tf.fill(tf.shape(unknown), self.unknown)
        edges = Matches(*(tf.concat(pair, 0) for pair in zip(found, unknowns)))
        depths = edges.starts - tf.gather(starts, tf.gather(word_of_node, edges.starts))
        negated, order = tf.math.top_k(-depths, tf.size(depths))
        deepest = tf.reduce_max(tf.concat([[-1], depths], 0))
        return edges.take(order), tf.searchsorted(-negated, tf.range(deepest + 2))


def _reset(best: tf.Tensor, nodes: tf.Tensor, word_of_node: tf.Tensor) -> tf.Tensor:
    """Where one of `nodes` has passed RESET_SCORE, subtracts its score throughout its word."""
    scores = tf.gather(best, nodes)
    is_over = tf.abs(scores) > RESET_SCORE

    def subtract() -> tf.Tensor:
        offsets = put(tf.zeros_like(best), *select(is_over, tf.gather(word_of_node, nodes), scores))
        return best - tf.gather(offsets, word_of_node)

    return tf.cond(tf.reduce_any(is_over), subtract, lambda: best)
