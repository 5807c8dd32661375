"""Ops on sequences of ids or string tokens, dense or ragged, along the last axis."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import checked
from tfpp.graph.tensors import as_rows
from tfpp.op import (
    Adds,
    Bounds,
    Cuts,
    Describes,
    Effect,
    Features,
    Filler,
    Map,
    Pads,
    Tensor,
    TokenKeys,
    check_choice,
    check_flags,
    check_int,
    moving,
    pad_value_of,
    register,
    token_keys,
    warn,
)

SIDES = ("right", "left")


def _adding(keys: TokenKeys, token: int | str, role: str, meaning: str, *, begin: bool) -> Map:
    filler = Filler(token, keys.source, keys.own)

    def move(sequences: Tensor, value: Any) -> Tensor:
        return rows.add(sequences, value, begin=begin)

    return moving(
        keys,
        move,
        lambda _, tokens: {keys.target: move(tokens, filler.like(tokens))},
        [Adds(keys.target, begin, filler.token_id, meaning)],
        keys.facts.with_id(role, filler.token_id),
        batchable=True,
    )


@register("add_token")
def add_token(
    token: int | str,
    begin: bool = True,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Adds a token, given as an id or as its text, at the beginning or the end.

    `add_token(9, begin=False)` turns [5, 6] into [5, 6, 9].
    """
    check_flags(begin=begin)
    return _adding(token_keys(key, inkey, outkey, model), token, "added", "the token", begin=begin)


def _special_token_factory(
    role: str, meaning: str, name: str, *, begin: bool
) -> Callable[..., Map]:
    def factory(
        token: int | str | None = None,
        *,
        model: str | None = None,
        key: str | None = None,
        inkey: str | None = None,
        outkey: str | None = None,
    ) -> Map:
        keys = token_keys(key, inkey, outkey, model)
        value = keys.own.special_id(role, "the id as token=") if token is None else token
        if role == "bos" and token is None and keys.own.tokenizer and keys.own.tokenizer.bos_doubt:
            warn(keys.own.tokenizer.bos_doubt)
        return _adding(keys, value, role, name, begin=begin)

    factory.__name__ = factory.__qualname__ = f"add_{role}"
    factory.__doc__ = (
        f"Adds the model's {meaning} token at the {'beginning' if begin else 'end'}.\n\n"
        "It comes from the tokenizer op that wrote the key, from `model`, or from `token`."
    )
    return register(f"add_{role}")(factory)


add_cls = _special_token_factory("cls", "classification", "the classification token", begin=True)
add_sep = _special_token_factory("sep", "separator", "the separator", begin=False)
add_bos = _special_token_factory("bos", "beginning-of-sequence", "the BOS token", begin=True)
add_eos = _special_token_factory("eos", "end-of-sequence", "the EOS token", begin=False)


@register("truncate")
def truncate(
    length: int,
    side: str = "right",
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Keeps at most `length` tokens, dropping from `side`.

    `truncate(2)` turns [5, 6, 7] into [5, 6], and `truncate(2, "left")` into [6, 7].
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
    """Pads on `side` to the static shape [length], or without a length to the batch's longest.

    `pad(4)` turns [5, 6] into [5, 6, 0, 0]. The value is the model's pad token; with no tokenizer
    it is 0, or "" for strings. A longer sequence loses its end, but keeps its last token with
    `sticky_end`, and is an error with `truncate=False`. `mask_key` names a further feature that is
    1 on tokens and 0 on padding.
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
    return checked(tokens, longest <= length, before, longest, after)
