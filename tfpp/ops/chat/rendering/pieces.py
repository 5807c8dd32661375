"""Pieces: consecutive stretches of a rendered chat, each of which counts for the loss or does not.

Pieces are grouped into *chunks*. A chunk starts at a special token, where text can be cut without
changing its ids, so that each chunk can be tokenized alone.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfpp.ops.chat.jinja.tracing import TextSpan


class Piece(NamedTuple):
    """One piece, in Python.

    Attributes:
        text: Its text, with the template's control tokens in their private spelling.
        answer: The number of the assistant's message whose answer it is part of, or NO_MESSAGE.
        starts_chunk: Whether it is the first of a chunk.
        source: Where in the chat it came from, or None for the template's own text.
    """

    text: str
    answer: int
    starts_chunk: bool
    source: TextSpan | None


class PieceBatch(NamedTuple):
    """The pieces of several chats, end to end. Each chat's first piece starts a chunk."""

    texts: tf.Tensor
    in_loss: tf.Tensor  # bool
    starts_chunk: tf.Tensor  # bool
    row_splits: tf.Tensor  # int32

    @property
    def vectors(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return self.texts, self.in_loss, self.starts_chunk
