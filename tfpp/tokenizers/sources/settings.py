"""The files beside a vocabulary, read as transformers reads them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfpp.tokenizers.sources.model_files import ModelFile

MODEL_CONFIG = "config.json"
NAMES = (MODEL_CONFIG, "special_tokens_map.json", "tokenizer_config.json", "added_tokens.json")
TEMPLATE = "chat_template.jinja"
TEMPLATES_FOLDER = "additional_chat_templates"

Settings = Mapping[str, Any]


def merged(files: Iterable[ModelFile]) -> dict[str, Any]:
    """Returns tokenizer_config.json's entries, with those of its older siblings and the model's.

    `added_tokens` holds added_tokens.json.
    """
    content = {file.name: file.json() for file in files}
    model, older, config, added = (content.get(name, {}) for name in NAMES)
    if "added_tokens_decoder" in config:
        # It has taken the place of both older files.
        roles = {key: token for key, token in older.items() if key.endswith("_token")}
        return {**of_model(model), **roles, **config}
    lists = ("additional_special_tokens", "extra_special_tokens")
    joined = {
        key: config[key] + older[key]
        for key in lists
        if isinstance(config.get(key), list) and isinstance(older.get(key), list)
    }
    result = {**of_model(model), **config, **older, **joined}
    return {**result, "added_tokens": added} if added else result


def of_model(config: Settings) -> dict[str, Any]:
    """Returns the little that a tokenizer takes from the model's config.json."""
    keys = ("model_type", "tokenizer_class", "decoder_start_token_id")
    return {key: config[key] for key in keys if config.get(key) is not None}


def text_of(token: Any) -> Any:
    """A token is written as its text, or as a dict with flags."""
    return token.get("content") if isinstance(token, dict) else token


def named_tokens(settings: Settings) -> dict[str, Any]:
    """Returns the tokens that have a name, such as `eos_token` or a model's own `image_token`."""
    extra = settings.get("extra_special_tokens")
    entries = {**settings, **(extra if isinstance(extra, dict) else {})}
    return {
        key: token
        for key, token in entries.items()
        if key.endswith("_token") and isinstance(text_of(token), str) and text_of(token)
    }


def listed_tokens(settings: Settings) -> list[Any]:
    """Returns the special tokens that have no name."""
    lists = (settings.get(key) for key in ("additional_special_tokens", "extra_special_tokens"))
    return [token for tokens in lists if isinstance(tokens, list) for token in tokens]


def chat_templates(settings: Settings, files: Iterable[tuple[str, ModelFile]]) -> dict[str, str]:
    """Returns the templates by name. Files take the place of all those in the config."""
    # transformers reads them in text mode.
    if texts := {name: file.text().replace("\r\n", "\n") for name, file in files}:
        return texts
    entry = settings.get("chat_template") or {}
    if isinstance(entry, list):
        return {item["name"]: item["template"] for item in entry}
    return {"default": entry} if isinstance(entry, str) else dict(entry)
