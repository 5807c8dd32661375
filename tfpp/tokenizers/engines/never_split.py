"""Handles the words of the `never_split` option that the vocabulary lacks.

As in torchtext, such a word skips the normalizers and the splitters, and WordPiece cuts it as it is
written. The real engine finds it as an added token with an id past the vocabulary. That id is then
replaced by the word's pieces, which are worked out beforehand.
"""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpp.graph.tensors import constant, ragged
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp.tokenizers.engines.base import FlatTokens
from tfpp.tokenizers.engines.choose import get_engine
from tfpp_registry import ConfigError


class NeverSplitEngine:
    """An `Engine` that wraps the native or the portable one."""

    def __init__(self, description: Description, engine: str) -> None:
        self._first_id = first_id = len(description.tokens)
        words = description.never_split
        added = (
            AddedToken(word, id_, special=False, single_word=True)
            for id_, word in enumerate(words, first_id)
        )
        # The engine is shared for as long as this description lives.
        self._description = dataclasses.replace(
            description,
            tokens=(*description.tokens, *words),
            added_tokens=(*description.added_tokens, *added),
        )
        self._engine = get_engine(self._description, engine)
        # Row 0 stands for any ordinary token, and each other row holds a word's pieces. A piece is
        # its id, and what to add to the word's start and end to get its own offsets.
        rows = [[(0, 0, 0)], *(_word_pieces(word, description) for word in words)]
        self._counts = constant([len(row) for row in rows], tf.int64)
        self._pieces = constant([piece for row in rows for piece in row], tf.int32)

    def tokenize(
        self, texts: tf.Tensor, *, parse_special: bool, limit: int | None, with_offsets: bool
    ) -> FlatTokens:
        found = self._engine.tokenize(
            texts, parse_special=parse_special, limit=limit, with_offsets=with_offsets
        )
        rows = tf.maximum(found.ids - self._first_id + 1, 0)
        ends = tf.gather(tf.cumsum(self._counts), rows)
        piece_indices = tf.ragged.range(ends - tf.gather(self._counts, rows), ends)
        splits = tf.gather(piece_indices.row_splits, found.row_splits)
        kept = ragged(tf.range(tf.size(piece_indices.values, tf.int64)), splits)
        kept = kept if limit is None else kept[:, :limit]
        token_indices = tf.gather(piece_indices.value_rowids(), kept.values)
        pieces = tf.gather(self._pieces, tf.gather(piece_indices.values, kept.values))
        ids = tf.gather(found.ids, token_indices)
        ids = tf.where(ids < self._first_id, ids, pieces[:, 0])
        row_splits = tf.ensure_shape(kept.row_splits, found.row_splits.shape)
        if not with_offsets:
            return FlatTokens(ids, row_splits)
        offsets = tf.gather(found.offsets, token_indices) + pieces[:, 1:]
        return FlatTokens(ids, row_splits, offsets, tf.gather(found.word_ids, token_indices))


def _word_pieces(word: str, description: Description) -> list[tuple[int, int, int]]:
    model, ids = description.model, description.ids
    assert isinstance(model, steps.WordPiece)
    pieces, start = [], 0
    while start < len(word) <= model.max_word_length:
        prefix = model.prefix if start else ""
        ends = (end for end in range(len(word), start, -1) if prefix + word[start:end] in ids)
        end = next(ends, None)
        if end is None:
            break
        pieces.append((ids[prefix + word[start:end]], start, end - len(word)))
        start = end
    if start < len(word) and model.unk_id == steps.NO_ID:
        raise ConfigError(f"never_split names {word!r}, which the vocabulary cannot spell.")
    return pieces if start == len(word) else [(model.unk_id, 0, 0)]
