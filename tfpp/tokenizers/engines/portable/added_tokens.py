"""Finds added tokens in a stream by Hugging Face's rules, and makes them finished tokens."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import unicode
from tfpp.tokenizers.description.description import AddedToken
from tfpp.tokenizers.engines.portable.char_table import char_set
from tfpp.tokenizers.engines.portable.stream import indices_where, replace_each, token_boundary
from tfpp.tokenizers.engines.portable.trie import Trie


class AddedTokens:
    """A step that finds the added tokens. `tokens` is keyed by the text to look for."""

    def __init__(self, tokens: Mapping[str, AddedToken]) -> None:
        self._trie = Trie({text: number for number, text in enumerate(tokens) if text})
        self._tokens = list(tokens.values())
        self._ids = constant([token.id for token in self._tokens], tf.int32)
        # Only the flags that some token has cost ops.
        self._flags = {
            name: constant(np.array([getattr(token, name) for token in self._tokens]))
            for name in ("special", "single_word", "lstrip", "rstrip")
            if any(getattr(token, name) for token in self._tokens)
        }
        self._is_word_char = char_set(unicode.table("word_chars"))
        self._is_space = char_set(unicode.table("whitespace"))

    def __call__(self, stream: tf.Tensor, parse_special: bool) -> tf.Tensor:
        if all(token.special and not parse_special for token in self._tokens):
            return stream
        # The flags are checked after the search, so a match that they reject still hides the
        # matches that it overlaps.
        found = self._trie.leftmost_longest(stream)
        if "special" in self._flags and not parse_special:
            found = found.where(~tf.gather(self._flags["special"], found.values))
        if "single_word" in self._flags:
            before, after = tf.gather(stream, found.starts - 1), tf.gather(stream, found.ends)
            in_word = self._is_word_char(before) | self._is_word_char(after)
            found = found.where(~(in_word & tf.gather(self._flags["single_word"], found.values)))
        starts, ends, numbers = found
        if "lstrip" in self._flags or "rstrip" in self._flags:
            non_spaces = indices_where(~self._is_space(stream))
        if "lstrip" in self._flags:
            wider = tf.gather(non_spaces, tf.searchsorted(non_spaces, starts) - 1) + 1
            starts = tf.where(tf.gather(self._flags["lstrip"], numbers), wider, starts)
        if "rstrip" in self._flags:
            wider = tf.gather(non_spaces, tf.searchsorted(non_spaces, ends))
            ends = tf.where(tf.gather(self._flags["rstrip"], numbers), wider, ends)
        # Where stripping has made two spans overlap, nothing lies between them.
        starts = tf.maximum(starts, tf.concat([[0], ends], 0)[:-1])
        return replace_each(stream, starts, ends, token_boundary(tf.gather(self._ids, numbers)))
