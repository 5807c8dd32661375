"""Finds the source of a chat template: among a model's files, or in a file that the user names."""

from __future__ import annotations

import json
import os

import tensorflow as tf

from tfpp.tokenizers.sources.model_files import ModelFile, local_path, read_file
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

_PROCESSOR_FILE = "chat_template.json"


def find_templates(
    model: str, tokenizer: Tokenizer, name: str | None, *, has_images: bool, has_tools: bool
) -> tuple[str, str]:
    """Returns the source for the chats that have no tools of their own, and that for the others.

    Args:
        model: The model's folder or hub name.
        tokenizer: The model's tokenizer, which holds its named templates.
        name: The user's choice, a name or a file.
        has_images: Whether the chats have images. A processor prefers its own template, so then
            that comes before the tokenizer's.
        has_tools: Whether the op gives tools to every chat.
    """
    if name is not None:
        source = _read_named(tokenizer, name)
        return source, source
    asks_processor = has_images or not tokenizer.chat_templates
    if asks_processor and (of_processor := _read_processor_template(model)):
        return of_processor, of_processor
    # As in transformers, a model's "tool_use" template is for the chats that have tools.
    for_tools = tokenizer.chat_templates.get("tool_use")
    if for_tools and has_tools:
        return for_tools, for_tools
    if "default" not in tokenizer.chat_templates:
        raise ConfigError(
            f"there is no default chat template: {_describe_templates(tokenizer)}. Pass "
            "template=, a name or a file."
        )
    default = tokenizer.chat_templates["default"]
    return default, for_tools or default


def _read_named(tokenizer: Tokenizer, name: str) -> str:
    if name in tokenizer.chat_templates:
        return tokenizer.chat_templates[name]
    try:
        file = read_file(local_path(name), may_be_anything=True)
    except ConfigError as error:
        raise ConfigError(
            f"template={name!r} is not a name, since {_describe_templates(tokenizer)}. Nor is it a "
            f"file: {error}"
        ) from None
    return _read_source(file)


def _read_processor_template(model: str) -> str | None:
    # A download must name some file. If there is no template, it names one that is cached already.
    wanted = (_PROCESSOR_FILE, "tokenizer_config.json", "config.json", "tokenizer.json")
    folder = local_path(model, lambda names, _: [name for name in wanted if name in names][:1])
    path = os.path.join(folder, _PROCESSOR_FILE)
    return _read_source(read_file(path)) if tf.io.gfile.exists(path) else None


def _read_source(file: ModelFile) -> str:
    if not file.name.endswith(".json"):
        return file.text()
    source = file.json().get("chat_template")
    if not isinstance(source, str):
        raise file.error(f"must have one text as its chat_template, not {json.dumps(source)[:40]}.")
    return source


def _describe_templates(tokenizer: Tokenizer) -> str:
    names = sorted(tokenizer.chat_templates)
    return f"{tokenizer.source.name} has " + (f"the templates {names}" if names else "none")
