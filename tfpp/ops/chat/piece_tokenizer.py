"""Turns the pieces of chats into ids and loss masks, in the graph.

Pieces cannot be tokenized one by one, because a token may span two of them. So they are joined into
chunks, whose ids are those of the whole text. That leaves the question of which tokens count where
the loss starts or ends inside a chunk. To answer it, the text up to there is tokenized too. The
*width* of its tokens, in normalized bytes, then finds the place among the chunk's tokens. That is
far quicker than computing offsets, and needs no support from the engine.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.ranges import to_row_splits
from tfpp.graph.tensors import constant, gather_spans, ragged
from tfpp.ops.chat.messages.vectors import true_indices
from tfpp.ops.chat.rendering.pieces import PieceBatch
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.engines.base import FlatTokens
from tfpp.tokenizers.engines.choose import get_engine


class PieceTokenizer:
    """Tokenizes pieces with the tokenizer that `ControlTokens.describe_tokenizer` gives."""

    def __init__(self, description: Description, engine: str) -> None:
        self._engine = get_engine(description, engine)
        self._widths = constant(_measure_tokens(description))

    def __call__(self, pieces: PieceBatch) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Returns the ids and the mask, which is 1 on a token that has any text in the loss."""
        chunks_before = _count_before(pieces.starts_chunk)
        chunks = chunks_before[1:] - 1
        tokens = self._tokenize(_join_groups(pieces.texts, chunks, chunks_before[-1]))
        kept = true_indices(tf.strings.length(pieces.texts) > 0)
        texts, in_loss, chunks = (
            tf.gather(v, kept) for v in (pieces.texts, pieces.in_loss, chunks)
        )
        mask = self._make_mask(tokens, texts, in_loss, chunks)
        row_splits = tf.gather(tokens.row_splits, tf.gather(chunks_before, pieces.row_splits))
        return ragged(tokens.ids, row_splits), ragged(mask, row_splits)

    def _tokenize(self, texts: tf.Tensor) -> FlatTokens:
        return self._engine.tokenize(texts, parse_special=False, limit=None, with_offsets=False)

    def _make_mask(
        self, tokens: FlatTokens, texts: tf.Tensor, in_loss: tf.Tensor, chunks: tf.Tensor
    ) -> tf.Tensor:
        """Takes the tokens of each chunk, and three vectors on the pieces that are not empty."""
        splits = tf.cast(tokens.row_splits, tf.int32)
        # A run is a stretch of a chunk's pieces that are all in the loss, or all outside it.
        kinds = chunks * 2 + tf.cast(in_loss, tf.int32)
        ends_run = kinds != _shift_left(kinds)
        runs, last_pieces = _count_before(ends_run)[:-1], true_indices(ends_run)
        run_in_loss, run_chunks = tf.gather(in_loss, last_pieces), tf.gather(chunks, last_pieces)

        # A chunk's last run ends where the chunk does. The others, the inner runs, are measured.
        is_inner = run_chunks == _shift_left(run_chunks)
        inner_runs, inner_pieces = true_indices(is_inner), true_indices(tf.gather(is_inner, runs))
        groups = tf.gather(_count_before(is_inner), tf.gather(runs, inner_pieces))
        inner_texts = _join_groups(tf.gather(texts, inner_pieces), groups, tf.size(inner_runs))
        inner_chunks = tf.gather(run_chunks, inner_runs)
        widths = self._measure_from_chunk_start(inner_texts, inner_chunks)
        # A token that straddles the end of a run goes to whichever side is in the loss.
        rounds_up = tf.gather(run_in_loss, inner_runs)
        inner_ends = self._find_tokens(tokens.ids, splits, inner_chunks, widths, rounds_up)

        chunk_ends = tf.gather(splits, run_chunks + 1)
        ends = tf.tensor_scatter_nd_update(chunk_ends, inner_runs[:, None], inner_ends)
        starts, counted = tf.concat([[0], ends], 0), true_indices(run_in_loss)
        return _ones_between(tf.gather(starts, counted), tf.gather(ends, counted), splits[-1])

    def _measure_from_chunk_start(self, runs: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
        """Returns the width of each run's text together with the runs before it in its chunk.

        A text's start may gain or lose a space, so each run is tokenized after the one before it.
        """
        firsts = tf.searchsorted(chunks, chunks)
        before = tf.where(firsts == tf.range(tf.size(chunks)), "", tf.roll(runs, 1, 0))
        tokens = self._tokenize(tf.stack([before, before + runs], 1))
        totals = tf.gather(to_row_splits(tf.gather(self._widths, tokens.ids)), tokens.row_splits)
        pairs = tf.reshape(totals[1:] - totals[:-1], [-1, 2])
        reached = to_row_splits(pairs[:, 1] - pairs[:, 0])
        return tf.nn.relu(reached[1:] - tf.gather(reached, firsts))

    def _find_tokens(
        self,
        ids: tf.Tensor,
        splits: tf.Tensor,
        chunks: tf.Tensor,
        widths: tf.Tensor,
        rounds_up: tf.Tensor,
    ) -> tf.Tensor:
        """Returns the index of the token that starts each of `widths` into each of `chunks`."""
        starts = splits[:-1]
        # No token is narrower than a byte, so only the first few of each chunk are measured.
        counts = tf.nn.relu(tf.math.unsorted_segment_max(widths, chunks, tf.size(starts)))
        heads = gather_spans(ids, starts, tf.minimum(splits[1:], starts + counts))
        edges = to_row_splits(tf.gather(self._widths, heads.values))
        first = tf.cast(tf.gather(heads.row_splits, chunks), tf.int32)
        up = tf.cast(rounds_up, tf.int32)
        found = tf.searchsorted(edges, tf.gather(edges, first) + widths - up, "right") - 1 + up
        return tf.minimum(tf.gather(starts, chunks) + found - first, tf.gather(splits, chunks + 1))


def _measure_tokens(description: Description) -> np.ndarray:
    """Returns the width of each token: the bytes of normalized text that it stands for."""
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
    ranges = tf.raw_ops.RaggedRange(starts=starts, limits=tf.maximum(starts, ends), deltas=1)
    indices = ranges.rt_dense_values
    return tf.minimum(tf.math.unsorted_segment_sum(tf.ones_like(indices), indices, size), 1)


def _join_groups(texts: tf.Tensor, groups: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    joined = tf.raw_ops.UnsortedSegmentJoin(inputs=texts, segment_ids=groups, num_segments=count)
    return tf.ensure_shape(joined, [None])


def _count_before(flags: tf.Tensor) -> tf.Tensor:
    """Returns how many flags are true before each one, and then in all."""
    return to_row_splits(tf.cast(flags, tf.int32))


def _shift_left(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values, [-1]], 0)[1:]
