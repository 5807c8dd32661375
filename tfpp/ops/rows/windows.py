"""The op that cuts a long sequence or text into overlapping rows.

A book can give thousands of rows, so they are made in two steps. `divide` only works out where each
window starts and how long it is, and `fill` then copies the tokens of a few rows at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require, require_all
from tfpp.graph.ranges import row_ids_and_indices, to_int32_splits, to_row_splits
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
from tfpp.ops.encoding.framing import TokenSpans
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

# The start and the length of each example's windows, among its tokens.
_WindowSpans = tuple[tf.RaggedTensor, tf.RaggedTensor]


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
    """Cuts a long sequence into overlapping rows, so that a model with a short context sees it all.

    A short or empty sequence gives one row. Each row gets its `window_index`, from 0, and its
    example's other features.

    With `model`, the op starts from text, and each row is a whole model input as `encode` makes it.
    These rows are transformers' overflowing tokens. For a pair, such as a question and a document,
    each row has the whole first text and one window of the second. See docs/classify.md.

    It changes the number of examples, so it runs under `tfpp.iterate`, `tfpp.load` and
    `tfpp.apply`, but not in the function that `tfpp.get_preprocess_fn` returns.

    Example:

        windows(3, 1)
        in:  {"labels": [5, 6, 7, 8]}
        out: {"labels": [5, 6, 7], "window_index": 0}
        out: {"labels": [7, 8], "window_index": 1}

    Args:
        max_length: The most tokens in a row.
        stride: How many tokens each window shares with the one before. As in transformers, this is
            the overlap, and not the distance between two starts.
        model: If given, the tokenizer with which to start from text. See docs/tokenizers.md.
        max_first_length: With `model` and a pair, the most tokens to keep of the first text.
        aligned: Without `model`, further features to cut at the same places as the tokens.
        keep: The example's other features that each row gets. By default it gets them all.
        mask_overlap: Without `model`, writes a `loss_mask` that is 0 on the tokens which the window
            before had, so that an evaluation scores each token once.
        **options: With `model`, the options of `encode`, such as `first` and `second`. `truncation`
            and `second_optional` do not apply.
    """
    check_int("max_length", max_length, minimum=1)
    check_int("stride", stride)
    check_flags(mask_overlap=mask_overlap)
    for name, names in {"aligned": aligned, "keep": keep or ()}.items():
        if not isinstance(names, (list, tuple)):
            raise ConfigError(f"{name} must be a list of feature names, not {names!r}.")
    if model is None:
        for_text = list(options) if max_first_length is None else [*options, "max_first_length"]
        if for_text:
            raise ConfigError(
                f"{for_text[0]}= is unknown, or applies only to text; for that pass model=."
            )
        source = token_keys(key).source
        op = _token_windows(source, tuple(aligned), max_length, stride)
        if mask_overlap:
            op = _add_overlap_mask(op, source, stride)
    elif key or aligned or mask_overlap:
        raise ConfigError(
            "key=, aligned= and mask_overlap= apply to tokens. With model=, name the text as "
            "first=."
        )
    elif "truncation" in options:
        raise ConfigError(
            "truncation= does not apply, since the text goes on in further rows. Leave it out. To "
            "shorten the first text of a pair, pass max_first_length=."
        )
    else:
        op = _text_windows(Encoder(model, max_length, options), stride, max_first_length)
    fill = op.fill
    assert fill is not None

    def divide(batch: Features) -> Any:
        for name in keep or ():
            if name not in batch:
                raise missing_key(name, batch)
        return op.function(batch)

    return op.replace(
        function=divide,
        fill=lambda new_rows, tokens: {**fill(new_rows, tokens), "window_index": new_rows.numbers},
        reads=[*(op.reads or ()), *(keep or ())],
        writes=[*(op.writes or ()), "window_index"],
        keeps=None if keep is None else [*keep, "_seed"],
    )


def _token_windows(key: str, aligned: tuple[str, ...], length: int, stride: int) -> Expand:
    _check_stride(stride, length)
    facts, segments = facts_of(key), hidden_key("segments")
    carries = {**{name: name for name in facts.aligned}, segments: facts.segments}

    def divide(batch: Features) -> tuple[_WindowSpans, Any]:
        sources = {name: name for name in (key, *aligned)}
        for new, old in carries.items():
            if old in batch and is_needed(new):
                sources[new] = str(old)
        sequences = {new: read_sequences(batch, old) for new, old in sources.items()}
        splits = sequences[key].row_splits
        for name in list(sources)[1:]:
            message = f"windows: {sources[name]!r} is not as long as {key!r} in every example."
            splits = require_all(splits, sequences[name].row_splits == splits, message)
        splits = to_int32_splits(splits)
        lengths = splits[1:] - splits[:-1]
        spans = _place_windows(
            splits[:-1], lengths, tf.fill(tf.shape(lengths), length), stride, "right"
        )
        return spans, {name: sequence.values for name, sequence in sequences.items()}

    def fill(new_rows: NewRows, values: Any) -> Features:
        starts, lengths = new_rows.items
        return {name: gather_spans(values[name], starts, starts + lengths) for name in values}

    moved = (*aligned, *facts.aligned)
    after = {name: facts_of(name).replace(segments=None, masked=None) for name in moved}
    after[key] = facts.replace(segments=facts.segments and segments, masked=None)
    keys = [key, *aligned]
    effects = [Divides(name, length) for name in keys]
    return Expand(divide, keys, keys, after, effects, batchable=True, carries=carries, fill=fill)


def _add_overlap_mask(op: Expand, key: str, stride: int) -> Expand:
    """Makes `op` also write a loss mask that is 0 on the overlap, or narrow the existing one."""
    fill, facts = op.fill, op.facts[key]
    mask = facts.loss or "loss_mask"
    assert fill is not None

    def divide(batch: Features) -> Any:
        if mask in batch:
            raise ConfigError(f"{mask!r} would be overwritten. Put align({key!r}, {mask}=0) first.")
        return op.function(batch)

    def fill_and_mask(new_rows: NewRows, values: Any) -> Features:
        rows = fill(new_rows, values)
        owners, places = row_ids_and_indices(new_rows.items[1])
        is_new = (places >= stride) | (tf.gather(new_rows.numbers, owners) == 0)
        before = rows[mask].values if mask in rows else tf.ones_like(places)
        after = before * tf.cast(is_new, before.dtype)
        return {**rows, mask: rows[key].with_values(after)}

    if mask in facts.aligned:
        return op.replace(fill=fill_and_mask)
    masked = facts.replace(aligned=(*facts.aligned, mask), loss=mask)
    return op.replace(
        function=divide,
        fill=fill_and_mask,
        reads=[*(op.reads or ()), mask],
        writes=[*(op.writes or ()), mask],
        facts={**op.facts, key: masked, mask: Facts(filler=0)},
    )


def _text_windows(encoder: Encoder, stride: int, max_first_length: int | None) -> Expand:
    room, is_pair = encoder.room, len(encoder.keys) == 2
    assert room is not None
    if encoder.frame.padding == "longest":
        raise ConfigError("padding='longest' does not apply to windows; use 'max_length' or False.")
    if max_first_length is not None:
        check_int("max_first_length", max_first_length)
        if not is_pair:
            raise ConfigError("max_first_length applies to a pair; name its texts with second=.")
    _check_stride(stride, room - (max_first_length or 0))

    def divide(batch: Features) -> tuple[_WindowSpans, Any]:
        texts, outline = encoder.read_all(batch, [max_first_length, None])
        if outline.shape.rank != 1:
            raise ConfigError(f"{encoder.keys[-1]!r} must hold one text for each example.")
        long_text, rooms = texts[-1], tf.fill(tf.shape(texts[-1].lengths), room)
        if is_pair:
            if max_first_length is not None:
                # In a list of words, the tokenizer applied the limit to each word on its own.
                texts[0] = texts[0]._replace(lengths=tf.minimum(texts[0].lengths, max_first_length))
            rooms -= texts[0].lengths
            message = [
                f"windows: {encoder.keys[0]!r} has up to ",
                tf.reduce_max(texts[0].lengths),
                f" tokens, which of the {room} in a row leaves no more than stride={stride} for "
                f"{encoder.keys[1]!r}. Raise max_length, or pass max_first_length=.",
            ]
            advances = (long_text.lengths <= rooms) | (rooms > stride)
            rooms = require(tf.reduce_all(advances), message, rooms)
        spans = _place_windows(
            long_text.starts, long_text.lengths, rooms, stride, encoder.truncation_side
        )
        return spans, tuple(texts)

    def fill(new_rows: NewRows, texts: Any) -> Features:
        whole_texts: list[TokenSpans] = [
            text._replace(
                starts=tf.gather(text.starts, new_rows.owners),
                lengths=tf.gather(text.lengths, new_rows.owners),
            )
            for text in texts
        ]
        window = texts[-1]._replace(starts=new_rows.items[0], lengths=new_rows.items[1])
        return encoder.features([*whole_texts[:-1], window], whole_texts)

    return Expand(divide, fill=fill, **encoder.declarations(room))


def _check_stride(stride: int, room: int) -> None:
    if stride >= room:
        raise ConfigError(
            f"stride={stride} is the overlap of two windows, so it must be less than the "
            f"{max(room, 0)} tokens that a row has room for. Lower it, or raise max_length."
        )


def _place_windows(
    starts: tf.Tensor, lengths: tf.Tensor, rooms: tf.Tensor, stride: int, side: str
) -> _WindowSpans:
    """Returns the windows of each example, given the span of its tokens.

    Args:
        starts, lengths: Where each example's tokens start, and how many there are.
        rooms: The length of each example's windows.
        stride: The overlap of two windows.
        side: "right" goes from the start of the tokens to their end, and "left" the other way.
    """
    steps = tf.maximum(rooms - stride, 1)
    counts = 1 + (tf.nn.relu(lengths - rooms) + steps - 1) // steps
    owners, numbers = row_ids_and_indices(counts)
    starts, lengths, rooms, steps = (tf.gather(x, owners) for x in (starts, lengths, rooms, steps))
    skipped = numbers * steps
    sizes = tf.minimum(rooms, lengths - skipped)
    begins = starts + skipped if side == "right" else starts + lengths - skipped - sizes
    splits = tf.cast(to_row_splits(counts), tf.int64)
    return ragged(begins, splits), ragged(sizes, splits)
