"""Turns a source into a description: recognises the file's format, and calls its reader."""

from __future__ import annotations

import contextlib
import functools
import gc
import re
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.formats import (
    merges_txt,
    overrides,
    sentencepiece_model,
    special_tokens,
    tekken,
    tiktoken_ranks,
    tokenizer_json,
    transformers_classes,
    vocab_txt,
)
from tfpp.tokenizers.sources import settings
from tfpp.tokenizers.sources.model_files import BOM, MAX_TOKEN_BYTES, ModelFile
from tfpp.tokenizers.sources.options import COMMON_OPTIONS
from tfpp.tokenizers.sources.tokenizer_source import WORDPIECE_DICT, TokenizerSource
from tfpp_registry import ConfigError

# The readers of plain vocabularies, whose other rules come from the folder's tokenizer class.
_PLAIN_FORMATS = {
    vocab_txt: transformers_classes.WORDPIECE,
    merges_txt: transformers_classes.MERGES,
    sentencepiece_model: transformers_classes.SENTENCEPIECE,
}
_COMMON_OPTIONS = tuple(name for name in COMMON_OPTIONS if name != "pattern")
_READER_OPTIONS = {
    merges_txt: ("merges", "style", "num_merges", "moses"),
    sentencepiece_model: ("extra_pieces", "extra_ids"),
    tiktoken_ranks: ("pattern",),
    tekken: ("pattern",),
}
_WORDPIECE_OPTIONS = (
    "lower_case",
    "strip_accents",
    "never_split",
    "normalize",
    "max_input_chars_per_word",
)


class WrongOptionError(ConfigError):
    """An option that this kind of tokenizer lacks, perhaps because the user chose the wrong op.

    Attributes:
        ops: The tokenizer ops that do accept the model.
    """

    def __init__(self, message: str, ops: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.ops = ops


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which would take half the time on a large file's million lists."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# A source holds its files' content, so a rewritten file misses this cache.
@functools.lru_cache(maxsize=4)
@_without_garbage_collection()
def describe(source: TokenizerSource) -> Description:
    """Returns the description of a tokenizer, or raises a ConfigError that names the bad file."""
    reader = _choose_reader(source.vocabulary)
    try:
        description = (
            _read_plain(source, reader) if reader in _PLAIN_FORMATS else reader.read(source)
        )
        folder_settings = description.settings
        description = replace(
            description,
            settings={
                "padding_side": transformers_classes.padding_side(folder_settings),
                **folder_settings,
            },
            chat_templates=settings.chat_templates(folder_settings, source.templates),
        )
    except ConfigError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        # The readers index parsed JSON without checking each field, so damage ends up here.
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise source.vocabulary.error(f"is damaged, or its settings are ({cause}).") from error
    _check_options(source, description, reader)
    description = overrides.apply_options(description, source)
    _check_limits(source, description)
    return description


def _choose_reader(file: ModelFile) -> ModuleType:
    """Recognises a format by its content where possible, since people rename these files."""
    head = file.data[:4096].removeprefix(BOM)
    if file.name == WORDPIECE_DICT:
        return vocab_txt
    if file.name.endswith(".json") or re.match(rb'\s*\{\s*"[^\n]*":', head):
        if re.search(rb'"model"\s*:\s*\{', file.data):
            return tokenizer_json
        return tekken if re.search(rb'"token_bytes"\s*:\s*"', file.data) else merges_txt
    # Two lines, each a base64 token and a number.
    if re.match(rb"(\s*[A-Za-z0-9+/]+={0,2}[ \t]+\d+[ \t]*[\r\n]){2}", head) and b"==" in head:
        return tiktoken_ranks
    if file.name.endswith(".tiktoken"):
        return tiktoken_ranks
    # A model starts with its first piece: two nested fields numbered 1, then the score's tag.
    if re.search(r"\.(model|spm)\b", file.name) or re.match(rb"(?s)\n.\n.{2,40}\x15", head):
        return sentencepiece_model
    # The header of a merges file, or two lines that each hold two tokens.
    if re.match(rb"\s*(\S*#version:|(\S+[ \t]+\S+[ \t\d]*[\r\n]+){2})", head):
        return merges_txt
    return vocab_txt


def _read_plain(source: TokenizerSource, reader: ModuleType) -> Description:
    folder_settings = source.settings()
    tokenizer_class = transformers_classes.find_class(
        folder_settings, _PLAIN_FORMATS[reader], source.name
    )
    description: Description = reader.read(source, tokenizer_class)
    if tokenizer_class is not None:
        layout = special_tokens.parse_layout(
            tokenizer_class.single, tokenizer_class.pair, description
        )
        return replace(description, layout=layout)
    if declared := folder_settings.get("tokenizer_class") or folder_settings.get("model_type"):
        warning = (
            f"{source.name} declares {declared!r}, for which transformers 4 and 5 have no class "
            f"that reads a {_PLAIN_FORMATS[reader]}. tfpp reads the file by its format's usual "
            "rules; compare some ids with those of the model's own code."
        )
        return replace(description, warnings=(*description.warnings, warning))
    return description


def _check_options(source: TokenizerSource, description: Description, reader: ModuleType) -> None:
    options = _COMMON_OPTIONS + _READER_OPTIONS.get(reader, ())
    if reader is tokenizer_json and "sp_tokenize" in description.ops:
        options += ("extra_pieces",)
    if isinstance(description.model, steps.WordPiece):
        options += _WORDPIECE_OPTIONS
    elif isinstance(description.model, steps.Bpe) and description.model.byte_level:
        options += () if reader is tekken else ("style",)
    for name in source.options.given():
        if name not in options:
            hint = " It is for rank files, which hold no pattern." if name == "pattern" else ""
            message = f"{name}= does not apply to {source.vocabulary.path}.{hint}"
            raise WrongOptionError(message, description.ops)


def _check_limits(source: TokenizerSource, description: Description) -> None:
    source.vocabulary.check_size(len(description.tokens))
    texts = (*(token.text for token in description.added_tokens), *description.never_split)
    added = map(str.encode, texts)
    longest = max(map(len, (*description.model.pieces, *added)), default=0)
    if longest > MAX_TOKEN_BYTES:
        raise source.vocabulary.error(
            f"has a token of {longest:,} bytes; the limit is {MAX_TOKEN_BYTES:,}."
        )
