"""The BPE model: cuts words into their first symbols, merges those, and returns ids.

A *symbol* is a piece of a word during merging, held as its id. A *unit* is what a first symbol is
made from: a byte in a byte-level model, and otherwise a character.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.lookup import StringTable
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable import merging, utf8
from tfpp.tokenizers.engines.portable.char_table import CharTable, char_numbers
from tfpp.tokenizers.engines.portable.stream import (
    following,
    replace,
    replace_each,
    select,
    to_strings,
    token_boundary,
)
from tfpp.tokenizers.engines.portable.trie import Trie
from tfpp.tokenizers.engines.portable.unknowns import UnknownChars
from tfpp.tokenizers.engines.portable.unsupported import unsupported_error
from tfpp.tokenizers.engines.portable.words import Words, find_spans


class BpeEncoder:
    length_limit = (
        f"a word still has more than {merging.MAX_SYMBOLS:,} symbols after "
        f"{merging.FREE_ROUNDS} rounds of BPE merges"
    )

    def __init__(self, model: steps.Bpe) -> None:
        self._model = model
        self._merge = merging.Merger(model)
        if model.byte_ids and model.end_of_word:
            raise unsupported_error("BPE with both byte fallback and an end-of-word suffix")
        if np.isin([model.unk_id, *model.byte_ids], self._merge.parts).any():
            raise unsupported_error("BPE merges of the unknown token or of fallback bytes")
        self._unknowns = UnknownChars(model.unk_id, model.fuse_unk, model.byte_ids, model.pieces)
        ids = {piece: id_ for id_, piece in enumerate(model.pieces) if piece}
        self._symbols = self._symbol_table(ids, b"")
        self._last_symbols = self._symbol_table(ids, model.end_of_word.encode())
        frozen = {model.pieces[id_].decode(): id_ for id_ in model.frozen}
        self._frozen = Trie(frozen) if frozen else None
        self._whole_words = StringTable(ids) if model.whole_words else None

    def _symbol_table(self, ids: dict[bytes, int], suffix: bytes) -> CharTable:
        """Returns the symbol for each unit, where that is followed by `suffix`."""
        encoding = "latin-1" if self._model.byte_level else "utf-8"
        symbols = []
        for piece, id_ in ids.items():
            # A character has at most four bytes.
            if len(piece) <= len(suffix) + 4 and piece.endswith(suffix):
                stem = piece.removesuffix(suffix).decode(encoding)
                if len(stem) == 1:
                    symbols.append((ord(stem), id_))
        return char_numbers(symbols, self._merge.unknown)

    def __call__(self, stream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self._frozen is not None:
            starts, ends, ids = self._frozen.leftmost_longest(stream)
            stream = replace_each(stream, starts, ends, token_boundary(ids))
        words = Words(stream)
        ids, is_within_limit = self._encode(words.distinct)
        return words.replaced_by(ids), is_within_limit

    def _encode(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        model = self._model
        units = utf8.encode(words) if model.byte_level else words
        if self._whole_words is None:
            return self._encode_units(units)
        # A word that is itself a piece is emptied before merging, and gets its id afterwards.
        data = units if model.byte_level else utf8.encode(words)
        whole = self._whole_words.lookup(to_strings(tf.cast(data, tf.uint8), *find_spans(data)), -1)
        starts, ends = select(whole >= 0, *find_spans(units))
        ids, is_within_limit = self._encode_units(replace(units, starts, ends, []))
        return replace_each(ids, *select(whole >= 0, *find_spans(ids), whole)), is_within_limit

    def _encode_units(self, units: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        model, symbols = self._model, self._symbols(units)
        if model.end_of_word:
            symbols = tf.where(following(units) < 0, self._last_symbols(units), symbols)
        symbols = tf.where(units < 0, units, symbols)
        if model.unk_id == steps.NO_ID and not model.byte_ids:
            symbols, units = select(symbols < self._merge.unknown, symbols, units)
        symbols, is_within_limit = self._merge(symbols)
        return self._unknowns.finish(symbols, symbols >= model.id_count, units), is_within_limit
