"""The op that moves labels from words to their tokens."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import as_rows, flat_values, is_ragged
from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    check_choice,
    check_flags,
    check_int,
    is_batched,
    read,
    read_tokens,
    register,
)
from tfpp.ops.encoding.outputs import latest_encoding, read_edge_codes, read_output, to_matrix
from tfpp_registry import ConfigError


@register("word_labels")
def word_labels(
    inkey: str = "tags",
    outkey: str = "labels",
    *,
    first_only: bool = False,
    inside: Mapping[int, int] | None = None,
    ignore: int = -100,
    sequence: int | None = None,
) -> Map:
    """Gives each token the label of its word, for tagging tasks such as named entities.

    It follows `encode` or `windows` with `return_word_ids=True`. Special tokens and padding get the
    label `ignore`. See docs/classify.md.

    Example, for the tokens [CLS] sun ##flower ##s grow [SEP]:

        word_labels(inside={1: 2})
        in:  {"word_ids": [-1, 0, 0, 0, 1, -1], "tags": [1, 0]}
        out: {"labels": [-100, 1, 2, 2, 0, -100]}

    Args:
        inkey: The feature with one label for each word.
        first_only: Labels only the first token of each word. The others get `ignore`.
        inside: A dict from a word's label to the label of its later tokens, as from B-X to I-X.
        ignore: The label that the loss ignores.
        sequence: For a pair, whether the labels belong to the first text (0) or the second (1).
            The encoder then also needs `return_sequence_ids=True`.
    """
    check_flags(first_only=first_only)
    check_choice("sequence", sequence, (None, 0, 1))
    check_int("ignore", ignore, minimum=-(2**31))
    if inside is not None and (first_only or not isinstance(inside, Mapping)):
        raise ConfigError("inside is a dict of labels, such as {1: 2}, and excludes first_only.")
    encoding = latest_encoding()
    if len(encoding.texts) == 2 and sequence is None:
        raise ConfigError(
            f"the rows hold a pair; pass sequence=0 if the labels belong to {encoding.texts[0]!r}, "
            f"or sequence=1 for {encoding.texts[1]!r}."
        )
    if len(encoding.texts) == 1 and sequence:
        raise ConfigError("sequence=1 needs a pair, but the rows hold one text.")
    prefix = encoding.prefix
    words_key = encoding.texts[sequence or 0] if encoding.is_split_into_words else None

    def op(data: Features) -> Features:
        encoded = read_output(data, prefix, "word_ids")
        word_ids = to_matrix(encoded, -1)
        if sequence is not None:
            is_labelled = to_matrix(read_output(data, prefix, "sequence_ids"), -1) == sequence
            word_ids = tf.where(is_labelled, word_ids, -1)
        labels = _read_labels(data, inkey, words_key, word_ids)
        # Special tokens have the word id -1, so `ignore` is put before the labels for them.
        spread = tf.gather(rows.add(labels, ignore, begin=True), word_ids + 1, batch_dims=1)
        previous = rows.shift_right(word_ids, -1)
        split_words = read_edge_codes(data, encoding.split_words)
        row_starts_inside_word = split_words // 2 ** (sequence or 0) % 2 == 1
        continues_word = (word_ids == previous) | (row_starts_inside_word & (previous < 0))
        continues_word &= word_ids >= 0
        result = spread
        if first_only:
            result = tf.where(continues_word, tf.constant(ignore, spread.dtype), spread)
        for label, inner_label in (inside or {}).items():
            is_inner = continues_word & (spread == label)
            result = tf.where(is_inner, tf.constant(inner_label, spread.dtype), result)
        if is_ragged(encoded):
            result = tf.RaggedTensor.from_tensor(result, encoded.row_lengths())
        return {outkey: result if is_batched() else result[0]}

    reads = [inkey, words_key, prefix + "word_ids", prefix + "sequence_ids", encoding.split_words]
    ids = prefix + "input_ids"
    facts = {outkey: Facts(filler=ignore).with_id("pad", ignore)}
    effects = [Describes(ids, (outkey,))] if encoding.texts and outkey != ids else []
    return Map(op, reads, [outkey], facts, effects, batchable=True)


def _read_labels(data: Features, key: str, words_key: str | None, word_ids: tf.Tensor) -> tf.Tensor:
    """Returns the words' labels as a matrix, and checks that each word has one."""
    labels = read_tokens(data, key)
    if flat_values(labels).shape.num_elements() == 0:
        labels = tf.cast(labels, tf.int32)  # [] has no dtype
    if labels.dtype == tf.string or labels.dtype.is_unsigned:
        raise ConfigError(
            f"{key!r} must hold signed numbers, but its dtype is {labels.dtype.name}. "
            "Put label_to_index or cast before this op."
        )
    counts = rows.lengths(as_rows(labels)[0])
    if words_key in data:
        matches = counts == rows.lengths(as_rows(read(data, words_key))[0])
    else:
        matches = counts > tf.reduce_max(word_ids, 1)
    message = f"word_labels: {key!r} must have one label for each word, in every example."
    return require(tf.reduce_all(matches), [message], to_matrix(labels, 0))
