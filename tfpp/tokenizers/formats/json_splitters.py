"""Reads the pre-tokenizers of a tokenizer.json, which tfpp calls splitters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfpp.tokenizers.description import common_steps, steps, unicode
from tfpp.tokenizers.formats.json_components import (
    Json,
    UnsupportedError,
    flatten,
    prepend_scheme,
    regex_syntax,
    report_bad_pattern,
)
from tfpp.tokenizers.patterns import building, char_sets
from tfpp.tokenizers.patterns.parser import parse
from tfpp.tokenizers.patterns.tree import Chars, Node, Repeat, Series


def read_splitters(
    spec: Json | None, normalizers: Sequence[steps.Normalizer], *, model_takes_bytes: bool
) -> tuple[tuple[steps.Splitter, ...], bool]:
    """Returns the splitters, and whether the model then gets bytes rather than characters.

    Hugging Face's ByteLevel spells each byte as a character. It is faster to keep the bytes, which
    is possible if the model can take them and the later steps only cut the text.
    """
    specs = list(flatten(spec, "pretokenizers"))
    if specs and _has_no_effect(specs[0], normalizers):
        del specs[0]
    kinds = [item["type"] for item in specs]
    first_on_bytes = kinds.index("ByteLevel") + 1 if "ByteLevel" in kinds else len(kinds)
    rewrites_later = {"ByteLevel", "Metaspace"}.intersection(kinds[first_on_bytes:])
    keeps_bytes = "ByteLevel" in kinds and model_takes_bytes and not rewrites_later
    result: list[steps.Splitter] = []
    for index, item in enumerate(specs):
        is_first_only = item["type"] == "Metaspace" and prepend_scheme(item) == "first"
        # These two insert characters, after which it is unclear where the text starts.
        if is_first_only and (before := {"ByteLevel", "Metaspace"}.intersection(kinds[:index])):
            raise UnsupportedError(f"Metaspace with prepend_scheme='first' after {min(before)}")
        result += _read_splitter(item, on_bytes=keeps_bytes and index >= first_on_bytes)
        if item["type"] == "ByteLevel" and not keeps_bytes:
            result.append(steps.SpellBytes())
    return tuple(result), keeps_bytes


def _has_no_effect(spec: Json, normalizers: Sequence[steps.Normalizer]) -> bool:
    """Recognises Gemma's split at spaces, which comes after its normalizer has replaced them."""
    return (
        list(normalizers[-1:]) == [steps.ReplaceText(" ", steps.MARKER)]
        and spec["type"] == "Split"
        and spec["pattern"] == {"String": " "}
        and not spec["invert"]
    )


def _read_splitter(spec: Json, *, on_bytes: bool) -> Iterator[steps.Splitter]:
    kind = spec["type"]
    if kind == "Metaspace":
        marker = str(spec["replacement"])
        if len(marker) != 1:
            raise UnsupportedError(f"Metaspace with the replacement {marker!r}")
        yield steps.Metaspace(marker, prepend_scheme(spec), spec.get("split", True))
    elif kind == "PrefixSpace":
        yield steps.PrefixSpace()
    elif kind == "ByteLevel":
        if spec["add_prefix_space"]:
            yield steps.PrefixSpace()
        if spec.get("use_regex", True):
            yield common_steps.split_pattern("gpt2")
    elif kind == "BertPreTokenizer" and not on_bytes:
        yield common_steps.bert_splitter()
    elif kind == "Whitespace" and not on_bytes:
        word = char_sets.to_ranges(_word_chars())
        yield steps.SplitChars(unicode.table("whitespace"), word, keep_runs=True)
    elif kind == "Split":
        with report_bad_pattern("Split", spec):
            yield _read_split(spec, on_bytes)
    else:
        with report_bad_pattern(kind, spec):
            for tree, behavior in _to_patterns(spec):
                yield building.tree_splitter(tree, behavior, on_bytes=on_bytes)


def _read_split(spec: Json, on_bytes: bool) -> steps.Splitter:
    behavior, invert = str(spec["behavior"]), bool(spec["invert"])
    if "String" in spec["pattern"]:
        tree = _literal(spec["pattern"]["String"])
    elif on_bytes:
        tree = parse(spec["pattern"]["Regex"], regex_syntax(spec))
    else:
        return building.splitter(spec["pattern"]["Regex"], regex_syntax(spec), behavior, invert)
    return building.tree_splitter(tree, behavior, invert, on_bytes=on_bytes)


def _to_patterns(spec: Json) -> list[tuple[Node, str]]:
    """Returns a pre-tokenizer as the Splits that do the same, each a pattern and a behavior."""
    kind, spaces = spec["type"], (_one_of("whitespace"), "Removed")
    if kind == "WhitespaceSplit":
        return [spaces]
    if kind == "Whitespace":
        return [spaces, (Chars(_word_chars()), "Contiguous")]
    if kind == "BertPreTokenizer":
        return [spaces, (_one_of("bert_punctuation"), "Isolated")]
    if kind == "Punctuation":
        return [(_one_of("bert_punctuation"), str(spec.get("behavior", "Isolated")))]
    if kind == "Digits":
        return [(_one_of("digits"), "Isolated" if spec["individual_digits"] else "Contiguous")]
    if kind == "CharDelimiterSplit":
        return [(_literal(spec["delimiter"]), "Removed")]
    if kind == "FixedLength" and spec.get("length", 5) > 0:
        return [(Repeat(Chars(char_sets.complement(())), 1, spec.get("length", 5)), "Isolated")]
    raise UnsupportedError(f"the pre-tokenizer {kind}")


def _literal(text: str) -> Node:
    chars = tuple(Chars(char_sets.only(ord(char))) for char in text)
    return chars[0] if len(chars) == 1 else Series(chars)


def _one_of(table: str) -> Chars:
    return Chars(char_sets.from_ranges(unicode.table(table)))


def _word_chars() -> char_sets.CharSet:
    return char_sets.named("Whitespace", "word") or ()
