"""The normalizers, pre-tokenizers, post-processors and decoders of a tokenizer.json."""

from __future__ import annotations

import base64
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from tfpp.tokenizers import components, decoders, special_tokens, steps, unicode
from tfpp.tokenizers.description import Layout, Slot
from tfpp.tokenizers.source import Options

Json = dict[str, Any]

# A class of plain or escaped punctuation with no ranges, such as SigLIP's.
_PUNCTUATION_CLASS = re.compile(r"\[(?!\^)(?:\\[^\w\s]|[^\w\s\\\[\]-]|_)+\]")


class UnsupportedError(Exception):
    """Names a component that tfpp does not know."""


def _flatten(spec: Json | None, list_key: str) -> Iterator[Json]:
    if spec is not None and spec["type"] == "Sequence":
        for item in spec[list_key]:
            yield from _flatten(item, list_key)
    elif spec is not None:
        yield spec


def normalizers(spec: Json | None, options: Options) -> tuple[steps.Normalizer, ...]:
    specs = list(_flatten(spec, "normalizers"))
    overrides = {"lowercase": options.lower_case, "strip_accents": options.strip_accents}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    is_bert = [item["type"] for item in specs] == ["BertNormalizer"]
    if overrides and not is_bert:
        raise UnsupportedError("a normalizer other than BERT's with lower_case or strip_accents")
    return tuple(step for item in specs for step in _normalizer({**item, **overrides}))


def _normalizer(spec: Json) -> tuple[steps.Normalizer, ...]:
    kind = spec["type"]
    if kind == "BertNormalizer":
        return components.bert_normalizers(
            spec["lowercase"],
            spec["strip_accents"],
            spec["clean_text"],
            spec["handle_chinese_chars"],
        )
    if kind in ("NFC", "NFD", "NFKC", "NFKD"):
        return (components.normal_form(kind),)
    if kind == "Lowercase":
        return (components.lowercase(),)
    if kind == "StripAccents":
        return (steps.MapChars(removed=unicode.table("marks")),)
    if kind == "Strip":
        sides = bool(spec["strip_left"]), bool(spec["strip_right"])
        return (steps.Strip(unicode.table("whitespace"), *sides),)
    if kind == "Prepend":
        return (steps.Prepend(str(spec["prepend"])),)
    if kind == "Replace":
        return (_replace(spec["pattern"], str(spec["content"])),)
    if kind == "Precompiled":
        names = [field.name for field in dataclasses.fields(steps.GraphemeCharsmap)][1:]
        charsmap = base64.b64decode(spec["precompiled_charsmap"] or "")
        return (steps.GraphemeCharsmap(charsmap, *(unicode.table(f"grapheme_{n}") for n in names)),)
    raise UnsupportedError(f"the normalizer {kind}")


def _replace(pattern: Json, new: str) -> steps.Normalizer:
    if pattern.get("String"):
        return steps.ReplaceText(str(pattern["String"]), new)
    regex = pattern.get("Regex", "")
    if regex == r"\s+":
        return components.collapse_whitespace(new)
    if regex == " {2,}":
        return steps.ReplaceRuns((32, 32), 2, new)
    if _PUNCTUATION_CLASS.fullmatch(regex) and "&&" not in regex:
        return components.map_chars(dict.fromkeys(re.sub(r"\\(.)", r"\1", regex[1:-1]), new))
    raise UnsupportedError(f"the Replace pattern {regex!r}")


def splitters(spec: Json | None) -> tuple[tuple[steps.Splitter, ...], bool]:
    """Returns the splitters, and whether the model then sees bytes."""
    specs = list(_flatten(spec, "pretokenizers"))
    kinds = [item["type"] for item in specs]
    if "ByteLevel" in kinds[:-1]:
        raise UnsupportedError(f"the pre-tokenizer {kinds[-1]} after ByteLevel")
    return tuple(step for item in specs for step in _splitter(item)), "ByteLevel" in kinds


def _splitter(spec: Json) -> Iterator[steps.Splitter]:
    kind = spec["type"]
    if kind == "BertPreTokenizer":
        yield components.bert_splitter()
    elif kind == "WhitespaceSplit":
        yield steps.SplitChars(removed=unicode.table("whitespace"))
    elif kind == "Digits":
        keep_runs = not spec["individual_digits"]
        yield steps.SplitChars(isolated=unicode.table("digits"), keep_runs=keep_runs)
    elif kind == "Metaspace":
        marker = str(spec["replacement"])
        if len(marker) != 1:
            raise UnsupportedError(f"Metaspace with the replacement {marker!r}")
        yield steps.Metaspace(marker, _prepends(spec), spec.get("split", True))
    elif kind == "ByteLevel":
        if spec["add_prefix_space"]:
            yield steps.PrefixSpace()
        if spec.get("use_regex", True):
            yield components.split_pattern("gpt2")
    elif kind == "Split":
        yield _split(spec)
    else:
        raise UnsupportedError(f"the pre-tokenizer {kind}")


def _prepends(spec: Json) -> str:
    return spec.get("prepend_scheme", "always") if spec.get("add_prefix_space", True) else "never"


def _split(spec: Json) -> steps.SplitPattern:
    (pattern,) = spec["pattern"].values()
    # The oracle's regex engine reads cl100k's possessive quantifiers and "$" in another way.
    names = {regex: name for name, regex in components.PATTERNS.items() if name != "cl100k"}
    if "Regex" not in spec["pattern"] or pattern not in names:
        raise UnsupportedError(f"the split pattern {pattern!r}")
    name, behavior = names[pattern], (spec["behavior"], spec["invert"])
    # A pattern that matches every character splits alike in each of these ways.
    covering = [] if name.startswith("clip") else [("Isolated", False), ("Isolated", True)]
    if behavior not in [("Removed", True), *covering]:
        raise UnsupportedError(f"Split with behavior {behavior[0]} and invert={behavior[1]}")
    return components.split_pattern(name)


def post_processor(spec: Json | None) -> dict[str, Any]:
    """Returns the Description fields that the post-processor decides."""
    fields: dict[str, Any] = {}
    for item in _flatten(spec, "processors"):
        kind = item["type"]
        if kind != "ByteLevel" and "layout" in fields:
            raise UnsupportedError("two post-processors that add tokens")
        if kind == "TemplateProcessing":
            slots = (_template(item[key], item["special_tokens"]) for key in ("single", "pair"))
            fields["layout"] = Layout(*slots)
        elif kind == "BertProcessing":
            fields["layout"] = special_tokens.bert_layout(item["cls"][1], item["sep"][1])
        elif kind == "RobertaProcessing":
            fields["layout"] = special_tokens.roberta_layout(item["cls"][1], item["sep"][1])
        elif kind != "ByteLevel":
            raise UnsupportedError(f"the post-processor {kind}")
        if item.get("trim_offsets"):
            fields.update(trim_offsets=True, trim_keeps_first_space=bool(item["add_prefix_space"]))
    return fields


def _template(entries: list[Json], special: Json) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    for entry in entries:
        ((kind, item),) = entry.items()
        if kind == "Sequence":
            slots.append(Slot({"A": "first", "B": "second"}[item["id"]], item["type_id"]))
        else:
            slots += [Slot(int(id_), item["type_id"]) for id_ in special[item["id"]]["ids"]]
    return tuple(slots)


def decoder(spec: Json | None, end_of_word: str | None) -> decoders.Decoder:
    specs = list(_flatten(spec, "decoders"))
    kinds = [item["type"] for item in specs]
    if not specs:
        return decoders.SpaceDecoder()
    first = specs[0]
    if kinds == ["WordPiece"]:
        return decoders.WordPieceDecoder(first["prefix"], first["cleanup"])
    if kinds == ["ByteLevel"]:
        return decoders.ByteLevelDecoder(end_of_word or "")
    if kinds == ["Metaspace"]:
        return decoders.MetaspaceDecoder(first["replacement"], _prepends(first) != "never")
    if kinds == ["BPEDecoder"]:
        return decoders.SuffixDecoder(first["suffix"])
    if kinds[:3] == ["Replace", "ByteFallback", "Fuse"] and kinds[3:] in ([], ["Strip"]):
        strip: Json = specs[3] if kinds[3:] else {"content": " ", "start": 0, "stop": 0}
        marker = first["pattern"].get("String")
        if marker and first["content"] == strip["content"] == " " and not strip["stop"]:
            return decoders.ByteFallbackDecoder(marker, strip["start"])
    raise UnsupportedError(f"the decoder {' + '.join(kinds)}")
