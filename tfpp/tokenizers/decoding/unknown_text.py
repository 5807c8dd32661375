"""String tokens in which an unknown token shows the text that it stands for."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.tensors import ragged
from tfpp.tokenizers.decoding.ragged_rows import is_first, positions, row_ids, shifted
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.base import Tokens


def with_unknown_text(
    strings: tf.Tensor, tokens: Tokens, texts: tf.Tensor, model: steps.Model
) -> tf.Tensor:
    """`strings` spells each of the `tokens` of `texts`, which have their offsets."""
    if isinstance(model, steps.Bpe) and model.byte_level:
        return strings  # It knows every byte; CLIP's unknown token is also its EOS.
    rows, places = ragged(tokens.ids, tokens.row_splits), positions(tokens.ids == model.unk_id)
    # Cutting a string by characters would scan it from its start for each unknown token.
    chars = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
    starts = tf.gather(chars.row_splits, tf.gather(row_ids(rows), places))
    spans = starts[:, None] + tf.cast(tf.gather(tokens.offsets, places), tf.int64)
    codes = tf.gather(chars.values, tf.ragged.range(spans[:, 0], spans[:, 1]))
    shown = tf.strings.unicode_encode(codes, "UTF-8")
    if isinstance(model, steps.Bpe) and model.end_of_word:
        starts_word = is_first(rows) | (tokens.word_ids != shifted(tokens.word_ids, 1, -1))
        shown += tf.where(tf.gather(shifted(starts_word, -1, True), places), model.end_of_word, "")
    return tf.tensor_scatter_nd_update(strings, places[:, None], shown)
