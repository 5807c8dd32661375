"""Applies a folder's settings to the tokenizer.json in it.

Only those settings count that transformers 4 and 5 both honour.
"""

from __future__ import annotations

from typing import Any

from tfpp.tokenizers.formats import special_tokens, transformers_classes
from tfpp.tokenizers.sources.settings import Settings

# Each setting of the folder, with the field of BertNormalizer that it overrides.
_BERT_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def apply_settings(content: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Returns the content of a tokenizer.json as the folder's settings change it."""
    added_tokens = _merge_added_tokens(content.get("added_tokens") or [], settings)
    content = {**content, "added_tokens": added_tokens}
    class_name = transformers_classes.declared_name(settings)
    declared = transformers_classes.CLASSES.get(class_name or "")
    format = declared.format if declared else None
    normalizer, splitter = content.get("normalizer") or {}, content.get("pre_tokenizer") or {}
    if format == transformers_classes.WORDPIECE and normalizer.get("type") == "BertNormalizer":
        changes = {new: settings[old] for old, new in _BERT_NORMALIZER.items() if old in settings}
        content["normalizer"] = {**normalizer, **changes}
    if class_name == "Siglip" and normalizer:
        # transformers never reads SigLIP's tokenizer.json. Its class removes all punctuation, of
        # which that file's pattern misses these three characters.
        missed = {"type": "Replace", "pattern": {"Regex": "[/<>]"}, "content": ""}
        content["normalizer"] = {"type": "Sequence", "normalizers": [missed, normalizer]}
    is_gpt2 = format == transformers_classes.MERGES and splitter.get("type") == "ByteLevel"
    if is_gpt2 and settings.get("add_prefix_space") is not None:
        content["pre_tokenizer"] = {**splitter, "add_prefix_space": settings["add_prefix_space"]}
    return content


def extract_settings(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the file's roles, padding and truncation, as a tokenizer_config.json names them."""
    padding, truncation = content.get("padding") or {}, content.get("truncation") or {}
    settings = {
        "pad_token": padding.get("pad_token"),
        "padding_side": padding.get("direction", "").lower(),
        "truncation_side": truncation.get("direction", "").lower(),
    }
    roles = content.get("role_to_token") or {}
    return {**{key: value for key, value in settings.items() if value}, **roles}


def _merge_added_tokens(own: list[dict[str, Any]], settings: Settings) -> list[dict[str, Any]]:
    """Returns the file's added tokens and then the folder's new ones, which so get the next ids."""
    entries = {entry["content"]: entry for entry in own}
    for _, entry in special_tokens.numbered_entries(settings):
        if "added_tokens_decoder" in settings or entry["content"] not in entries:
            entries[entry["content"]] = entry
    for entry in special_tokens.special_entries(settings):
        entries.setdefault(entry["content"], entry)
    return list(entries.values())
