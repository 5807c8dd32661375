"""Decodes ids with graph ops, by applying a `Spelling`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Callable

import numpy as np
import tensorflow as tf

from tfpp.graph import ragged_rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import Tensor, as_rows, constant, ragged
from tfpp.tokenizers.decoding import moses
from tfpp.tokenizers.decoding.byte_fallback import ByteFallback
from tfpp.tokenizers.decoding.spelling import make_spelling
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description
from tfpp_registry import ConfigError

# From flat ids and row splits to texts.
_Decode = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Detokenizer:
    """A function from ids to texts. `name` is the model's, for the error about an unknown id."""

    def __init__(self, description: Description, name: str, *, skip_special: bool) -> None:
        spelling = make_spelling(description, skip_special=skip_special)
        self._name = name
        self._size = len(description.tokens)
        # One table holds the ordinary pieces, any for the start or the end, and U+FFFD.
        edge_pieces = spelling.first_pieces or spelling.last_pieces or ()
        self._pieces = constant([*spelling.pieces, *edge_pieces, "\ufffd"], tf.string)
        self._replacement_index = self._size + len(edge_pieces)
        self._has_last_pieces = spelling.last_pieces is not None
        self._is_not_blank = self._mask_except(spelling.blank) if spelling.first_pieces else None
        self._is_kept = self._mask_except(spelling.skipped) if spelling.skipped else None
        self._is_known = self._mask_except([*unassigned_ids(description), self._size])
        self._bytes = None
        if spelling.byte_of_id:
            whole_run = spelling.bad_byte_spoils_run
            self._bytes = ByteFallback(spelling.byte_of_id, self._size, whole_run=whole_run)
        self._rewrites, self._uses_moses = spelling.rewrites, spelling.moses
        self._eos, self._eos_may_start = find_eos(description)
        self._functions: dict[bool, _Decode] = {}
        self._eager_calls = 0

    def __call__(self, ids: Tensor, *, stop_at_eos: bool = False) -> Tensor:
        """Returns a text for each sequence along the last axis, dense or ragged."""
        matrix, restore = as_rows(ids)
        rows = ragged_rows.to_ragged(matrix)
        # An eager call takes 20 ms op by op, and tracing takes 200 ms. So the function is traced
        # only for a caller who keeps calling it.
        self._eager_calls += tf.executing_eagerly()
        is_loop = tf.executing_eagerly() and self._eager_calls > 3
        decode = self._traced_decoder(stop_at_eos) if is_loop else self._decoder(stop_at_eos)
        texts = decode(tf.cast(rows.values, tf.int64), rows.row_splits)
        texts.set_shape(matrix.shape[:1])
        return restore(texts)

    def _traced_decoder(self, stop_at_eos: bool) -> _Decode:
        if stop_at_eos not in self._functions:
            function = tf.function(self._decoder(stop_at_eos), autograph=False)
            vector = tf.TensorSpec([None], tf.int64)
            self._functions[stop_at_eos] = function.get_concrete_function(vector, vector)
        return self._functions[stop_at_eos]

    def _decoder(self, stop_at_eos: bool) -> _Decode:
        return lambda ids, row_splits: self._decode(ragged(ids, row_splits), stop_at_eos)

    def _decode(self, rows: tf.RaggedTensor, stop_at_eos: bool) -> tf.Tensor:
        if stop_at_eos and self._eos is not None:
            rows = self._cut_at_eos(rows)
        rows = rows.with_values(self._check_ids(rows.values))
        if self._is_kept is not None:
            rows = ragged_rows.select(rows, tf.gather(self._is_kept, rows.values))
        texts = ragged_rows.join(rows, tf.gather(self._pieces, self._piece_indices(rows)))
        for pattern, replacement in self._rewrites:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        return moses.detokenize(texts) if self._uses_moses else texts

    def _mask_except(self, ids: Collection[int]) -> tf.Tensor:
        table = np.ones(self._size + 1, bool)
        table[list(ids)] = False
        return constant(table)

    def _cut_at_eos(self, rows: tf.RaggedTensor) -> tf.RaggedTensor:
        stops = tf.equal(rows.values, self._eos)
        if self._eos_may_start:
            stops &= ~ragged_rows.is_first(rows)
        return ragged_rows.select(rows, tf.equal(ragged_rows.count_before(rows, stops), 0) & ~stops)

    def _check_ids(self, ids: tf.Tensor) -> tf.Tensor:
        in_range = (ids >= 0) & (ids < self._size)
        is_known = tf.gather(self._is_known, tf.where(in_range, ids, self._size))
        unknown = tf.gather(ids, ragged_rows.indices_where(~is_known)[:1])
        before, after = _unknown_id_message(self._name, self._size)
        return require(tf.size(unknown) < 1, [before, tf.reduce_sum(unknown), after], ids)

    def _piece_indices(self, rows: tf.RaggedTensor) -> tf.Tensor:
        """Returns the index in the table of pieces for each id, which depends on its position."""
        indices = ids = rows.values
        if self._is_not_blank is not None:
            earlier = ragged_rows.count_before(rows, tf.gather(self._is_not_blank, ids))
            indices = tf.where(earlier > 0, ids, ids + self._size)
        elif self._has_last_pieces:
            is_last = ragged_rows.shift(ragged_rows.is_first(rows), -1, True)
            indices = tf.where(is_last, ids + self._size, ids)
        if self._bytes is not None:
            replacement = tf.constant(self._replacement_index, tf.int64)
            indices = tf.where(self._bytes.is_invalid(rows), replacement, indices)
        return indices


def find_eos(description: Description) -> tuple[int | None, bool]:
    """Returns the eos id, and whether it also starts texts, as GPT-2's and BioGPT's does."""
    eos = description.roles.get("eos")
    return eos, eos in (description.roles.get("bos"), description.layout.single[0].content)


def unassigned_ids(description: Description) -> list[int]:
    """Returns the gaps among tiktoken's ids. In other formats a token can really be empty."""
    model = description.model
    if not (isinstance(model, steps.Bpe) and model.byte_level and model.ranks):
        return []
    return [id_ for id_, token in enumerate(description.tokens) if not token]


def unknown_id_error(name: str, size: int, id_: int) -> ConfigError:
    """Returns the error for an id that the model `name`, which has `size` ids, lacks."""
    return ConfigError(str(id_).join(_unknown_id_message(name, size)))


def _unknown_id_message(name: str, size: int) -> tuple[str, str]:
    """Returns the words before and after the id."""
    return f"{name} has no token with the id ", (
        f" (its ids end at {size - 1}). Check that the ids are this model's, "
        "and remove any padding such as -100 first."
    )
