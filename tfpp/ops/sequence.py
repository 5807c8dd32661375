"""Ops on sequences of ids or string tokens, dense or ragged, along the last axis."""

from __future__ import annotations

from typing import Callable

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import require
from tfpp.graph.tensors import Tensor, as_rows, flat_values, map_values
from tfpp.ops.arguments import check_choice, check_flags, check_int
from tfpp.ops.base import Features, Op, read_tokens, register, touching
from tfpp.ops.token_keys import TokenKeys
from tfpp_registry import ConfigError
from tfpp_registry.traits import declare

SIDES = ("right", "left")


class Filler:
    """A value to put into a sequence, as an id or a string token, whichever the sequence holds."""

    def __init__(self, value: float | str, keys: TokenKeys, role: str) -> None:
        if not isinstance(value, (int, float, str)):
            raise ConfigError(f"a token is an id or a string, not {value!r}.")
        self._key = keys.source
        self._number = None if isinstance(value, str) else value
        self._text = value if isinstance(value, str) else None
        if keys.tokenizer is not None:
            if isinstance(value, str):
                self._number = keys.tokenizer.token_id(value)
            elif isinstance(value, int) and 0 <= value < keys.tokenizer.vocab_size:
                self._text = keys.tokenizer.description.tokens[value]
        if isinstance(self._number, int):
            keys.record_id(role, self._number)

    def like(self, tokens: Tensor) -> float | str:
        is_text = tokens.dtype == tf.string
        value = self._text if is_text else self._number
        if value is None:
            given, wanted = (self._number, "a string") if is_text else (self._text, "an id")
            raise ConfigError(
                f"{self._key!r} holds {tokens.dtype.name} values, and no tokenizer is known that "
                f"could convert {given!r}. Give {wanted}, or pass model=."
            )
        return bool(value) if tokens.dtype == tf.bool else value


def _adding(filler: Filler, keys: TokenKeys, *, begin: bool) -> Op:
    keys.adds_token(at_end=not begin)

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        return {**data, keys.target: rows.add(tokens, filler.like(tokens), begin=begin)}

    return touching(op, keys.source, keys.target)


@register("add_token")
def add_token(
    token: int | str,
    begin: bool = True,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Op:
    """Adds a token, given as an id or as its text, at the beginning or the end.

    `add_token(9, begin=False)` turns [5, 6] into [5, 6, 9].
    """
    check_flags(begin=begin)
    keys = TokenKeys(key, inkey, outkey, model)
    return _adding(Filler(token, keys, "added"), keys, begin=begin)


def _special_token_factory(role: str, meaning: str, *, begin: bool) -> Callable[..., Op]:
    def factory(
        token: int | str | None = None,
        *,
        model: str | None = None,
        key: str | None = None,
        inkey: str | None = None,
        outkey: str | None = None,
    ) -> Op:
        keys = TokenKeys(key, inkey, outkey, model)
        value = keys.special_id(role, "the id as token=") if token is None else token
        return _adding(Filler(value, keys, role), keys, begin=begin)

    factory.__name__ = factory.__qualname__ = f"add_{role}"
    factory.__doc__ = (
        f"Adds the model's {meaning} token at the {'beginning' if begin else 'end'}.\n\n"
        "It comes from the tokenizer op that wrote the key, from `model`, or from `token`."
    )
    return register(f"add_{role}")(factory)


add_cls = _special_token_factory("cls", "classification", begin=True)
add_sep = _special_token_factory("sep", "separator", begin=False)
add_bos = _special_token_factory("bos", "beginning-of-sequence", begin=True)
add_eos = _special_token_factory("eos", "end-of-sequence", begin=False)


@register("truncate")
def truncate(
    length: int,
    side: str = "right",
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Op:
    """Keeps at most `length` tokens, dropping from `side`.

    `truncate(2)` turns [5, 6, 7] into [5, 6], and `truncate(2, "left")` into [6, 7].
    """
    check_int("length", length)
    check_choice("side", side, SIDES)
    keys = TokenKeys(key, inkey, outkey)
    already_cut = side == "right" and keys.keeps_first(length)

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        return {**data, keys.target: tokens if already_cut else rows.truncate(tokens, length, side)}

    return touching(op, keys.source, keys.target)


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
) -> Op:
    """Pads on `side` to the static shape [length], or without a length to the batch's longest.

    `pad(4)` turns [5, 6] into [5, 6, 0, 0]. The value is the model's pad token; with no tokenizer
    it is 0, or "" for strings. A longer sequence loses its end, but keeps its last token with
    `sticky_end`, and is an error with `truncate=False`. `mask_key` names a further feature that is
    1 on tokens and 0 on padding.
    """
    check_choice("side", side, SIDES)
    check_flags(truncate=truncate, sticky_end=sticky_end)
    keys = TokenKeys(key, inkey, outkey, model)
    if length is not None:
        check_int("length", length)
        if truncate:
            keys.keeps_first(length, and_last=sticky_end)
    if pad_value is None and keys.tokenizer is not None:
        pad_value = keys.special_id("pad", "pad_value=")
    filler = Filler(0 if pad_value is None else pad_value, keys, "pad")

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        value = "" if pad_value is None and tokens.dtype == tf.string else filler.like(tokens)
        if length is not None and not truncate:
            tokens = _refuse_longer(tokens, length, keys.source)
        elif length is not None and sticky_end:
            tokens = rows.truncate_keeping_last(tokens, length)
        result = {**data, keys.target: rows.pad(tokens, length, value, side)}
        if mask_key is not None:
            result[mask_key] = rows.padding_mask(tokens, length, side)
        return result

    return declare(touching(op, keys.source, keys.target, mask_key), spans_batch=length is None)


def _refuse_longer(tokens: Tensor, length: int, key: str) -> Tensor:
    longest = tf.reduce_max(rows.lengths(as_rows(tokens)[0]))
    message = [
        f"pad({length}, truncate=False): {key!r} has a sequence of ",
        longest,
        " tokens. Raise the length, or allow truncation.",
    ]
    values = require(longest <= length, message, flat_values(tokens))
    return map_values(lambda _: values, tokens)
