"""From the pieces of chats to their ids and loss masks, in the graph.

Pieces are joined and tokenized in chunks that start at control tokens, so the ids are those of the
whole text. Where the loss starts or ends inside a chunk, the text up to there is tokenized too:
the width of its tokens, in normalized bytes, finds the place among the chunk's. That is far
quicker than offsets, and needs nothing of the engine.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant, gather_spans, ragged
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.engines.base import Tokens
from tfpp.tokenizers.engines.choose import engine_for


class Pieces(NamedTuple):
    """The pieces of several chats, end to end. Each chat's first starts a chunk."""

    texts: tf.Tensor
    in_loss: tf.Tensor  # bool
    starts_chunk: tf.Tensor  # bool
    row_splits: tf.Tensor


class PieceTokenizer:
    def __init__(self, description: Description, engine: str) -> None:
        self._engine = engine_for(description, engine)
        self._widths = constant(_token_widths(description))

    def __call__(self, pieces: Pieces) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Returns the ids and the 0/1 mask: 1 for a token with any text in the loss."""
        chunks_before = _running_total(tf.cast(pieces.starts_chunk, tf.int32))
        tokens = self._tokenize(_join(pieces.texts, chunks_before[1:] - 1, chunks_before[-1]))
        kept = _places(tf.strings.length(pieces.texts) > 0)
        in_loss, chunks = tf.gather(pieces.in_loss, kept), tf.gather(chunks_before, kept + 1) - 1
        splits = tf.cast(tokens.row_splits, tf.int32)

        # A run is the pieces of a chunk that are all in the loss, or all outside it.
        kinds = chunks * 2 + tf.cast(in_loss, tf.int32)
        ends_run = kinds != _following(kinds)
        runs = _running_total(tf.cast(ends_run, tf.int32))[:-1]
        in_loss, run_chunks = (tf.gather(column, _places(ends_run)) for column in (in_loss, chunks))
        is_inner = run_chunks == _following(run_chunks)
        inner, chosen = _places(is_inner), _places(tf.gather(is_inner, runs))
        inner_numbers = tf.gather(
            _running_total(tf.cast(is_inner, tf.int32)), tf.gather(runs, chosen)
        )
        inner_chunks = tf.gather(run_chunks, inner)
        widths = self._widths_up_to(
            _join(tf.gather(pieces.texts, tf.gather(kept, chosen)), inner_numbers, tf.size(inner)),
            inner_chunks,
        )
        inner_ends = self._find(tokens.ids, splits, inner_chunks, widths, tf.gather(in_loss, inner))
        ends = tf.tensor_scatter_nd_update(
            tf.gather(splits, run_chunks + 1), inner[:, None], inner_ends
        )
        counted = _places(in_loss)
        starts, ends = tf.gather(tf.concat([[0], ends], 0), counted), tf.gather(ends, counted)

        row_splits = tf.gather(tokens.row_splits, tf.gather(chunks_before, pieces.row_splits))
        mask = _ones_between(starts, ends, splits[-1])
        return ragged(tokens.ids, row_splits), ragged(mask, row_splits)

    def _tokenize(self, texts: tf.Tensor) -> Tokens:
        return self._engine.tokenize(texts, parse_special=False, limit=None, with_offsets=False)

    def _widths_up_to(self, runs: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
        """Returns the width of each run together with those before it in its chunk.

        A run is measured after the run before it, since a text's start may gain or lose a space.
        """
        firsts = tf.searchsorted(chunks, chunks)
        before = tf.where(firsts == tf.range(tf.size(chunks)), "", tf.roll(runs, 1, 0))
        tokens = self._tokenize(tf.stack([before, before + runs], 1))
        totals = tf.gather(_running_total(tf.gather(self._widths, tokens.ids)), tokens.row_splits)
        pairs = tf.reshape(totals[1:] - totals[:-1], [-1, 2])
        reached = _running_total(pairs[:, 1] - pairs[:, 0])
        return tf.nn.relu(reached[1:] - tf.gather(reached, firsts))

    def _find(
        self,
        ids: tf.Tensor,
        splits: tf.Tensor,
        chunks: tf.Tensor,
        widths: tf.Tensor,
        rounds_up: tf.Tensor,
    ) -> tf.Tensor:
        """Returns the index of the token that lies each of `widths` into each of `chunks`."""
        starts = splits[:-1]
        # No token is narrower than a byte, so only the first few of each chunk are measured.
        counts = tf.nn.relu(tf.math.unsorted_segment_max(widths, chunks, tf.size(starts)))
        heads = gather_spans(ids, starts, tf.minimum(splits[1:], starts + counts))
        edges = _running_total(tf.gather(self._widths, heads.values))
        first = tf.cast(tf.gather(heads.row_splits, chunks), tf.int32)
        up = tf.cast(rounds_up, tf.int32)
        found = tf.searchsorted(edges, tf.gather(edges, first) + widths - up, "right") - 1 + up
        return tf.minimum(tf.gather(starts, chunks) + found - first, tf.gather(splits, chunks + 1))


def _token_widths(description: Description) -> np.ndarray:
    model = description.model
    widths = np.ones(max(len(description.tokens), len(model.pieces)), np.int32)
    widths[: len(model.pieces)] = np.fromiter(map(len, model.pieces), np.int32)
    if isinstance(model, steps.WordPiece):
        prefix = model.prefix.encode()
        widths[: len(model.pieces)] -= [len(prefix) * p.startswith(prefix) for p in model.pieces]
    else:
        widths[list(model.byte_ids)] = 1
    for token in description.added_tokens:
        widths[token.id] = len(token.text.encode())
    return np.maximum(widths, 1)


def _ones_between(starts: tf.Tensor, ends: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    places = tf.raw_ops.RaggedRange(starts=starts, limits=tf.maximum(starts, ends), deltas=1)
    ones = tf.ones_like(places.rt_dense_values)
    return tf.minimum(tf.math.unsorted_segment_sum(ones, places.rt_dense_values, size), 1)


def _join(texts: tf.Tensor, groups: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    joined = tf.raw_ops.UnsortedSegmentJoin(inputs=texts, segment_ids=groups, num_segments=count)
    return tf.ensure_shape(joined, [None])


def _running_total(values: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.concat([[0], values], 0))


def _following(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values, [-1]], 0)[1:]


def _places(condition: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.where(condition), [-1])
