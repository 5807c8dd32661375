"""The WordPiece model, which finds the longest piece at every position and then chains them."""

from __future__ import annotations

import tensorflow as tf

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable import utf8
from tfpp.tokenizers.engines.portable.stream import WORD_BREAK, indices_where, insert, put, select
from tfpp.tokenizers.engines.portable.trie import Trie, keep_longest, mark_paths
from tfpp.tokenizers.engines.portable.words import Words, word_numbers

# Takes the place of the WORD_BREAK before a word, so that one trie holds both kinds of piece.
_WORD_START = "\ud800"


class WordPieceEncoder:
    length_limit = None

    def __init__(self, model: steps.WordPiece) -> None:
        entries = {}
        for id_, piece in enumerate(map(bytes.decode, model.pieces)):
            if piece:
                entries[_WORD_START + piece] = id_
            if piece.startswith(model.prefix) and piece != model.prefix:
                entries[piece[len(model.prefix) :]] = id_
        self._trie = Trie(entries)
        self._model = model

    def __call__(self, stream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        words = Words(stream)
        return words.replaced_by(self._encode(words.distinct)), tf.constant(True)

    def _encode(self, words: tf.Tensor) -> tf.Tensor:
        size, breaks, numbers = tf.size(words), indices_where(words < 0), word_numbers(words)
        with_starts = put(words, breaks[:-1], ord(_WORD_START))
        found = keep_longest(self._trie.all_matches(with_starts), size)
        ids = put(tf.fill([size], -1), found.starts, found.values)
        ends = tf.where(tf.gather(words, found.ends) < 0, size, found.ends)
        on_path = mark_paths(put(tf.fill([size], size), found.starts, ends), breaks[:-1])

        counts = utf8.sizes(words) if self._model.counts_bytes else tf.ones_like(words)
        is_unknown = tf.math.segment_sum(counts, numbers) - 1 > self._model.max_word_length
        is_unknown = put(is_unknown, select(on_path & (ids < 0), numbers)[0], True)
        ids = tf.where(tf.gather(is_unknown, numbers), self._model.unk_id, ids)
        is_kept = (words < 0) | (on_path & ~tf.gather(is_unknown, numbers))
        ids, numbers = select(is_kept, ids, numbers)
        # The last item stands for the final WORD_BREAK, which is no word.
        firsts = tf.searchsorted(numbers, tf.range(tf.size(breaks)))
        return insert(ids, firsts, [WORD_BREAK])[:-1]
