"""Chooses tokens or words of each row at random, without replacement.

Ranking every position would cost more than tokenizing it. This draws a few more than it needs,
with replacement, and drops the repeats; the rare row that falls short draws again.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfpp.graph.random import below, draw
from tfpp.graph.runs import nonzero, owners_and_places

# A counter that no draw of a round reaches.
_NEXT_ROUND = 2**31 - 2


class Spans(NamedTuple):
    """Disjoint spans of a vector of tokens."""

    starts: tf.Tensor
    sizes: tf.Tensor

    def take(self, indices: tf.Tensor) -> Spans:
        return Spans(tf.gather(self.starts, indices), tf.gather(self.sizes, indices))


def choose(candidates: Spans, splits: tf.Tensor, budgets: tf.Tensor, seeds: tf.Tensor) -> Spans:
    """Takes spans in random order, passing over those that no longer fit their row's budget.

    The candidates are in order of position, and `splits` says where each row's tokens start. A
    row's choice depends only on its seed, its budget and the sizes of its candidates.
    """

    def draw_again(
        left: Spans, picks: tf.Tensor, budgets: tf.Tensor, seeds: tf.Tensor, chosen: Spans
    ) -> tuple[Spans, tf.Tensor, tf.Tensor, tf.Tensor, Spans]:
        bounds = tf.searchsorted(left.starts, splits)
        rows, _ = owners_and_places(bounds[1:] - bounds[:-1])
        is_taken = tf.math.unsorted_segment_sum(tf.ones_like(picks), picks, tf.size(rows)) > 0
        left = left.take(nonzero((left.sizes <= tf.gather(budgets, rows)) & ~is_taken))
        seeds = draw(seeds, _NEXT_ROUND)
        picks, budgets = _draw(left, splits, budgets, seeds)
        more = (tf.concat(parts, 0) for parts in zip(chosen, left.take(picks)))
        return left, picks, budgets, seeds, Spans(*more)

    picks, budgets = _draw(candidates, splits, budgets, seeds)
    state = (candidates, picks, budgets, seeds, candidates.take(picks))
    return tf.while_loop(
        lambda left, picks, budgets, *_: tf.reduce_max(budgets) > 0,
        draw_again,
        state,
        shape_invariants=tf.nest.map_structure(lambda _: tf.TensorShape([None]), state),
    )[-1]


def _draw(
    candidates: Spans, splits: tf.Tensor, budgets: tf.Tensor, seeds: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Picks candidates until one does not fit. Also returns what is left of the budgets."""
    bounds = tf.searchsorted(candidates.starts, splits)
    firsts, counts = bounds[:-1], bounds[1:] - bounds[:-1]
    budgets = tf.where(counts > 0, budgets, 0)
    rows, numbers = owners_and_places(tf.where(budgets > 0, budgets + budgets // 4 + 6, 0))
    bits = draw(tf.gather(seeds, rows), numbers)
    drawn = tf.gather(firsts, rows) + below(bits, tf.gather(counts, rows))
    picks, slots = tf.unique(drawn)
    rows = tf.math.unsorted_segment_max(rows, slots, tf.size(picks))
    sizes = tf.gather(candidates.sizes, picks)
    totals = tf.math.unsorted_segment_sum(sizes, rows, tf.size(budgets))
    fits = tf.cumsum(sizes) <= tf.gather(tf.cumsum(totals, exclusive=True) + budgets, rows)
    spent = tf.math.unsorted_segment_sum(tf.where(fits, sizes, 0), rows, tf.size(budgets))
    return tf.gather(picks, nonzero(fits)), budgets - spent
