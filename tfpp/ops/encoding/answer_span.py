"""The op that finds the tokens of an answer, given its characters."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.tensors import dimension, is_ragged, map_values
from tfpp.op import (
    Features,
    Locates,
    Map,
    Tensor,
    example_rank,
    is_batched,
    read,
    register,
)
from tfpp.op.lists import as_feature
from tfpp.ops.encoding import edges
from tfpp.ops.encoding.outputs import latest_encoding, read_edge_codes, read_output, to_matrix
from tfpp_registry import ConfigError

_POSITIONS = ("start_positions", "end_positions")


@register("answer_span")
def answer_span(
    start: str = "answer_start",
    text: str = "answer_text",
    *,
    end: str | None = None,
    no_answer: int | None = None,
) -> Map:
    """Finds the first and the last token of an answer, for extractive question answering.

    It writes `start_positions` and `end_positions`. It follows `encode` or `windows` with
    `return_offsets_mapping=True` and `return_sequence_ids=True`. For a pair, the answer lies in the
    second text. Of a list of answers, the first counts. See docs/classify.md.

    Example, for the tokens [CLS] the cat sat [SEP]:

        answer_span
        in:  {"offset_mapping": [[0, 0], [0, 3], [4, 7], [8, 11], [0, 0]],
              "sequence_ids": [-1, 0, 0, 0, -1], "answer_start": 4, "answer_text": "cat sat"}
        out: {"start_positions": 2, "end_positions": 3}

    Args:
        start: The feature with the index of the answer's first character.
        text: The feature with the answer's text, whose length tells where it ends.
        end: A feature with the index after the answer's last character, to use instead of `text`.
        no_answer: Both positions for a row that does not hold the whole answer, or has none (an
            empty list or text, or a negative start). By default they point at the row's first
            token, which is BERT's [CLS].
    """
    if no_answer is not None and type(no_answer) is not int:
        raise ConfigError(f"no_answer must be a whole number, not {no_answer!r}.")
    encoding = latest_encoding()
    prefix = encoding.prefix
    mask_key = prefix + "attention_mask"

    def op(data: Features) -> Features:
        encoded = _EncodedRows(
            offsets=read_output(data, prefix, "offset_mapping"),
            sequence_ids=to_matrix(read_output(data, prefix, "sequence_ids"), -1),
            sequence=len(encoding.texts) - 1 if encoding.texts else None,
            gaps=read_edge_codes(data, encoding.gaps),
        )
        attention = None
        if no_answer is None and mask_key in data:
            attention = to_matrix(read(data, mask_key), 1)
        answer_start, answer_end = _answer_range(data, start, text, end)
        positions = _find_answers(encoded, answer_start, answer_end, attention, no_answer or 0)
        return dict(zip(_POSITIONS, map(as_feature, positions)))

    inputs = [prefix + "offset_mapping", prefix + "sequence_ids", mask_key]
    return Map(
        op,
        reads=[start, text, end, *inputs, encoding.gaps],
        writes=_POSITIONS,
        effects=[Locates(f"{prefix}input_ids", _POSITIONS)] if encoding.texts else [],
        batchable=True,
    )


class _EncodedRows(NamedTuple):
    offsets: Tensor
    sequence_ids: tf.Tensor
    # The sequence id of the text with the answer, or None for the highest in each row.
    sequence: int | None
    gaps: tf.Tensor  # As `edges.encode_gaps` makes them.


def _find_answers_in_kernel(
    encoded: _EncodedRows,
    answer_start: tf.Tensor,
    answer_end: tf.Tensor,
    attention: tf.Tensor | None,
    no_answer: int,
) -> list[tf.Tensor]:
    positions = kernel.ops().tfpp_find_answers(
        encoded.offsets,
        encoded.sequence_ids,
        [[]] if attention is None else tf.cast(attention, tf.int32),
        answer_start,
        answer_end,
        *edges.decode_gaps(encoded.gaps),
        sequence=encoded.sequence,
        no_answer=no_answer,
    )
    for position in positions:
        position.set_shape(encoded.sequence_ids.shape[:1])
    return list(positions)


def _is_fit_for_kernel(encoded: _EncodedRows) -> bool:
    is_dense = kernel.is_dense(2 + is_batched())(encoded.offsets)
    return is_dense and kernel.is_ids(encoded.sequence_ids) and kernel.is_number(encoded.sequence)


@kernel.fast_path(_find_answers_in_kernel, encoded=_is_fit_for_kernel, no_answer=kernel.is_number)
def _find_answers(
    encoded: _EncodedRows,
    answer_start: tf.Tensor,
    answer_end: tf.Tensor,
    attention: tf.Tensor | None,
    no_answer: int,
) -> list[tf.Tensor]:
    """Returns the first and the last token of each row's answer, given its range of characters.

    A row that lacks the answer gets its first position after any padding, if `attention` is given,
    and otherwise `no_answer`.
    """
    begins = to_matrix(map_values(lambda pairs: pairs[..., 0], encoded.offsets), 0)
    ends = to_matrix(map_values(lambda pairs: pairs[..., 1], encoded.offsets), 0)
    answer_start, answer_end = answer_start[:, None], answer_end[:, None]
    sequence = encoded.sequence
    if sequence is None:
        sequence = tf.nn.relu(tf.reduce_max(encoded.sequence_ids, 1, keepdims=True))
    in_text = encoded.sequence_ids == sequence
    # The row holds the whole answer unless a token that was cut off has a part of it.
    before, after = edges.decode_gaps(encoded.gaps)
    overlaps = in_text & (ends > answer_start) & (begins < answer_end)
    found = (
        tf.reduce_any(overlaps & (answer_start >= 0) & (answer_start < answer_end), 1)
        & tf.reduce_any(in_text & (begins - before <= answer_start), 1)
        & tf.reduce_any(in_text & (ends + after >= answer_end), 1)
    )
    positions = tf.range(dimension(overlaps, 1))
    first = tf.reduce_min(tf.where(overlaps, positions, tf.int32.max), 1)
    last = tf.reduce_max(tf.where(overlaps, positions, -1), 1)
    fallback = no_answer
    if attention is not None:
        fallback = tf.reduce_sum(tf.cast(tf.cumsum(attention, 1) == 0, tf.int32), 1)
    return [tf.where(found, position, fallback) for position in (first, last)]


def _read_first_answer(data: Features, key: str, *, is_text: bool) -> tf.Tensor:
    feature = read(data, key)
    if not is_ragged(feature) and feature.shape.num_elements() == 0:
        feature = tf.zeros(feature.shape, tf.string if is_text else tf.int32)  # [] has no dtype
    if not (feature.dtype == tf.string if is_text else feature.dtype.is_integer):
        kind = "text" if is_text else "a character's index"
        raise ConfigError(f"{key!r} must be {kind}, but its dtype is {feature.dtype.name}.")
    feature = feature if is_text else tf.cast(feature, tf.int32)
    if example_rank(feature, key) == 0:
        return tf.reshape(feature, [-1])
    nothing = "" if is_text else -1
    return rows.pad(to_matrix(feature, nothing), 1, nothing)[:, 0]


def _answer_range(data: Features, start: str, text: str, end: str | None) -> list[tf.Tensor]:
    """Returns each answer's first character, and the index after its last."""
    answer_start = _read_first_answer(data, start, is_text=False)
    if end is not None:
        return [answer_start, _read_first_answer(data, end, is_text=False)]
    # Spaces around an answer belong to no token, and would put it outside a row that holds it.
    answer = _read_first_answer(data, text, is_text=True)
    from_word = tf.strings.regex_replace(answer, r"^[\s\pZ]+", "")
    stripped = tf.strings.regex_replace(from_word, r"[\s\pZ]+$", "")
    whole, rest, size = (tf.strings.length(x, "UTF8_CHAR") for x in (answer, from_word, stripped))
    answer_start = tf.where(answer_start < 0, answer_start, answer_start + whole - rest)
    return [answer_start, answer_start + size]
