"""Builds each splitter as a function that puts WORD_BREAKs in a stream of code points."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.char_table import char_set
from tfpp.tokenizers.engines.portable.split_patterns import PatternSplitter
from tfpp.tokenizers.engines.portable.stream import (
    TEXT_BREAK,
    WORD_BREAK,
    StreamFunction,
    indices_where,
    insert,
    previous,
    select,
)

_SPACE = ord(" ")


def _split_chars(step: steps.SplitChars) -> StreamFunction:
    is_removed, is_isolated = char_set(step.removed), char_set(step.isolated)

    def split(stream: tf.Tensor) -> tf.Tensor:
        if step.removed:
            stream = tf.where(is_removed(stream), WORD_BREAK, stream)
        if not step.isolated:
            return stream
        here = is_isolated(stream)
        cuts = tf.not_equal(here, previous(here)) if step.keep_runs else here | previous(here)
        return insert(stream, indices_where(cuts), [WORD_BREAK])

    return split


def _start_words_with(stream: tf.Tensor, code: int, *, first_only: bool = False) -> tf.Tensor:
    is_start = tf.equal(previous(stream), TEXT_BREAK) if first_only else previous(stream) < 0
    lacks_code = is_start & (stream >= 0) & tf.not_equal(stream, code)
    return insert(stream, indices_where(lacks_code), [code])


def _prefix_space(_: steps.PrefixSpace) -> StreamFunction:
    return lambda stream: _start_words_with(stream, _SPACE)


def _metaspace(step: steps.Metaspace) -> StreamFunction:
    marker = ord(step.marker)

    def split(stream: tf.Tensor) -> tf.Tensor:
        stream = tf.where(tf.equal(stream, _SPACE), marker, stream)
        if step.prepend != "never":
            stream = _start_words_with(stream, marker, first_only=step.prepend == "first")
        if not step.split:
            return stream
        return insert(stream, indices_where(tf.equal(stream, marker)), [WORD_BREAK])

    return split


def _split_before_marker(step: steps.SplitBeforeMarker) -> StreamFunction:
    may_cut = constant([byte not in step.joining_bytes for byte in range(256)])

    def split(stream: tf.Tensor) -> tf.Tensor:
        markers = indices_where(tf.equal(stream, ord(step.marker)))
        before = tf.maximum(tf.gather(stream, markers - 1), 0)
        # The last byte of each of those characters in UTF-8.
        last_bytes = tf.where(before < 0x80, before, 0x80 + before % 64)
        cuts = tf.where(
            tf.equal(before, ord(step.marker)),
            not step.joins_markers,
            tf.gather(may_cut, last_bytes),
        )
        return insert(stream, select(cuts, markers)[0], [WORD_BREAK])

    return split


SPLITTERS: dict[type, Callable[[Any], StreamFunction]] = {
    steps.SplitChars: _split_chars,
    steps.SplitPattern: PatternSplitter,
    steps.PrefixSpace: _prefix_space,
    steps.Metaspace: _metaspace,
    steps.SplitBeforeMarker: _split_before_marker,
}
