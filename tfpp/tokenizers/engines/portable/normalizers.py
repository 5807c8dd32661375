"""Builds each normalizer as a function from one stream of code points to another."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable import moses, precompiled_map, unicode_normalizers
from tfpp.tokenizers.engines.portable.char_table import char_set
from tfpp.tokenizers.engines.portable.stream import (
    StreamFunction,
    code_points,
    find_runs,
    insert,
    replace,
    select,
)
from tfpp.tokenizers.engines.portable.trie import Trie


def _replace_text(step: steps.ReplaceText) -> StreamFunction:
    trie = Trie({step.old: 0})

    def normalize(stream: tf.Tensor) -> tf.Tensor:
        starts, ends, _ = trie.leftmost_longest(stream)
        return replace(stream, starts, ends, code_points(step.new))

    return normalize


def _replace_runs(step: steps.ReplaceRuns) -> StreamFunction:
    is_member = char_set(step.chars)

    def normalize(stream: tf.Tensor) -> tf.Tensor:
        starts, ends = find_runs(is_member(stream))
        starts, ends = select(ends - starts >= step.min_length, starts, ends)
        return replace(stream, starts, ends, code_points(step.new))

    return normalize


def _strip(step: steps.Strip) -> StreamFunction:
    is_member = char_set(step.chars)

    def normalize(stream: tf.Tensor) -> tf.Tensor:
        starts, ends = find_runs(is_member(stream))
        leads, trails = tf.gather(stream, starts - 1) < 0, tf.gather(stream, ends) < 0
        starts, ends = select((leads & step.left) | (trails & step.right), starts, ends)
        return replace(stream, starts, ends, [])

    return normalize


def _prepend(step: steps.Prepend) -> StreamFunction:
    return lambda stream: insert(stream, find_runs(stream >= 0)[0], code_points(step.text))


NORMALIZERS: dict[type, Callable[[Any], StreamFunction]] = {
    steps.MapChars: unicode_normalizers.CharMapper,
    steps.NormalForm: unicode_normalizers.UnicodeNormalizer,
    steps.ReplaceText: _replace_text,
    steps.ReplaceRuns: _replace_runs,
    steps.Strip: _strip,
    steps.Prepend: _prepend,
    steps.GraphemeCharsmap: precompiled_map.GraphemeMapper,
    steps.SentencePieceNormalizer: precompiled_map.SentencePieceMapper,
    steps.Moses: moses.MosesNormalizer,
}
