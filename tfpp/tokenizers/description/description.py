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
    """A text that is found before the model runs, and is always one token.

    Attributes:
        text: What to look for.
        id: The id that it gives.
        special: Whether it is found only with `parse_special`, and skipped in decoding.
        normalized: Whether it is looked for after the normalizers, and not in the raw text.
        single_word: Whether it is found only where no word character touches it.
        lstrip, rstrip: Whether it takes with it the whitespace on its left, or on its right.
    """

    text: str
    id: int
    special: bool = True
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


class Slot(NamedTuple):
    """A place in a model's input: the "first" text, the "second", or the id of a special token."""

    content: str | int
    type_id: int = 0


class InputLayout(NamedTuple):
    """The special tokens around one text and around a pair, such as [CLS] first [SEP]."""

    single: tuple[Slot, ...] = (Slot("first"),)
    pair: tuple[Slot, ...] = (Slot("first"), Slot("second", 1))


@dataclass(frozen=True, eq=False)
class Description:
    """All that tfpp knows of a tokenizer.

    To encode, an engine finds the added tokens in a text, and runs the normalizers, the splitters
    and the model on the text between them.

    Attributes:
        tokens: Each id's token as the vocabulary spells it, or "" for an unused id.
        normalizers: The steps that rewrite the text.
        splitters: The steps that cut it into words.
        model: The step that turns each word into ids.
        decoder: The way from ids back to text.
        added_tokens: The texts that are always one token.
        special_ids: The ids of the special tokens.
        roles: The id for each of pad, unk, cls, sep, bos, eos and mask that the model has.
        ops: The names of the tokenizer ops that accept this model.
        layout: The special tokens that the model expects around its input.
        trim_offsets: Whether offsets leave out the spaces at the ends of a token.
        trim_keeps_first_space: Whether they still include a space before the first token.
        settings: The entries of the folder's tokenizer_config.json and its other settings files.
        chat_templates: The Jinja templates by name. The usual one is "default".
        sentencepiece_model: The content of a .model file, with any extra pieces.
        never_split: The words of that option that the vocabulary lacks.
        warnings: Reasons why the ids may not be the model's, to show to the user.
        is_casing_unknown: Whether the vocabulary is cased, and text is lower-cased only because
            nothing says otherwise.
    """

    tokens: tuple[str, ...]
    normalizers: tuple[steps.Normalizer, ...]
    splitters: tuple[steps.Splitter, ...]
    model: steps.Model
    decoder: Decoder
    added_tokens: tuple[AddedToken, ...]
    special_ids: frozenset[int]
    roles: Mapping[str, int]
    ops: tuple[str, ...]
    layout: InputLayout = field(default_factory=InputLayout)
    trim_offsets: bool = False
    trim_keeps_first_space: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    chat_templates: Mapping[str, str] = field(default_factory=dict)
    sentencepiece_model: bytes = b""
    never_split: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    is_casing_unknown: bool = False

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """The id of each token. If a token is listed twice, the later id wins."""
        return {token: id_ for id_, token in enumerate(self.tokens) if token}

    @property
    def is_byte_level(self) -> bool:
        """Whether the tokens spell bytes in GPT-2's way."""
        takes_bytes = isinstance(self.model, steps.Bpe) and self.model.byte_level
        return takes_bytes or steps.SpellBytes() in self.splitters

    @property
    def decoder_start_id(self) -> int | None:
        """The id with which an encoder-decoder model starts its output, if its config names one."""
        id_ = self.settings.get("decoder_start_token_id")
        return id_ if type(id_) is int and id_ >= 0 else None
