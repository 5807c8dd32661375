"""Reads a merges file with its vocab.json, as of GPT-2, RoBERTa, Qwen, CLIP or BioGPT.

These files do not say how text is cut into words. That is their *style*, which comes from the
folder's class, the user's `style` option or the tokens themselves. CLIP's merges can also be read
alone, since its vocabulary follows from them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfpp.tokenizers.description import byte_level, common_steps, moses, steps
from tfpp.tokenizers.description.decoders import ByteLevelDecoder, WordEndDecoder
from tfpp.tokenizers.description.description import Description, InputLayout
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.formats.transformers_classes import TokenizerClass
from tfpp.tokenizers.formats.vocabulary import merge_ids, to_pieces, tokens_by_id
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError

END_OF_WORD = "</w>"
_CLIP_SPECIAL = ("<|startoftext|>", "<|endoftext|>")
_FAIRSEQ_SPECIAL = ("<s>", "<pad>", "</s>", "<unk>")
# OpenAI's file holds this many merges, of which CLIP was trained with the first 48,894.
_CLIP_FILE_MERGES, _CLIP_USED_MERGES = 262_144, 48_894

_Merges = list[tuple[str, str]]


def read(source: TokenizerSource, tokenizer_class: TokenizerClass | None) -> Description:
    file = source.vocabulary
    if file.text().lstrip().startswith("{") or file.name.endswith(".json"):
        ids = file.json()
        if source.merges is None:
            raise file.error("is a vocabulary without its merges. Pass merges= as well.")
        merges = _read_merges(source.merges, source.options.num_merges)
    elif source.merges is None:
        merges = _read_merges(file, source.options.num_merges)
        ids = _clip_vocabulary(merges, source)
    else:
        raise file.error("is not a JSON vocabulary. Name the vocabulary first, then the merges.")
    tokens = tokens_by_id(ids, file)
    style = _choose_style(ids, source, tokenizer_class)
    if source.options.moses is not None and style != "biogpt":
        raise ConfigError(f"moses= applies to BioGPT only, and {source.name} is {style}.")
    describe = {"clip": _describe_clip, "biogpt": _describe_biogpt}.get(style, _describe_gpt2)
    return describe(source, tokenizer_class, tokens, ids, merges)


def _read_merges(file: ModelFile, count: int | None) -> _Merges:
    merges: _Merges = []
    for number, line in enumerate(file.lines(), start=1):
        # Other Unicode spaces, and a leading "#", are ordinary parts of a merge.
        parts = re.findall(r"[^ \t\r]+", line)
        if not parts or (not merges and "#version" in parts[0]):
            continue
        if len(parts) < 2 or len(parts) > 3 or (len(parts) == 3 and not parts[2].isdigit()):
            raise file.error(f"line {number} is not a merge of two tokens: {line[:60]!r}.")
        merges.append((parts[0], parts[1]))
    if count is None and len(merges) == _CLIP_FILE_MERGES and merges[2] == ("a", "n"):
        count = _CLIP_USED_MERGES
    if count is not None and count > len(merges):
        raise file.error(f"has {len(merges):,} merges, fewer than num_merges={count}.")
    return merges[:count]


def _clip_vocabulary(merges: _Merges, source: TokenizerSource) -> dict[str, int]:
    tokens = [*byte_level.ALPHABET, *(char + END_OF_WORD for char in byte_level.ALPHABET)]
    tokens += [left + right for left, right in merges]
    ids = {token: id_ for id_, token in enumerate([*tokens, *_CLIP_SPECIAL])}
    ends_words = any(right.endswith(END_OF_WORD) for _, right in merges)
    fits = all(left in ids and right in ids for left, right in merges)
    is_clip = source.options.style == "clip" or (source.options.style is None and ends_words)
    if not (fits and is_clip):
        raise source.vocabulary.error(
            "holds merges, and only CLIP's ids follow from merges alone. "
            "Use bpe_tokenize with the vocab.json first, then the merges."
        )
    return ids


def _choose_style(
    ids: Mapping[str, int], source: TokenizerSource, tokenizer_class: TokenizerClass | None
) -> str:
    file, style = source.vocabulary, source.options.style
    if tokenizer_class is not None:
        if style not in (None, tokenizer_class.style):
            raise file.error(
                f"is of style {tokenizer_class.style!r}, as its folder declares; leave style= out."
            )
        style = tokenizer_class.style
    ends_words = any(token.endswith(END_OF_WORD) for token in ids)
    possible = ("clip", "biogpt") if ends_words else ("gpt2",)
    if style is not None:
        if style.replace("qwen", "gpt2") not in possible:
            raise file.error(f"does not fit style={style!r}; it may be {' or '.join(possible)}.")
        return style
    if not ends_words and "Ġ" in ids:
        return "gpt2"
    if ends_words and all(token in ids for token in _CLIP_SPECIAL):
        return "clip"
    is_fairseq = [ids.get(token) for token in _FAIRSEQ_SPECIAL] == [0, 1, 2, 3]
    if ends_words and is_fairseq and "model_type" not in source.settings():
        return "biogpt"
    raise file.error(
        "does not tell how its text is split into words. Load it with the model's own class in "
        "transformers 5 (for the first GPT, OpenAIGPTTokenizer), and name the tokenizer.json that "
        f"`save_pretrained` writes. Pass style= only if the model is {' or '.join(possible)}."
    )


def _describe_gpt2(
    source: TokenizerSource,
    tokenizer_class: TokenizerClass | None,
    tokens: list[str],
    ids: dict[str, int],
    merges: _Merges,
) -> Description:
    # RoBERTa inherited GPT-2's <|endoftext|> as an ordinary token.
    names = (*_FAIRSEQ_SPECIAL, "<mask>", *(() if ids.get("<s>") == 0 else ("<|endoftext|>",)))
    fields = special_tokens.plain_vocabulary_fields(tokens, ids, names, source, tokenizer_class)
    is_qwen = tokenizer_class is not None and tokenizer_class.style == "qwen"
    is_roberta = (
        tokenizer_class.trims_offsets if tokenizer_class else "<s>" in ids and "</s>" in ids
    )
    if tokenizer_class is None and source.options.style is None and _has_non_gpt2_tokens(tokens):
        raise source.vocabulary.error(
            "has tokens such as '(x' that GPT-2's split pattern cannot give, so its model splits "
            "text in another way, as Qwen does. Name the model's folder or its tokenizer.json."
        )
    prefix = (steps.PrefixSpace(),) if fields["settings"].get("add_prefix_space") else ()
    layout = InputLayout()
    if is_roberta and tokenizer_class is None:
        layout = special_tokens.roberta_layout(ids["<s>"], ids["</s>"])
    return Description(
        normalizers=(common_steps.normal_form("NFC"),) if is_qwen else (),
        splitters=(*prefix, common_steps.split_pattern("qwen" if is_qwen else "gpt2")),
        model=_byte_level_model(source, tokens, ids, merges, end_of_word=""),
        decoder=ByteLevelDecoder(),
        ops=("bpe_tokenize",),
        layout=layout,
        trim_offsets=is_roberta,
        trim_keeps_first_space=bool(prefix),
        **fields,
    )


def _has_non_gpt2_tokens(tokens: list[str]) -> bool:
    """Whether many tokens join punctuation to letters, as "(x" does. GPT-2's pattern parts them."""
    count = sum(token[:1] in "(._" and token[1:].isalpha() and token.isascii() for token in tokens)
    return count >= 100


def _describe_clip(
    source: TokenizerSource,
    tokenizer_class: TokenizerClass | None,
    tokens: list[str],
    ids: dict[str, int],
    merges: _Merges,
) -> Description:
    _require_tokens(_CLIP_SPECIAL, ids, source, "CLIP")
    return Description(
        normalizers=(
            common_steps.normal_form("NFC"),
            common_steps.collapse_whitespace(),
            common_steps.lowercase(),
        ),
        # The second pattern cuts up the special tokens that the first kept whole.
        splitters=(common_steps.split_pattern("clip"), common_steps.split_pattern("gpt2")),
        model=_byte_level_model(source, tokens, ids, merges, END_OF_WORD, ids["<|endoftext|>"]),
        decoder=ByteLevelDecoder(END_OF_WORD),
        ops=("bpe_tokenize",),
        layout=special_tokens.roberta_layout(*(ids[token] for token in _CLIP_SPECIAL)),
        **special_tokens.plain_vocabulary_fields(
            tokens, ids, _CLIP_SPECIAL, source, tokenizer_class
        ),
    )


def _byte_level_model(
    source: TokenizerSource,
    tokens: list[str],
    ids: dict[str, int],
    merges: _Merges,
    end_of_word: str,
    unk_id: int = steps.NO_ID,
) -> steps.Bpe:
    return steps.Bpe(
        to_pieces(tokens, is_byte_level=True),
        len(tokens),
        merges=merge_ids(merges, ids, source.merges or source.vocabulary),
        byte_level=True,
        end_of_word=end_of_word,
        unk_id=unk_id,
    )


def _describe_biogpt(
    source: TokenizerSource,
    tokenizer_class: TokenizerClass | None,
    tokens: list[str],
    ids: dict[str, int],
    merges: _Merges,
) -> Description:
    _require_tokens(("</s>", "<unk>"), ids, source, "BioGPT")
    fields = special_tokens.plain_vocabulary_fields(
        tokens, ids, _FAIRSEQ_SPECIAL, source, tokenizer_class
    )
    fields["roles"].setdefault("sep", ids["</s>"])
    # fairseq's dictionary leaves out the pieces that always merged further in training.
    unlisted = {part for left, right in merges for part in (left, right, left + right)} - ids.keys()
    symbols = [*tokens, *sorted(unlisted)]
    symbol_ids = {symbol: id_ for id_, symbol in enumerate(symbols)}
    use_moses = source.options.moses is not False
    return Description(
        normalizers=(moses.moses_normalizer(),) if use_moses else (),
        splitters=(steps.SplitChars(removed=moses.SPACES),),
        model=steps.Bpe(
            to_pieces(symbols),
            len(tokens),
            merges=merge_ids(merges, symbol_ids, source.vocabulary),
            end_of_word=END_OF_WORD,
            merge_in_rounds=True,
            unk_id=ids["<unk>"],
        ),
        decoder=WordEndDecoder(END_OF_WORD, use_moses),
        ops=("bpe_tokenize",),
        layout=special_tokens.framed_layout(ids["</s>"], None, second_type=1),
        **fields,
    )


def _require_tokens(
    names: tuple[str, ...], ids: Mapping[str, int], source: TokenizerSource, family: str
) -> None:
    for name in names:
        if name not in ids:
            raise source.vocabulary.error(f"lacks {name}, which {family} needs.")
