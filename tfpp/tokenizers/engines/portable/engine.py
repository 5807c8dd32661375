"""Chains the steps of a description into one graph function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import gather_spans
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp.tokenizers.engines.base import FlatTokens
from tfpp.tokenizers.engines.portable import utf8
from tfpp.tokenizers.engines.portable.added_tokens import AddedTokens
from tfpp.tokenizers.engines.portable.bpe import BpeEncoder
from tfpp.tokenizers.engines.portable.normalizers import NORMALIZERS
from tfpp.tokenizers.engines.portable.splitters import SPLITTERS
from tfpp.tokenizers.engines.portable.stream import (
    TEXT_BREAK,
    WORD_BREAK,
    StreamFunction,
    indices_where,
    select,
    token_boundary,
)
from tfpp.tokenizers.engines.portable.unigram import UnigramEncoder
from tfpp.tokenizers.engines.portable.unsupported import OFFSETS, unsupported_error
from tfpp.tokenizers.engines.portable.wordpiece import WordPieceEncoder
from tfpp.tokenizers.engines.portable.words import find_spans

# An encoder turns a stream of words into one of ids. It also returns whether all the words were
# within the limit that its `length_limit` describes.
_ENCODERS: dict[type, Callable[[Any], Any]] = {
    steps.WordPiece: WordPieceEncoder,
    steps.Bpe: BpeEncoder,
    steps.Unigram: UnigramEncoder,
}


class PortableEngine:
    """An `Engine` that raises a ConfigError for a description with a step that it lacks."""

    def __init__(self, description: Description) -> None:
        _refuse_unsupported_steps(description)
        model, added = description.model, description.added_tokens
        self._keeps_bytes = isinstance(model, steps.Bpe) and model.byte_level
        self._normalizers = [NORMALIZERS[type(step)](step) for step in description.normalizers]
        self._splitters = [SPLITTERS[type(step)](step) for step in description.splitters]
        self._model = _ENCODERS[type(model)](model)
        self._raw_tokens = AddedTokens({t.text: t for t in added if not t.normalized})
        self._normalized_tokens = AddedTokens(self._key_by_normalized_text(added))
        # One trace serves every pipeline, and spares eager callers hundreds of single ops.
        self._encode = tf.function(self._encode_texts, autograph=False)

    def tokenize(
        self, texts: tf.Tensor, *, parse_special: bool, limit: int | None, with_offsets: bool
    ) -> FlatTokens:
        if with_offsets:
            raise unsupported_error(OFFSETS)
        encode = self._encode.get_concrete_function(tf.TensorSpec([None], tf.string), parse_special)
        with tf.device("CPU"):
            ids, row_splits, is_within_limit = encode(tf.reshape(texts, [-1]))
            # The check is out here because an Assert inside the function would make the call
            # stateful, and then an iterator could not be checkpointed.
            if self._model.length_limit:
                message = (
                    "A text is past the limit of tfpp's portable engine: "
                    f"{self._model.length_limit}. Use engine='native', or put spaces in the text."
                )
                row_splits = require(is_within_limit, [message], row_splits)
                with tf.control_dependencies([row_splits]):
                    ids = tf.identity(ids)
            if limit is not None:
                starts = row_splits[:-1]
                rows = gather_spans(ids, starts, tf.minimum(row_splits[1:], starts + limit))
                ids, row_splits = rows.values, rows.row_splits
        count = texts.shape.num_elements()
        ids.set_shape([None])
        row_splits.set_shape([None if count is None else count + 1])
        return FlatTokens(ids, row_splits)

    def _encode_texts(self, texts: tf.Tensor, parse_special: bool) -> tuple[tf.Tensor, ...]:
        stream = utf8.decode(texts, keep_invalid=self._keeps_bytes)
        stream = _run_steps(self._normalizers, self._raw_tokens(stream, parse_special))
        stream = _run_steps(self._splitters, self._normalized_tokens(stream, parse_special))
        stream, is_within_limit = self._model(stream)
        (stream,) = select(tf.not_equal(stream, WORD_BREAK), stream)
        rows = indices_where(tf.equal(stream, TEXT_BREAK))
        (ids,) = select(tf.not_equal(stream, TEXT_BREAK), stream)
        row_splits = tf.cast(rows - tf.range(tf.size(rows)), tf.int64)
        return tf.where(ids < 0, token_boundary(ids), ids), row_splits, is_within_limit

    def _key_by_normalized_text(self, added: Sequence[AddedToken]) -> dict[str, AddedToken]:
        """Returns the tokens that are found after normalizing, keyed by their normalized text."""
        tokens = [token for token in added if token.normalized]
        if not tokens or not self._normalizers:
            return {token.text: token for token in tokens}
        with tf.init_scope():
            stream = utf8.decode(tf.constant([token.text for token in tokens]))
            stream = _run_steps(self._normalizers, stream)
            codes, (starts, ends) = stream.numpy(), find_spans(stream)
            texts = ["".join(map(chr, codes[a:b])) for a, b in zip(starts.numpy(), ends.numpy())]
        return dict(zip(texts, tokens))


def _refuse_unsupported_steps(description: Description) -> None:
    for index, step in enumerate((*description.normalizers, *description.splitters)):
        if isinstance(step, (steps.ReplaceRegex, steps.SplitRegex)):
            kind = "Split" if isinstance(step, steps.SplitRegex) else "Replace"
            raise unsupported_error(f"this tokenizer's {kind} pattern, which has to be compiled")
        if isinstance(step, steps.SpellBytes):
            raise unsupported_error("ByteLevel before Metaspace or a model other than BPE")
        if index and isinstance(step, steps.Metaspace) and step.prepend == "first":
            raise unsupported_error("Metaspace with prepend_scheme='first' after another step")
    model = description.model
    if isinstance(model, steps.Bpe) and model.prefix:
        raise unsupported_error("BPE with continuing_subword_prefix")
    if not isinstance(model, steps.Bpe) and model.unk_id == steps.NO_ID:
        raise unsupported_error("a model without an unknown token")


def _run_steps(functions: Sequence[StreamFunction], stream: tf.Tensor) -> tf.Tensor:
    for function in functions:
        stream = function(stream)
    return stream
