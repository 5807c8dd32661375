"""Applies the character map of a SentencePiece model, as sentencepiece or Hugging Face does.

The map is a set of rules that each replace some characters, stored in the .model file as a
ready-made trie. The two libraries choose among its rules in different ways.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable import utf8
from tfpp.tokenizers.engines.portable.char_table import CODE_POINTS, CharTable, to_mask
from tfpp.tokenizers.engines.portable.split_patterns import match_ends
from tfpp.tokenizers.engines.portable.stream import (
    WORD_BREAK,
    Replacements,
    find_runs,
    insert,
    previous,
    put,
    ranges,
    replace,
    select,
)
from tfpp.tokenizers.engines.portable.trie import Matches, Trie, drop_overlaps, keep_longest, walk
from tfpp.tokenizers.engines.portable.unsupported import unsupported_error
from tfpp_registry import ConfigError

_SPACE = ord(" ")
# Stands for a character that was removed, for as long as that makes a difference.
_REMOVED = "\ud800"


class _PrecompiledMap:
    """Reads the map: a double-array trie over bytes, then the replacements, each ending in NUL."""

    def __init__(self, charsmap: bytes) -> None:
        size = int.from_bytes(charsmap[:4], "little")
        try:
            units = np.frombuffer(charsmap, "<u4", size // 4, 4).astype(np.int64)
            *texts, _ = charsmap[4 + size :].split(b"\0")
            self.replacements = [text.decode() for text in texts]
            # These are the bit fields of a unit in darts-clone, the library that writes the trie.
            bases = np.arange(len(units)) ^ ((units >> 10) << ((units & 0x200) >> 6))
            is_inner = units < 2**31
            (leaves,) = np.nonzero(is_inner & (units & 0x100 > 0))
            offsets = np.cumsum([0, *(len(text) + 1 for text in texts)])
            values = np.full(len(units), -1, np.int32)
            values[leaves] = np.searchsorted(offsets, units[bases[leaves]] % 2**31)
            self._root_base = int(bases[0])
        except (ValueError, IndexError):
            raise ConfigError("the tokenizer's precompiled character map is damaged.") from None
        self._bases = constant(np.where(is_inner, bases, 0), tf.int32)
        self._labels = constant(np.where(is_inner, units & 0xFF, -1), tf.int32)
        self._values = constant(values)

    def all_matches(self, stream: tf.Tensor) -> Matches:
        """Returns every match of a rule at every position, shorter ones first."""
        data = utf8.encode(stream)
        # UTF-8 has no byte 0xFF, so nothing matches it. NUL would lead to unused units.
        data = tf.where(data > 0, data, 0xFF)
        starts, ends, values = walk(
            data,
            self._child(self._root_base, data),
            lambda nodes, byte: self._child(tf.gather(self._bases, nodes), byte),
            self._values,
        )
        chars = tf.cumsum(tf.cast((data < 0x80) | (data >= 0xC0), tf.int32), exclusive=True)
        return Matches(tf.gather(chars, starts), tf.gather(chars, ends), values)

    def _child(self, bases: tf.Tensor | int, byte: tf.Tensor) -> tf.Tensor:
        nodes = tf.bitwise.bitwise_xor(byte, bases)
        return tf.where(tf.equal(tf.gather(self._labels, nodes), byte), nodes, -1)


class SentencePieceMapper:
    """Runs a `steps.SentencePieceNormalizer`, in which the longest rule wins."""

    def __init__(self, step: steps.SentencePieceNormalizer) -> None:
        self._step = step
        self._space = ord(steps.MARKER) if step.escape_whitespaces else _SPACE
        self._charsmap = _PrecompiledMap(step.charsmap) if step.charsmap else None
        texts = self._charsmap.replacements if self._charsmap else []
        protected = [piece.decode() for piece in step.protected]
        if step.remove_extra_whitespaces and any("  " in text for text in texts + protected):
            raise unsupported_error(
                "a SentencePiece rule or user-defined piece with two spaces in a row"
            )
        self._replacements = Replacements([text or _REMOVED for text in texts] + protected)
        numbers = {text: number for number, text in enumerate(protected, len(texts))}
        self._protected = Trie(numbers) if numbers else None

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        step, stream = self._step, self._apply_map(stream)
        if step.remove_extra_whitespaces:
            stream = _trim(stream, _SPACE, left=True)
        if step.add_dummy_prefix:
            starts, ends = find_runs(stream >= 0)
            # A suffix is not extra whitespace, so a boundary holds its place until the end.
            dummy = (ends, [WORD_BREAK]) if step.whitespace_as_suffix else (starts, [_SPACE])
            stream = insert(stream, *dummy)
        (stream,) = select(tf.not_equal(stream, ord(_REMOVED)), stream)
        if step.remove_extra_whitespaces:
            if not step.add_dummy_prefix or step.whitespace_as_suffix:
                stream = _trim(stream, _SPACE, left=True)
            is_space = tf.equal(stream, _SPACE)
            (stream,) = select(~(is_space & previous(is_space)), stream)
        stream = tf.where(tf.equal(stream, _SPACE), self._space, stream)
        if step.remove_extra_whitespaces:
            stream = _trim(stream, self._space, left=False)
        return tf.where(tf.equal(stream, WORD_BREAK), self._space, stream)

    def _apply_map(self, stream: tf.Tensor) -> tf.Tensor:
        if self._charsmap is None:
            return stream
        found = self._charsmap.all_matches(stream)
        if self._protected is not None:
            # Coming last, these win over any rule that starts at the same place.
            pairs = zip(found, self._protected.all_matches(stream))
            found = Matches(*(tf.concat(pair, 0) for pair in pairs))
        found = drop_overlaps(keep_longest(found, tf.size(stream)))
        return self._replacements.splice(stream, *found)


def _trim(stream: tf.Tensor, code: int, *, left: bool) -> tf.Tensor:
    """Removes any run of one character from the left or the right end of each stretch of text."""
    starts, ends = find_runs(tf.equal(stream, code))
    starts, ends = select(tf.gather(stream, starts - 1 if left else ends) < 0, starts, ends)
    return replace(stream, starts, ends, [])


# Unicode's extended grapheme clusters, over the classes that `_grapheme_classes` gives.
_CLUSTER = (
    "rn|[rnc#]|p*(?:L*(?:V+|WV*|X)T*|L+|T+|ii|x(?:[ezjl]*zx)*|k(?:[ez]*l[ezl]*k)*|[^rnc#])[ezjls]*"
)
_SHORT_CLUSTER_BYTES = 6


def _grapheme_classes(step: steps.GraphemeCharsmap) -> np.ndarray:
    classes = np.full(CODE_POINTS, ord("o"), np.uint8)
    for name, chars in [
        ("x", step.pictographs),
        ("k", step.consonants),
        ("p", step.prepends),
        ("e", step.extenders),
        ("s", step.spacing_marks),
        ("l", step.linkers),
        ("c", step.controls),
        ("r", (0x0D, 0x0D)),
        ("n", (0x0A, 0x0A)),
        ("j", (0x200C, 0x200C)),
        ("z", (0x200D, 0x200D)),
        ("i", (0x1F1E6, 0x1F1FF)),
        ("L", (0x1100, 0x115F, 0xA960, 0xA97C)),
        ("V", (0x1160, 0x11A7, 0xD7B0, 0xD7C6)),
        ("T", (0x11A8, 0x11FF, 0xD7CB, 0xD7FB)),
        ("X", (0xAC00, 0xD7A3)),
    ]:
        classes[to_mask(chars)] = ord(name)
    classes[0xAC00:0xD7A4:28] = ord("W")  # the syllables that have no final consonant
    return classes


class GraphemeMapper:
    """Runs a `steps.GraphemeCharsmap`.

    A short grapheme cluster is replaced whole, by the rule for its shortest prefix that has one. In
    a longer cluster, each character is replaced on its own.
    """

    def __init__(self, step: steps.GraphemeCharsmap) -> None:
        self._charsmap = _PrecompiledMap(step.charsmap) if step.charsmap else None
        self._replacements = Replacements(self._charsmap.replacements if self._charsmap else [])
        self._classes = CharTable(_grapheme_classes(step), ord("#"))

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        if self._charsmap is None:
            return stream
        size = tf.size(stream)
        ends = match_ends(self._classes(stream), _CLUSTER)
        starts = tf.concat([[0], ends[:-1]], 0)
        offsets = tf.cumsum(tf.concat([[0], utf8.sizes(stream)], 0))
        is_short = tf.gather(offsets, ends) - tf.gather(offsets, starts) < _SHORT_CLUSTER_BYTES
        # Where a rule that starts at each position would end: with the cluster, or the character.
        reach = put(tf.range(1, size + 1), *select(is_short, starts, ends))

        found = self._charsmap.all_matches(stream)
        shortest = keep_longest(Matches(*(field[::-1] for field in found)), size)
        ends = tf.gather(reach, shortest.starts)
        found = shortest._replace(ends=ends).where(shortest.ends <= ends)
        is_inside = put(tf.zeros([size], tf.bool), ranges(found.starts + 1, found.ends), True)
        return self._replacements.splice(stream, *found.where(~tf.gather(is_inside, found.starts)))
