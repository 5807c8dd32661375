"""Works out what each id adds to a text, for each kind of decoder.

Most of a decoder's work depends on one token alone, so it is done here once for the whole
vocabulary. Decoding is then a lookup, a join and a few regular expressions.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Union

from tfpp.tokenizers.decoding.added_tokens import printed_tokens
from tfpp.tokenizers.description import byte_level, decoders
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.description.moses import SPACES
from tfpp.tokenizers.description.steps import MARKER, NO_ID
from tfpp.tokenizers.patterns.re2 import char_class
from tfpp_registry import ConfigError

Pieces = Sequence[Union[str, bytes]]

_SPACE_RUN = char_class(SPACES) + "+"
_STRIP = (f"^{_SPACE_RUN}|{_SPACE_RUN}$", "")
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Hugging Face applies these within each token, never across two.
_WORDPIECE_CLEANUP = (
    *((f" {mark}", mark) for mark in ".?!,"),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" do not", " don't"),
    *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
)


@dataclass(frozen=True)
class Spelling:
    """How to decode: a text is the pieces of its ids, joined and then rewritten.

    Attributes:
        pieces: What each id adds to the text.
        skipped: The ids that are removed before anything else.
        first_pieces: Replaces `pieces` at the start of a text, if that differs.
        blank: The ids after which the text still counts as being at its start.
        last_pieces: Replaces `pieces` for the last id, if that differs.
        byte_of_id: The byte that each fallback piece stands for.
        bad_byte_spoils_run: Whether one invalid byte turns its whole run of bytes into U+FFFD.
        rewrites: RE2 patterns with their replacements, to apply to the joined text in order.
        moses: Whether Moses detokenizes the text at the end.
    """

    pieces: Pieces
    skipped: Set[int]
    first_pieces: Pieces | None = None
    blank: Set[int] = frozenset()
    last_pieces: Pieces | None = None
    byte_of_id: Mapping[int, int] = field(default_factory=dict)
    bad_byte_spoils_run: bool = False
    rewrites: Sequence[tuple[str, str]] = ()
    moses: bool = False


def make_spelling(description: Description, *, skip_special: bool) -> Spelling:
    """Returns the spelling for a tokenizer, or raises a ConfigError if tfpp cannot decode it."""
    decoder = description.decoder
    skipped = {id_ for id_, token in enumerate(description.tokens) if not token}
    if skip_special:
        skipped |= description.special_ids
    if isinstance(decoder, decoders.SentencePieceDecoder):
        return _spell_sentencepiece(description, decoder, skipped)
    if isinstance(decoder, decoders.WordEndDecoder):
        ending = decoder.end_of_word
        return Spelling(
            [token.replace(" ", "").replace(ending, " ") for token in description.tokens],
            skipped,
            rewrites=[(_SPACE_RUN, " "), ("^ | $", "")],
            moses=decoder.moses,
        )

    tokens = printed_tokens(description)
    if isinstance(decoder, decoders.SpaceDecoder):
        return Spelling([f" {token}" for token in tokens], skipped, first_pieces=tokens)
    if isinstance(decoder, decoders.WordPieceDecoder):
        return _spell_wordpiece(tokens, decoder, skipped)
    if isinstance(decoder, decoders.ByteLevelDecoder):
        # An added token need not be spelt in the alphabet of bytes.
        pieces = [byte_level.to_bytes(token) or token.encode() for token in tokens]
        ending = re.escape(decoder.end_of_word)
        return Spelling(pieces, skipped, rewrites=[(ending, " "), _STRIP] if ending else [])
    if isinstance(decoder, decoders.MetaspaceDecoder):
        first = _replace_in_all(tokens, decoder.marker, "") if decoder.strips_first else None
        return Spelling(_replace_in_all(tokens, decoder.marker, " "), skipped, first_pieces=first)
    if isinstance(decoder, decoders.SuffixDecoder):
        last = _replace_in_all(tokens, decoder.suffix, "")
        return Spelling(_replace_in_all(tokens, decoder.suffix, " "), skipped, last_pieces=last)
    if isinstance(decoder, decoders.ChainDecoder):
        return _spell_chain(tokens, decoder, skipped)
    if isinstance(decoder, decoders.UnknownDecoder):
        raise ConfigError(
            f"this tokenizer's decoder is {decoder.name}, which tfpp cannot apply. "
            "Decode its ids with the tokenizers package."
        )
    return _spell_byte_fallback(tokens, decoder, skipped)


def _replace_in_all(tokens: Sequence[str], old: str, new: str) -> list[str]:
    return [token.replace(old, new) for token in tokens]


def _spell_wordpiece(
    tokens: list[str], decoder: decoders.WordPieceDecoder, skipped: Set[int]
) -> Spelling:
    prefix = decoder.prefix
    later = [token[len(prefix) :] if token.startswith(prefix) else f" {token}" for token in tokens]
    for old, new in _WORDPIECE_CLEANUP if decoder.cleanup else ():
        later, tokens = _replace_in_all(later, old, new), _replace_in_all(tokens, old, new)
    return Spelling(later, skipped, first_pieces=tokens)


def _spell_byte_fallback(
    tokens: list[str], decoder: decoders.ByteFallbackDecoder, skipped: Set[int]
) -> Spelling:
    byte_of_id = _find_byte_pieces(tokens)
    count = decoder.stripped_spaces
    return Spelling(
        _with_bytes(_replace_in_all(tokens, decoder.marker, " "), byte_of_id),
        skipped,
        byte_of_id=byte_of_id,
        bad_byte_spoils_run=True,
        rewrites=[(f"^ {{1,{count}}}", "")] if count else [],
    )


def _spell_chain(tokens: list[str], decoder: decoders.ChainDecoder, skipped: Set[int]) -> Spelling:
    def apply_edits(token: str, is_first: bool) -> str:
        for edit in decoder.token_edits:
            if isinstance(edit, decoders.ReplaceEdit):
                token = token.replace(edit.old, edit.in_first if is_first else edit.new)
            else:
                token = token[min(edit.leading, len(token) - len(token.lstrip(edit.char))) :]
                token = token[: max(len(token) - edit.trailing, len(token.rstrip(edit.char)))]
        return token

    later = [apply_edits(token, is_first=False) for token in tokens]
    first = [apply_edits(token, is_first=True) for token in tokens]
    byte_of_id = _find_byte_pieces(later) if decoder.byte_fallback else {}
    return Spelling(
        _with_bytes(later, byte_of_id),
        skipped,
        first_pieces=_with_bytes(first, byte_of_id) if first != later else None,
        byte_of_id=byte_of_id,
        bad_byte_spoils_run=True,
        rewrites=[rewrite for edit in decoder.text_edits for rewrite in _to_rewrites(edit)],
    )


def _to_rewrites(edit: decoders.Edit) -> list[tuple[str, str]]:
    if isinstance(edit, decoders.ReplaceEdit):
        return [(re.escape(edit.old), edit.in_first.replace("\\", "\\\\"))]
    return [(f"^{re.escape(edit.char)}{{1,{edit.leading}}}", "")] if edit.leading else []


def _spell_sentencepiece(
    description: Description, decoder: decoders.SentencePieceDecoder, skipped: Set[int]
) -> Spelling:
    if decoder.has_denormalizer:
        raise ConfigError(
            "this SentencePiece model has denormalization rules, which tfpp cannot apply. "
            "Decode its ids with the sentencepiece package."
        )
    tokens, unk_id = list(description.tokens), description.model.unk_id
    for token in description.added_tokens:
        if token.normalized and token.id in decoder.control_ids and decoder.add_dummy_prefix:
            tokens[token.id] = MARKER + token.text  # a sentinel, which took the space before it
    # Special tokens that the model itself finds in text, such as a user-defined <mask>, stay.
    in_text = {id_ for id_ in skipped if any(description.model.pieces[id_ : id_ + 1])}
    # A hidden piece still ends a run of bytes, so it is emptied rather than skipped.
    hidden = skipped - in_text - {unk_id}
    for id_ in hidden:
        tokens[id_] = ""
    strips = decoder.add_dummy_prefix or decoder.remove_extra_whitespaces
    later = _replace_in_all(tokens, MARKER, " ")
    first = [token.removeprefix(MARKER) if strips else token for token in tokens]
    first = _replace_in_all(first, MARKER, " ")
    later[unk_id] = first[unk_id] = decoder.unk_surface
    # Without remove_extra_whitespaces only one space goes, so a lone marker ends the start.
    start_pieces = first if decoder.remove_extra_whitespaces else later
    byte_of_id = {id_: byte for byte, id_ in enumerate(decoder.byte_ids) if id_ != NO_ID}
    return Spelling(
        _with_bytes(later, byte_of_id),
        skipped=frozenset(),
        first_pieces=_with_bytes(first, byte_of_id) if strips else None,
        blank={id_ for id_, text in enumerate(start_pieces) if not text},
        byte_of_id=byte_of_id,
    )


def _find_byte_pieces(tokens: Sequence[str]) -> dict[int, int]:
    matches = enumerate(map(_BYTE_PIECE.fullmatch, tokens))
    return {id_: int(match[1], 16) for id_, match in matches if match}


def _with_bytes(pieces: Sequence[str], byte_of_id: Mapping[int, int]) -> Pieces:
    return [bytes([byte_of_id[i]]) if i in byte_of_id else text for i, text in enumerate(pieces)]
