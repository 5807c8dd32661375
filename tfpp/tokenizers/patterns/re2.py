"""Writes patterns for RE2, the regex engine of TensorFlow's string ops."""

from __future__ import annotations

from tfpp.tokenizers.description.unicode import Ranges


def char_class(ranges: Ranges) -> str:
    """Returns the pattern that matches one character out of a set."""
    return f"[{class_members(ranges)}]"


def class_members(ranges: Ranges) -> str:
    """Returns what stands between the brackets of `char_class`, to combine with other sets."""
    bounds = zip(ranges[::2], ranges[1::2])
    return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in bounds)


def literal(text: str) -> str:
    """Returns the pattern that matches exactly `text`."""
    return "".join(rf"\x{{{ord(char):x}}}" for char in text)
