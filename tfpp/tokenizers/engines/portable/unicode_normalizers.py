"""The normalizers that change each character on its own, and Unicode's normal forms."""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.char_table import (
    CODE_POINTS,
    CharTable,
    char_numbers,
    to_mask,
)
from tfpp.tokenizers.engines.portable.pair_table import PairTable
from tfpp.tokenizers.engines.portable.stream import (
    ABSORBED,
    Replacements,
    indices_where,
    loop,
    previous,
    put,
    replace,
    select,
)

# Hangul's syllables come in groups of 28: one without a final consonant, then one with each.
_SYLLABLES = range(0xAC00, 0xD7A4)
_FINALS = 28


class CharMapper:
    """Runs a `steps.MapChars`."""

    def __init__(self, step: steps.MapChars) -> None:
        numbers = np.full(CODE_POINTS, -1, np.int32)
        numbers[list(step.sources)] = np.arange(len(step.sources))
        numbers[to_mask(step.removed)] = len(step.sources)
        self._numbers = CharTable(numbers, -1)
        self._targets = Replacements([*step.targets, ""])
        self._is_spaced = CharTable(to_mask(step.spaced), False) if step.spaced else None

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        if self._is_spaced is not None:
            spaced = indices_where(self._is_spaced(stream))
            sides = tf.reshape(tf.stack([spaced, spaced + 1], 1), [-1])
            stream = replace(stream, sides, sides, [ord(" ")])
        numbers = self._numbers(stream)
        changed = indices_where(numbers >= 0)
        return self._targets.splice(stream, changed, changed + 1, tf.gather(numbers, changed))


class UnicodeNormalizer:
    """Runs a `steps.NormalForm`."""

    def __init__(self, step: steps.NormalForm) -> None:
        # Hangul decomposes by arithmetic that no version of Unicode has changed.
        jamo = tuple(unicodedata.normalize("NFD", chr(code)) for code in _SYLLABLES)
        self._decompose = CharMapper(
            steps.MapChars((*step.sources, *_SYLLABLES), step.targets + jamo)
        )
        self._classes = char_numbers(zip(step.combining[::2], step.combining[1::2]), default=0)
        self._composes = bool(step.compositions)
        if self._composes:
            triples = np.reshape([*step.compositions, *_hangul_compositions(jamo)], [-1, 3])
            self._pairs = PairTable(triples[:, 0], triples[:, 1])
            self._composed = self._pairs.column(triples[:, 2].astype(np.int32), ABSORBED)
            self._seconds = char_numbers((code, 0) for code in np.unique(triples[:, 1]))

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        stream = self._sort_marks(self._decompose(stream))
        if self._composes:
            _, stream = loop(lambda more, _: more, self._compose_once, tf.constant(True), stream)
        return stream

    def _sort_marks(self, stream: tf.Tensor) -> tf.Tensor:
        """Sorts each run of combining marks by their class."""
        classes = self._classes(stream)
        marks = indices_where(classes > 0)
        run_numbers = tf.cast(marks - tf.range(tf.size(marks)), tf.int64)
        keys = run_numbers * 256 + tf.cast(tf.gather(classes, marks), tf.int64)
        # top_k keeps equal keys in their order.
        order = tf.math.top_k(-keys, tf.size(keys)).indices
        return put(stream, marks, tf.gather(stream, tf.gather(marks, order)))

    def _compose_once(self, _: tf.Tensor, stream: tf.Tensor) -> Any:
        """Joins each starter (a character of class 0) with the first character that it can take.

        Returns whether anything was joined, and the new stream.
        """
        classes = self._classes(stream)
        before = previous(classes)
        is_second = (self._seconds(stream) >= 0) & (tf.equal(before, 0) | (before < classes))
        seconds = indices_where(is_second)
        starters = indices_where(tf.equal(classes, 0))
        firsts = tf.gather(starters, tf.searchsorted(starters, seconds) - 1)
        pairs = self._pairs.find(tf.gather(stream, firsts), tf.gather(stream, seconds))
        composed = tf.gather(self._composed, pairs)
        firsts, seconds, composed = select(composed >= 0, firsts, seconds, composed)
        is_first = firsts > tf.concat([[-1], firsts], 0)[:-1]
        firsts, seconds, composed = select(is_first, firsts, seconds, composed)
        return tf.size(firsts) > 0, replace(put(stream, firsts, composed), seconds, seconds + 1, [])


def _hangul_compositions(jamo: tuple[str, ...]) -> list[int]:
    triples: list[int] = []
    for index, (code, parts) in enumerate(zip(_SYLLABLES, jamo)):
        # A final consonant joins the syllable that lacks one, and a vowel joins a first consonant.
        first = code - index % _FINALS if index % _FINALS else ord(parts[0])
        triples += first, ord(parts[-1]), code
    return triples
