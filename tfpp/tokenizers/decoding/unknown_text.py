"""Recovers the text that each unknown token stands for, for the option `unknown_as_text`."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.ragged_rows import indices_where, is_first, row_ids, shift
from tfpp.graph.tensors import ragged
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.base import FlatTokens


def restore_unknown_text(
    strings: tf.Tensor, tokens: FlatTokens, texts: tf.Tensor, model: steps.Model
) -> tf.Tensor:
    """Returns `strings` with each unknown token replaced by its own text.

    Args:
        strings: Each token as the vocabulary spells it.
        tokens: The engine's result, with offsets.
        texts: The texts that were tokenized.
        model: The tokenizer's model step.
    """
    if isinstance(model, steps.Bpe) and model.byte_level:
        return strings  # It knows every byte; CLIP's unknown token is also its EOS.
    rows = ragged(tokens.ids, tokens.row_splits)
    unknowns = indices_where(tokens.ids == model.unk_id)
    # Cutting a string by characters would scan it from its start for each unknown token.
    chars = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
    starts = tf.gather(chars.row_splits, tf.gather(row_ids(rows), unknowns))
    spans = starts[:, None] + tf.cast(tf.gather(tokens.offsets, unknowns), tf.int64)
    codes = tf.gather(chars.values, tf.ragged.range(spans[:, 0], spans[:, 1]))
    originals = tf.strings.unicode_encode(codes, "UTF-8")
    if isinstance(model, steps.Bpe) and model.end_of_word:
        starts_word = is_first(rows) | (tokens.word_ids != shift(tokens.word_ids, 1, -1))
        ends_word = tf.gather(shift(starts_word, -1, True), unknowns)
        originals += tf.where(ends_word, model.end_of_word, "")
    return tf.tensor_scatter_nd_update(strings, unknowns[:, None], originals)
