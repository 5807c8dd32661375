"""The little JSON that the graph reads and writes: the further fields of a message, as one text.

TensorFlow has no parser for it. These patterns take only what they can take exactly, and leave the
rest of a text as it is, for the caller to refuse or to hand to Python.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import tensorflow as tf

from tfpp.ops.chat.conversation import TEXT_TYPES, WEIGHT_FIELDS
from tfpp.tokenizers.description.re2 import literal

_ESCAPES = {'"': '"', "/": "/", "n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|[-+.\w]+)"
# The start of an object, and any fields of it that are not nested.
_BEFORE = rf"\s*\{{(?:\s*{_STRING}\s*:\s*{_SCALAR}\s*,)*\s*"
_TEXT = r'(?:[^"\\]|\\["\\/ntrbf])*'
_TYPE = rf'\s*"type"\s*:\s*"(?:{"|".join(TEXT_TYPES)})"\s*'
_TEXT_KEY = r'\s*"(?:text|value)"\s*:\s*'
_PART = rf'\s*\{{(?:{_TYPE},{_TEXT_KEY}"{_TEXT}"\s*|{_TEXT_KEY}"{_TEXT}"\s*,{_TYPE})\}}\s*'
_PLACE_HOLDER = '"":0'  # takes the place of a field that has been read


def quoted(texts: tf.Tensor) -> tf.Tensor:
    """Returns each text as a JSON string. Control characters stay, as Python's parser allows."""
    return '"' + tf.strings.regex_replace(texts, r'["\\]', r"\\\0") + '"'


def with_field(objects: tf.Tensor, name: str, values: tf.Tensor) -> tf.Tensor:
    """Adds a field to each JSON object, where "" is an empty one. An empty value adds nothing."""
    is_text = values.dtype == tf.string
    texts = quoted(values) if is_text else tf.strings.as_string(values)
    rest = tf.strings.regex_replace(objects, r"^\s*(\{\s*\}\s*|null\s*)?$", "}")
    rest = tf.strings.regex_replace(rest, r"^\s*\{", ", ")
    result = f"{{{json.dumps(name)}: " + texts + rest
    return tf.where(values == "", objects, result) if is_text else result


def renamed(objects: tf.Tensor, old: str, new: str) -> tf.Tensor:
    """Renames a field of each object, if no nested field comes before it."""
    return tf.strings.regex_replace(objects, rf'(?s)^({_BEFORE})"{old}"(\s*:)', rf'\1"{new}"\2')


def take_text_parts(objects: tf.Tensor, *, several: bool) -> tuple[tf.Tensor, ...]:
    """Reads "content" where it is one part of text, or if `several` any number of them.

    Returns whether each object has such content, its text, and the object without it.
    """
    parts = f"{_PART}(?:,{_PART})*" if several else _PART
    pattern = rf'(?s)^({_BEFORE})"content"\s*:\s*\[({parts})\](.*)$'
    has_parts = tf.strings.regex_full_match(objects, pattern)
    lists = tf.where(has_parts, tf.strings.regex_replace(objects, pattern, r"\2"), "")
    one = rf',?\s*\{{(?:{_TYPE},)?{_TEXT_KEY}"({_TEXT})"\s*(?:,{_TYPE})?\}}\s*'
    texts = _unescaped(tf.strings.regex_replace(lists, one, r"\1"))
    return has_parts, texts, tf.strings.regex_replace(objects, pattern, rf"\1{_PLACE_HOLDER}\3")


def _unescaped(texts: tf.Tensor) -> tf.Tensor:
    # An escaped backslash goes aside first, under a name that no text here has, so that it cannot
    # start another escape.
    texts = tf.strings.regex_replace(texts, r"\\\\", r"\\!")
    for letter, char in _ESCAPES.items():
        texts = tf.strings.regex_replace(texts, rf"\\{letter}", char)
    return tf.strings.regex_replace(texts, r"\\!", r"\\")


def take_weights(objects: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns whether each object has the weight 0, and the object without a weight of 0 or 1."""
    start = rf'(?s)^({_BEFORE})"(?:{"|".join(WEIGHT_FIELDS)})"\s*:\s*'
    is_zero = tf.strings.regex_full_match(objects, rf"{start}(?:0(?:\.0+)?|false)\s*[,}}].*")
    pattern = rf"{start}(?:[01](?:\.0+)?|false|true|null)(\s*[,}}])"
    return is_zero, tf.strings.regex_replace(objects, pattern, rf"\1{_PLACE_HOLDER}\2")


def field_pattern(names: Sequence[str] | None) -> str:
    """Matches an object with one of these fields at any depth, or with any field for None.

    The first group is the name. A field other than "content" does not count if it is empty.
    """
    keys = '[^"]+' if names is None else "|".join(map(literal, names))
    filled = r'(?:[^\s"n\[]|"[^"]|\[\s*[^\s\]])'
    return rf'(?s).*?[{{,]\s*"(?:({keys})"\s*:\s*{filled}|(content)"\s*:).*'
