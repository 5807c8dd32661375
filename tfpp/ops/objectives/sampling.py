"""Chooses tokens or words of each row at random, without replacement.

The usual way is to give every position a random rank and sort, which would cost more than
tokenizing. Instead this draws a few more candidates than it needs, with replacement, and drops the
repeats. The rare row that is still short draws again.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfpp.graph.random import draw, uniform_int
from tfpp.graph.ranges import nonzero, row_ids_and_indices

# The counter from which the next round's seed is drawn. No draw within a round reaches it.
_NEXT_ROUND = 2**31 - 2


class CandidateSpans(NamedTuple):
    """Disjoint spans of a vector of tokens."""

    starts: tf.Tensor
    sizes: tf.Tensor

    def take(self, indices: tf.Tensor) -> CandidateSpans:
        return CandidateSpans(tf.gather(self.starts, indices), tf.gather(self.sizes, indices))


def sample_spans(
    candidates: CandidateSpans, splits: tf.Tensor, budgets: tf.Tensor, seeds: tf.Tensor
) -> CandidateSpans:
    """Takes spans in random order, and skips those that no longer fit their row's budget.

    A row's choice depends only on its seed, its budget and the sizes of its candidates.

    Args:
        candidates: The spans of all rows, in order of position.
        splits: Where each row's tokens start, and then their total.
        budgets: How many tokens to take from each row.
        seeds: A uint64 for each row.
    """

    def draw_again(
        remaining: CandidateSpans,
        picks: tf.Tensor,
        budgets: tf.Tensor,
        seeds: tf.Tensor,
        chosen: CandidateSpans,
    ) -> tuple[CandidateSpans, tf.Tensor, tf.Tensor, tf.Tensor, CandidateSpans]:
        bounds = tf.searchsorted(remaining.starts, splits)
        rows, _ = row_ids_and_indices(bounds[1:] - bounds[:-1])
        is_taken = tf.math.unsorted_segment_sum(tf.ones_like(picks), picks, tf.size(rows)) > 0
        remaining = remaining.take(
            nonzero((remaining.sizes <= tf.gather(budgets, rows)) & ~is_taken)
        )
        seeds = draw(seeds, _NEXT_ROUND)
        picks, budgets = _draw_round(remaining, splits, budgets, seeds)
        more = (tf.concat(parts, 0) for parts in zip(chosen, remaining.take(picks)))
        return remaining, picks, budgets, seeds, CandidateSpans(*more)

    picks, budgets = _draw_round(candidates, splits, budgets, seeds)
    state = (candidates, picks, budgets, seeds, candidates.take(picks))
    return tf.while_loop(
        lambda remaining, picks, budgets, *_: tf.reduce_max(budgets) > 0,
        draw_again,
        state,
        shape_invariants=tf.nest.map_structure(lambda _: tf.TensorShape([None]), state),
    )[-1]


def _draw_round(
    candidates: CandidateSpans, splits: tf.Tensor, budgets: tf.Tensor, seeds: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Picks candidates until one does not fit. Returns their indices and the budgets left."""
    bounds = tf.searchsorted(candidates.starts, splits)
    firsts, counts = bounds[:-1], bounds[1:] - bounds[:-1]
    budgets = tf.where(counts > 0, budgets, 0)
    # The draws beyond the budget make up for repeats.
    rows, numbers = row_ids_and_indices(tf.where(budgets > 0, budgets + budgets // 4 + 6, 0))
    bits = draw(tf.gather(seeds, rows), numbers)
    drawn = tf.gather(firsts, rows) + uniform_int(bits, tf.gather(counts, rows))
    picks, slots = tf.unique(drawn)
    rows = tf.math.unsorted_segment_max(rows, slots, tf.size(picks))
    sizes = tf.gather(candidates.sizes, picks)
    totals = tf.math.unsorted_segment_sum(sizes, rows, tf.size(budgets))
    fits = tf.cumsum(sizes) <= tf.gather(tf.cumsum(totals, exclusive=True) + budgets, rows)
    spent = tf.math.unsorted_segment_sum(tf.where(fits, sizes, 0), rows, tf.size(budgets))
    return tf.gather(picks, nonzero(fits)), budgets - spent
