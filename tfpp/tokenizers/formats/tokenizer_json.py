"""Hugging Face's tokenizer.json."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from tfpp.tokenizers.description import byte_level, common_steps, steps
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp.tokenizers.formats import (
    json_components,
    json_settings,
    json_splitters,
    json_version_2,
    special_tokens,
)
from tfpp.tokenizers.formats.json_components import Json, UnsupportedError
from tfpp.tokenizers.formats.vocabulary import merge_ids, pieces_of, tokens_by_id
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.tokenizer_source import Options, TokenizerSource

_UNKNOWN_PENALTY = 10.0
_POWERS_OF_TEN = [float(10**exponent) for exponent in range(23)]


def read(source: TokenizerSource) -> Description:
    try:
        content = _as_version_1(source.vocabulary.json(parse_float=_parse_float))
        return _describe(source, json_settings.applied(content, source.settings()))
    except UnsupportedError as error:
        raise source.vocabulary.error(f"uses {error}, which tfpp does not support.") from None


def _as_version_1(content: Json) -> Json:
    version = str(content.get("version", "1.0"))
    if version == "2.0":
        return json_version_2.as_version_1(content)
    if version.partition(".")[0] != "1":
        raise UnsupportedError(f"version {version} of the tokenizer.json format")
    return content


def _parse_float(text: str) -> float:
    """Rounds twice, as the oracle's JSON parser does. The last bit of a score decides ties."""
    whole, _, decimals = text.partition(".")
    if not decimals.isdigit() or len(decimals) >= len(_POWERS_OF_TEN):
        mantissa, _, exponent = text.lower().partition("e")
        whole, _, decimals = mantissa.partition(".")
        shift = len(decimals) - int(exponent or 0)
        return float(whole + decimals) / float(f"1e{shift}") if 0 <= shift < 300 else float(text)
    return float(whole + decimals) / _POWERS_OF_TEN[len(decimals)]


def _describe(source: TokenizerSource, content: Json) -> Description:
    file, spec = source.vocabulary, content["model"]
    kind = spec.get("type") or _untyped_kind(spec)
    if kind not in ("WordPiece", "WordLevel", "BPE", "Unigram"):
        raise UnsupportedError(f"the model {kind}")
    if kind == "Unigram":
        tokens = [token for token, _ in spec["vocab"]]
        ids = {token: id_ for id_, token in enumerate(tokens)}
    else:
        ids = spec["vocab"]
        tokens = tokens_by_id(ids, file)
    added = _added_tokens(content.get("added_tokens") or [], ids, len(spec["vocab"]))
    # Another kind of model refuses BERT's options later, naming the right op.
    options = source.options if kind.startswith("Word") else Options()
    normalizers = json_components.normalizers(content.get("normalizer"), options)
    splitters, is_byte_level = json_splitters.splitters(
        content.get("pre_tokenizer"),
        normalizers,
        model_takes_bytes=kind == "BPE" and _takes_bytes(spec),
    )

    model: steps.Model
    if kind == "WordPiece":
        model, ops = _wordpiece(spec, tokens), ["bert_tokenize"]
    elif kind == "WordLevel":
        model, ops = _word_level(spec, tokens, added), ["bert_tokenize"]
    elif kind == "Unigram":
        model, ops = _unigram(spec, tokens, ids, added), ["sp_tokenize"]
    else:
        model = _bpe(spec, tokens, is_byte_level, file)
        has_markers = not is_byte_level and steps.MARKER in ids
        ops = ["sp_tokenize", "bpe_tokenize"] if has_markers else ["bpe_tokenize"]
        if has_markers and not (model.whole_words or model.end_of_word or model.prefix):
            splitters += common_steps.split_before_marker(
                model.pieces, steps.MARKER, counts_words=False
            )
    _check_style(source, splitters)

    settings = json_settings.stored_settings(content)
    if model.unk_id != steps.NO_ID:
        settings["unk_token"] = tokens[model.unk_id]
    settings.update(source.settings())
    description = Description(
        normalizers=normalizers,
        splitters=splitters,
        model=model,
        decoder=json_components.decoder(content.get("decoder"), spec.get("end_of_word_suffix")),
        ops=tuple(ops),
        **special_tokens.special_fields(tokens, added, settings, file),
    )
    framing = json_components.post_processor(content.get("post_processor"))
    return dataclasses.replace(description, **framing)


def _untyped_kind(spec: Json) -> str:
    if "merges" in spec:
        return "BPE"
    if isinstance(spec["vocab"], list):
        return "Unigram"
    return "WordPiece" if "continuing_subword_prefix" in spec else "WordLevel"


def _added_tokens(entries: list[Json], ids: dict[str, int], next_id: int) -> list[AddedToken]:
    """Numbers the tokens as the oracle does, which overrides the ids in the file.

    It counts on from the number of tokens, even if gaps among their ids make that one of them.
    """
    tokens: dict[str, AddedToken] = {}
    for entry in entries:
        text = entry["content"]
        token_id = tokens[text].id if text in tokens else ids.get(text, next_id)
        next_id += text not in tokens and text not in ids
        tokens[text] = special_tokens.added_token(entry, token_id)
    return list(tokens.values())


def _wordpiece(spec: Json, tokens: list[str]) -> steps.WordPiece:
    return steps.WordPiece(
        pieces_of(tokens),
        spec["vocab"].get(spec["unk_token"], steps.NO_ID),
        str(spec["continuing_subword_prefix"]),
        min(int(spec["max_input_chars_per_word"]), 2**31 - 1),
    )


def _word_level(spec: Json, tokens: list[str], added: list[AddedToken]) -> steps.WordPiece:
    """WordPiece with a prefix that no token has, so that a word is whole or unknown."""
    special = {token.id for token in added if token.special}
    return steps.WordPiece(
        pieces_of("" if id_ in special else token for id_, token in enumerate(tokens)),
        spec["vocab"].get(spec["unk_token"], steps.NO_ID),
        "\0" * (1 + max(len(token) - len(token.lstrip("\0")) for token in tokens)),
        2**31 - 1,
    )


def _unigram(
    spec: Json, tokens: list[str], ids: dict[str, int], added: list[AddedToken]
) -> steps.Unigram:
    scores = tuple(float(score) for _, score in spec["vocab"])
    # The oracle would find "</s>" in ordinary text as a piece; here text stays text.
    special = {token.id for token in added if token.special}
    usable = (t if ids[t] == id_ and id_ not in special else "" for id_, t in enumerate(tokens))
    return steps.Unigram(
        pieces_of(usable),
        scores,
        steps.NO_ID if spec.get("unk_id") is None else range(len(tokens))[spec["unk_id"]],
        min(scores) - _UNKNOWN_PENALTY,
        running_float32=False,
        byte_ids=common_steps.byte_fallback_ids(ids) if spec.get("byte_fallback") else (),
    )


def _affixes(spec: Json) -> tuple[str, str]:
    return spec.get("continuing_subword_prefix") or "", spec.get("end_of_word_suffix") or ""


def _takes_bytes(spec: Json) -> bool:
    """Whether a BPE model does the same on bytes as on ByteLevel's characters for them."""
    falls_back = spec.get("byte_fallback") and not all(
        c in spec["vocab"] for c in byte_level.ALPHABET
    )
    return not falls_back and all("!" <= char <= "~" for char in "".join(_affixes(spec)))


def _bpe(spec: Json, tokens: list[str], is_byte_level: bool, file: ModelFile) -> steps.Bpe:
    if spec.get("dropout"):
        raise UnsupportedError("BPE with dropout")
    prefix, suffix = _affixes(spec)
    ids, unk = spec["vocab"], spec.get("unk_token")
    merges: list[Any] = [m.split(" ") if isinstance(m, str) else m for m in spec["merges"]]
    falls_back = spec.get("byte_fallback") and not is_byte_level
    if falls_back and prefix:
        raise UnsupportedError("BPE with both byte_fallback and continuing_subword_prefix")
    model = steps.Bpe(
        pieces_of(tokens, is_byte_level=is_byte_level),
        len(tokens),
        merges=merge_ids(merges, ids, file, prefix),
        byte_level=is_byte_level,
        end_of_word=suffix,
        whole_words=bool(spec.get("ignore_merges")),
        unk_id=ids.get(unk, steps.NO_ID),
        fuse_unk=bool(spec.get("fuse_unk")),
        byte_ids=common_steps.byte_fallback_ids(ids) if falls_back else (),
        prefix=prefix,
    )
    _check_fallback(model, tokens, file)
    return model


def _check_fallback(model: steps.Bpe, tokens: list[str], file: ModelFile) -> None:
    """The oracle would merge the bytes of an unknown character like any other tokens."""
    if not model.byte_ids:
        return
    stand_ins = {model.unk_id if id_ == steps.NO_ID else id_ for id_ in model.byte_ids}
    if merged := stand_ins.intersection(model.merges[0::3] + model.merges[1::3]):
        token = tokens[min(merged)]
        raise file.error(
            f"has byte_fallback and merges {token!r} with other tokens; tfpp does not support "
            f"that. Train it again on text that does not spell {token!r}."
        )


def _check_style(source: TokenizerSource, splitters: tuple[steps.Splitter, ...]) -> None:
    patterns = [step.name for step in splitters if isinstance(step, steps.SplitPattern)]
    own = re.sub("llama3|qwen", "cl100k", patterns[0]).removesuffix("_plain") if patterns else None
    if own and source.options.style not in (None, own):
        raise source.vocabulary.error(f"is of style {own!r}; leave style= out.")
