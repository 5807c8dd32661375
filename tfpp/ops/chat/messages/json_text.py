"""Reads and writes a little JSON in the graph: the object that holds a message's extra fields.

TensorFlow has no JSON parser, so this is done with regular expressions. They take only what they
can take exactly, and leave the rest as it is, for the caller to refuse or to pass to Python.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import tensorflow as tf

from tfpp.ops.chat.messages.conversation import TEXT_TYPES, WEIGHT_FIELDS
from tfpp.tokenizers.patterns.re2 import literal

_ESCAPES = {'"': '"', "/": "/", "n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|[-+.\w]+)"
# The start of an object, and any fields of it that are not nested.
_EARLIER_FIELDS = rf"\s*\{{(?:\s*{_STRING}\s*:\s*{_SCALAR}\s*,)*\s*"
# The inside of a string that has no \u escape, which graph ops could not undo.
_TEXT = r'(?:[^"\\]|\\["\\/ntrbf])*'
_TYPE = rf'\s*"type"\s*:\s*"(?:{"|".join(TEXT_TYPES)})"\s*'
_TEXT_KEY = r'\s*"(?:text|value)"\s*:\s*'
_PART = rf'\s*\{{(?:{_TYPE},{_TEXT_KEY}"{_TEXT}"\s*|{_TEXT_KEY}"{_TEXT}"\s*,{_TYPE})\}}\s*'
_REMOVED_FIELD = '"":0'  # It replaces a field that has been read, so that the commas stay right.


def add_field(objects: tf.Tensor, name: str, values: tf.Tensor) -> tf.Tensor:
    """Adds a field to each JSON object, where "" is an empty one. An empty value adds nothing."""
    is_text = values.dtype == tf.string
    texts = _quote(values) if is_text else tf.strings.as_string(values)
    rest = tf.strings.regex_replace(objects, r"^\s*(\{\s*\}\s*|null\s*)?$", "}")
    rest = tf.strings.regex_replace(rest, r"^\s*\{", ", ")
    result = f"{{{json.dumps(name)}: " + texts + rest
    return tf.where(values == "", objects, result) if is_text else result


def _quote(texts: tf.Tensor) -> tf.Tensor:
    """Returns each text as a JSON string. Control characters stay, as Python's parser allows."""
    return '"' + tf.strings.regex_replace(texts, r'["\\]', r"\\\0") + '"'


def rename_field(objects: tf.Tensor, old: str, new: str) -> tf.Tensor:
    """Renames a field of each object, if no nested field comes before it."""
    return tf.strings.regex_replace(
        objects, rf'(?s)^({_EARLIER_FIELDS})"{old}"(\s*:)', rf'\1"{new}"\2'
    )


def take_text_parts(objects: tf.Tensor, *, several: bool) -> tuple[tf.Tensor, ...]:
    """Reads "content" where it is a list of one text part, or of any number if `several`.

    Returns:
        Whether each object has such content, its joined text, and the object without it.
    """
    parts = f"{_PART}(?:,{_PART})*" if several else _PART
    pattern = rf'(?s)^({_EARLIER_FIELDS})"content"\s*:\s*\[({parts})\](.*)$'
    has_parts = tf.strings.regex_full_match(objects, pattern)
    lists = tf.where(has_parts, tf.strings.regex_replace(objects, pattern, r"\2"), "")
    one = rf',?\s*\{{(?:{_TYPE},)?{_TEXT_KEY}"({_TEXT})"\s*(?:,{_TYPE})?\}}\s*'
    texts = _unescape(tf.strings.regex_replace(lists, one, r"\1"))
    return has_parts, texts, tf.strings.regex_replace(objects, pattern, rf"\1{_REMOVED_FIELD}\3")


def _unescape(texts: tf.Tensor) -> tf.Tensor:
    # An escaped backslash must not start another escape, so it is spelled \! until the end. No
    # valid JSON has that sequence.
    texts = tf.strings.regex_replace(texts, r"\\\\", r"\\!")
    for letter, char in _ESCAPES.items():
        texts = tf.strings.regex_replace(texts, rf"\\{letter}", char)
    return tf.strings.regex_replace(texts, r"\\!", r"\\")


def take_weights(objects: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns whether each object has the weight 0, and the object without a weight of 0 or 1."""
    start = rf'(?s)^({_EARLIER_FIELDS})"(?:{"|".join(WEIGHT_FIELDS)})"\s*:\s*'
    is_zero = tf.strings.regex_full_match(objects, rf"{start}(?:0(?:\.0+)?|false)\s*[,}}].*")
    pattern = rf"{start}(?:[01](?:\.0+)?|false|true|null)(\s*[,}}])"
    return is_zero, tf.strings.regex_replace(objects, pattern, rf"\1{_REMOVED_FIELD}\2")


def field_pattern(names: Sequence[str] | None) -> str:
    """Returns a pattern for objects with one of these fields at any depth. None means any field.

    Its groups 1 and 2 together give the name. An empty field does not count, except "content".
    """
    keys = '[^"]+' if names is None else "|".join(map(literal, names))
    filled = r'(?:[^\s"n\[]|"[^"]|\[\s*[^\s\]])'
    return rf'(?s).*?[{{,]\s*"(?:({keys})"\s*:\s*{filled}|(content)"\s*:).*'
