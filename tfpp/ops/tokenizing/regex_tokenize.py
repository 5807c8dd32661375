"""A tokenizer made of regular expressions, with no vocabulary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.tensors import eagerly, flat_values, nest_like
from tfpp.op import Facts, Features, Map, Tokenizes, read_text, register
from tfpp.tokenizers.description.re2 import split_at_spaces
from tfpp_registry import ConfigError


@register("regex_tokenize")
def regex_tokenize(
    patterns: Sequence[tuple[str, str]],
    *,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
) -> Map:
    r"""String tokens: applies each (RE2 pattern, replacement) in order, then splits on spaces.

    `regex_tokenize([(r'([,!])', r' \1 ')])` turns "Hi, you!" into ["Hi", ",", "you", "!"].

    A replacement may hold \1 to \9 for groups, \0 for the whole match and \\ for a backslash. Only
    spaces split, so add `(r'\s', ' ')` for tabs and line ends. Text of any rank gains a ragged
    axis.
    """
    rules = _checked_rules(patterns)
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


def _checked_rules(patterns: Any) -> list[tuple[str, str]]:
    for rule in patterns if isinstance(patterns, (list, tuple)) else [None]:
        if not isinstance(rule, (list, tuple)) or list(map(type, rule)) != [str, str]:
            raise ConfigError(
                "patterns must be a list of (pattern, replacement) pairs of strings, such as "
                f"[('-', ' ')], not {patterns!r}."
            )
        _check_pattern(rule[0])
        _check_replacement(*rule)
    return [(pattern, replacement) for pattern, replacement in patterns]


def _check_pattern(pattern: str) -> None:
    try:
        _replace_in_empty_text(pattern, "")
    except tf.errors.InvalidArgumentError as error:
        cause = error.message.rpartition(", error: ")[2].partition(" [Op:")[0].strip()
        hint = ""
        if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
            hint = " RE2 has no lookaround and no backreferences; capture the context in groups."
        raise ConfigError(f"{pattern!r} is not an RE2 pattern: {cause}.{hint}") from None


def _check_replacement(pattern: str, replacement: str) -> None:
    """Given a bad replacement, RE2 would silently skip the rule or lose text."""
    for escaped in re.findall(r"\\(.?)", replacement, re.DOTALL):
        if not re.fullmatch(r"[0-9\\]", escaped):
            raise ConfigError(
                f"the replacement {replacement!r} holds \\{escaped}, but RE2 knows only \\0 to \\9 "
                "and \\\\ there. Write other characters as they are."
            )
    # The empty alternative always matches, so only a missing group keeps "x" from the result.
    if not _replace_in_empty_text(f"|{pattern}", f"x{replacement}"):
        raise ConfigError(
            f"the replacement {replacement!r} names a group that {pattern!r} does not have."
        )


def _replace_in_empty_text(pattern: str, replacement: str) -> bytes:
    with eagerly():
        return tf.strings.regex_replace("", pattern, replacement).numpy()
