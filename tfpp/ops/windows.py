"""Cuts long texts into overlapping rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import gather_spans
from tfpp.ops.arguments import check_int
from tfpp.ops.base import Features, StreamOp, register
from tfpp.ops.encoder import Encoder
from tfpp.ops.framing import Text
from tfpp.ops.randomness import draw
from tfpp.ops.runs import owners_and_places
from tfpp.ops.streams import map_batches, plain, read_sequences, take_examples
from tfpp.ops.token_keys import TokenKeys
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

# Each window repeats its example's features, so a long text is not expanded all at once.
_WINDOWS_AT_ONCE = 256


class _Windows(NamedTuple):
    """For each window: its example, its number within that example, and its span of the tokens."""

    owners: tf.Tensor
    numbers: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor


# From a batch to its windows and their tokens, and from some of those to features.
_Plan = Callable[[Features], tuple[_Windows, Any]]
_Fill = Callable[[_Windows, Any], Features]


@register("windows")
def windows(
    max_length: int,
    stride: int = 0,
    *,
    model: str | None = None,
    max_first_length: int | None = None,
    aligned: Sequence[str] = (),
    keep: Sequence[str] | None = None,
    key: str | None = None,
    **options: Any,
) -> StreamOp:
    """Makes rows of at most `max_length` tokens that overlap by `stride` tokens. Needs `apply`.

    `windows(3, 1)` turns [5, 6, 7, 8] into [5, 6, 7] and [7, 8], and cuts the features named in
    `aligned` at the same places. A short or empty sequence gives one row. Each row has its
    `window_index`, from 0, and its example's other features, or only those named in `keep`.

    With `model` it starts from text and takes the options of `encode`, giving transformers'
    overflowing tokens: each row has the special tokens, and for a pair the whole first text and
    one window of the second. `max_first_length` truncates that first text.
    """
    check_int("max_length", max_length, minimum=1)
    check_int("stride", stride)
    for name, names in {"aligned": aligned, "keep": keep or ()}.items():
        if not isinstance(names, (list, tuple)):
            raise ConfigError(f"{name} must be a list of feature names, not {names!r}.")
    if model is None:
        for name in [*options, *(["max_first_length"] if max_first_length is not None else [])]:
            raise ConfigError(f"{name}= is unknown, or applies only to text; for that pass model=.")
        keys = (TokenKeys(key, None, None).source, *aligned)
        plan, fill = _of_tokens(keys, max_length, stride)
    elif key or aligned:
        raise ConfigError(
            "key= and aligned= apply to tokens; with model=, name the text as first=."
        )
    else:
        plan, fill = _of_text(Encoder(model, max_length, options), stride, max_first_length)

    def prepare(batch: Features) -> tuple[Features, _Windows, Any]:
        for name in set(keep or ()) - batch.keys():
            raise missing_key(name, batch)
        kept = {name: batch[name] for name in batch if keep is None or name in (*keep, "_seed")}
        return kept, *plan(batch)

    def expand(others: Features, planned: _Windows, tokens: Any) -> tf.data.Dataset:
        def rows_from(start: tf.Tensor) -> Features:
            some = _Windows(*(part[start : start + _WINDOWS_AT_ONCE] for part in planned))
            new = {**fill(some, tokens), "window_index": some.numbers}
            rows = take_examples({k: v for k, v in others.items() if k not in new}, some.owners)
            if "_seed" in rows:  # or else every window of a text would get the same masks
                seeds = tf.bitcast(tf.cast(rows["_seed"], tf.int64), tf.uint64)
                rows["_seed"] = tf.bitcast(draw(seeds, some.numbers), tf.int64)
            return {**rows, **new}

        count = tf.size(planned.owners, tf.int64)
        return tf.data.Dataset.range(0, count, _WINDOWS_AT_ONCE).map(plain(rows_from))

    return StreamOp(lambda batches: map_batches(batches, prepare).flat_map(plain(expand)))


def _of_tokens(keys: tuple[str, ...], length: int, stride: int) -> tuple[_Plan, _Fill]:
    _check_stride(stride, length)

    def plan(batch: Features) -> tuple[_Windows, Any]:
        sequences = {key: read_sequences(batch, key) for key in keys}
        splits = sequences[keys[0]].row_splits
        for key in keys[1:]:
            message = f"windows: {key!r} is not as long as {keys[0]!r} in every example."
            splits = require(tf.reduce_all(sequences[key].row_splits == splits), [message], splits)
        splits = tf.cast(splits, tf.int32)
        lengths = splits[1:] - splits[:-1]
        spans = _spans(splits[:-1], lengths, tf.fill(tf.shape(lengths), length), stride, "right")
        return spans, {key: sequence.values for key, sequence in sequences.items()}

    def fill(some: _Windows, values: Any) -> Features:
        ends = some.starts + some.lengths
        return {key: gather_spans(values[key], some.starts, ends) for key in keys}

    return plan, fill


def _of_text(encoder: Encoder, stride: int, max_first_length: int | None) -> tuple[_Plan, _Fill]:
    room, is_pair = encoder.room, len(encoder.keys) == 2
    assert room is not None
    if encoder.frame.padding == "longest":
        raise ConfigError("padding='longest' does not apply to windows; use 'max_length' or False.")
    if max_first_length is not None:
        check_int("max_first_length", max_first_length)
        if not is_pair:
            raise ConfigError("max_first_length applies to a pair; name its texts with second=.")
    _check_stride(stride, room - (max_first_length or 0))

    def plan(batch: Features) -> tuple[_Windows, Any]:
        texts, outer = encoder.read_all(batch, [max_first_length, None])
        if outer.shape.rank != 1:
            raise ConfigError(f"{encoder.keys[-1]!r} must hold one text for each example.")
        long, rooms = texts[-1], tf.fill(tf.shape(texts[-1].lengths), room)
        if is_pair:
            if max_first_length is not None:  # the limit held for each word alone
                texts[0] = texts[0]._replace(lengths=tf.minimum(texts[0].lengths, max_first_length))
            rooms -= texts[0].lengths
            message = [
                f"windows: {encoder.keys[0]!r} has up to ",
                tf.reduce_max(texts[0].lengths),
                f" tokens, which of the {room} in a row leaves no more than stride={stride} for "
                f"{encoder.keys[1]!r}. Raise max_length, or pass max_first_length=.",
            ]
            advances = (long.lengths <= rooms) | (rooms > stride)
            rooms = require(tf.reduce_all(advances), message, rooms)
        spans = _spans(long.starts, long.lengths, rooms, stride, encoder.truncation_side)
        return spans, tuple(texts)

    def fill(some: _Windows, texts: Any) -> Features:
        whole: list[Text] = [
            text._replace(
                starts=tf.gather(text.starts, some.owners),
                lengths=tf.gather(text.lengths, some.owners),
            )
            for text in texts[:-1]
        ]
        window = texts[-1]._replace(starts=some.starts, lengths=some.lengths)
        return encoder.features([*whole, window])

    return plan, fill


def _check_stride(stride: int, room: int) -> None:
    if stride >= room:
        raise ConfigError(
            f"stride={stride} is the overlap of two windows, so it must be less than the "
            f"{max(room, 0)} tokens that a row has room for. Lower it, or raise max_length."
        )


def _spans(
    starts: tf.Tensor, lengths: tf.Tensor, rooms: tf.Tensor, stride: int, side: str
) -> _Windows:
    steps = tf.maximum(rooms - stride, 1)
    counts = 1 + (tf.nn.relu(lengths - rooms) + steps - 1) // steps
    owners, numbers = owners_and_places(counts)
    starts, lengths, rooms, steps = (tf.gather(x, owners) for x in (starts, lengths, rooms, steps))
    skipped = numbers * steps
    sizes = tf.minimum(rooms, lengths - skipped)
    begins = starts + skipped if side == "right" else starts + lengths - skipped - sizes
    return _Windows(owners, numbers, begins, sizes)
