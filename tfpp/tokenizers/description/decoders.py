"""The ways from ids back to text, as plain data. decoding/spelling.py gives each its meaning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Union


@dataclass(frozen=True)
class SpaceDecoder:
    """Joins tokens with spaces, as Hugging Face does for a file that names no decoder."""


@dataclass(frozen=True)
class WordPieceDecoder:
    """Joins tokens with spaces, except before those that start with `prefix`."""

    prefix: str = "##"
    cleanup: bool = True  # removes the space before punctuation and contractions


@dataclass(frozen=True)
class ByteLevelDecoder:
    """Turns each of GPT-2's characters back into the byte that it spells."""

    end_of_word: str = ""  # CLIP's: becomes a space, and the text is stripped


@dataclass(frozen=True)
class MetaspaceDecoder:
    """Turns each `marker` back into a space."""

    marker: str
    strips_first: bool  # markers in the first token are dropped


@dataclass(frozen=True)
class ByteFallbackDecoder:
    """Hugging Face's sequence of Replace, ByteFallback, Fuse and Strip."""

    marker: str
    stripped_spaces: int  # at the start of the text


@dataclass(frozen=True)
class SentencePieceDecoder:
    """Decodes as the sentencepiece package does. Most fields are named as in a .model file."""

    unk_surface: str
    add_dummy_prefix: bool
    remove_extra_whitespaces: bool
    control_ids: frozenset[int]
    byte_ids: tuple[int, ...]
    has_denormalizer: bool


@dataclass(frozen=True)
class SuffixDecoder:
    """Hugging Face's BPEDecoder: `suffix` becomes a space, except in the last token."""

    suffix: str


@dataclass(frozen=True)
class WordEndDecoder:
    """BioGPT's decoder: `end_of_word` and whitespace end a word, and Moses may then join words."""

    end_of_word: str
    moses: bool


class ReplaceEdit(NamedTuple):
    """Replaces `old` with `new`."""

    old: str
    new: str
    in_first: str  # replaces `new` in the first token; a joined text counts as a first token


class StripEdit(NamedTuple):
    """Removes up to `leading` copies of `char` from the start, and `trailing` from the end."""

    char: str
    leading: int
    trailing: int


Edit = Union[ReplaceEdit, StripEdit]


@dataclass(frozen=True)
class ChainDecoder:
    """Any other sequence of Hugging Face's Replace, Metaspace, Strip, ByteFallback and Fuse.

    `token_edits` apply to each token, and `text_edits` to the text once the tokens are joined.
    """

    token_edits: tuple[Edit, ...]
    byte_fallback: bool
    text_edits: tuple[Edit, ...]


@dataclass(frozen=True)
class UnknownDecoder:
    """A decoder that tfpp lacks. The tokenizer can still encode, and only decoding is refused."""

    name: str


Decoder = Union[
    ChainDecoder,
    UnknownDecoder,
    SpaceDecoder,
    WordPieceDecoder,
    ByteLevelDecoder,
    MetaspaceDecoder,
    ByteFallbackDecoder,
    SentencePieceDecoder,
    SuffixDecoder,
    WordEndDecoder,
]
