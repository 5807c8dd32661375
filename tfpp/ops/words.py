"""Finds words among ids, from how the vocabulary spells its tokens.

WordPiece marks the tokens that continue a word. In the other models a word is what stands between
whitespace, with the whitespace before it.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.ops.runs import nonzero
from tfpp.ops.sampling import Spans
from tfpp.tokenizers import steps
from tfpp.tokenizers.description import Description

# How strongly each side of a token calls for a boundary. There is one between two tokens if the
# sides that meet add up to _ALWAYS.
_NEVER, _USUAL, _ALWAYS = 0, 1, 2


class WordBoundaries:
    def __init__(self, description: Description, stands_alone: np.ndarray) -> None:
        """`stands_alone` marks ids, such as special tokens, that are never part of a word."""
        sides = np.full([len(stands_alone), 2], _ALWAYS, np.int32)
        for id_, piece in enumerate(_spellings(description)[: len(stands_alone)]):
            if piece and not stands_alone[id_]:
                sides[id_] = _sides(piece, description.model)
        if _has_markers(description.model) and 0 <= description.model.unk_id < len(sides):
            # It stands for a few characters, as in "▁sm <unk> rre", and must not split their word.
            sides[description.model.unk_id] = _NEVER, _USUAL
        self._table = constant(sides)

    def words(self, ids: tf.Tensor, splits: tf.Tensor) -> Spans:
        """Divides a vector of ids into words. `splits` says where each row starts."""
        left, right = tf.unstack(tf.gather(self._table, ids), 2, axis=1)
        always = tf.fill(tf.shape(splits), _ALWAYS)
        before = tf.tensor_scatter_nd_update(tf.pad(right, [[1, 0]]), splits[:, None], always)
        bounds = nonzero(tf.pad(left, [[0, 1]]) + before >= _ALWAYS)
        return Spans(bounds[:-1], bounds[1:] - bounds[:-1])


def _spellings(description: Description) -> list[bytes]:
    model = description.model
    pieces = list(model.pieces)
    for byte, id_ in enumerate(getattr(model, "byte_ids", ())):
        pieces[id_] = bytes([byte])
    for token in description.added_tokens:
        if token.id < len(pieces):
            pieces[token.id] = b""
    return pieces


def _has_markers(model: steps.Model) -> bool:
    """Whether the model spells spaces as SentencePiece does."""
    if isinstance(model, steps.Bpe):
        return not (model.byte_level or model.end_of_word)
    return isinstance(model, steps.Unigram)


def _sides(piece: bytes, model: steps.Model) -> tuple[int, int]:
    if isinstance(model, steps.WordPiece):
        return _NEVER if piece.startswith(model.prefix.encode()) else _USUAL, _USUAL
    if isinstance(model, steps.Bpe) and model.end_of_word:
        return _NEVER, _ALWAYS if piece.endswith(model.end_of_word.encode()) else _USUAL
    if _has_markers(model):
        piece = piece.replace(steps.MARKER.encode(), b" ")
    left = _USUAL if piece[:1].isspace() else _NEVER
    if piece.isspace():
        return left, _NEVER
    return left, _ALWAYS if piece[-1:].isspace() else _USUAL
