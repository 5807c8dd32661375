"""Ops that cut or pad a sequence to a length."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require_all
from tfpp.graph.tensors import as_rows
from tfpp.op import (
    Bounds,
    Cuts,
    Describes,
    Effect,
    Features,
    Filler,
    Map,
    Pads,
    Tensor,
    check_choice,
    check_flags,
    check_int,
    example_rank,
    is_batched,
    moving,
    on_feature,
    pad_value_of,
    read,
    register,
    token_keys,
)
from tfpp.op.lists import read_items
from tfpp_registry import ConfigError

SIDES = ("right", "left")


@register("truncate")
def truncate(
    length: int,
    side: str = "right",
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Cuts a sequence to at most `length` tokens.

    To be sure of a final EOS or separator, put it before the op that adds that token.

    Example:

        truncate(2)
        in:  {"labels": [5, 6, 7]}
        out: {"labels": [5, 6]}

    Args:
        length: The most tokens to keep.
        side: Which end loses tokens: "right" or "left".
    """
    check_int("length", length)
    check_choice("side", side, SIDES)
    keys = token_keys(key, inkey, outkey)

    def move(sequences: Tensor, _: Any = None) -> Tensor:
        return rows.truncate(sequences, length, side)

    cuts = [Cuts(keys.target, length, side, source=keys.source)]
    return moving(keys, move, lambda _, tokens: {keys.target: move(tokens)}, cuts, batchable=True)


@register("pad")
def pad(
    length: int | None = None,
    pad_value: float | str | None = None,
    *,
    side: str = "right",
    truncate: bool = True,
    sticky_end: bool = False,
    mask_key: str | None = None,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Pads or cuts a sequence to exactly `length` tokens, so that batches have a fixed shape.

    Example:

        pad(4, mask_key="mask")
        in:  {"labels": [5, 6]}
        out: {"labels": [5, 6, 0, 0], "mask": [1, 1, 0, 0]}

    Args:
        length: The length of the result. None pads to the longest sequence in the batch.
        pad_value: The id or token to pad with. By default it is the model's pad token. With no
            tokenizer it is 0, or "" for strings.
        side: Where the padding goes: "right" or "left".
        truncate: Cuts the end off a longer sequence. If False, a longer sequence is an error.
        sticky_end: Keeps the last token, such as an EOS, when a sequence is cut.
        mask_key: If given, a feature of this name is written: 1 on tokens and 0 on padding.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    check_choice("side", side, SIDES)
    check_flags(truncate=truncate, sticky_end=sticky_end)
    keys = token_keys(key, inkey, outkey, model)
    effects: list[Effect] = [Pads(keys.target, length, side)]
    if length is not None:
        check_int("length", length)
        cuts = Cuts(keys.target, length, keeps_last=sticky_end, source=keys.source)
        effects.insert(0, cuts if truncate else Bounds(keys.target, length))
    if mask_key is not None:
        effects.append(Describes(keys.target, (mask_key,)))
    pad_value = pad_value_of(keys, pad_value, "pad_value=")
    filler = Filler(0 if pad_value is None else pad_value, keys.source, keys.own)

    def move(sequences: Tensor, value: Any) -> Tensor:
        if length is not None and truncate and sticky_end:
            sequences = rows.truncate_keeping_last(sequences, length)
        return rows.pad(sequences, length, value, side)

    def write(_: Features, tokens: Tensor) -> Features:
        value = "" if pad_value is None and tokens.dtype == tf.string else filler.like(tokens)
        if length is not None and not truncate:
            tokens = _refuse_longer(tokens, length, keys.source)
        masks = {} if mask_key is None else {mask_key: rows.padding_mask(tokens, length, side)}
        return {keys.target: move(tokens, value), **masks}

    facts = keys.facts.with_id("pad", filler.token_id)
    return moving(
        keys,
        move,
        write,
        effects,
        facts,
        writes=[mask_key],
        spans_batch=length is None,
        batchable=True,
    )


def _refuse_longer(tokens: Tensor, length: int, key: str) -> Tensor:
    longest = tf.reduce_max(rows.lengths(as_rows(tokens)[0]))
    before = f"pad({length}, truncate=False): {key!r} has a sequence of "
    after = " tokens. Raise the length, or allow truncation."
    return require_all(tokens, longest <= length, before, longest, after)


@register("tolen")
def tolen(
    length: int | None,
    *,
    sticky_end: bool = False,
    pad_value: float | str | None = None,
    pad_key: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Pads or cuts a sequence to exactly `length` tokens, with the arguments of big_vision's op.

    `pad` does the same and has more options. Only `pad_key` is particular to this op.

    Example:

        tolen(3, sticky_end=True, pad_value=0)
        in:  {"labels": [5, 6, 7, 8, 1]}
        out: {"labels": [5, 6, 1]}

    Args:
        length: The length of the result. None or 0 leaves the sequence as it is.
        sticky_end: Keeps the last token, such as an EOS, when a sequence is cut.
        pad_value: The id or token to pad with. By default it is the model's pad token.
        pad_key: A feature whose first value is used for padding, instead of `pad_value`.
    """
    check_flags(sticky_end=sticky_end)
    keys = token_keys(key, inkey, outkey)
    if length is not None:
        check_int("length", length)
    if not length:
        return on_feature(
            lambda x: x, keys.source, keys.target, keys.written()[keys.target], batchable=True
        )
    filler = None
    if pad_key is None:
        pad_value = pad_value_of(keys, pad_value, "pad_value=")
        if pad_value is None:
            raise ConfigError("pass pad_value=, or pad_key= for a feature that holds it.")
        filler = Filler(pad_value, keys.source, keys.own)

    def cut(sequences: Tensor) -> Tensor:
        return rows.truncate_keeping_last(sequences, length) if sticky_end else sequences

    def move(sequences: Tensor, value: Any) -> Tensor:
        return rows.pad(cut(sequences), length, value)

    def write(data: Features, tokens: Tensor) -> Features:
        if filler is not None:
            return {keys.target: move(tokens, filler.like(tokens))}
        return {keys.target: _pad_with_feature(cut(tokens), length, data, str(pad_key))}

    effects = [
        Cuts(keys.target, length, keeps_last=sticky_end, source=keys.source),
        Pads(keys.target, length),
    ]
    facts = keys.facts.with_id("pad", filler and filler.token_id)
    return moving(keys, move, write, effects, facts, reads=[pad_key], batchable=True)


def _pad_with_feature(tokens: Tensor, length: int, data: Features, key: str) -> Tensor:
    values = read(data, key)
    rank = example_rank(values, key)
    if rank > 1 or values.dtype != tokens.dtype:
        raise ConfigError(f"pad_key {key!r} must be a {tokens.dtype.name}, or a list of them.")
    if rank == 1:
        items = read_items(data, key)
        message = f"tolen: `{key}` is empty, so there is no value to pad with."
        values = items.pick(require_all(tf.zeros_like(items.counts), items.counts > 0, message))
    # The value differs between examples, so it replaces a constant padding afterwards.
    padded = rows.pad(tokens, length, "" if tokens.dtype == tf.string else 0)
    is_token = rows.padding_mask(tokens, length) > 0
    if is_batched():
        values = tf.reshape(values, [-1] + [1] * (padded.shape.rank - 1))
    return tf.where(is_token, padded, values)
