"""Joins English words into text with graph ops, exactly as sacremoses' detokenizer does."""

from __future__ import annotations

import functools
from typing import NamedTuple

import tensorflow as tf

from tfpp.graph.ragged_rows import (
    indices_where,
    is_first,
    join,
    row_ids,
    shift,
    split_at_spaces,
)
from tfpp.tokenizers.description.moses import import_sacremoses
from tfpp.tokenizers.description.unicode import ranges_of
from tfpp.tokenizers.patterns.re2 import char_class

# "&amp;" comes last, so that "&amp;lt;" ends as "&lt;".
_ESCAPES = {
    " @-@ ": "-",
    "&bar;|&#124;": "|",
    "&lt;": "<",
    "&gt;": ">",
    "&bra;|&#91;": "[",
    "&ket;|&#93;": "]",
    "&quot;": '"',
    "&apos;": "'",
    "&amp;": "&",
}
_CLOSING = r"[,.?!:;\\%}\])]+"
_QUOTE = "['\"„“`]+"


class _Patterns(NamedTuple):
    cjk: str
    opening: str
    contraction: str


@functools.cache
def _patterns() -> _Patterns:
    sacremoses = import_sacremoses()
    english = sacremoses.MosesDetokenizer
    cjk = tuple(bound for bounds in sacremoses.util.CJKChars().ranges for bound in bounds)
    return _Patterns(
        cjk=char_class(cjk),
        opening=char_class(ranges_of(english.IsSc + "([{¿¡")) + "+",
        contraction=f"'{char_class(ranges_of(english.IsAlpha))}.*",
    )


def detokenize(texts: tf.Tensor) -> tf.Tensor:
    """Removes the spaces that Moses put around punctuation. Words must be separated by spaces."""
    texts = tf.strings.join([" ", texts, " "])
    for pattern, replacement in _ESCAPES.items():
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    words = split_at_spaces(texts)
    patterns, starts_text = _patterns(), is_first(words)
    # Most words recur, and a pattern costs far more than a lookup.
    distinct, kinds = tf.unique(words.values)

    def matches(pattern: str) -> tf.Tensor:
        return tf.gather(tf.strings.regex_full_match(distinct, pattern), kinds)

    def follows(pattern: str) -> tf.Tensor:
        return shift(matches(pattern), 1, False) & ~starts_text

    is_quote = matches(_QUOTE)
    opens_quote = _opens_quote(words, is_quote, may_be_possessive=matches("'") & follows(".*s"))
    joins_previous = (
        matches(f"{_CLOSING}|{patterns.contraction}")
        | (is_quote & ~opens_quote)
        | (matches(f"{patterns.cjk}.*") & follows(f".*{patterns.cjk}"))
    )
    joins_next = matches(patterns.opening) | opens_quote
    is_joined = starts_text | joins_previous | shift(joins_next, 1, False)
    return join(words, tf.strings.join([tf.where(is_joined, "", " "), words.values]))


def _opens_quote(
    words: tf.RaggedTensor, is_quote: tf.Tensor, may_be_possessive: tf.Tensor
) -> tf.Tensor:
    """Marks the opening quotes. In each text, those of one kind open and close by turns.

    An apostrophe after an "s" closes a quote or is a possessive, so either way the turns restart.
    """
    indices = indices_where(is_quote)
    marks = tf.strings.regex_replace(tf.gather(words.values, indices), "^[„“]+$", '"')
    kinds = tf.unique(marks).idx
    order = tf.argsort(kinds, stable=True)
    indices, kinds = tf.gather(indices, order), tf.gather(kinds, order)
    owners = tf.gather(row_ids(words), indices)
    never_opens = tf.gather(may_be_possessive, indices)
    restarts = (
        tf.not_equal(kinds, shift(kinds, 1, -1))
        | tf.not_equal(owners, shift(owners, 1, -1))
        | shift(never_opens, 1, False)
    )
    latest_restart = tf.gather(indices_where(restarts), tf.cumsum(tf.cast(restarts, tf.int32)) - 1)
    turns = tf.range(tf.size(indices, tf.int64)) - latest_restart
    opens = tf.cast(tf.equal(turns % 2, 0) & ~never_opens, tf.int32)
    return tf.math.unsorted_segment_sum(opens, indices, tf.size(is_quote)) > 0
