"""Reads Hugging Face's tokenizer.json: its model here, and the rest in the json_*.py files."""

from __future__ import annotations

import dataclasses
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
from tfpp.tokenizers.formats.vocabulary import merge_ids, to_pieces, tokens_by_id
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource

# A unigram model scores an unknown character this far below its worst piece.
_UNKNOWN_PENALTY = 10.0
_STYLE_OF_PATTERN = {"llama3": "cl100k", "qwen": "cl100k", "clip_plain": "clip"}
_POWERS_OF_TEN = [float(10**exponent) for exponent in range(23)]


def read(source: TokenizerSource) -> Description:
    try:
        content = _to_version_1(source.vocabulary.json(parse_float=_parse_float))
        return _describe(source, json_settings.apply_settings(content, source.settings()))
    except UnsupportedError as error:
        raise source.vocabulary.error(f"uses {error}, which tfpp does not support.") from None


def _to_version_1(content: Json) -> Json:
    version = str(content.get("version", "1.0"))
    if version == "2.0":
        return json_version_2.convert_to_version_1(content)
    if version.partition(".")[0] != "1":
        raise UnsupportedError(f"version {version} of the tokenizer.json format")
    return content


def _parse_float(text: str) -> float:
    """Parses a number as `tokenizers` does, which rounds twice: the digits, then the quotient.

    Python's exact result can differ in the last bit, and that decides ties between unigram splits.
    """
    whole, _, decimals = text.partition(".")
    if not decimals.isdigit() or len(decimals) >= len(_POWERS_OF_TEN):
        mantissa, _, exponent = text.lower().partition("e")
        whole, _, decimals = mantissa.partition(".")
        shift = len(decimals) - int(exponent or 0)
        return float(whole + decimals) / float(f"1e{shift}") if 0 <= shift < 300 else float(text)
    return float(whole + decimals) / _POWERS_OF_TEN[len(decimals)]


def _describe(source: TokenizerSource, content: Json) -> Description:
    file, spec = source.vocabulary, content["model"]
    kind = spec.get("type") or _infer_model_type(spec)
    if kind not in ("WordPiece", "WordLevel", "BPE", "Unigram"):
        raise UnsupportedError(f"the model {kind}")
    if kind == "Unigram":
        tokens = [token for token, _ in spec["vocab"]]
        ids = {token: id_ for id_, token in enumerate(tokens)}
    else:
        ids = spec["vocab"]
        tokens = tokens_by_id(ids, file)
    added = _read_added_tokens(content.get("added_tokens") or [], ids, len(spec["vocab"]))
    # Other kinds of model refuse BERT's options later, with an error that names the right op.
    options = source.options if kind.startswith("Word") else Options()
    normalizers = json_components.read_normalizers(content.get("normalizer"), options)
    splitters, is_byte_level = json_splitters.read_splitters(
        content.get("pre_tokenizer"),
        normalizers,
        model_takes_bytes=kind == "BPE" and _can_take_bytes(spec),
    )

    model: steps.Model
    if kind == "WordPiece":
        model, ops = _read_wordpiece(spec, tokens), ["bert_tokenize"]
    elif kind == "WordLevel":
        model, ops = _read_word_level(spec, tokens, added), ["bert_tokenize"]
    elif kind == "Unigram":
        model, ops = _read_unigram(spec, tokens, ids, added), ["sp_tokenize"]
    else:
        model = _read_bpe(spec, tokens, is_byte_level, file)
        has_markers = not is_byte_level and steps.MARKER in ids
        ops = ["sp_tokenize", "bpe_tokenize"] if has_markers else ["bpe_tokenize"]
        if has_markers and not (model.whole_words or model.end_of_word or model.prefix):
            splitters += common_steps.split_before_marker(
                model.pieces, steps.MARKER, counts_words=False
            )
    _check_style(source, splitters)

    settings = json_settings.extract_settings(content)
    if model.unk_id != steps.NO_ID:
        settings["unk_token"] = tokens[model.unk_id]
    settings.update(source.settings())
    description = Description(
        normalizers=normalizers,
        splitters=splitters,
        model=model,
        decoder=json_components.read_decoder(
            content.get("decoder"), spec.get("end_of_word_suffix")
        ),
        ops=tuple(ops),
        **special_tokens.token_fields(tokens, added, settings, file),
    )
    layout_fields = json_components.read_post_processor(content.get("post_processor"))
    return dataclasses.replace(description, **layout_fields)


def _infer_model_type(spec: Json) -> str:
    """Tells the type of a model from its fields, for old files that do not state it."""
    if "merges" in spec:
        return "BPE"
    if isinstance(spec["vocab"], list):
        return "Unigram"
    return "WordPiece" if "continuing_subword_prefix" in spec else "WordLevel"


def _read_added_tokens(entries: list[Json], ids: dict[str, int], next_id: int) -> list[AddedToken]:
    """Numbers the added tokens as `tokenizers` does, which ignores the ids in the file.

    New ones count on from the size of the vocabulary, even where gaps among its ids make that
    collide with another token.
    """
    tokens: dict[str, AddedToken] = {}
    for entry in entries:
        text = entry["content"]
        if text in tokens:
            token_id = tokens[text].id
        elif text in ids:
            token_id = ids[text]
        else:
            token_id, next_id = next_id, next_id + 1
        tokens[text] = special_tokens.read_added_token(entry, token_id)
    return list(tokens.values())


def _read_wordpiece(spec: Json, tokens: list[str]) -> steps.WordPiece:
    return steps.WordPiece(
        to_pieces(tokens),
        spec["vocab"].get(spec["unk_token"], steps.NO_ID),
        str(spec["continuing_subword_prefix"]),
        min(int(spec["max_input_chars_per_word"]), 2**31 - 1),
    )


def _read_word_level(spec: Json, tokens: list[str], added: list[AddedToken]) -> steps.WordPiece:
    """Returns WordPiece with a prefix that no token has, so that a word is whole or unknown."""
    special = {token.id for token in added if token.special}
    return steps.WordPiece(
        to_pieces("" if id_ in special else token for id_, token in enumerate(tokens)),
        spec["vocab"].get(spec["unk_token"], steps.NO_ID),
        "\0" * (1 + max(len(token) - len(token.lstrip("\0")) for token in tokens)),
        2**31 - 1,
    )


def _read_unigram(
    spec: Json, tokens: list[str], ids: dict[str, int], added: list[AddedToken]
) -> steps.Unigram:
    scores = tuple(float(score) for _, score in spec["vocab"])
    # `tokenizers` would find "</s>" in ordinary text as a piece. Here, text stays text.
    special = {token.id for token in added if token.special}
    usable = (t if ids[t] == id_ and id_ not in special else "" for id_, t in enumerate(tokens))
    # Indexing a range checks the id.
    unk_id = steps.NO_ID if spec.get("unk_id") is None else range(len(tokens))[spec["unk_id"]]
    return steps.Unigram(
        to_pieces(usable),
        scores,
        unk_id,
        min(scores) - _UNKNOWN_PENALTY,
        running_float32=False,
        byte_ids=common_steps.byte_fallback_ids(ids) if spec.get("byte_fallback") else (),
    )


def _affixes(spec: Json) -> tuple[str, str]:
    return spec.get("continuing_subword_prefix") or "", spec.get("end_of_word_suffix") or ""


def _can_take_bytes(spec: Json) -> bool:
    """Whether a BPE model does the same on bytes as on ByteLevel's characters for them."""
    falls_back = spec.get("byte_fallback") and not all(
        c in spec["vocab"] for c in byte_level.ALPHABET
    )
    return not falls_back and all("!" <= char <= "~" for char in "".join(_affixes(spec)))


def _read_bpe(spec: Json, tokens: list[str], is_byte_level: bool, file: ModelFile) -> steps.Bpe:
    if spec.get("dropout"):
        raise UnsupportedError("BPE with dropout")
    prefix, suffix = _affixes(spec)
    ids, unk = spec["vocab"], spec.get("unk_token")
    merges: list[Any] = [m.split(" ") if isinstance(m, str) else m for m in spec["merges"]]
    falls_back = spec.get("byte_fallback") and not is_byte_level
    if falls_back and prefix:
        raise UnsupportedError("BPE with both byte_fallback and continuing_subword_prefix")
    model = steps.Bpe(
        to_pieces(tokens, is_byte_level=is_byte_level),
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
    """Refuses merges of fallback bytes, which `tokenizers` applies and tfpp's engines do not."""
    if not model.byte_ids:
        return
    fallback_ids = {model.unk_id if id_ == steps.NO_ID else id_ for id_ in model.byte_ids}
    if merged := fallback_ids.intersection(model.merges[0::3] + model.merges[1::3]):
        token = tokens[min(merged)]
        raise file.error(
            f"has byte_fallback and merges {token!r} with other tokens; tfpp does not support "
            f"that. Train it again on text that does not spell {token!r}."
        )


def _check_style(source: TokenizerSource, splitters: tuple[steps.Splitter, ...]) -> None:
    """Refuses a `style` option that contradicts the file's own split pattern."""
    patterns = [step.name for step in splitters if isinstance(step, steps.SplitPattern)]
    if not patterns:
        return
    style = _STYLE_OF_PATTERN.get(patterns[0], patterns[0])
    if source.options.style not in (None, style):
        raise source.vocabulary.error(f"is of style {style!r}; leave style= out.")
