"""Reads a folder's settings, such as tokenizer_config.json, as transformers reads them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfpp.tokenizers.sources.model_files import ModelFile

MODEL_CONFIG = "config.json"
FILE_NAMES = (MODEL_CONFIG, "special_tokens_map.json", "tokenizer_config.json", "added_tokens.json")
TEMPLATE = "chat_template.jinja"
TEMPLATES_FOLDER = "additional_chat_templates"

Settings = Mapping[str, Any]


def merge_settings(files: Iterable[ModelFile]) -> dict[str, Any]:
    """Returns the entries of a folder's settings files as one dict.

    Where two files disagree, the one that transformers prefers wins. The content of
    added_tokens.json goes under the key "added_tokens".
    """
    content = {file.name: file.json() for file in files}
    model, token_map, config, added = (content.get(name, {}) for name in FILE_NAMES)
    if "added_tokens_decoder" in config:
        # This entry has superseded special_tokens_map.json and added_tokens.json.
        roles = {key: token for key, token in token_map.items() if key.endswith("_token")}
        return {**read_model_config(model), **roles, **config}
    lists = ("additional_special_tokens", "extra_special_tokens")
    joined = {
        key: config[key] + token_map[key]
        for key in lists
        if isinstance(config.get(key), list) and isinstance(token_map.get(key), list)
    }
    result = {**read_model_config(model), **config, **token_map, **joined}
    return {**result, "added_tokens": added} if added else result


def read_model_config(config: Settings) -> dict[str, Any]:
    """Returns the few entries of a model's config.json that matter to its tokenizer."""
    keys = ("model_type", "tokenizer_class", "decoder_start_token_id")
    return {key: config[key] for key in keys if config.get(key) is not None}


def token_text(token: Any) -> Any:
    """Returns the text of a token, which the files write as a string or as a dict with flags."""
    return token.get("content") if isinstance(token, dict) else token


def named_tokens(settings: Settings) -> dict[str, Any]:
    """Returns the tokens that have a name, such as `eos_token` or a model's own `image_token`."""
    extra = settings.get("extra_special_tokens")
    entries = {**settings, **(extra if isinstance(extra, dict) else {})}
    return {
        key: token
        for key, token in entries.items()
        if key.endswith("_token") and isinstance(token_text(token), str) and token_text(token)
    }


def listed_tokens(settings: Settings) -> list[Any]:
    """Returns the special tokens that have no name."""
    lists = (settings.get(key) for key in ("additional_special_tokens", "extra_special_tokens"))
    return [token for tokens in lists if isinstance(tokens, list) for token in tokens]


def chat_templates(settings: Settings, files: Iterable[tuple[str, ModelFile]]) -> dict[str, str]:
    """Returns the templates by name. If there are any files, those in the settings are ignored."""
    # transformers reads the files in text mode, which changes their line ends.
    if texts := {name: file.text().replace("\r\n", "\n") for name, file in files}:
        return texts
    entry = settings.get("chat_template") or {}
    if isinstance(entry, list):
        return {item["name"]: item["template"] for item in entry}
    return {"default": entry} if isinstance(entry, str) else dict(entry)
