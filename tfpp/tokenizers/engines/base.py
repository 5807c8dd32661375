"""What every engine provides."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import tensorflow as tf


class Tokens(NamedTuple):
    """The tokens of several texts, end to end."""

    ids: tf.Tensor  # int32 [tokens]
    row_splits: tf.Tensor  # int64 [texts + 1]
    # Only with `with_offsets`:
    offsets: tf.Tensor | None = None  # int32 [tokens, 2], in characters of the original text
    word_ids: tf.Tensor | None = None  # int32 [tokens], from 0 in each text


class Engine(Protocol):
    def tokenize(
        self, texts: tf.Tensor, *, parse_special: bool, limit: int | None, with_offsets: bool
    ) -> Tokens:
        """Tokenizes a dense tensor of any rank, in row-major order, adding no special tokens.

        With a `limit`, each text gives exactly its first `limit` tokens, or all if it has fewer.
        """
