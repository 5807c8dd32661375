"""Chooses and reads all the files that a tokenizer is made from."""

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

from tfpp.tokenizers.sources import saved_folder, settings
from tfpp.tokenizers.sources.model_files import ModelFile, list_folder, local_path, read_file
from tfpp.tokenizers.sources.options import Options, check_option, check_path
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
# A dict that a user gives without merges is held as a JSON file of this name.
WORDPIECE_DICT = "wordpiece_ids.json"


@dataclass(frozen=True)
class TokenizerSource:
    """Everything that decides a tokenizer: the content of its files, and the user's options.

    Pickled tokenizers hold this class, and those of earlier releases lack the later fields, so each
    needs a plain default.

    Attributes:
        name: The model as the user named it, for messages.
        options: The user's options.
        vocabulary: The main file, such as a tokenizer.json, a vocab.txt or a .model.
        merges: The BPE merges, for a vocabulary that does not hold its own.
        settings_files: tokenizer_config.json and the like. Only a model folder has these.
        parse_special: The setting with which the tokenizer was saved.
        templates: The files of chat templates, each with its name.
        is_saved: Whether `Tokenizer.save` wrote its folder.
    """

    name: str
    options: Options
    vocabulary: ModelFile
    merges: ModelFile | None = None
    settings_files: tuple[ModelFile, ...] = ()
    parse_special: bool = False
    templates: tuple[tuple[str, ModelFile], ...] = ()
    is_saved: bool = False

    def settings(self) -> dict[str, Any]:
        """Returns the entries of all the settings files as one dict."""
        return settings.merge_settings(self.settings_files)

    def digest(self) -> str:
        """Returns a SHA-256 of the content and the options. The files' names play no part."""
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
        content = saved_folder.SavedFiles(
            self.vocabulary, self.merges, self.settings_files, self.templates, self._keywords()
        )
        saved_folder.write(content, check_path(folder))

    def _keywords(self) -> dict[str, Any]:
        keywords = {**self.options.keywords(), "parse_special": self.parse_special}
        keywords.pop("merges", None)
        return keywords


def read_source(model: Model, options: Options) -> TokenizerSource:
    """Reads all the files that a model needs. Nothing later touches the file system."""
    merges = read_file(local_path(options.merges)) if options.merges else None
    if isinstance(model, Mapping):
        file = ModelFile("vocab.json" if merges else WORDPIECE_DICT, _to_json(model))
        return TokenizerSource("the vocabulary", options, file, merges)
    name = check_path(model)
    path = local_path(name, functools.partial(_choose_hub_files, name, bool(merges)))
    if not tf.io.gfile.isdir(path):
        vocabulary = read_file(path)
        return TokenizerSource(name, options, vocabulary, merges or _find_merges(vocabulary))
    present = list_folder(path)

    def read(file: str) -> ModelFile:
        return read_file(os.path.join(path, file))

    if saved_folder.INDEX in present:
        return _read_saved_folder(name, read(present[saved_folder.INDEX]), options, merges)
    vocabulary = read(_choose_vocabulary(present.values(), name, bool(merges)))
    files = tuple(read(present[file]) for file in settings.FILE_NAMES if file in present)
    if vocabulary.name == "sentencepiece.bpe.model":
        files = _require_tokenizer_class(files, vocabulary, name)
    return TokenizerSource(
        name,
        options,
        vocabulary,
        merges or _find_merges(vocabulary),
        files,
        templates=_read_templates(path, present),
    )


def _choose_hub_files(
    model: str, has_merges: bool, paths: list[str], named: str | None
) -> list[str]:
    """Returns those of the paths under a folder on the hub that `read_source` will look for."""
    if named is None and saved_folder.INDEX in paths:
        return [saved_folder.INDEX]
    top = [path for path in paths if "/" not in path]
    vocabulary = named or _choose_vocabulary(top, model, has_merges)
    names = [] if named else [vocabulary.lower(), *settings.FILE_NAMES, settings.TEMPLATE]
    if vocabulary.lower() in _WITH_MERGES and not has_merges:
        names += _MERGES_NAMES
    templates = [] if named else fnmatch.filter(paths, f"{settings.TEMPLATES_FOLDER}/*.jinja")
    return [path for path in top if path.lower() in names] + templates


def _to_json(ids: Mapping[str, int]) -> bytes:
    try:
        if not all(isinstance(token, str) for token in ids):
            raise TypeError
        return json.dumps({token: operator.index(id_) for token, id_ in ids.items()}).encode()
    except TypeError:
        raise ConfigError(
            "a vocabulary must map each token, a string, to a whole number."
        ) from None


def _choose_vocabulary(names: Collection[str], model: str, has_merges: bool) -> str:
    # A tokenizer.json has merges of its own, so it is skipped if the user has named a merges file.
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


def _require_tokenizer_class(
    files: tuple[ModelFile, ...], vocabulary: ModelFile, model: str
) -> tuple[ModelFile, ...]:
    """Returns settings that name a class, because each fairseq model numbers its pieces anew.

    XLM-R's own file is recognised without any settings.
    """
    if {"tokenizer_class", "model_type"} & settings.merge_settings(files).keys():
        return files
    if hashlib.sha256(vocabulary.data).hexdigest().startswith(_XLM_R_DIGEST):
        return *files, ModelFile(settings.MODEL_CONFIG, b'{"model_type": "xlm-roberta"}')
    raise ConfigError(
        f"{model} holds a {vocabulary.name} and declares no class, which decides how its pieces "
        "are numbered. Add the model's config.json or tokenizer_config.json."
    )


def _find_merges(vocabulary: ModelFile) -> ModelFile | None:
    folder = os.path.dirname(vocabulary.path)
    present = list_folder(folder) if vocabulary.name in _WITH_MERGES else {}
    found = [present[name] for name in _MERGES_NAMES if name in present]
    return read_file(os.path.join(folder, found[0])) if found else None


def _read_templates(folder: str, present: dict[str, str]) -> tuple[tuple[str, ModelFile], ...]:
    paths = {}
    if settings.TEMPLATE in present:
        paths["default"] = os.path.join(folder, present[settings.TEMPLATE])
    if settings.TEMPLATES_FOLDER in present:
        more = os.path.join(folder, present[settings.TEMPLATES_FOLDER])
        for name in fnmatch.filter(list_folder(more).values(), "*.jinja"):
            paths[name.removesuffix(".jinja")] = os.path.join(more, name)
    return tuple((name, read_file(path, may_be_anything=True)) for name, path in paths.items())


def _read_saved_folder(
    name: str, index: ModelFile, given: Options, merges: ModelFile | None
) -> TokenizerSource:
    """Reads what `Tokenizer.save` wrote. The `given` options override the saved ones."""
    content = saved_folder.read(index, name)
    try:
        parse_special = check_option("parse_special", content.options.pop("parse_special", False))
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
