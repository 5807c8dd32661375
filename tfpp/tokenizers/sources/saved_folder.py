"""The folder that `Tokenizer.save` writes: the original files, and an index with the options.

The index names its files, so whatever else lies in the folder has no effect.
"""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.tokenizers.sources import hub
from tfpp.tokenizers.sources.model_files import ModelFile, local_path, read_file
from tfpp.tokenizers.sources.settings import (
    MODEL_CONFIG,
    TEMPLATE,
    TEMPLATES_FOLDER,
    read_model_config,
)
from tfpp_registry import ConfigError

INDEX = "tfpp_tokenizer.json"
_VERSION = 2  # Version 1 had `model_type` in place of `model`, and no `templates`.
_MERGES = "merges.txt"


class SavedFiles(NamedTuple):
    """What a saved folder holds. The fields mean what they do in `TokenizerSource`."""

    vocabulary: ModelFile
    merges: ModelFile | None
    settings_files: tuple[ModelFile, ...]
    templates: tuple[tuple[str, ModelFile], ...]
    options: dict[str, Any]


def write(content: SavedFiles, folder: str) -> None:
    """Writes the files and then the index, each of them atomically."""
    if folder.startswith(hub.PREFIX):
        raise ConfigError(f"{folder} is on the hub. Save to a folder, then upload that.")
    settings = {file.name: file for file in content.settings_files}
    # The folder may be a checkpoint's, with a config.json of its own, so that goes into the index.
    config = settings.pop(MODEL_CONFIG, None)
    files = {**settings, _MERGES: content.merges} if content.merges else dict(settings)
    files.update({_template_path(name): file for name, file in content.templates})
    # The end of the name tells the format, so it must stay.
    name = content.vocabulary.name
    if name in (*files, INDEX, MODEL_CONFIG):
        name = f"vocabulary_{name}"
    files[name] = content.vocabulary
    index = {
        "version": _VERSION,
        "vocabulary": name,
        "merges": _MERGES if content.merges else None,
        "settings": list(settings),
        "templates": [name for name, _ in content.templates],
        "model": read_model_config(config.json()) if config else {},
        "options": content.options,
    }
    files[INDEX] = ModelFile(INDEX, json.dumps(index, indent=2).encode() + b"\n")
    try:
        for name, file in files.items():
            _write_atomically(os.path.join(os.path.expanduser(folder), name), file.data)
    except tf.errors.OpError as error:
        raise ConfigError(f"{folder} cannot be written: {error.message}") from None


def _write_atomically(path: str, data: bytes) -> None:
    """Leaves no half-written file, and does not write through a link into the hub's cache."""
    tf.io.gfile.makedirs(os.path.dirname(path))
    partial = f"{path}.{os.getpid()}.partial"
    with tf.io.gfile.GFile(partial, "wb") as stream:
        stream.write(data)
    tf.io.gfile.rename(partial, path, overwrite=True)


def _template_path(name: str) -> str:
    return TEMPLATE if name == "default" else f"{TEMPLATES_FOLDER}/{name}.jinja"


def read(index: ModelFile, name: str) -> SavedFiles:
    """Reads the files that an index names, in any released version of the format.

    Args:
        index: The folder's tfpp_tokenizer.json.
        name: The folder as the user named it, which may be on the hub.
    """
    entries = index.json()
    if entries.get("version") not in (1, _VERSION):
        raise index.error(
            f"has version {entries.get('version')!r}, and this tfpp reads up to {_VERSION}. "
            "Upgrade tfpp."
        )
    vocabulary, merges = entries.get("vocabulary", ""), entries.get("merges")
    settings, options = entries.get("settings"), entries.get("options")
    templates = entries.get("templates", [])
    model = entries.get("model", read_model_config(entries))
    if not (
        isinstance(settings, list)
        and isinstance(templates, list)
        and isinstance(model, dict)
        and isinstance(options, dict)
        and "merges" not in options
    ):
        raise index.error("is damaged: it needs a list of settings and a dict of options.")
    files = [vocabulary, *settings, *([] if merges is None else [merges])]
    for file in files + templates:
        if not isinstance(file, str) or not file or file != os.path.basename(file):
            raise index.error(f"is damaged: {file!r} is not the name of a file in its folder.")
    folder = local_path(name, lambda *_: [INDEX, *files, *map(_template_path, templates)])

    def read_member(file: str, **options: bool) -> ModelFile:
        return read_file(os.path.join(folder, file), **options)

    config = [ModelFile(MODEL_CONFIG, json.dumps(model).encode())] if model else []
    return SavedFiles(
        read_member(vocabulary),
        None if merges is None else read_member(merges),
        (*config, *map(read_member, settings)),
        tuple((key, read_member(_template_path(key), may_be_anything=True)) for key in templates),
        options,
    )
