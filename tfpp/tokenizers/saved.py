"""The folder that `Tokenizer.save` writes: the original files, and an index with the options.

The index names its files, so whatever else lies in the folder has no effect.
"""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.tokenizers.files import HUB_PREFIX, File, local_path, read_file
from tfpp_registry import ConfigError

INDEX = "tfpp_tokenizer.json"
_VERSION = 1
_MERGES = "merges.txt"
# The folder may be a checkpoint's, with a config.json of its own. The one setting that a tokenizer
# takes from that file goes into the index instead.
_MODEL_CONFIG = "config.json"


class Content(NamedTuple):
    vocabulary: File
    merges: File | None
    settings_files: tuple[File, ...]
    options: dict[str, Any]


def write(content: Content, folder: str) -> None:
    if folder.startswith(HUB_PREFIX):
        raise ConfigError(f"{folder} is on the hub. Save to a folder, then upload that.")
    settings = {file.name: file for file in content.settings_files}
    config = settings.pop(_MODEL_CONFIG, None)
    files = {**settings, _MERGES: content.merges} if content.merges else dict(settings)
    # The end of the name tells the format, so it must stay.
    name = content.vocabulary.name
    if name in (*files, INDEX, _MODEL_CONFIG):
        name = f"vocabulary_{name}"
    files[name] = content.vocabulary
    index = {
        "version": _VERSION,
        "vocabulary": name,
        "merges": _MERGES if content.merges else None,
        "settings": list(settings),
        "model_type": config.json().get("model_type") if config else None,
        "options": content.options,
    }
    files[INDEX] = File(INDEX, json.dumps(index, indent=2).encode() + b"\n")
    try:
        tf.io.gfile.makedirs(os.path.expanduser(folder))
        for name, file in files.items():
            _replace(os.path.join(os.path.expanduser(folder), name), file.data)
    except tf.errors.OpError as error:
        raise ConfigError(f"{folder} cannot be written: {error.message}") from None


def _replace(path: str, data: bytes) -> None:
    """Leaves no half-written file, and does not write through a link into the hub's cache."""
    partial = f"{path}.{os.getpid()}.partial"
    with tf.io.gfile.GFile(partial, "wb") as stream:
        stream.write(data)
    tf.io.gfile.rename(partial, path, overwrite=True)


def read(index: File, model: str) -> Content:
    """`model` is the folder as the user named it, perhaps on the hub."""
    entries = index.json()
    if entries.get("version") != _VERSION:
        raise index.error(
            f"has version {entries.get('version')!r}, and this tfpp reads {_VERSION}. Upgrade tfpp."
        )
    vocabulary, merges = entries.get("vocabulary", ""), entries.get("merges")
    settings, options = entries.get("settings"), entries.get("options")
    if not isinstance(settings, list) or not isinstance(options, dict) or "merges" in options:
        raise index.error("is damaged: it needs a list of settings and a dict of options.")
    names: list[Any] = [vocabulary, *settings, *([] if merges is None else [merges])]
    for name in names:
        if not isinstance(name, str) or not name or name != os.path.basename(name):
            raise index.error(f"is damaged: {name!r} is not the name of a file beside it.")
    folder = local_path(model, names)
    files = {name: read_file(os.path.join(folder, name)) for name in names}
    config = File(_MODEL_CONFIG, json.dumps({"model_type": entries.get("model_type")}).encode())
    settings_files = [config] if entries.get("model_type") else []
    settings_files += [files[name] for name in settings]
    return Content(files[vocabulary], files.get(merges), tuple(settings_files), options)
