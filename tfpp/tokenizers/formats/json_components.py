"""Reads the normalizers, post-processors and decoders of a tokenizer.json.

A *spec* is the JSON object of one such component. Its "type" is Hugging Face's name for it.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from tfpp.tokenizers.description import common_steps, decoders, steps, unicode
from tfpp.tokenizers.description.description import InputLayout, Slot
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.patterns.compiler import compile_tree
from tfpp.tokenizers.patterns.parser import parse
from tfpp.tokenizers.patterns.tree import PatternError
from tfpp.tokenizers.sources.options import Options

Json = dict[str, Any]

# A class of plain or escaped punctuation with no ranges, such as SigLIP's.
_PUNCTUATION_CLASS = re.compile(r"\[(?!\^)(?:\\[^\w\s]|[^\w\s\\\[\]-]|_)+\]")
_NMT_REMOVED = (0x01, 0x08, 0x0B, 0x0B, 0x0E, 0x1F, 0x7F, 0x7F, 0x8F, 0x8F, 0x9F, 0x9F)
_NMT_SPACES = "\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd"


class UnsupportedError(Exception):
    """A component that tfpp does not know. The message names it, as a noun phrase."""


def flatten(spec: Json | None, list_key: str) -> Iterator[Json]:
    """Yields a component, or the members of a Sequence, which lists them under `list_key`."""
    if spec is not None and spec["type"] == "Sequence":
        for item in spec[list_key]:
            yield from flatten(item, list_key)
    elif spec is not None:
        yield spec


def regex_syntax(spec: Json) -> str:
    """Returns the dialect of a component's regex. Only version 2.0 of the format has a choice."""
    return spec.get("syntax", "tokenizers")


@contextlib.contextmanager
def report_bad_pattern(kind: str, spec: Json) -> Iterator[None]:
    """Turns a PatternError into an UnsupportedError that quotes the component's pattern."""
    try:
        yield
    except PatternError as error:
        quoted = "".join(f" pattern {text!r:.200}" for text in spec.get("pattern", {}).values())
        raise UnsupportedError(f"the {kind}{quoted} with {error}") from None


def read_normalizers(spec: Json | None, options: Options) -> tuple[steps.Normalizer, ...]:
    """Returns the steps of a normalizer, with the user's `lower_case` and `strip_accents`."""
    specs = list(flatten(spec, "normalizers"))
    overrides = {"lowercase": options.lower_case, "strip_accents": options.strip_accents}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    is_bert = [item["type"] for item in specs] == ["BertNormalizer"]
    if overrides and not is_bert:
        raise UnsupportedError("a normalizer other than BERT's with lower_case or strip_accents")
    return tuple(step for item in specs for step in _read_normalizer({**item, **overrides}))


def _read_normalizer(spec: Json) -> tuple[steps.Normalizer, ...]:
    kind = spec["type"]
    if kind == "BertNormalizer":
        return common_steps.bert_normalizers(
            spec["lowercase"],
            spec["strip_accents"],
            spec["clean_text"],
            spec["handle_chinese_chars"],
        )
    if kind in ("NFC", "NFD", "NFKC", "NFKD"):
        return (common_steps.normal_form(kind),)
    if kind == "Lowercase":
        return (common_steps.lowercase(),)
    if kind == "StripAccents":
        return (steps.MapChars(removed=unicode.table("marks")),)
    if kind == "Strip":
        sides = bool(spec["strip_left"]), bool(spec["strip_right"])
        return (steps.Strip(unicode.table("whitespace"), *sides),)
    if kind == "Prepend":
        return (steps.Prepend(str(spec["prepend"])),)
    if kind == "Replace":
        with report_bad_pattern(kind, spec):
            return (_read_replace(spec["pattern"], str(spec["content"]), regex_syntax(spec)),)
    if kind == "Nmt":
        return (common_steps.map_chars(dict.fromkeys(_NMT_SPACES, " "), _NMT_REMOVED),)
    if kind == "Precompiled":
        names = [field.name for field in dataclasses.fields(steps.GraphemeCharsmap)][1:]
        charsmap = base64.b64decode(spec["precompiled_charsmap"] or "")
        classes = [unicode.table(f"grapheme_{name}") for name in names]
        return (steps.GraphemeCharsmap(charsmap, *classes),)
    raise UnsupportedError(f"the normalizer {kind}")


def _read_replace(pattern: Json, new: str, syntax: str) -> steps.Normalizer:
    """Uses a simpler step than a regex where it can, since both engines run those."""
    if pattern.get("String"):
        return steps.ReplaceText(str(pattern["String"]), new)
    regex = pattern.get("Regex", "")
    if regex == r"\s+":
        return common_steps.collapse_whitespace(new)
    if regex == " {2,}":
        return steps.ReplaceRuns((32, 32), 2, new)
    if _PUNCTUATION_CLASS.fullmatch(regex) and not re.search("&&|~~", regex) and len(new) <= 1:
        return common_steps.map_chars(dict.fromkeys(re.sub(r"\\(.)", r"\1", regex[1:-1]), new))
    return steps.ReplaceRegex(compile_tree(parse(regex, syntax)), new)


def prepend_scheme(spec: Json) -> str:
    """Returns a Metaspace's "always", "first" or "never". Older files have `add_prefix_space`."""
    return spec.get("prepend_scheme", "always") if spec.get("add_prefix_space", True) else "never"


def read_post_processor(spec: Json | None) -> dict[str, Any]:
    """Returns the Description fields that the post-processor decides."""
    fields: dict[str, Any] = {}
    for item in flatten(spec, "processors"):
        kind = item["type"]
        if kind != "ByteLevel" and "layout" in fields:
            raise UnsupportedError("two post-processors that add tokens")
        if kind == "TemplateProcessing":
            slots = (
                _read_template(item[key], item["special_tokens"]) for key in ("single", "pair")
            )
            fields["layout"] = InputLayout(*slots)
        elif kind == "BertProcessing":
            fields["layout"] = special_tokens.bert_layout(item["cls"][1], item["sep"][1])
        elif kind == "RobertaProcessing":
            fields["layout"] = special_tokens.roberta_layout(item["cls"][1], item["sep"][1])
        elif kind != "ByteLevel":
            raise UnsupportedError(f"the post-processor {kind}")
        if item.get("trim_offsets"):
            fields.update(trim_offsets=True, trim_keeps_first_space=bool(item["add_prefix_space"]))
    return fields


def _read_template(entries: list[Json], special: Json) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    for entry in entries:
        ((kind, item),) = entry.items()
        if kind == "Sequence":
            slots.append(Slot({"A": "first", "B": "second"}[item["id"]], item["type_id"]))
        else:
            slots += [Slot(int(id_), item["type_id"]) for id_ in special[item["id"]]["ids"]]
    return tuple(slots)


def read_decoder(spec: Json | None, end_of_word: str | None) -> decoders.Decoder:
    """Returns the decoder. `end_of_word` is the model's suffix for a word's last piece, if any."""
    specs = list(flatten(spec, "decoders"))
    kinds = [item["type"] for item in specs]
    if not specs:
        return decoders.SpaceDecoder()
    first = specs[0]
    if kinds == ["WordPiece"]:
        return decoders.WordPieceDecoder(first["prefix"], first["cleanup"])
    if kinds == ["ByteLevel"]:
        return decoders.ByteLevelDecoder(end_of_word or "")
    if kinds == ["Metaspace"]:
        return decoders.MetaspaceDecoder(first["replacement"], prepend_scheme(first) != "never")
    if kinds == ["BPEDecoder"]:
        return decoders.SuffixDecoder(first["suffix"])
    if kinds[:3] == ["Replace", "ByteFallback", "Fuse"] and kinds[3:] in ([], ["Strip"]):
        strip: Json = specs[3] if kinds[3:] else {"content": " ", "start": 0, "stop": 0}
        marker = first["pattern"].get("String")
        if marker and first["content"] == strip["content"] == " " and not strip["stop"]:
            return decoders.ByteFallbackDecoder(marker, strip["start"])
    return _read_chain(specs) or decoders.UnknownDecoder(" + ".join(kinds))


def _read_chain(specs: list[Json]) -> decoders.ChainDecoder | None:
    """Returns a sequence of decoders as edits, or None if it cannot be written as such."""
    token_edits: list[decoders.Edit] = []
    text_edits: list[decoders.Edit] = []
    has_bytes = is_fused = False
    for spec in specs:
        kind, edit = spec["type"], _read_edit(spec)
        if kind == "Fuse":
            is_fused = True
        elif kind == "ByteFallback" and not (has_bytes or is_fused):
            has_bytes = True
        elif edit is None or (is_fused and isinstance(edit, decoders.StripEdit) and edit.trailing):
            return None
        elif is_fused:
            text_edits.append(edit)
        elif not has_bytes:
            token_edits.append(edit)
        elif isinstance(edit, decoders.ReplaceEdit) and edit[:2] == (steps.MARKER, " "):
            # Bytes can spell the marker too, and they are joined only in the text.
            token_edits.append(edit)
            text_edits.append(edit._replace(in_first=edit.new))
        else:
            return None
    return decoders.ChainDecoder(tuple(token_edits), has_bytes, tuple(text_edits))


def _read_edit(spec: Json) -> decoders.Edit | None:
    if spec["type"] == "Replace" and spec["pattern"].get("String"):
        return decoders.ReplaceEdit(spec["pattern"]["String"], spec["content"], spec["content"])
    if spec["type"] == "Metaspace":
        in_first = " " if prepend_scheme(spec) == "never" else ""
        return decoders.ReplaceEdit(spec["replacement"], " ", in_first)
    if spec["type"] == "Strip":
        return decoders.StripEdit(spec["content"], int(spec["start"]), int(spec["stop"]))
    return None
