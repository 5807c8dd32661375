"""Tokenizes English as Moses does, by regular expressions over the texts of a stream."""

from __future__ import annotations

import tensorflow as tf

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable import utf8
from tfpp.tokenizers.engines.portable.stream import to_strings
from tfpp.tokenizers.engines.portable.words import Words, find_spans
from tfpp.tokenizers.patterns.re2 import class_members, literal

# Hides a full stop that stays with its word. Control characters are removed before it is used.
_KEPT_STOP = "\x01"
_ESCAPES = {
    "&": "&amp;",
    "|": "&#124;",
    "<": "&lt;",
    ">": "&gt;",
    "'": "&apos;",
    '"': "&quot;",
    "[": "&#91;",
    "]": "&#93;",
}


class MosesNormalizer:
    """Runs a `steps.Moses`."""

    def __init__(self, step: steps.Moses) -> None:
        self._rules = [*_spacing_rules(step), *_full_stop_rules(step)]
        self._rules += [(literal(char), escape) for char, escape in _ESCAPES.items()]

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        segments = Words(stream)
        data = utf8.encode(segments.distinct)
        texts = to_strings(tf.cast(data, tf.uint8), *find_spans(data))
        for pattern, rewrite in self._rules:
            texts = tf.strings.regex_replace(texts, pattern, rewrite)
        return segments.replaced_by(utf8.decode(texts))


def _spacing_rules(step: steps.Moses) -> list[tuple[str, str]]:
    alnum, letter, number = map(class_members, (step.alphanumerics, step.letters, step.numbers))
    # RE2 cannot look ahead, so it takes two passes to reach every dash of "a-b-c".
    dash = (f"([{alnum}])-([{alnum}])", r"\1 @-@ \2")
    return [
        (f"[{class_members(step.spaces)}]+", " "),
        (r"[\x00-\x1f]", ""),
        ("^ +| +$", ""),
        (f"[^{alnum} .'`,-]", r" \0 "),
        dash,
        dash,
        (r"\.\.+", r" \0 "),
        (f"([^{number}]),", r"\1 , "),
        (f",([^{number}])", r" , \1"),
        (f"([{number}]),$", r"\1 , "),
        (f"([^{letter}])'([^{letter}])", r"\1 ' \2"),
        (f"([^{letter}{number}])'([{letter}])", r"\1 ' \2"),
        (f"([{letter}])'([^{letter}])", r"\1 ' \2"),
        (f"([{letter}])'([{letter}])", r"\1 '\2"),
        (f"([{number}])'s", r"\1 's"),
    ]


def _full_stop_rules(step: steps.Moses) -> list[tuple[str, str]]:
    letter = f"[{class_members(step.letters)}]"
    prefixes = "|".join(map(literal, step.prefixes))
    numeric_prefixes = "|".join(map(literal, step.numeric_prefixes))
    keep = rf"\1{_KEPT_STOP}\2"
    before_lower = (rf"([^ .])\.(  [{class_members(step.lower)}])", keep)
    return [
        # Each word gets a space of its own on either side, so that matches need not overlap.
        (" +", "  "),
        ("^|$", " "),
        (rf"( [^ ]*(?:\.[^ ]*{letter}|{letter}[^ ]*\.)[^ ]*)\.( )", keep),
        (rf"( (?:{prefixes}))\.( )", keep),
        (rf"( (?:{numeric_prefixes}))\.(  [0-9])", keep),
        before_lower,
        before_lower,  # once more, for a word of one letter
        (r"([^ .])\. ", r"\1 . "),
        (_KEPT_STOP, "."),
        (r"\.' *$", " . ' "),
    ]
