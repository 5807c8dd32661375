"""Converts version 2.0 of tokenizer.json, which tokenizers 1.0 writes, to version 1.0.

Version 2.0 takes two pre-tokenizers apart. ByteLevel has become a flag on the model, a Split and
perhaps the piece normalizer PrefixSpace; Metaspace has become a piece normalizer and a Split. They
are put together again here, so that a model gets the same fast steps from either file.
"""

from __future__ import annotations

from tfpp.tokenizers.description import common_steps
from tfpp.tokenizers.formats.json_components import Json, UnsupportedError, flatten

# Each regex dialect, by the name that tfpp's pattern parser has for it.
_SYNTAXES = {"oniguruma": "tokenizers", "fancy_regex": "tiktoken"}
_SPLIT_DEFAULTS = {"behavior": "Isolated", "invert": False}
_NEVER_REMOVING = ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Prepend")


def convert_to_version_1(content: Json) -> Json:
    """Returns the content of a version 2.0 file as the readers of version 1.0 take it."""
    model = dict(content["model"])
    if model.get("type") == "WordPiece" and model["max_input_chars_per_word"] is None:
        model["max_input_chars_per_word"] = 2**31 - 1
    normalizers = [
        _convert_pattern(spec) for spec in flatten(content.get("normalizer"), "normalizers")
    ]
    splitters = [
        _convert_splitter(spec) for spec in flatten(content.get("pre_tokenizer"), "pretokenizers")
    ]
    if piece_normalizer := content.get("piece_normalizer"):
        splitters = _add_piece_normalizer(piece_normalizer, splitters, normalizers)
    if model.get("type") == "BPE" and model["byte_level"]:
        splitters = _add_byte_level(splitters)
    return {
        **content,
        "model": model,
        "normalizer": _to_sequence(normalizers, "normalizers"),
        "pre_tokenizer": _to_sequence(splitters, "pretokenizers"),
        "post_processor": _convert_post_processor(content.get("post_processor")),
    }


def _to_sequence(specs: list[Json], list_key: str) -> Json:
    return specs[0] if len(specs) == 1 else {"type": "Sequence", list_key: specs}


def _convert_pattern(spec: Json) -> Json:
    """Moves the dialect of a component's regex out of its pattern, to the key "syntax"."""
    regex = spec.get("pattern", {}).get("Regex")
    if regex is None:
        return spec
    if regex["syntax"] not in _SYNTAXES:
        raise UnsupportedError(f"the regex syntax {regex['syntax']!r}")
    return {**spec, "pattern": {"Regex": regex["pattern"]}, "syntax": _SYNTAXES[regex["syntax"]]}


def _convert_splitter(spec: Json) -> Json:
    if spec["type"] == "Split":
        return {**_SPLIT_DEFAULTS, **_convert_pattern(spec)}
    return {"individual_digits": False, **spec} if spec["type"] == "Digits" else spec


def _is_split(spec: Json, pattern: Json, behavior: str) -> bool:
    wanted = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}
    return all(spec.get(key) == value for key, value in wanted.items())


def _add_piece_normalizer(spec: Json, splitters: list[Json], normalizers: list[Json]) -> list[Json]:
    if spec["type"] == "PrefixSpace":
        return [{"type": "PrefixSpace"}, *splitters]
    if spec["type"] != "Metaspace":
        raise UnsupportedError(f"the piece normalizer {spec['type']}")
    marker, prepend, spaces = spec["replacement"], spec["prepend"], spec["whitespace_match"]
    splits = bool(splitters) and _is_split(splitters[0], {"String": marker}, "MergedWithNext")
    # Where a normalizer removes the start of a text, only tokenizers 1.0 calls the rest the first.
    kinds = {normalizer["type"] for normalizer in normalizers}.difference(_NEVER_REMOVING)
    if prepend == "first" and kinds:
        raise UnsupportedError(f"Metaspace with prepend='first' after the normalizer {min(kinds)}")
    metaspace = {"type": "Metaspace", "replacement": marker, "prepend_scheme": prepend}
    result = [{**metaspace, "split": splits}, *(splitters[1:] if splits else splitters)]
    if spaces == "only_space":
        return result
    if spaces == "any_unicode" and prepend == "always" and splits:
        return [{"type": "WhitespaceSplit"}, *result]
    raise UnsupportedError(
        f"Metaspace with whitespace_match={spaces!r}, prepend={prepend!r} and "
        f"{'a' if splits else 'no'} Split at its replacement"
    )


def _add_byte_level(splitters: list[Json]) -> list[Json]:
    gpt2 = {"Regex": common_steps.PATTERNS["gpt2"]}
    uses_regex = bool(splitters) and _is_split(splitters[-1], gpt2, "Isolated")
    others = splitters[:-1] if uses_regex else splitters
    adds_space = others == [{"type": "PrefixSpace"}]
    byte_level = {"type": "ByteLevel", "add_prefix_space": adds_space, "use_regex": uses_regex}
    return [byte_level] if adds_space else [*others, byte_level]


def _convert_post_processor(spec: Json | None) -> Json | None:
    """Moves a template's ids into a table, in which version 1.0 looks them up by name."""
    if spec is None or spec["type"] != "TemplateProcessing":
        return spec
    table: Json = {}

    def convert(piece: Json) -> Json:
        type_id = piece.get("type_id") or 0
        if "seq" in piece:
            return {"Sequence": {"id": piece["seq"], "type_id": type_id}}
        table[str(piece["ids"])] = piece
        return {"SpecialToken": {"id": str(piece["ids"]), "type_id": type_id}}

    templates = {key: [convert(piece) for piece in spec[key]] for key in ("single", "pair")}
    return {**spec, **templates, "special_tokens": table}
