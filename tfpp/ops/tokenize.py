"""The tokenizer ops: text of any rank to ids, along a new ragged axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp.graph import rows
from tfpp.ops.arguments import check_flags, check_int
from tfpp.ops.base import Features, Op, read_text, register, touching
from tfpp.ops.context import TokenLimit, current_build
from tfpp.ops.models import load_tokenizer
from tfpp.ops.one_text import one_text
from tfpp.ops.randomness import RandomStream
from tfpp.ops.token_keys import TokenKeys, offer_limit, record_tokenizer
from tfpp.tokenizers.engines.choose import check_offsets
from tfpp.tokenizers.loading import WrongOptionError
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError


@register("bert_tokenize")
def bert_tokenize(
    vocab_path: str,
    max_len: int | None = None,
    sample_if_multi: bool = True,
    *,
    lower_case: bool | None = None,
    strip_accents: bool | None = None,
    never_split: Sequence[str] = (),
    normalize: str | None = None,
    return_tokens: bool = False,
    parse_special: bool = False,
    offsets_key: str | None = None,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
) -> Op:
    """WordPiece ids, from a vocab.txt, a tokenizer.json, a model folder or `hf://owner/name`.

    With bert-base-uncased, "Sunflowers!" gives [3103, 14156, 2015, 999].

    `lower_case` follows the model's files and is True for a bare vocab.txt; `strip_accents`
    follows `lower_case`. The vocabulary entries in `never_split` stay whole wherever they stand as
    a word.

    With `max_len` this is big_vision's op: it takes one text of each example (a random one, the
    first if not `sample_if_multi`, "" if there is none) and gives [CLS] and its ids, cut or padded
    with 0 to `max_len`. `normalize` then defaults to "tf_text" (tf.text's folding and its limit of
    100 bytes a word) in place of "bert" (Hugging Face's).
    """
    if normalize is None and max_len is not None:
        normalize = "tf_text"
    tokenizer = _load(
        "bert_tokenize",
        vocab_path,
        lower_case=lower_case,
        strip_accents=strip_accents,
        never_split=never_split,
        normalize=normalize,
    )
    source, target = key or inkey, key or outkey
    if max_len is None:
        return _tokenizing(tokenizer, source, target, return_tokens, parse_special, offsets_key)

    check_int("max_len", max_len, minimum=1)
    check_flags(
        sample_if_multi=sample_if_multi, return_tokens=return_tokens, parse_special=parse_special
    )
    if offsets_key is not None:
        raise ConfigError("offsets_key does not go with max_len; use `encode` for padded offsets.")
    cls_id = tokenizer.special_id("cls")
    stream = RandomStream() if sample_if_multi else None
    record_tokenizer(target, tokenizer)
    TokenKeys(target, None, None).record_id("pad", 0)

    def op(data: Features) -> Features:
        text = one_text(read_text(data, source), stream)
        ids = tokenizer.tokenize(text, parse_special=parse_special, limit=max_len - 1).ids
        ids = rows.add(rows.pad(ids, max_len - 1, 0), cls_id, begin=True)
        return {**data, target: tokenizer.ids_to_tokens_tf_op(ids) if return_tokens else ids}

    return touching(op, source, target)


@register("bpe_tokenize")
def bpe_tokenize(
    model: str,
    merges: str | None = None,
    *,
    style: str | None = None,
    num_merges: int | None = None,
    add_prefix_space: bool | None = None,
    moses: bool | None = None,
    return_tokens: bool = False,
    parse_special: bool = False,
    offsets_key: str | None = None,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
) -> Op:
    """BPE ids, from a tokenizer.json, vocab.json and merges, CLIP's merges or a .tiktoken file.

    With GPT-2, "Hello world" gives [15496, 995]. A model folder or `hf://owner/name` works too.

    `style` is "gpt2", "clip", "biogpt", "cl100k" or "o200k", and is taken from the files where
    they tell. `num_merges` uses only the first merges. `add_prefix_space` makes a byte-level
    model read the first word like any other. `moses=False` makes BioGPT split on whitespace alone.
    """
    tokenizer = _load(
        "bpe_tokenize",
        model,
        merges=merges,
        style=style,
        num_merges=num_merges,
        add_prefix_space=add_prefix_space,
        moses=moses,
    )
    return _tokenizing(
        tokenizer, key or inkey, key or outkey, return_tokens, parse_special, offsets_key
    )


@register("sp_tokenize")
def sp_tokenize(
    model: str,
    *,
    extra_pieces: Sequence[str] = (),
    extra_ids: int | None = None,
    return_tokens: bool = False,
    parse_special: bool = False,
    offsets_key: str | None = None,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
) -> Op:
    """SentencePiece ids, unigram or BPE, from a .model file, a tokenizer.json, a folder or the hub.

    With T5, "Hello world" gives [8774, 296].

    A .model file can be extended. `extra_pieces`, such as "<loc0000>", are appended in order and
    are always matched whole. `extra_ids=100` appends T5's sentinels as special tokens, with
    "<extra_id_0>" last.
    """
    tokenizer = _load("sp_tokenize", model, extra_pieces=extra_pieces, extra_ids=extra_ids)
    return _tokenizing(
        tokenizer, key or inkey, key or outkey, return_tokens, parse_special, offsets_key
    )


def _load(op: str, model: str, **options: Any) -> Tokenizer:
    try:
        tokenizer = load_tokenizer(model, **options)
    except WrongOptionError as error:
        _check_op(op, model, error.ops)
        raise
    _check_op(op, model, tokenizer.description.ops)
    return tokenizer


def _check_op(op: str, model: str, right_ops: tuple[str, ...]) -> None:
    if op not in right_ops:
        raise ConfigError(f"{model} is another kind of tokenizer; use {right_ops[0]} for it.")


def _tokenizing(
    tokenizer: Tokenizer,
    source: str,
    target: str,
    return_tokens: bool,
    parse_special: bool,
    offsets_key: str | None,
) -> Op:
    check_flags(return_tokens=return_tokens, parse_special=parse_special)
    if offsets_key is not None:
        check_offsets(current_build().engine)
    record_tokenizer(target, tokenizer)
    # The offsets stay in the result whole, whatever later ops do to the ids.
    limit = offer_limit(target) if offsets_key is None else TokenLimit(open_at=-1)

    def op(data: Features) -> Features:
        ids, offsets, _ = tokenizer.tokenize(
            read_text(data, source),
            parse_special=parse_special,
            limit=limit.count,
            with_offsets=offsets_key is not None,
        )
        result = {**data, target: tokenizer.ids_to_tokens_tf_op(ids) if return_tokens else ids}
        if offsets_key is not None:
            result[offsets_key] = offsets
        return result

    return touching(op, source, target, offsets_key)
