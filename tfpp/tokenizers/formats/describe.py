"""From a source to a description: tells the file's format and the folder's class."""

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
from tfpp.tokenizers.sources.options import COMMON
from tfpp.tokenizers.sources.tokenizer_source import WORDPIECE_DICT, TokenizerSource
from tfpp_registry import ConfigError

# The formats that leave the rest to a class.
_PLAIN = {
    vocab_txt: transformers_classes.WORDPIECE,
    merges_txt: transformers_classes.MERGES,
    sentencepiece_model: transformers_classes.SENTENCEPIECE,
}
_COMMON_OPTIONS = tuple(name for name in COMMON if name != "pattern")
_FORMAT_OPTIONS = {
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
    """An option that this kind of tokenizer lacks; it may have been given to the wrong op."""

    ops: tuple[str, ...] = ()


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A large file makes a million lists and no cycle. Looking for one would take half the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# Keyed by the files' content, so a rewritten file is read anew.
@functools.lru_cache(maxsize=4)
@_without_garbage_collection()
def describe(source: TokenizerSource) -> Description:
    format = _format_of(source.vocabulary)
    try:
        description = _read_plain(source, format) if format in _PLAIN else format.read(source)
        own = description.settings
        description = replace(
            description,
            settings={"padding_side": transformers_classes.padding_side(own), **own},
            chat_templates=settings.chat_templates(own, source.templates),
        )
    except ConfigError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise source.vocabulary.error(f"is damaged, or its settings are ({cause}).") from error
    _check_options(source, description, format)
    description = overrides.applied(description, source)
    _check_limits(source, description)
    return description


def _format_of(file: ModelFile) -> ModuleType:
    head = file.data[:4096].removeprefix(BOM)
    if file.name == WORDPIECE_DICT:
        return vocab_txt
    if file.name.endswith(".json") or re.match(rb'\s*\{\s*"[^\n]*":', head):
        if re.search(rb'"model"\s*:\s*\{', file.data):
            return tokenizer_json
        return tekken if re.search(rb'"token_bytes"\s*:\s*"', file.data) else merges_txt
    if re.match(rb"(\s*[A-Za-z0-9+/]+={0,2}[ \t]+\d+[ \t]*[\r\n]){2}", head) and b"==" in head:
        return tiktoken_ranks
    if file.name.endswith(".tiktoken"):
        return tiktoken_ranks
    # A model starts with its first piece: two nested fields numbered 1, then the score's tag.
    if re.search(r"\.(model|spm)\b", file.name) or re.match(rb"(?s)\n.\n.{2,40}\x15", head):
        return sentencepiece_model
    if re.match(rb"\s*(\S*#version:|(\S+[ \t]+\S+[ \t\d]*[\r\n]+){2})", head):
        return merges_txt
    return vocab_txt


def _read_plain(source: TokenizerSource, format: ModuleType) -> Description:
    own = source.settings()
    row = transformers_classes.class_of(own, _PLAIN[format], source.name)
    description: Description = format.read(source, row)
    if row is not None:
        layout = special_tokens.layout_of(row.single, row.pair, description)
        return replace(description, layout=layout)
    if declared := own.get("tokenizer_class") or own.get("model_type"):
        warning = (
            f"{source.name} declares {declared!r}, for which transformers 4 and 5 have no class "
            f"that reads a {_PLAIN[format]}. tfpp reads the file by its format's usual rules; "
            "compare some ids with those of the model's own code."
        )
        return replace(description, warnings=(*description.warnings, warning))
    return description


def _check_options(source: TokenizerSource, description: Description, format: ModuleType) -> None:
    options = _COMMON_OPTIONS + _FORMAT_OPTIONS.get(format, ())
    if format is tokenizer_json and "sp_tokenize" in description.ops:
        options += ("extra_pieces",)
    if isinstance(description.model, steps.WordPiece):
        options += _WORDPIECE_OPTIONS
    elif isinstance(description.model, steps.Bpe) and description.model.byte_level:
        options += () if format is tekken else ("style",)
    for name in source.options.given():
        if name not in options:
            hint = " It is for rank files, which hold no pattern." if name == "pattern" else ""
            wrong = WrongOptionError(f"{name}= does not apply to {source.vocabulary.path}.{hint}")
            wrong.ops = description.ops
            raise wrong


def _check_limits(source: TokenizerSource, description: Description) -> None:
    source.vocabulary.check_size(len(description.tokens))
    texts = (*(token.text for token in description.added_tokens), *description.never_split)
    added = map(str.encode, texts)
    longest = max(map(len, (*description.model.pieces, *added)), default=0)
    if longest > MAX_TOKEN_BYTES:
        raise source.vocabulary.error(
            f"has a token of {longest:,} bytes; the limit is {MAX_TOKEN_BYTES:,}."
        )
