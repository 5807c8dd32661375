"""Finds whole words among ids, from how the vocabulary spells its tokens.

WordPiece marks the tokens that continue a word. In the other models a word is what stands between
whitespace, with the whitespace before it. In scripts that have no spaces, each token that starts a
character starts a word.

To cover all of these at once, each side of each token gets a strength, and a word ends where two
sides that meet are strong enough together.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.ranges import nonzero, row_ids_and_indices
from tfpp.graph.tensors import constant
from tfpp.ops.objectives.sampling import CandidateSpans
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description

# The strengths of a side. There is a boundary between two tokens if theirs add up to _ALWAYS.
_NEVER, _USUAL, _ALWAYS = 0, 1, 2

# Thai, Lao, Tibetan and Myanmar; Khmer; Chinese and Japanese, with their punctuation.
_UNSPACED = (
    (0xE00, 0x109F),
    (0x1780, 0x17FF),
    (0x2E80, 0x30FF),
    (0x31C0, 0x9FFF),
    (0xF900, 0xFAFF),
    (0xFF00, 0xFF9F),
    (0x20000, 0x323AF),
)


class WordBoundaries:
    """Tables that tell where words begin, for one vocabulary.

    Args:
        description: The tokenizer.
        stands_alone: For each id, whether it is never part of a word, as a special token is.
    """

    def __init__(self, description: Description, stands_alone: np.ndarray) -> None:
        model = description.model
        sides = np.full([len(stands_alone), 2], _ALWAYS, np.int32)
        # The first two bytes of each token's text, with 0 for a second that it lacks.
        heads = np.zeros(len(stands_alone), np.int32)
        for id_, piece in enumerate(_spellings(description)[: len(stands_alone)]):
            if piece and not stands_alone[id_]:
                sides[id_] = _boundary_strengths(piece, model)
                heads[id_] = int.from_bytes(
                    _strip_word_marks(piece, model)[:2].ljust(2, b"\0"), "big"
                )
        if _uses_space_marker(model) and 0 <= model.unk_id < len(sides):
            # The unknown token can lie inside a word, as in "▁sm <unk> rre", and must not split it.
            sides[model.unk_id] = _NEVER, _USUAL
        # Stored graphs hold these bits, and tfpp/kernel/rows/candidates.h reads them too.
        self.entries = heads | sides[:, 0] << 16 | sides[:, 1] << 18
        # The first two bytes of a character are enough to tell its script.
        is_unspaced = np.zeros(2**16, np.uint8)
        for first, last in _UNSPACED:
            for code in range(first, last + 1, 32):
                is_unspaced[int.from_bytes(chr(code).encode()[:2], "big")] = True
        self.is_unspaced = constant(is_unspaced)

    def words(
        self, entries: tf.Tensor, is_eligible: tf.Tensor, splits: tf.Tensor, longest: tf.Tensor
    ) -> tuple[CandidateSpans, tf.Tensor]:
        """Returns the eligible words among tokens' `entries`, and the size of each row's shortest.

        `splits` says where each row starts. A row with no word of at most `longest` tokens is
        divided into characters instead.
        """
        heads, left, right = _bits(entries, 0, 16), _bits(entries, 16, 2), _bits(entries, 18, 2)
        before = _set_at_row_starts(tf.pad(right, [[1, 0]]), splits, _ALWAYS)[:-1]
        starts_character = tf.bitwise.bitwise_and(heads, 0xC000) != 0x8000
        # For a token of one byte, the second byte is the first of the next token.
        following = _set_at_row_starts(tf.pad(_bits(heads, 8, 8), [[0, 1]]), splits, 0)[1:]
        heads = tf.where(tf.bitwise.bitwise_and(heads, 0xFF) == 0, heads + following, heads)
        # A word may also start at a character of a script without spaces, or just after one.
        characters = nonzero(starts_character)
        unspaced = tf.cast(tf.gather(self.is_unspaced, tf.gather(heads, characters)), tf.int32)
        follows_unspaced = _set_at_row_starts(
            tf.pad(unspaced, [[1, 0]]), tf.searchsorted(characters, splits), 0
        )[:-1]
        touches_unspaced = tf.maximum(unspaced, follows_unspaced)
        left = tf.tensor_scatter_nd_max(left, characters[:, None], touches_unspaced * _USUAL)

        def divide(starts_word: tf.Tensor) -> tuple[CandidateSpans, tf.Tensor]:
            bounds = nonzero(tf.pad(starts_word, [[0, 1]], constant_values=True))
            words = CandidateSpans(bounds[:-1], bounds[1:] - bounds[:-1])
            words = words.take(nonzero(tf.gather(is_eligible, words.starts)))
            firsts = tf.searchsorted(words.starts, splits)
            owners, _ = row_ids_and_indices(firsts[1:] - firsts[:-1])
            return words, tf.math.unsorted_segment_min(words.sizes, owners, tf.size(longest))

        def by_characters() -> tuple[CandidateSpans, tf.Tensor]:
            owners, _ = row_ids_and_indices(splits[1:] - splits[:-1])
            return divide(starts_word | (starts_character & tf.gather(is_too_long, owners)))

        starts_word = left + before >= _ALWAYS
        words, shortest = divide(starts_word)
        is_too_long = (shortest > longest) & (shortest < tf.int32.max)
        return tf.cond(tf.reduce_any(is_too_long), by_characters, lambda: (words, shortest))


def _bits(numbers: tf.Tensor, lowest: int, count: int) -> tf.Tensor:
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(numbers, lowest), 2**count - 1)


def _set_at_row_starts(vector: tf.Tensor, places: tf.Tensor, value: int) -> tf.Tensor:
    """Sets the places where rows meet, so that no row's words depend on its neighbours."""
    return tf.tensor_scatter_nd_update(vector, places[:, None], tf.fill(tf.shape(places), value))


def _strip_word_marks(piece: bytes, model: steps.Model) -> bytes:
    """Returns a token's text, without what marks its place in a word."""
    if prefix := getattr(model, "prefix", ""):
        return piece.removeprefix(prefix.encode())
    return (
        piece.removeprefix(steps.MARKER.encode()) if _uses_space_marker(model) else piece
    ).lstrip()


def _spellings(description: Description) -> list[bytes]:
    model = description.model
    pieces = list(model.pieces)
    for byte, id_ in enumerate(getattr(model, "byte_ids", ())):
        pieces[id_] = bytes([byte])
    for token in description.added_tokens:
        if token.id < len(pieces):
            pieces[token.id] = b""
    return pieces


def _uses_space_marker(model: steps.Model) -> bool:
    """Whether the model spells spaces as SentencePiece does."""
    if isinstance(model, steps.Bpe):
        return not (model.byte_level or model.end_of_word)
    return isinstance(model, steps.Unigram)


def _boundary_strengths(piece: bytes, model: steps.Model) -> tuple[int, int]:
    """Returns the strengths of a token's left and right side."""
    prefix = getattr(model, "prefix", "")
    if prefix or isinstance(model, steps.WordPiece):
        return (_NEVER if piece.startswith(prefix.encode()) else _USUAL), _USUAL
    if isinstance(model, steps.Bpe) and model.end_of_word:
        return _NEVER, _ALWAYS if piece.endswith(model.end_of_word.encode()) else _USUAL
    if _uses_space_marker(model):
        piece = piece.replace(steps.MARKER.encode(), b" ")
    left = _USUAL if piece[:1].isspace() else _NEVER
    if piece.isspace():
        return left, _NEVER
    return left, _ALWAYS if piece[-1:].isspace() else _USUAL
