"""One immutable description of a tokenizer, whatever files it came from."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.decoders import Decoder


@dataclass(frozen=True)
class AddedToken:
    """Text that is one token wherever it stands. The flags are Hugging Face's."""

    text: str
    id: int
    special: bool = True  # matched only with parse_special
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


class Slot(NamedTuple):
    """A place in a model's input: the "first" text, the "second", or the id of a special token."""

    content: str | int
    type_id: int = 0


class InputLayout(NamedTuple):
    single: tuple[Slot, ...] = (Slot("first"),)
    pair: tuple[Slot, ...] = (Slot("first"), Slot("second", 1))


@dataclass(frozen=True, eq=False)
class Description:
    tokens: tuple[str, ...]  # by id, as the oracle prints them; "" for an unused id
    normalizers: tuple[steps.Normalizer, ...]
    splitters: tuple[steps.Splitter, ...]
    model: steps.Model
    decoder: Decoder
    added_tokens: tuple[AddedToken, ...]
    special_ids: frozenset[int]
    roles: Mapping[str, int]  # those of pad, unk, cls, sep, bos, eos and mask that the model has
    ops: tuple[str, ...]  # the tokenizer ops that take it
    layout: InputLayout = field(default_factory=InputLayout)
    # Offsets leave out the spaces at a token's ends, except perhaps one before the first token.
    trim_offsets: bool = False
    trim_keeps_first_space: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)  # the folder's tokenizer_config.json
    chat_templates: Mapping[str, str] = field(default_factory=dict)  # the usual one is "default"
    sentencepiece_model: bytes = b""  # the .model file, with any extra pieces
    whole_words: tuple[str, ...] = ()  # go to WordPiece as they are written
    doubts: tuple[str, ...] = ()  # why the ids may not be the model's; each becomes a warning
    # Whether text is lower-cased for a cased vocabulary, only because nothing says otherwise.
    is_casing_unknown: bool = False

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """The id of each token. Of duplicates, the last wins."""
        return {token: id_ for id_, token in enumerate(self.tokens) if token}

    @property
    def is_byte_level(self) -> bool:
        takes_bytes = isinstance(self.model, steps.Bpe) and self.model.byte_level
        return takes_bytes or steps.SpellBytes() in self.splitters

    @property
    def decoder_start_id(self) -> int | None:
        """The id with which the model's config starts a decoder's input, if it names one."""
        id_ = self.settings.get("decoder_start_token_id")
        return id_ if type(id_) is int and id_ >= 0 else None
