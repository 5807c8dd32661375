"""Everything that decides a tokenizer: the content of its files, and the user's options."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfpp.tokenizers import saved
from tfpp.tokenizers.files import File, local_path, read_file
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

STYLES = ("gpt2", "clip", "biogpt", "cl100k", "o200k")

# The vocabulary files of a model folder, best first.
_VOCABULARY_NAMES = (
    "tokenizer.json",
    "vocab.json",
    "encoder.json",
    "vocab.txt",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.model",
)
_MERGES_NAMES = ("merges.txt", "vocab.bpe")
_SETTINGS_NAMES = (
    "config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "added_tokens.json",
)


@dataclass(frozen=True)
class Options:
    """The options of the tokenizer ops. None leaves the choice to the files."""

    lower_case: bool | None = None
    strip_accents: bool | None = None
    never_split: tuple[str, ...] = ()
    normalize: str | None = None
    merges: str | None = None
    style: str | None = None
    num_merges: int | None = None
    add_prefix_space: bool | None = None
    moses: bool | None = None
    extra_pieces: tuple[str, ...] = ()
    extra_ids: int | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        names = [field.name for field in dataclasses.fields(cls)]
        values = {name: value for name, value in keywords.items() if value is not None}
        for name, value in values.items():
            if name not in names:
                raise ConfigError(f"there is no option {name!r}.{did_you_mean(name, names)}")
            values[name] = _checked(name, value)
        return cls(**values)

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value not in (None, ())]


def _checked(name: str, value: Any) -> Any:
    if name in ("never_split", "extra_pieces"):
        if isinstance(value, (list, tuple, set)) and all(isinstance(v, str) and v for v in value):
            return tuple(sorted(value) if isinstance(value, set) else value)
        expected = "a list of non-empty strings"
    elif name in ("num_merges", "extra_ids"):
        if type(value) is int and value >= 0:
            return value
        expected = "a whole number, 0 or more"
    elif name == "merges":
        return _path(value)
    else:
        choices = {"style": STYLES, "normalize": ("bert", "tf_text")}.get(name, (True, False))
        if value in choices:
            return value
        expected = f"one of {', '.join(map(repr, choices))}"
    raise ConfigError(f"{name} must be {expected}, not {value!r}.")


def _path(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value):
        raise ConfigError(f"a model is a file, a folder or 'hf://owner/name', not {value!r}.")
    return os.fspath(value)


@dataclass(frozen=True)
class Source:
    name: str
    options: Options
    vocabulary: File
    merges: File | None = None
    settings_files: tuple[File, ...] = ()  # only a model folder has these
    parse_special: bool = False  # as a saved tokenizer had it

    def settings(self) -> dict[str, Any]:
        """Merges the folder's tokenizer settings, with `model_type` and `added_tokens`."""
        merged: dict[str, Any] = {}
        for file in self.settings_files:
            content = file.json()
            if file.name == "config.json":
                content = {"model_type": content.get("model_type")}
            elif file.name == "added_tokens.json":
                content = {"added_tokens": content}
            merged.update(content)
        return merged

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder from which `read_source` gives the same tokenizer."""
        options = {name: getattr(self.options, name) for name in self.options.given()}
        options.pop("merges", None)
        content = saved.Content(
            self.vocabulary,
            self.merges,
            self.settings_files,
            {**options, "parse_special": self.parse_special},
        )
        saved.write(content, _path(folder))


def read_source(model: str | os.PathLike[str], options: Options) -> Source:
    """Reads all the files that a model needs. Nothing later touches the file system."""
    name = _path(model)
    path = local_path(name, _VOCABULARY_NAMES + _MERGES_NAMES + _SETTINGS_NAMES + (saved.INDEX,))
    settings: tuple[File, ...] = ()
    if tf.io.gfile.isdir(path):
        present = _listing(path)
        if saved.INDEX in present:
            return _saved_source(name, read_file(present[saved.INDEX]), options)
        # Merges named outright go with a plain vocabulary.
        candidates = _VOCABULARY_NAMES[1:] if options.merges else _VOCABULARY_NAMES
        found = [present[file] for file in candidates if file in present]
        if not found:
            raise ConfigError(
                f"{name} holds none of {', '.join(candidates)}. Name the vocabulary file itself."
            )
        path = found[0]
        settings = tuple(read_file(present[file]) for file in _SETTINGS_NAMES if file in present)
    vocabulary = read_file(path)
    merges = local_path(options.merges, ()) if options.merges else None
    if merges is None and vocabulary.name in ("vocab.json", "encoder.json"):
        present = _listing(os.path.dirname(path) or ".")
        merges = next((present[file] for file in _MERGES_NAMES if file in present), None)
    return Source(name, options, vocabulary, read_file(merges) if merges else None, settings)


def _saved_source(name: str, index: File, given: Options) -> Source:
    """Options given outright take the place of the saved ones."""
    vocabulary, merges, settings, keywords = saved.read(index, name)
    parse_special = keywords.pop("parse_special", False)
    keywords.update({option: getattr(given, option) for option in given.given()})
    try:
        options = Options.from_keywords(keywords)
        _checked("parse_special", parse_special)
    except ConfigError as error:
        raise index.error(f"is damaged: {error}") from None
    if given.merges:
        merges = read_file(local_path(given.merges, ()))
    return Source(name, options, vocabulary, merges, settings, parse_special)


def _listing(folder: str) -> dict[str, str]:
    return {name.lower(): os.path.join(folder, name) for name in tf.io.gfile.listdir(folder)}
