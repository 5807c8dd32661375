"""The interface that both engines provide."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import tensorflow as tf


class FlatTokens(NamedTuple):
    """The tokens of several texts, end to end.

    Attributes:
        ids: The int32 id of each token.
        row_splits: The int64 index at which each text's tokens start, and then their total.
        offsets: Each token's start and end in the characters of its original text, if asked for.
        word_ids: The number of each token's word, from 0 in each text, if offsets were asked for.
    """

    ids: tf.Tensor
    row_splits: tf.Tensor
    offsets: tf.Tensor | None = None
    word_ids: tf.Tensor | None = None


class Engine(Protocol):
    def tokenize(
        self, texts: tf.Tensor, *, parse_special: bool, limit: int | None, with_offsets: bool
    ) -> FlatTokens:
        """Tokenizes texts, adding no special tokens.

        Args:
            texts: A dense string tensor of any rank, which is read in row-major order.
            parse_special: Whether a special token that is written in a text becomes its id.
            limit: If given, each text gives exactly its first `limit` tokens, or all that it has.
            with_offsets: Whether to compute offsets and word ids too.
        """
