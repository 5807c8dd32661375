"""Moves labels from characters and words to the tokens that `encode` or `windows` made."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import as_rows, dimension, flat_values, is_ragged, map_values
from tfpp.op import (
    Describes,
    Facts,
    Features,
    Locates,
    Map,
    Tensor,
    all_facts,
    check_choice,
    check_flags,
    check_int,
    default_key,
    example_rank,
    facts_of,
    is_batched,
    read,
    read_tokens,
    register,
)
from tfpp.op.facts import EncodingFacts
from tfpp.ops.encoding import edges
from tfpp_registry import ConfigError

_POSITIONS = ("start_positions", "end_positions")
_RETURNED_BY = {"offset_mapping": "offsets_mapping"}


@register("answer_span")
def answer_span(
    start: str = "answer_start",
    text: str = "answer_text",
    *,
    end: str | None = None,
    no_answer: int | None = None,
) -> Map:
    """Adds `start_positions` and `end_positions`: the answer's first and last token in each row.

    `start` names the feature with the answer's first character in the text, or in the second of a
    pair. Its end follows from the answer's `text`, or from the feature `end` (exclusive). Of a
    list of answers the first counts. The row needs `offset_mapping` and `sequence_ids`.

    With BERT, "cat" at 4 in "The cat sat" gives 2 and 2. Where the row does not hold the whole
    answer, or there is none (an empty list or text, or a negative start), both are `no_answer`:
    by default the row's first token, BERT's [CLS].
    """
    if no_answer is not None and type(no_answer) is not int:
        raise ConfigError(f"no_answer must be a whole number, not {no_answer!r}.")
    encoding = _encoding()
    prefix = encoding.prefix
    inputs = [prefix + name for name in ("offset_mapping", "sequence_ids", "attention_mask")]

    def op(data: Features) -> Features:
        offsets = _read_encoded(data, prefix, "offset_mapping")
        sequence_ids = _matrix(_read_encoded(data, prefix, "sequence_ids"), -1)
        attention = (
            _matrix(read(data, inputs[2]), 1) if no_answer is None and inputs[2] in data else None
        )
        sequence = len(encoding.texts) - 1 if encoding.texts else None
        given = _Rows(offsets, sequence_ids, sequence, _of_rows(data, encoding.gaps))
        low, high = _characters(data, start, text, end)
        positions = _answers(given, low, high, attention, no_answer or 0)
        first, last = (position if is_batched() else position[0] for position in positions)
        return dict(zip(_POSITIONS, (first, last)))

    return Map(
        op,
        reads=[start, text, end, *inputs, encoding.gaps],
        writes=_POSITIONS,
        effects=[Locates(f"{prefix}input_ids", _POSITIONS)] if encoding.texts else [],
        batchable=True,
    )


class _Rows(NamedTuple):
    offsets: Tensor
    sequence_ids: tf.Tensor
    # That of the text with the answer, or None for each row's highest.
    sequence: int | None
    gaps: tf.Tensor


def _answers_in_kernel(
    given: _Rows, low: tf.Tensor, high: tf.Tensor, attention: tf.Tensor | None, no_answer: int
) -> list[tf.Tensor]:
    positions = kernel.ops().tfpp_find_answers(
        given.offsets,
        given.sequence_ids,
        [[]] if attention is None else tf.cast(attention, tf.int32),
        low,
        high,
        *edges.unpacked_gaps(given.gaps),
        sequence=given.sequence,
        no_answer=no_answer,
    )
    for position in positions:
        position.set_shape(given.sequence_ids.shape[:1])
    return list(positions)


def _suit_kernel(given: _Rows) -> bool:
    is_dense = kernel.is_dense(2 + is_batched())(given.offsets)
    return is_dense and kernel.is_ids(given.sequence_ids) and kernel.is_number(given.sequence)


@kernel.twin(_answers_in_kernel, given=_suit_kernel, no_answer=kernel.is_number)
def _answers(
    given: _Rows, low: tf.Tensor, high: tf.Tensor, attention: tf.Tensor | None, no_answer: int
) -> list[tf.Tensor]:
    """Without the answer a row gets its first attended position, or else `no_answer`."""
    begins = _matrix(map_values(lambda pairs: pairs[..., 0], given.offsets), 0)
    ends = _matrix(map_values(lambda pairs: pairs[..., 1], given.offsets), 0)
    low, high, sequence = low[:, None], high[:, None], given.sequence
    if sequence is None:
        sequence = tf.nn.relu(tf.reduce_max(given.sequence_ids, 1, keepdims=True))
    in_text = given.sequence_ids == sequence
    # The row holds the answer unless a token outside it has a part of that.
    before, after = edges.unpacked_gaps(given.gaps)
    overlaps = in_text & (ends > low) & (begins < high)
    found = (
        tf.reduce_any(overlaps & (low >= 0) & (low < high), 1)
        & tf.reduce_any(in_text & (begins - before <= low), 1)
        & tf.reduce_any(in_text & (ends + after >= high), 1)
    )
    positions = tf.range(dimension(overlaps, 1))
    first = tf.reduce_min(tf.where(overlaps, positions, tf.int32.max), 1)
    last = tf.reduce_max(tf.where(overlaps, positions, -1), 1)
    fallback = no_answer
    if attention is not None:
        fallback = tf.reduce_sum(tf.cast(tf.cumsum(attention, 1) == 0, tf.int32), 1)
    return [tf.where(found, position, fallback) for position in (first, last)]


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
    """Gives each token the label of its word. The row needs `word_ids`.

    The labels [3, 0] of "Sunflowers grow" give [-100, 3, 3, 3, 0, -100] for BERT's
    [CLS] sun ##flower ##s grow [SEP]: special tokens and padding get `ignore`. With `first_only`,
    so do a word's later tokens; `inside={3: 4}` instead relabels them, as from B-X to I-X.

    For a pair, `sequence` says whether the labels belong to the first text (0) or the second (1),
    and the row needs `sequence_ids`.
    """
    check_flags(first_only=first_only)
    check_choice("sequence", sequence, (None, 0, 1))
    check_int("ignore", ignore, minimum=-(2**31))
    if inside is not None and (first_only or not isinstance(inside, Mapping)):
        raise ConfigError("inside is a dict of labels, such as {1: 2}, and excludes first_only.")
    encoding = _encoding()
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
        given = _read_encoded(data, prefix, "word_ids")
        word_ids = _matrix(given, -1)
        if sequence is not None:
            is_labelled = _matrix(_read_encoded(data, prefix, "sequence_ids"), -1) == sequence
            word_ids = tf.where(is_labelled, word_ids, -1)
        labels = _checked_labels(data, inkey, words_key, word_ids)
        # Special tokens, whose word is -1, read the column before the labels.
        spread = tf.gather(rows.add(labels, ignore, begin=True), word_ids + 1, batch_dims=1)
        earlier = rows.shift_right(word_ids, -1)
        starts_inside = _of_rows(data, encoding.split_words) // 2 ** (sequence or 0) % 2 == 1
        continues = ((word_ids == earlier) | (starts_inside & (earlier < 0))) & (word_ids >= 0)
        result = (
            tf.where(continues, tf.constant(ignore, spread.dtype), spread) if first_only else spread
        )
        for label, later in (inside or {}).items():
            result = tf.where(
                continues & (spread == label), tf.constant(later, spread.dtype), result
            )
        if is_ragged(given):
            result = tf.RaggedTensor.from_tensor(result, given.row_lengths())
        return {outkey: result if is_batched() else result[0]}

    reads = [inkey, words_key, prefix + "word_ids", prefix + "sequence_ids", encoding.split_words]
    ids = prefix + "input_ids"
    facts = {outkey: Facts(filler=ignore).with_id("pad", ignore)}
    effects = [Describes(ids, (outkey,))] if encoding.texts and outkey != ids else []
    return Map(op, reads, [outkey], facts, effects, batchable=True)


def _encoding() -> EncodingFacts:
    """The latest `encode` or `windows` of the string, if there is one."""
    known = [*all_facts().values(), facts_of(default_key())]
    return next((facts.encoding for facts in reversed(known) if facts.encoding), EncodingFacts())


def _of_rows(data: Features, key: str) -> tf.Tensor:
    """Returns a column of the numbers that `edges` made, which are 0 without an encoder."""
    return rows.pad(_matrix(data[key], 0), 1, 0) if key in data else tf.zeros([1, 1], tf.int32)


def _read_encoded(data: Features, prefix: str, name: str) -> Tensor:
    if prefix + name not in data:
        raise ConfigError(
            f"there is no feature {prefix + name!r}; pass "
            f"return_{_RETURNED_BY.get(name, name)}=True to encode or windows."
        )
    return read_tokens(data, prefix + name)


def _matrix(feature: Tensor, padding: int | str) -> tf.Tensor:
    """Returns a dense row for each example."""
    if feature.shape.rank != 1 + is_batched():
        raise ConfigError("it takes one row for each example, so encode one text or pair in each.")
    return rows.pad(as_rows(feature)[0], None, padding)


def _first_answer(data: Features, key: str, *, is_text: bool) -> tf.Tensor:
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
    return rows.pad(_matrix(feature, nothing), 1, nothing)[:, 0]


def _characters(data: Features, start: str, text: str, end: str | None) -> list[tf.Tensor]:
    low = _first_answer(data, start, is_text=False)
    if end is not None:
        return [low, _first_answer(data, end, is_text=False)]
    # Spaces around an answer belong to no token, and would put it outside a row that holds it.
    answer = _first_answer(data, text, is_text=True)
    from_word = tf.strings.regex_replace(answer, r"^[\s\pZ]+", "")
    stripped = tf.strings.regex_replace(from_word, r"[\s\pZ]+$", "")
    whole, rest, size = (tf.strings.length(x, "UTF8_CHAR") for x in (answer, from_word, stripped))
    low = tf.where(low < 0, low, low + whole - rest)
    return [low, low + size]


def _checked_labels(
    data: Features, key: str, words_key: str | None, word_ids: tf.Tensor
) -> tf.Tensor:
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
    return require(tf.reduce_all(matches), [message], _matrix(labels, 0))
