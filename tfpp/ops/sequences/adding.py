"""Ops that add one token at the start or the end of a sequence."""

from __future__ import annotations

from typing import Any

from tfpp.graph import rows
from tfpp.op import (
    Adds,
    Filler,
    Map,
    Tensor,
    TokenKeys,
    check_flags,
    moving,
    register,
    token_keys,
    warn,
)
from tfpp_registry import ConfigError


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
    """Adds a token of your choice at the start or the end of a sequence.

    Example:

        add_token(9, begin=False)
        in:  {"labels": [5, 6]}
        out: {"labels": [5, 6, 9]}

    Args:
        token: An id, or a token as the vocabulary spells it.
        begin: Adds it at the start. If False, it is added at the end.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    check_flags(begin=begin)
    if token is None:
        raise ConfigError("a token is an id or a string, not None.")
    return _add_op(token_keys(key, inkey, outkey, model), token, "added", "the token", begin=begin)


@register("add_bos")
def add_bos(
    token: int | str | None = None,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Adds the model's beginning-of-sequence (BOS) token at the start of a sequence.

    It warns if the model was trained to start its input with another token.

    Example:

        bpe_tokenize("hf://FacebookAI/roberta-base")|add_bos
        in:  {"text": "Hello world"}
        out: {"labels": [0, 31414, 232]}

    Args:
        token: An id or a token to add instead of the model's own.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    keys = token_keys(key, inkey, outkey, model)
    tokenizer = keys.own.tokenizer
    if token is None and tokenizer and tokenizer.bos_warning:
        warn(tokenizer.bos_warning)
    return _add_op(keys, token, "bos", "the BOS token", begin=True)


@register("add_eos")
def add_eos(
    token: int | str | None = None,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Adds the model's end-of-sequence (EOS) token at the end of a sequence.

    Example:

        bpe_tokenize("hf://FacebookAI/roberta-base")|add_eos
        in:  {"text": "Hello world"}
        out: {"labels": [31414, 232, 2]}

    Args:
        token: An id or a token to add instead of the model's own.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    keys = token_keys(key, inkey, outkey, model)
    return _add_op(keys, token, "eos", "the EOS token", begin=False)


@register("add_cls")
def add_cls(
    token: int | str | None = None,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Adds the model's classification token, such as [CLS], at the start of a sequence.

    Example:

        bert_tokenize("hf://google-bert/bert-base-uncased")|add_cls
        in:  {"text": "Hello world"}
        out: {"labels": [101, 7592, 2088]}

    Args:
        token: An id or a token to add instead of the model's own.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    keys = token_keys(key, inkey, outkey, model)
    return _add_op(keys, token, "cls", "the classification token", begin=True)


@register("add_sep")
def add_sep(
    token: int | str | None = None,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Adds the model's separator token, such as [SEP], at the end of a sequence.

    Example:

        bert_tokenize("hf://google-bert/bert-base-uncased")|add_sep
        in:  {"text": "Hello world"}
        out: {"labels": [7592, 2088, 102]}

    Args:
        token: An id or a token to add instead of the model's own.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    keys = token_keys(key, inkey, outkey, model)
    return _add_op(keys, token, "sep", "the separator", begin=False)


def _add_op(
    keys: TokenKeys, token: int | str | None, role: str, description: str, *, begin: bool
) -> Map:
    """Adds `token`, or else the model's token for `role`. Messages call it `description`."""
    if token is None:
        token = keys.own.special_id(role, "the id as token=")
    filler = Filler(token, keys.source, keys.own)

    def move(sequences: Tensor, value: Any) -> Tensor:
        return rows.add(sequences, value, begin=begin)

    return moving(
        keys,
        move,
        lambda _, tokens: {keys.target: move(tokens, filler.like(tokens))},
        [Adds(keys.target, begin, filler.token_id, description)],
        keys.facts.with_id(role, filler.token_id),
        batchable=True,
    )
