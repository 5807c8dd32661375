"""Everything that decides a tokenizer: the content of its files, and the user's options."""

from __future__ import annotations

import fnmatch
import functools
import hashlib
import json
import operator
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Union

import tensorflow as tf

from tfpp.tokenizers.sources import saved, settings
from tfpp.tokenizers.sources.model_files import ModelFile, local_path, names_in, read_file
from tfpp.tokenizers.sources.options import Options, checked, path_of
from tfpp_registry import ConfigError

# A file, a folder, a name on the hub, or a dict from token to id.
Model = Union[str, "os.PathLike[str]", Mapping[str, int]]

# The vocabulary files of a model folder, best first.
_VOCABULARY_NAMES = (
    "tokenizer.json",
    "vocab.json",
    "encoder.json",
    "vocab.txt",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
    "tiktoken.model",
    "tekken*.json",
    "*.tiktoken",
)
_WITH_MERGES = ("vocab.json", "encoder.json")
_MERGES_NAMES = ("merges.txt", "vocab.bpe")
_XLM_R_DIGEST = "cfc8146abe2a0488"
WORDPIECE_DICT = "wordpiece_ids.json"  # the file that stands for a dict without merges


@dataclass(frozen=True)
class TokenizerSource:
    """Released pickles lack the later fields, so each needs a plain default."""

    name: str
    options: Options
    vocabulary: ModelFile
    merges: ModelFile | None = None
    settings_files: tuple[ModelFile, ...] = ()  # only a model folder has these
    parse_special: bool = False  # as a saved tokenizer had it
    templates: tuple[tuple[str, ModelFile], ...] = ()  # chat templates, by name
    is_saved: bool = False  # whether `save` wrote its folder

    def settings(self) -> dict[str, Any]:
        return settings.merged(self.settings_files)

    def digest(self) -> str:
        """Returns a SHA-256 of all but the names of files, the same in every process."""
        files = [self.vocabulary, self.merges, *(file for _, file in self.templates)]
        parts = {
            "files": [file and hashlib.sha256(file.data).hexdigest() for file in files],
            "templates": [name for name, _ in self.templates],
            "settings": self.settings(),
            "options": self._keywords(),
            "order": [text for text, _ in self.options.special_tokens],
        }
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder from which `read_source` gives the same tokenizer."""
        content = saved.Content(
            self.vocabulary, self.merges, self.settings_files, self.templates, self._keywords()
        )
        saved.write(content, path_of(folder))

    def _keywords(self) -> dict[str, Any]:
        keywords = {**self.options.keywords(), "parse_special": self.parse_special}
        keywords.pop("merges", None)
        return keywords


def read_source(model: Model, options: Options) -> TokenizerSource:
    """Reads all the files that a model needs. Nothing later touches the file system."""
    merges = read_file(local_path(options.merges)) if options.merges else None
    if isinstance(model, Mapping):
        file = ModelFile("vocab.json" if merges else WORDPIECE_DICT, _as_json(model))
        return TokenizerSource("the vocabulary", options, file, merges)
    name = path_of(model)
    path = local_path(name, functools.partial(_needed, name, bool(merges)))
    if not tf.io.gfile.isdir(path):
        vocabulary = read_file(path)
        return TokenizerSource(name, options, vocabulary, merges or _merges_beside(vocabulary))
    present = names_in(path)

    def read(file: str) -> ModelFile:
        return read_file(os.path.join(path, file))

    if saved.INDEX in present:
        return _saved_source(name, read(present[saved.INDEX]), options, merges)
    vocabulary = read(_vocabulary_among(present.values(), name, bool(merges)))
    files = tuple(read(present[file]) for file in settings.NAMES if file in present)
    if vocabulary.name == "sentencepiece.bpe.model":
        files = _declaring_a_class(files, vocabulary, name)
    return TokenizerSource(
        name,
        options,
        vocabulary,
        merges or _merges_beside(vocabulary),
        files,
        templates=_templates(path, present),
    )


def _needed(model: str, has_merges: bool, paths: list[str], named: str | None) -> list[str]:
    """Returns those of the paths under a folder on the hub that `read_source` will look for."""
    if named is None and saved.INDEX in paths:
        return [saved.INDEX]
    top = [path for path in paths if "/" not in path]
    vocabulary = named or _vocabulary_among(top, model, has_merges)
    names = [] if named else [vocabulary.lower(), *settings.NAMES, settings.TEMPLATE]
    if vocabulary.lower() in _WITH_MERGES and not has_merges:
        names += _MERGES_NAMES
    templates = [] if named else fnmatch.filter(paths, f"{settings.TEMPLATES_FOLDER}/*.jinja")
    return [path for path in top if path.lower() in names] + templates


def _as_json(ids: Mapping[str, int]) -> bytes:
    try:
        if not all(isinstance(token, str) for token in ids):
            raise TypeError
        return json.dumps({token: operator.index(id_) for token, id_ in ids.items()}).encode()
    except TypeError:
        raise ConfigError(
            "a vocabulary must map each token, a string, to a whole number."
        ) from None


def _vocabulary_among(names: Collection[str], model: str, has_merges: bool) -> str:
    # Merges named outright go with a plain vocabulary.
    candidates = _VOCABULARY_NAMES[has_merges:]
    for candidate in candidates:
        found = [name for name in names if fnmatch.fnmatchcase(name.lower(), candidate)]
        if len(found) > 1:
            raise ConfigError(f"{model} holds {' and '.join(found)}. Name the one that you mean.")
        if found:
            return found[0]
    raise ConfigError(
        f"{model} holds none of {', '.join(candidates)}. If transformers loads it, see whether its "
        "`save_pretrained` writes a tokenizer.json. A file of another name can be named itself, "
        "and is then read without the folder's settings."
    )


def _declaring_a_class(
    files: tuple[ModelFile, ...], vocabulary: ModelFile, model: str
) -> tuple[ModelFile, ...]:
    """fairseq's models each number their pieces in a way of their own."""
    if {"tokenizer_class", "model_type"} & settings.merged(files).keys():
        return files
    if hashlib.sha256(vocabulary.data).hexdigest().startswith(_XLM_R_DIGEST):
        return *files, ModelFile(settings.MODEL_CONFIG, b'{"model_type": "xlm-roberta"}')
    raise ConfigError(
        f"{model} holds a {vocabulary.name} and declares no class, which decides how its pieces "
        "are numbered. Add the model's config.json or tokenizer_config.json."
    )


def _merges_beside(vocabulary: ModelFile) -> ModelFile | None:
    folder = os.path.dirname(vocabulary.path)
    present = names_in(folder) if vocabulary.name in _WITH_MERGES else {}
    found = [present[name] for name in _MERGES_NAMES if name in present]
    return read_file(os.path.join(folder, found[0])) if found else None


def _templates(folder: str, present: dict[str, str]) -> tuple[tuple[str, ModelFile], ...]:
    paths = {}
    if settings.TEMPLATE in present:
        paths["default"] = os.path.join(folder, present[settings.TEMPLATE])
    if settings.TEMPLATES_FOLDER in present:
        more = os.path.join(folder, present[settings.TEMPLATES_FOLDER])
        for name in fnmatch.filter(names_in(more).values(), "*.jinja"):
            paths[name.removesuffix(".jinja")] = os.path.join(more, name)
    return tuple((name, read_file(path, may_be_anything=True)) for name, path in paths.items())


def _saved_source(
    name: str, index: ModelFile, given: Options, merges: ModelFile | None
) -> TokenizerSource:
    """Options given outright take the place of the saved ones."""
    content = saved.read(index, name)
    try:
        parse_special = checked("parse_special", content.options.pop("parse_special", False))
        options = Options.from_keywords(content.options).updated(given)
    except ConfigError as error:
        raise index.error(f"is damaged: {error}") from None
    return TokenizerSource(
        name,
        options,
        content.vocabulary,
        merges or content.merges,
        content.settings_files,
        parse_special,
        content.templates,
        is_saved=True,
    )
