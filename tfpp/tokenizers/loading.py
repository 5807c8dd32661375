"""Tells a file's format, and applies the options that cut across formats."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Callable

from tfpp.tokenizers import components, settings, steps
from tfpp.tokenizers.description import AddedToken, Description
from tfpp.tokenizers.files import MAX_TOKEN_BYTES
from tfpp.tokenizers.formats import (
    merges_txt,
    sentencepiece_model,
    tiktoken_ranks,
    tokenizer_json,
    vocab_txt,
)
from tfpp.tokenizers.source import Source
from tfpp_registry import ConfigError

_WORDPIECE_OPTIONS = ("lower_case", "strip_accents", "never_split", "normalize")
_Reader = Callable[[Source], Description]


class WrongOptionError(ConfigError):
    """An option that this kind of tokenizer lacks; it may have been given to the wrong op."""

    ops: tuple[str, ...] = ()


# Keyed by the files' content, so a rewritten file is read anew.
@functools.lru_cache(maxsize=4)
def describe(source: Source) -> Description:
    reader, options = _format_of(source)
    try:
        description = reader(source)
        templates = settings.chat_templates(description.settings, source.templates)
        description = dataclasses.replace(description, chat_templates=templates)
    except ConfigError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise source.vocabulary.error(f"is damaged, or its settings are ({cause}).") from error
    if isinstance(description.model, steps.WordPiece):
        options += _WORDPIECE_OPTIONS
    elif isinstance(description.model, steps.Bpe) and description.model.byte_level:
        options += ("add_prefix_space", "style")
    for name in source.options.given():
        if name not in options:
            wrong = WrongOptionError(f"{name}= does not apply to {source.vocabulary.path}.")
            wrong.ops = description.ops
            raise wrong
    _check_limits(source, description)
    return _with_options(description, source)


def _format_of(source: Source) -> tuple[_Reader, tuple[str, ...]]:
    """Returns the reader, and the options that only its format takes."""
    file = source.vocabulary
    head = file.data[:4096].removeprefix(b"\xef\xbb\xbf")
    merges_options = ("merges", "style", "num_merges", "moses")
    if file.name.endswith(".json") or re.match(rb'\s*\{\s*"[^\n]*":', head):
        if re.search(rb'"model"\s*:\s*\{', file.data):
            return tokenizer_json.read, ()
        return merges_txt.read, merges_options
    if re.match(rb"(\s*[A-Za-z0-9+/]+={0,2}[ \t]+\d+[ \t]*[\r\n]){2}", head) and b"==" in head:
        return tiktoken_ranks.read, ()
    if file.name.endswith(".tiktoken"):
        return tiktoken_ranks.read, ()
    # A model starts with its first piece: two nested fields numbered 1, then the score's tag.
    if re.search(r"\.(model|spm)\b", file.name) or re.match(rb"(?s)\n.\n.{2,40}\x15", head):
        return sentencepiece_model.read, ("extra_pieces", "extra_ids")
    if re.match(rb"\s*(\S*#version:|(\S+[ \t]+\S+[ \t\d]*[\r\n]+){2})", head):
        return merges_txt.read, merges_options
    return vocab_txt.read, ()


def _check_limits(source: Source, description: Description) -> None:
    source.vocabulary.check_size(len(description.tokens))
    added = (token.text.encode() for token in description.added_tokens)
    longest = max(map(len, (*description.model.pieces, *added)), default=0)
    if longest > MAX_TOKEN_BYTES:
        raise source.vocabulary.error(
            f"has a token of {longest:,} bytes; the limit is {MAX_TOKEN_BYTES:,}."
        )


def _with_options(description: Description, source: Source) -> Description:
    options, replace = source.options, dataclasses.replace
    if options.never_split:
        description = replace(description, added_tokens=_never_split(description, source))
    if options.normalize == "tf_text":
        assert isinstance(description.model, steps.WordPiece)
        lower_case = components.lowercase() in description.normalizers
        if options.strip_accents not in (None, lower_case):
            raise ConfigError(
                "tf.text strips accents exactly when it lower-cases; to choose them apart, pass "
                "normalize='bert'."
            )
        description = replace(
            description,
            normalizers=components.tf_text_normalizers(lower_case),
            splitters=(components.tf_text_splitter(),),
            model=replace(description.model, max_word_length=100, counts_bytes=True),
        )
    if options.add_prefix_space is not None:
        splitters: list[steps.Splitter] = [
            s for s in description.splitters if not isinstance(s, steps.PrefixSpace)
        ]
        if options.add_prefix_space:
            # It is part of the last splitter, as in Hugging Face's ByteLevel.
            splitters.insert(-1, steps.PrefixSpace())
        description = replace(
            description,
            splitters=tuple(splitters),
            trim_keeps_first_space=options.add_prefix_space,
        )
    return description


def _never_split(description: Description, source: Source) -> tuple[AddedToken, ...]:
    tokens = {token.text: token for token in description.added_tokens}
    for word in source.options.never_split:
        if word not in description.ids:
            raise ConfigError(
                f"never_split names {word!r}, which {source.name} lacks, so it could only become "
                "the unknown token. Spell it as the vocabulary does."
            )
        tokens[word] = AddedToken(word, description.ids[word], special=False, single_word=True)
    return tuple(tokens.values())
