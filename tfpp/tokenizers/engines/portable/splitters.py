"""Builds each splitter as a function that puts BREAKs in a stream of code points."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.char_table import char_set
from tfpp.tokenizers.engines.portable.split_patterns import SplitPattern
from tfpp.tokenizers.engines.portable.stream import (
    BREAK,
    ROW,
    Step,
    insert,
    places,
    previous,
    select,
)

_SPACE = ord(" ")


def _split_chars(step: steps.SplitChars) -> Step:
    is_removed, is_isolated = char_set(step.removed), char_set(step.isolated)

    def split(stream: tf.Tensor) -> tf.Tensor:
        if step.removed:
            stream = tf.where(is_removed(stream), BREAK, stream)
        if not step.isolated:
            return stream
        here = is_isolated(stream)
        cuts = tf.not_equal(here, previous(here)) if step.keep_runs else here | previous(here)
        return insert(stream, places(cuts), [BREAK])

    return split


def _start_words_with(stream: tf.Tensor, code: int, *, first_only: bool = False) -> tf.Tensor:
    is_start = tf.equal(previous(stream), ROW) if first_only else previous(stream) < 0
    return insert(stream, places(is_start & (stream >= 0) & tf.not_equal(stream, code)), [code])


def _prefix_space(_: steps.PrefixSpace) -> Step:
    return lambda stream: _start_words_with(stream, _SPACE)


def _metaspace(step: steps.Metaspace) -> Step:
    marker = ord(step.marker)

    def split(stream: tf.Tensor) -> tf.Tensor:
        stream = tf.where(tf.equal(stream, _SPACE), marker, stream)
        if step.prepend != "never":
            stream = _start_words_with(stream, marker, first_only=step.prepend == "first")
        return insert(stream, places(tf.equal(stream, marker)), [BREAK]) if step.split else stream

    return split


def _split_before_marker(step: steps.SplitBeforeMarker) -> Step:
    may_cut = constant([byte not in step.joining_bytes for byte in range(256)])

    def split(stream: tf.Tensor) -> tf.Tensor:
        markers = places(tf.equal(stream, ord(step.marker)))
        before = tf.maximum(tf.gather(stream, markers - 1), 0)
        last_bytes = tf.where(before < 0x80, before, 0x80 + before % 64)
        cuts = tf.where(
            tf.equal(before, ord(step.marker)),
            not step.joins_markers,
            tf.gather(may_cut, last_bytes),
        )
        return insert(stream, select(cuts, markers)[0], [BREAK])

    return split


SPLITTERS: dict[type, Callable[[Any], Step]] = {
    steps.SplitChars: _split_chars,
    steps.SplitPattern: SplitPattern,
    steps.PrefixSpace: _prefix_space,
    steps.Metaspace: _metaspace,
    steps.SplitBeforeMarker: _split_before_marker,
}
