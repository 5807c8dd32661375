"""Applies BPE's merges to all words at once: each round merges the best pair of every word."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.pair_table import PairTable
from tfpp.tokenizers.engines.portable.stream import (
    ABSORBED,
    following,
    indices_where,
    loop,
    previous,
    put,
    select,
)

# A round takes time in proportion to the word, so long words that need many rounds are refused.
MAX_SYMBOLS = 4096
# That limit applies only after this many rounds, which suffice for a run of one character, since
# each round halves it.
FREE_ROUNDS = 32

# A pair's priority is its rank times _POSITIONS, plus perhaps its position. The lowest merges
# first.
_POSITIONS = 2**32
_NEVER = 2**62


class Merger:
    """The tables of a model's merges, and the loop that applies them.

    Attributes:
        parts: The pieces that take part in some merge.
        unknown: The symbol for a character that is no piece.
    """

    def __init__(self, model: steps.Bpe) -> None:
        left, right, merged, ranks = _list_merges(model)
        self.parts = np.union1d(left, right)
        self._pairs = PairTable(left, right)
        self._merged = self._pairs.column(merged.astype(np.int32), ABSORBED)
        self._priorities = self._pairs.column(ranks * _POSITIONS, _NEVER)

        # All occurrences of a pair may merge in one round unless what they make could merge
        # sooner than they do. Then a pair's position adds to its priority, and the leftmost wins.
        soonest = np.full(len(model.pieces), _NEVER)
        np.minimum.at(soonest, np.concatenate([left, right]), np.tile(ranks, 2))
        one_at_a_time = np.isin(ranks, ranks[soonest[merged] <= ranks]) & (
            not model.merge_in_rounds
        )
        self._one_at_a_time = self._pairs.column(one_at_a_time.astype(np.int64), 0)

        # A word falls into stretches that merge apart, between bytes that no merge joins. The
        # extra last entry is for boundaries and unknown symbols.
        first = np.array([piece[0] if piece else 256 for piece in (*model.pieces, b"")], np.int32)
        last = np.array([piece[-1] if piece else 256 for piece in (*model.pieces, b"")], np.int32)
        joins = np.zeros([257, 257], bool)
        joins[last[left], first[right]] = True
        joins[256] = joins[:, 256] = False
        self._joins = constant(joins.ravel())
        self._join_rows, self._join_columns = constant(last * 257), constant(first)
        self.unknown = len(model.pieces)

    def __call__(self, symbols: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the merged symbols, padded with ABSORBED, and whether all kept to the limit."""
        index = tf.where(symbols < 0, self.unknown, symbols)
        joins = previous(tf.gather(self._join_rows, index)) + tf.gather(self._join_columns, index)
        continues = tf.gather(self._joins, joins)
        stretches = tf.cumsum(tf.cast(~continues, tf.int32)) - 1
        count = stretches[-1] + 1
        inner = indices_where(following(continues))
        pairs = self._pairs.find(tf.gather(symbols, inner), tf.gather(symbols, inner + 1))
        pairs = put(tf.zeros_like(symbols), inner, pairs)

        def is_unfinished(live: tf.Tensor, *state: tf.Tensor) -> tf.Tensor:
            return (tf.size(live) > 0) & state[-1]

        def merge(
            live: tf.Tensor, symbols: tf.Tensor, pairs: tf.Tensor, rounds: tf.Tensor, _: tf.Tensor
        ) -> Any:
            """Does one round. `live` indexes the symbols whose stretch may still merge."""
            rows, stretch = tf.gather(pairs, live), tf.gather(stretches, live)
            priorities = tf.gather(self._priorities, rows)
            priorities += tf.gather(self._one_at_a_time, rows) * tf.cast(live, tf.int64)
            best_by_stretch = tf.math.unsorted_segment_min(priorities, stretch, count)
            best = tf.gather(best_by_stretch, stretch)
            can_merge = best < _NEVER
            chosen = _every_other(indices_where(can_merge & tf.equal(priorities, best)))
            lefts = tf.gather(live, chosen)
            symbols = put(symbols, lefts, tf.gather(self._merged, tf.gather(rows, chosen)))
            symbols = put(symbols, tf.gather(live, chosen + 1), ABSORBED)
            live, stretch = select(put(can_merge, chosen + 1, False), live, stretch)

            # Only the pairs on either side of a new symbol have changed. Index 0 is a boundary.
            padded, new = tf.pad(live, [[1, 1]]), tf.searchsorted(live, lefts)
            changed = tf.concat([new, new + 1], 0)
            firsts, seconds = tf.gather(padded, changed), tf.gather(padded, changed + 1)
            rows = self._pairs.find(tf.gather(symbols, firsts), tf.gather(symbols, seconds))
            together = tf.equal(tf.gather(stretches, firsts), tf.gather(stretches, seconds))
            pairs = put(pairs, firsts, tf.where(together, rows, 0))

            is_long = tf.reduce_any(tf.equal(stretch[MAX_SYMBOLS:], stretch[:-MAX_SYMBOLS]))
            return live, symbols, pairs, rounds + 1, ~(is_long & (rounds >= FREE_ROUNDS - 1))

        live = indices_where(continues | following(continues))
        state = loop(is_unfinished, merge, live, symbols, pairs, tf.constant(0), tf.constant(True))
        return state[1], state[-1]


def _every_other(indices: tf.Tensor) -> tf.Tensor:
    """Of consecutive indices, whose pairs overlap, keeps the first, the third and so on."""
    order = tf.range(tf.size(indices))
    run_keys = indices - order
    return select(tf.equal((order - tf.searchsorted(run_keys, run_keys)) % 2, 0), indices)[0]


def _list_merges(model: steps.Bpe) -> tuple[np.ndarray, ...]:
    """Returns the left, right and merged piece and the rank of each merge."""
    if not model.ranks:
        left, right, merged = np.array(model.merges, np.int64).reshape(-1, 3).T
        return left, right, merged, np.arange(len(merged))
    frozen = set(model.frozen)
    ids = {piece: id_ for id_, piece in enumerate(model.pieces) if piece}
    triples = [
        (ids[piece[:cut]], ids[piece[cut:]], id_)
        for piece, id_ in ids.items()
        if id_ not in frozen
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    left, right, merged = np.array(triples, np.int64).reshape(-1, 3).T
    return left, right, merged, np.array(model.ranks, np.int64)[merged]
