"""Cuts long texts into overlapping rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.checks import checked, require
from tfpp.graph.runs import narrowed, owners_and_places, splits_of
from tfpp.graph.tensors import gather_spans, ragged
from tfpp.op import (
    Divides,
    Expand,
    Facts,
    Features,
    NewRows,
    check_flags,
    check_int,
    facts_of,
    hidden_key,
    is_needed,
    read_sequences,
    register,
    token_keys,
)
from tfpp.ops.encoding.encoder import Encoder
from tfpp.ops.encoding.framing import Text
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

# The start and the length of each example's windows, among its tokens.
_Spans = tuple[tf.RaggedTensor, tf.RaggedTensor]


@register("windows")
def windows(
    max_length: int,
    stride: int = 0,
    *,
    model: str | None = None,
    max_first_length: int | None = None,
    aligned: Sequence[str] = (),
    keep: Sequence[str] | None = None,
    mask_overlap: bool = False,
    key: str | None = None,
    **options: Any,
) -> Expand:
    """Makes rows of at most `max_length` tokens that overlap by `stride` tokens. Needs `apply`.

    `windows(3, 1)` turns [5, 6, 7, 8] into [5, 6, 7] and [7, 8], and cuts the features named in
    `aligned` at the same places. A short or empty sequence gives one row. Each row has its
    `window_index`, from 0, and its example's other features, or only those named in `keep`.
    `mask_overlap` writes an aligned `loss_mask` that is 0 on the tokens which the window before
    had, so that each token is scored once.

    With `model` it starts from text and takes the options of `encode`, giving transformers'
    overflowing tokens: each row has the special tokens, and for a pair the whole first text and
    one window of the second. `max_first_length` truncates that first text.
    """
    check_int("max_length", max_length, minimum=1)
    check_int("stride", stride)
    check_flags(mask_overlap=mask_overlap)
    for name, names in {"aligned": aligned, "keep": keep or ()}.items():
        if not isinstance(names, (list, tuple)):
            raise ConfigError(f"{name} must be a list of feature names, not {names!r}.")
    if model is None:
        for name in [*options, *(["max_first_length"] if max_first_length is not None else [])]:
            raise ConfigError(f"{name}= is unknown, or applies only to text; for that pass model=.")
        op = _of_tokens(token_keys(key).source, tuple(aligned), max_length, stride)
        op = _masking_overlap(op, token_keys(key).source, stride) if mask_overlap else op
    elif key or aligned or mask_overlap:
        raise ConfigError(
            "key=, aligned= and mask_overlap= apply to tokens. With model=, name the text as "
            "first=."
        )
    else:
        op = _of_text(Encoder(model, max_length, options), stride, max_first_length)
    fill = op.fill
    assert fill is not None

    def divide(batch: Features) -> Any:
        for name in set(keep or ()) - batch.keys():
            raise missing_key(name, batch)
        return op.function(batch)

    return op.replace(
        function=divide,
        fill=lambda some, tokens: {**fill(some, tokens), "window_index": some.numbers},
        reads=[*(op.reads or ()), *(keep or ())],
        writes=[*(op.writes or ()), "window_index"],
        keeps=None if keep is None else [*keep, "_seed"],
    )


def _of_tokens(key: str, aligned: tuple[str, ...], length: int, stride: int) -> Expand:
    _check_stride(stride, length)
    facts, segments = facts_of(key), hidden_key("segments")
    carries = {**{name: name for name in facts.aligned}, segments: facts.segments}

    def divide(batch: Features) -> tuple[_Spans, Any]:
        sources = {name: name for name in (key, *aligned)}
        sources.update(
            {new: str(old) for new, old in carries.items() if old in batch and is_needed(new)}
        )
        sequences = {new: read_sequences(batch, old) for new, old in sources.items()}
        splits = sequences[key].row_splits
        for name in list(sources)[1:]:
            message = f"windows: {sources[name]!r} is not as long as {key!r} in every example."
            splits = checked(splits, sequences[name].row_splits == splits, message)
        splits = narrowed(splits)
        lengths = splits[1:] - splits[:-1]
        spans = _spans(splits[:-1], lengths, tf.fill(tf.shape(lengths), length), stride, "right")
        return spans, {name: sequence.values for name, sequence in sequences.items()}

    def fill(some: NewRows, values: Any) -> Features:
        starts, lengths = some.items
        return {name: gather_spans(values[name], starts, starts + lengths) for name in values}

    followers = (*aligned, *facts.aligned)
    after = {name: facts_of(name).replace(segments=None, masked=None) for name in followers}
    after[key] = facts.replace(segments=facts.segments and segments, masked=None)
    keys = [key, *aligned]
    effects = [Divides(name, length) for name in keys]
    return Expand(divide, keys, keys, after, effects, batchable=True, carries=carries, fill=fill)


def _masking_overlap(op: Expand, key: str, stride: int) -> Expand:
    """Any loss mask that the tokens have already is kept, and narrowed."""
    fill, facts = op.fill, op.facts[key]
    mask = facts.loss or "loss_mask"
    assert fill is not None

    def divide(batch: Features) -> Any:
        if mask in batch:
            raise ConfigError(f"{mask!r} would be overwritten. Put align({key!r}, {mask}=0) first.")
        return op.function(batch)

    def fill_and_mask(some: NewRows, values: Any) -> Features:
        rows = fill(some, values)
        owners, places = owners_and_places(some.items[1])
        is_new = (places >= stride) | (tf.gather(some.numbers, owners) == 0)
        before = rows[mask].values if mask in rows else tf.ones_like(places)
        after = before * tf.cast(is_new, before.dtype)
        return {**rows, mask: rows[key].with_values(after)}

    if mask in facts.aligned:
        return op.replace(fill=fill_and_mask)
    masked = facts.replace(aligned=(*facts.aligned, mask), loss=mask)
    keys = {"reads": [*(op.reads or ()), mask], "writes": [*(op.writes or ()), mask]}
    known = {**op.facts, key: masked, mask: Facts(filler=0)}
    return op.replace(function=divide, fill=fill_and_mask, facts=known, **keys)


def _of_text(encoder: Encoder, stride: int, max_first_length: int | None) -> Expand:
    room, is_pair = encoder.room, len(encoder.keys) == 2
    assert room is not None
    if encoder.frame.padding == "longest":
        raise ConfigError("padding='longest' does not apply to windows; use 'max_length' or False.")
    if max_first_length is not None:
        check_int("max_first_length", max_first_length)
        if not is_pair:
            raise ConfigError("max_first_length applies to a pair; name its texts with second=.")
    _check_stride(stride, room - (max_first_length or 0))

    def divide(batch: Features) -> tuple[_Spans, Any]:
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

    def fill(some: NewRows, texts: Any) -> Features:
        wholes: list[Text] = [
            text._replace(
                starts=tf.gather(text.starts, some.owners),
                lengths=tf.gather(text.lengths, some.owners),
            )
            for text in texts
        ]
        window = texts[-1]._replace(starts=some.items[0], lengths=some.items[1])
        return encoder.features([*wholes[:-1], window], wholes)

    return Expand(divide, fill=fill, **encoder.declarations(room))


def _check_stride(stride: int, room: int) -> None:
    if stride >= room:
        raise ConfigError(
            f"stride={stride} is the overlap of two windows, so it must be less than the "
            f"{max(room, 0)} tokens that a row has room for. Lower it, or raise max_length."
        )


def _spans(
    starts: tf.Tensor, lengths: tf.Tensor, rooms: tf.Tensor, stride: int, side: str
) -> _Spans:
    steps = tf.maximum(rooms - stride, 1)
    counts = 1 + (tf.nn.relu(lengths - rooms) + steps - 1) // steps
    owners, numbers = owners_and_places(counts)
    starts, lengths, rooms, steps = (tf.gather(x, owners) for x in (starts, lengths, rooms, steps))
    skipped = numbers * steps
    sizes = tf.minimum(rooms, lengths - skipped)
    begins = starts + skipped if side == "right" else starts + lengths - skipped - sizes
    splits = tf.cast(splits_of(counts), tf.int64)
    return ragged(begins, splits), ragged(sizes, splits)
