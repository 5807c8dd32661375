"""The tokenizer ops: text of any rank to ids, along a new ragged axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp.graph import rows
from tfpp.op import (
    Describes,
    Effect,
    Facts,
    Features,
    Map,
    Pads,
    Random,
    Tensor,
    Tokenizes,
    check_flags,
    check_int,
    engine_name,
    hidden_key,
    is_needed,
    load_tokenizer,
    read_text,
    register,
    token_limit,
)
from tfpp.ops.tokenizing.one_text import one_text
from tfpp.ops.tokenizing.options import with_common_options
from tfpp.tokenizers.engines.choose import check_offsets
from tfpp.tokenizers.formats.describe import WrongOptionError
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.refusals import tolerating


@register("bert_tokenize")
@with_common_options
def bert_tokenize(
    vocab_path: str,
    max_len: int | None = None,
    sample_if_multi: bool = True,
    *,
    lower_case: bool | None = None,
    strip_accents: bool | None = None,
    never_split: Sequence[str] = (),
    normalize: str | None = None,
    max_input_chars_per_word: int | None = None,
    return_tokens: bool = False,
    unknown_as_text: bool = False,
    parse_special: bool = False,
    offsets_key: str | None = None,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
    **options: Any,
) -> Map:
    """WordPiece ids, from a vocab.txt, a tokenizer.json, a folder, `hf://owner/name` or a dict.

    With bert-base-uncased, "Sunflowers!" gives [3103, 14156, 2015, 999].

    `lower_case` follows the model's files. If they do not say, it is True for an uncased
    vocabulary, and must be given for a cased one. `strip_accents` follows `lower_case`. The words
    in `never_split` go to WordPiece as they are written. A word longer than
    `max_input_chars_per_word`, usually 100, is unknown.

    With `max_len` this is big_vision's op: it takes one text of each example (a random one, the
    first if not `sample_if_multi`, "" if there is none) and gives [CLS] and its ids, cut or padded
    with 0 to `max_len`. `normalize` then defaults to "tf_text" (tf.text's folding and its limit of
    100 bytes a word) in place of "bert" (Hugging Face's), and `lower_case` to True even for a
    cased vocab.txt.
    """
    if normalize is None and max_len is not None:
        normalize = "tf_text"
    # big_vision's op lower-cases whatever the vocabulary, and models were trained with that.
    with tolerating(max_len is not None):
        tokenizer = _load(
            "bert_tokenize",
            vocab_path,
            lower_case=lower_case,
            strip_accents=strip_accents,
            never_split=never_split,
            normalize=normalize,
            max_input_chars_per_word=max_input_chars_per_word,
            **options,
        )
    source, target = key or inkey, key or outkey
    if max_len is None:
        return _tokenizing(
            tokenizer, source, target, return_tokens, unknown_as_text, parse_special, offsets_key
        )

    check_int("max_len", max_len, minimum=1)
    check_flags(
        sample_if_multi=sample_if_multi, return_tokens=return_tokens, parse_special=parse_special
    )
    if offsets_key is not None:
        raise ConfigError("offsets_key does not go with max_len; use `encode` for padded offsets.")
    if unknown_as_text:
        raise ConfigError("unknown_as_text does not go with max_len; use add_cls and pad after it.")
    cls_id = tokenizer.special_id("cls")
    stream = Random() if sample_if_multi else None
    room, segments = max_len - 1, hidden_key("segments")

    def tokenized(data: Features, limit: int | None = None) -> Tensor:
        text = one_text(read_text(data, source), stream)
        return tokenizer.tokenize(text, parse_special=parse_special, limit=limit).ids

    def op(data: Features) -> Features:
        tokens = tokenized(data, room)
        ids = rows.add(rows.pad(tokens, room, 0), cls_id, begin=True)
        result = {target: tokenizer.ids_to_tokens_tf_op(ids) if return_tokens else ids}
        if is_needed(segments):
            result[segments] = rows.add(rows.padding_mask(tokens, room), 1, begin=True)
        return result

    made = Tokenizes(target, lambda data: [tokenized(data)], room=room, special=1, first_id=cls_id)
    facts = {target: Facts(tokenizer, segments=segments).with_id("pad", 0)}
    effects = [made, Pads(target, max_len)]
    return Map(
        op,
        [source],
        [target],
        facts,
        effects,
        batchable=True,
        carries={segments: None},
        token_key=target,
    )


@register("bpe_tokenize")
@with_common_options
def bpe_tokenize(
    model: str,
    merges: str | None = None,
    *,
    style: str | None = None,
    num_merges: int | None = None,
    moses: bool | None = None,
    return_tokens: bool = False,
    unknown_as_text: bool = False,
    parse_special: bool = False,
    offsets_key: str | None = None,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
    **options: Any,
) -> Map:
    """BPE ids, from a tokenizer.json, vocab.json and merges, CLIP's merges, ranks or Tekken.

    With GPT-2, "Hello world" gives [15496, 995]. A model folder or `hf://owner/name` works too.

    `style` is "gpt2", "clip", "biogpt", "cl100k" or "o200k", and is taken from the files where
    they tell. `num_merges` uses only the first merges. `moses=False` makes BioGPT split on
    whitespace alone. A rank file that tfpp does not recognise needs its `pattern`.

    Every tokenizer op takes the options from `pattern` on. `special_tokens` is a list to append or
    a dict of ids; `pad_token` and the like give a token that role; `add_prefix_space` says whether
    the first word gets a space before it.
    """
    tokenizer = _load(
        "bpe_tokenize",
        model,
        merges=merges,
        style=style,
        num_merges=num_merges,
        moses=moses,
        **options,
    )
    return _tokenizing(
        tokenizer,
        key or inkey,
        key or outkey,
        return_tokens,
        unknown_as_text,
        parse_special,
        offsets_key,
    )


@register("sp_tokenize")
@with_common_options
def sp_tokenize(
    model: str,
    *,
    extra_pieces: Sequence[str] = (),
    extra_ids: int | None = None,
    return_tokens: bool = False,
    unknown_as_text: bool = False,
    parse_special: bool = False,
    offsets_key: str | None = None,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
    **options: Any,
) -> Map:
    """SentencePiece ids, unigram or BPE, from a .model file, a tokenizer.json, a folder or the hub.

    With T5, "Hello world" gives [8774, 296].

    The model can be extended. `extra_pieces`, such as "<loc0000>", are appended in order and
    are always matched whole. To a .model file, `extra_ids=100` appends seqio's sentinels as special
    tokens, with "<extra_id_0>" last.

    `return_tokens` gives strings in place of ids. With `unknown_as_text`, an unknown token is then
    the part of the input that it stands for, not "<unk>".
    """
    tokenizer = _load(
        "sp_tokenize", model, extra_pieces=extra_pieces, extra_ids=extra_ids, **options
    )
    return _tokenizing(
        tokenizer,
        key or inkey,
        key or outkey,
        return_tokens,
        unknown_as_text,
        parse_special,
        offsets_key,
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
        raise ConfigError(
            f"{model!s:.200} is another kind of tokenizer; use {right_ops[0]} for it."
        )


def _tokenizing(
    tokenizer: Tokenizer,
    source: str,
    target: str,
    return_tokens: bool,
    unknown_as_text: bool,
    parse_special: bool,
    offsets_key: str | None,
) -> Map:
    check_flags(
        return_tokens=return_tokens, unknown_as_text=unknown_as_text, parse_special=parse_special
    )
    if unknown_as_text and not return_tokens:
        raise ConfigError("unknown_as_text is about string tokens; pass return_tokens=True too.")
    if offsets_key is not None or unknown_as_text:
        check_offsets(engine_name())

    def whole(data: Features) -> list[Tensor]:
        return [tokenizer.tokenize(read_text(data, source), parse_special=parse_special).ids]

    def op(data: Features) -> Features:
        ids, offsets, _ = tokenizer.tokenize(
            read_text(data, source),
            parse_special=parse_special,
            limit=token_limit() if can_stop else None,
            with_offsets=offsets_key is not None,
            unknown_as_text=unknown_as_text,
        )
        needs_spelling = return_tokens and not unknown_as_text
        result = {target: tokenizer.ids_to_tokens_tf_op(ids) if needs_spelling else ids}
        return result if offsets_key is None else {**result, offsets_key: offsets}

    # Offsets stay in the result whole, and an unknown token's spelling depends on the next token.
    can_stop = offsets_key is None and not unknown_as_text
    effects: list[Effect] = [Tokenizes(target, whole, can_stop=can_stop)]
    if offsets_key is not None:
        effects.append(Describes(target, (offsets_key,)))
    facts = {target: Facts(tokenizer, may_be_padded=False)}
    return Map(
        op, [source], [target, offsets_key], facts, effects, token_key=target, batchable=True
    )
