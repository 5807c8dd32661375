"""A tokenizer made of regular expressions, with no vocabulary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.ragged_rows import split_at_spaces
from tfpp.graph.tensors import eagerly, flat_values, nest_like
from tfpp.op import Facts, Features, Map, Tokenizes, read_text, register
from tfpp_registry import ConfigError


@register("regex_tokenize")
def regex_tokenize(
    patterns: Sequence[tuple[str, str]],
    *,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
) -> Map:
    r"""Splits text into string tokens with regular expressions, for models with a word vocabulary.

    It applies each replacement in order, and then splits the text at spaces. Tabs and line ends do
    not split, unless you add the rule `(r"\s", " ")`. `vocab_lookup` turns the tokens into ids.

    Example:

        regex_tokenize([(r"([,!])", r" \1 ")])
        in:  {"text": "Hi, you!"}
        out: {"labels": ["Hi", ",", "you", "!"]}

    Args:
        patterns: A list of pairs of an RE2 pattern and its replacement. In a replacement, `\1` to
            `\9` are groups, `\0` is the whole match and `\\` is a backslash. See docs/decoding.md.
    """
    rules = _parse_rules(patterns)
    source, target = key or inkey, key or outkey

    def op(data: Features) -> Features:
        text = read_text(data, source)
        # No pattern would match a byte that is not UTF-8, so it is read as U+FFFD.
        texts = tf.strings.unicode_transcode(tf.reshape(flat_values(text), [-1]), "UTF-8", "UTF-8")
        for pattern, replacement in rules:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        words = split_at_spaces(texts)
        return {target: words.values if text.shape.rank == 0 else nest_like(text, words)}

    facts = {target: Facts(may_be_padded=False)}
    effects = [Tokenizes(target, lambda data: [op(data)[target]])]
    return Map(op, [source], [target], facts, effects, token_key=target, batchable=True)


def _parse_rules(patterns: Any) -> list[tuple[str, str]]:
    if not isinstance(patterns, (list, tuple)) or not all(map(_is_pair_of_strings, patterns)):
        raise ConfigError(
            "patterns must be a list of (pattern, replacement) pairs of strings, such as "
            f"[('-', ' ')], not {patterns!r}."
        )
    for pattern, replacement in patterns:
        _check_pattern(pattern)
        _check_replacement(pattern, replacement)
    return [(pattern, replacement) for pattern, replacement in patterns]


def _is_pair_of_strings(rule: Any) -> bool:
    return isinstance(rule, (list, tuple)) and [type(part) for part in rule] == [str, str]


def _check_pattern(pattern: str) -> None:
    try:
        _replace_in_empty_text(pattern, "")
    except tf.errors.InvalidArgumentError as error:
        hint = ""
        if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
            hint = " RE2 has no lookaround and no backreferences; capture the context in groups."
        raise ConfigError(
            f"{pattern!r} is not an RE2 pattern.{hint} TensorFlow reports: {error.message}"
        ) from None


def _check_replacement(pattern: str, replacement: str) -> None:
    """Given a bad replacement, RE2 would silently skip the rule or lose text."""
    for escaped in re.findall(r"\\(.?)", replacement, re.DOTALL):
        if not re.fullmatch(r"[0-9\\]", escaped):
            raise ConfigError(
                f"the replacement {replacement!r} holds \\{escaped}, but RE2 knows only \\0 to \\9 "
                "and \\\\ there. Write other characters as they are."
            )
    # RE2 skips a replacement that names a missing group. With an empty alternative the pattern
    # matches the empty text, so the result starts with "x" unless the replacement was skipped.
    if not _replace_in_empty_text(f"|{pattern}", f"x{replacement}"):
        raise ConfigError(
            f"the replacement {replacement!r} names a group that {pattern!r} does not have."
        )


def _replace_in_empty_text(pattern: str, replacement: str) -> bytes:
    with eagerly():
        return tf.strings.regex_replace("", pattern, replacement).numpy()
