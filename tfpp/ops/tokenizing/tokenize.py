"""The main tokenizer ops, one for each kind of model.

Each takes text of any rank, and writes its ids along a new ragged axis.
"""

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
from tfpp.ops.tokenizing.options import with_common_options
from tfpp.ops.tokenizing.pick_text import pick_text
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
    """Turns text into WordPiece ids, for BERT and related models.

    It adds no special tokens, so follow it with `add_cls` and `add_sep`, or use `encode`.

    With `max_len` it is instead big_vision's op of this name. It then takes one text of each
    example, puts [CLS] before its ids, and cuts them or pads them with 0. Like that op, it follows
    tf.text's normalization by default, and lower-cases text even for a cased vocab.txt.

    Example:

        bert_tokenize("hf://google-bert/bert-base-uncased")
        in:  {"text": "Sunflowers!"}
        out: {"labels": [3103, 14156, 2015, 999]}

    Args:
        vocab_path: A vocab.txt, a tokenizer.json, a folder, `hf://owner/name` or a dict of ids.
            See docs/tokenizers.md.
        max_len: If given, the length of the result, as described above.
        sample_if_multi: With `max_len`, picks a random text from a list. If False, it takes the
            first. An empty list counts as "".
        lower_case: Converts text to lower case. By default it follows the model's files. If they
            do not say, it is True for an uncased vocabulary, and must be given for a cased one.
        strip_accents: Removes accents. By default it follows `lower_case`.
        never_split: Words that go to WordPiece as they are written.
        normalize: "bert" cleans text as Hugging Face does. "tf_text" does it as tf.text does, and
            limits a word to 100 bytes. The default is "bert", or with `max_len` "tf_text".
        max_input_chars_per_word: A longer word is unknown. It is usually 100.
        return_tokens: Gives the tokens as strings instead of ids.
        unknown_as_text: With `return_tokens`, gives an unknown token's own text, not the model's
            name for unknown tokens.
        parse_special: Reads the name of a special token in the text as that token, not as text.
        offsets_key: Also writes each token's start and end in the text, in characters.
        pattern, special_tokens, add_prefix_space: Change the tokenizer. See docs/tokenizers.md.
        pad_token, unk_token, cls_token, sep_token, bos_token, eos_token, mask_token: Give a token
            that role. See docs/tokenizers.md.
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
        return _tokenize_op(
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
    random = Random() if sample_if_multi else None
    return _fixed_length_bert_op(
        tokenizer, source, target, max_len, random, return_tokens, parse_special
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
    """Turns text into BPE ids, for GPT-2, Llama 3, Qwen, RoBERTa, CLIP and related models.

    It adds no special tokens. `add_bos` and `add_eos` do that.

    Example:

        bpe_tokenize("hf://openai-community/gpt2")
        in:  {"text": "Hello world"}
        out: {"labels": [15496, 995]}

    Args:
        model: A folder, `hf://owner/name`, a tokenizer.json, a vocab.json, CLIP's merges, a
            tiktoken rank file or Mistral's Tekken file. See docs/tokenizers.md.
        merges: The file of merges that goes with a vocab.json.
        style: How the text is split before merging: "gpt2", "clip", "biogpt", "cl100k" or "o200k".
            By default it is taken from the files. A rank file that tfpp does not recognise needs
            its `pattern`.
        num_merges: Uses only this many merges, from the start of the file.
        moses: If False, BioGPT's text is split at whitespace only, and not by Moses' rules.
        return_tokens: Gives the tokens as strings instead of ids.
        unknown_as_text: With `return_tokens`, gives an unknown token's own text, not the model's
            name for unknown tokens.
        parse_special: Reads the name of a special token in the text as that token, not as text.
        offsets_key: Also writes each token's start and end in the text, in characters.
        pattern, special_tokens, add_prefix_space: Change the tokenizer. See docs/tokenizers.md.
        pad_token, unk_token, cls_token, sep_token, bos_token, eos_token, mask_token: Give a token
            that role. See docs/tokenizers.md.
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
    return _tokenize_op(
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
    """Turns text into SentencePiece ids, for T5, Gemma, Llama 2, SigLIP and related models.

    The model may be unigram or BPE. The op adds no special tokens. `add_bos` and `add_eos` do that.

    Example:

        sp_tokenize("hf://google-t5/t5-small")
        in:  {"text": "Hello world"}
        out: {"labels": [8774, 296]}

    Args:
        model: A .model file, a tokenizer.json, a folder or `hf://owner/name`. See
            docs/tokenizers.md.
        extra_pieces: Tokens to append to the vocabulary in order, such as `"<loc0000>"`. They are
            always matched whole.
        extra_ids: How many of T5's sentinels to append to a .model file as special tokens. As in
            seqio, `<extra_id_0>` gets the last id.
        return_tokens: Gives the tokens as strings instead of ids.
        unknown_as_text: With `return_tokens`, gives an unknown token's own text, not the model's
            name for unknown tokens.
        parse_special: Reads the name of a special token in the text as that token, not as text.
        offsets_key: Also writes each token's start and end in the text, in characters.
        pattern, special_tokens, add_prefix_space: Change the tokenizer. See docs/tokenizers.md.
        pad_token, unk_token, cls_token, sep_token, bos_token, eos_token, mask_token: Give a token
            that role. See docs/tokenizers.md.
    """
    tokenizer = _load(
        "sp_tokenize", model, extra_pieces=extra_pieces, extra_ids=extra_ids, **options
    )
    return _tokenize_op(
        tokenizer,
        key or inkey,
        key or outkey,
        return_tokens,
        unknown_as_text,
        parse_special,
        offsets_key,
    )


def _load(op: str, model: str, **options: Any) -> Tokenizer:
    """Loads a tokenizer. If it is of another kind than `op` takes, the error names the right op."""
    try:
        tokenizer = load_tokenizer(model, **options)
    except WrongOptionError as error:
        _check_kind(op, model, error.ops)
        raise
    _check_kind(op, model, tokenizer.description.ops)
    return tokenizer


def _check_kind(op: str, model: str, right_ops: tuple[str, ...]) -> None:
    if op not in right_ops:
        raise ConfigError(
            f"{model!s:.200} is another kind of tokenizer; use {right_ops[0]} for it."
        )


def _tokenize_op(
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

    def all_tokens(data: Features) -> list[Tensor]:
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

    # The tokenizer may stop early if later ops cut the ids anyway. It may not with offsets, which
    # are not cut, or with unknown_as_text, where a token's text depends on the next token.
    can_stop = offsets_key is None and not unknown_as_text
    effects: list[Effect] = [Tokenizes(target, all_tokens, can_stop=can_stop)]
    if offsets_key is not None:
        effects.append(Describes(target, (offsets_key,)))
    facts = {target: Facts(tokenizer, may_be_padded=False)}
    return Map(
        op, [source], [target, offsets_key], facts, effects, token_key=target, batchable=True
    )


def _fixed_length_bert_op(
    tokenizer: Tokenizer,
    source: str,
    target: str,
    max_len: int,
    random: Random | None,
    return_tokens: bool,
    parse_special: bool,
) -> Map:
    cls_id = tokenizer.special_id("cls")
    room, segments = max_len - 1, hidden_key("segments")

    def tokenize(data: Features, limit: int | None = None) -> Tensor:
        text = pick_text(read_text(data, source), random)
        return tokenizer.tokenize(text, parse_special=parse_special, limit=limit).ids

    def op(data: Features) -> Features:
        tokens = tokenize(data, room)
        ids = rows.add(rows.pad(tokens, room, 0), cls_id, begin=True)
        result = {target: tokenizer.ids_to_tokens_tf_op(ids) if return_tokens else ids}
        if is_needed(segments):
            result[segments] = rows.add(rows.padding_mask(tokens, room), 1, begin=True)
        return result

    tokenizes = Tokenizes(
        target, lambda data: [tokenize(data)], room=room, special=1, first_id=cls_id
    )
    return Map(
        op,
        reads=[source],
        writes=[target],
        facts={target: Facts(tokenizer, segments=segments).with_id("pad", 0)},
        effects=[tokenizes, Pads(target, max_len)],
        batchable=True,
        carries={segments: None},
        token_key=target,
    )
