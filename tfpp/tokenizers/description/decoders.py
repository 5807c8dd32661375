"""The ways from ids back to text, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Union


@dataclass(frozen=True)
class SpaceDecoder:
    """Joins tokens with spaces, as Hugging Face does for a file that names no decoder."""


@dataclass(frozen=True)
class WordPieceDecoder:
    prefix: str = "##"
    cleanup: bool = True


@dataclass(frozen=True)
class ByteLevelDecoder:
    end_of_word: str = ""  # CLIP's: becomes a space, and the text is stripped


@dataclass(frozen=True)
class MetaspaceDecoder:
    marker: str
    strips_first: bool  # markers in the first token are dropped


@dataclass(frozen=True)
class ByteFallbackDecoder:
    """Hugging Face's sequence of Replace, ByteFallback, Fuse and Strip."""

    marker: str
    stripped_spaces: int  # at the start of the text


@dataclass(frozen=True)
class SentencePieceDecoder:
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
    """BioGPT's: `end_of_word` and whitespace end a word; `moses` then detokenizes the words."""

    end_of_word: str
    moses: bool


class Replace(NamedTuple):
    old: str
    new: str
    in_first: str  # in place of `new` in the first token, which a joined text also is


class Strip(NamedTuple):
    """Removes at most so many of one character at each end."""

    char: str
    leading: int
    trailing: int


Edit = Union[Replace, Strip]


@dataclass(frozen=True)
class ChainDecoder:
    """Any other sequence of Replace, Metaspace, Strip, ByteFallback and Fuse."""

    token_edits: tuple[Edit, ...]
    byte_fallback: bool
    text_edits: tuple[Edit, ...]


@dataclass(frozen=True)
class UnknownDecoder:
    """Lets the tokenizer encode. Decoding is refused."""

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
