"""Runs the well-known split patterns with TensorFlow's regex engine, RE2.

RE2 cannot look ahead, and its Unicode classes differ from the reference's. So each character is
first mapped to one ASCII symbol, which says all that a pattern needs to know of it, and the
patterns are rewritten over those symbols:

    a  A  b     a lower-case letter, an upper-case one, and one of neither case
    m  0  !     a mark, a number, and any other character
    _  n  w     a space, a line break, and other whitespace
    -  N  W     the same three, as the last whitespace before another character
    #           a boundary

The characters that a pattern spells out stand for themselves.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.engines.portable.char_table import CODE_POINTS, CharTable, to_mask
from tfpp.tokenizers.engines.portable.stream import (
    WORD_BREAK,
    following,
    indices_where,
    insert,
    put,
    to_strings,
)
from tfpp.tokenizers.engines.portable.trie import Trie

_SEPARATOR = "|"
_SPELLED = "'/strevldSTREVLDM"
# A lower-case "m" is spelled "u", and "ſ", which matches "s" when case is ignored, "f".
_RENAMED = {"m": "u", "ſ": "f", " ": "_", "\r": "n", "\n": "n"}

_LOWER_LETTERS, _UPPER_LETTERS = "astrevlduf", "ASTREVLDM"
_LETTER = f"[{_LOWER_LETTERS}{_UPPER_LETTERS}b]"
_UPPER, _LOWER = f"[{_UPPER_LETTERS}bm]", f"[{_LOWER_LETTERS}bm]"
_OTHER, _NOT_WORD = "[!m'/]", "[-!m'/_wW]"
_CONTRACTION = "'(?:[stud]|re|ve|ll)"
_ANY_CASE_CONTRACTION = "'(?:[sSftTuMdD]|[rRvV][eE]|[lL][lL])"
_SPACES = "[_nw]+|[-NW]"
_LINES = "[_nw]*[nN]"


def _llama3(numbers: str, spaces_at_end: str = "") -> str:
    return (
        f"{_ANY_CASE_CONTRACTION}|{_NOT_WORD}?{_LETTER}+|{numbers}|-?{_OTHER}+[nN]*"
        f"|{spaces_at_end}{_LINES}|{_SPACES}"
    )


_PATTERNS = {
    "gpt2": f"{_CONTRACTION}|-?(?:{_LETTER}+|0+|{_OTHER}+)|{_SPACES}",
    "cl100k": _llama3("0{1,3}", spaces_at_end="[_nw]+#|"),
    "llama3": _llama3("0{1,3}"),
    "qwen": _llama3("0"),
    "o200k": f"{_NOT_WORD}?{_UPPER}*{_LOWER}+(?:{_ANY_CASE_CONTRACTION})?"
    f"|{_NOT_WORD}?{_UPPER}+{_LOWER}*(?:{_ANY_CASE_CONTRACTION})?"
    f"|0{{1,3}}|-?{_OTHER}+[nN/]*|{_LINES}|{_SPACES}",
    # "<" and ">" are the ends of a special token, which counts only at the start of a match.
    "clip": f"<[^>]*>|{_CONTRACTION}|{_LETTER}+|0|[!m'/<>]+",
    "clip_plain": f"{_CONTRACTION}|{_LETTER}+|0|{_OTHER}+",
}
_CLIP_SPECIAL = ("<|startoftext|>", "<|endoftext|>")


def match_ends(symbols: tf.Tensor, pattern: str) -> tf.Tensor:
    """Returns where each match ends in a vector of ASCII symbols."""
    text = to_strings(symbols, tf.constant(0), tf.size(symbols))
    marked = tf.strings.regex_replace(text, pattern, rf"\0{_SEPARATOR}")
    separators = indices_where(tf.equal(tf.io.decode_raw(marked, tf.uint8), ord(_SEPARATOR)))
    return separators - tf.range(tf.size(separators))


class PatternSplitter:
    """Runs a `steps.SplitPattern`."""

    def __init__(self, step: steps.SplitPattern) -> None:
        self._name = step.name
        self._symbols = CharTable(_symbols(step), ord("#"))
        every = np.arange(256, dtype=np.uint8).tobytes()
        self._as_last = constant(list(every.translate(bytes.maketrans(b"_nw", b"-NW"))), tf.uint8)
        self._is_space = constant([symbol in b"_nw" for symbol in every])
        self._is_non_space = constant([symbol not in b"_nw#" for symbol in every])
        self._special = Trie(dict.fromkeys(_CLIP_SPECIAL, 0)) if step.name == "clip" else None

    def __call__(self, stream: tf.Tensor) -> tf.Tensor:
        symbols = self._symbols(stream)
        index = tf.cast(symbols, tf.int32)
        if self._name.startswith("clip"):
            stream = tf.where(tf.gather(self._is_space, index), WORD_BREAK, stream)
        else:
            is_last = following(tf.gather(self._is_non_space, index))
            symbols = tf.where(is_last, tf.gather(self._as_last, index), symbols)
        if self._special is not None:
            starts, ends, _ = self._special.all_matches(stream)
            symbols = put(put(symbols, starts, ord("<")), ends - 1, ord(">"))
        ends = match_ends(symbols, _PATTERNS[self._name])
        return insert(stream, ends, [WORD_BREAK])


def _symbols(step: steps.SplitPattern) -> np.ndarray:
    letters, upper, lower = map(to_mask, (step.letters, step.upper, step.lower))
    symbols = np.full(CODE_POINTS, ord("!"), np.uint8)
    for symbol, mask in [
        ("m", upper & lower),
        ("b", letters),
        ("a", letters & lower & ~upper),
        ("A", letters & upper & ~lower),
        ("0", to_mask(step.numbers)),
        ("w", to_mask(step.spaces)),
    ]:
        symbols[mask] = ord(symbol)
    for char, symbol in {**dict(zip(_SPELLED, _SPELLED)), **_RENAMED}.items():
        symbols[ord(char)] = ord(symbol)
    return symbols
