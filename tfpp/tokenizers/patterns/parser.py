"""Parses a pattern as its engine does: Oniguruma for tokenizers, and fancy-regex for tiktoken.

This is a recursive descent parser. It refuses what an automaton cannot do, such as backreferences,
and the corners in which an engine's behavior is too odd to copy.
"""

from __future__ import annotations

import functools
import re

from tfpp.tokenizers.patterns import char_sets
from tfpp.tokenizers.patterns.char_sets import EDGE, CharSet, between, complement, only, union
from tfpp.tokenizers.patterns.tree import (
    Chars,
    Choice,
    Look,
    Node,
    PatternError,
    Repeat,
    Series,
    may_be_empty,
)

MAX_LENGTH = 10_000
_MAX_DEPTH = 40

_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "a": 7, "e": 27}
_QUANTIFIERS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_LINE_EDGE = union([only(10), only(EDGE)])
_NOT_EDGE = complement(())
# The long s and the Kelvin sign are the only other characters that fold to an ASCII letter.
_OTHER_CASES = {"s": only(0x17F), "k": only(0x212A)}


def parse(pattern: str, syntax: str) -> Node:
    """Returns the tree of a pattern whose `syntax` is "tokenizers" or "tiktoken"."""
    if len(pattern) > MAX_LENGTH:
        raise PatternError(f"a length of {len(pattern):,} characters (the limit is {MAX_LENGTH:,})")
    return _Parser(pattern, syntax).parse_all()


class _Parser:
    def __init__(self, pattern: str, syntax: str) -> None:
        self._pattern, self._syntax = pattern, syntax
        self._is_oniguruma = syntax == "tokenizers"
        self._position = self._depth = 0
        self._flags: frozenset[str] = frozenset()

    def parse_all(self) -> Node:
        node = self._parse_choice()
        if self._position < len(self._pattern):
            raise PatternError("a ) that closes no group")
        return node

    def _peek(self, expression: str) -> re.Match[str] | None:
        return re.compile(expression, re.DOTALL | re.ASCII).match(self._pattern, self._position)

    def _take(self, expression: str) -> re.Match[str] | None:
        found = self._peek(expression)
        self._position = found.end() if found else self._position
        return found

    def _take_char(self, unfinished: str) -> str:
        """Returns the next character. `unfinished` is the error for a pattern that ends here."""
        if found := self._take("."):
            return found[0]
        raise PatternError(unfinished)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise PatternError(f"more than {_MAX_DEPTH} levels of nesting")

    def _parse_choice(self) -> Node:
        self._descend()
        options = [self._parse_series()]
        while self._take(r"\|"):
            options.append(self._parse_series())
        self._depth -= 1
        if all(isinstance(option, Chars) for option in options):
            return Chars(union(option.chars for option in options if isinstance(option, Chars)))
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def _parse_series(self) -> Node:
        parts = []
        while not self._peek(r"[|)]|\Z"):
            if found := self._take(r"\(\?([a-zA-Z-]+)\)"):
                self._set_flags(found[1])
                if self._is_oniguruma:  # It reads a(?i)b|c as a(?i:b|c).
                    parts.append(self._parse_choice())
            else:
                parts.append(self._parse_quantifiers(self._parse_atom()))
        if self._is_oniguruma and "i" in self._flags:
            _refuse_ligatures(parts)
        return parts[0] if len(parts) == 1 else Series(tuple(parts))

    def _set_flags(self, letters: str) -> None:
        meanings = {"i": "i", "m": "s"} if self._is_oniguruma else {"i": "i", "s": "s"}
        on, _, off = letters.partition("-")
        if unknown := [letter for letter in on + off if letter not in meanings]:
            raise PatternError(f"the flag (?{unknown[0]})")
        self._flags = self._flags.union(map(meanings.__getitem__, on))
        self._flags = self._flags.difference(map(meanings.__getitem__, off))

    def _parse_quantifiers(self, node: Node) -> Node:
        depth = self._depth
        while found := self._take(r"[?*+]|\{(?=,?\d)(\d{0,9})(,?)(\d{0,9})\}"):
            if self._depth > depth and not self._is_oniguruma:
                raise PatternError(f"a second quantifier in a row, {found[0]}")
            self._descend()
            least, most = _QUANTIFIERS.get(found[0]) or _parse_counts(*found.groups())
            if may_be_empty(node) and most != 1:
                raise PatternError(f"a repeat, {found[0]}, of something that can match nothing")
            # To Oniguruma, a{2}? and a{1,2}+ are each two quantifiers.
            is_count = self._is_oniguruma and found[0] not in _QUANTIFIERS
            if not (is_count and not found[2]) and self._take(r"\?"):
                node = Repeat(node, least, most, lazy=True)
            elif not is_count and self._take(r"\+"):
                node = _make_atomic(Repeat(node, least, most))
            else:
                node = Repeat(node, least, most)
        self._depth = depth
        return node

    def _parse_atom(self) -> Node:
        if found := self._peek(r"[?*+]|\{(?=,?\d)[\d,]*\}"):
            raise PatternError(f"a quantifier, {found[0]}, with nothing to repeat")
        if self._take(r"\("):
            return self._parse_group()
        if self._take(r"\["):
            return Chars(self._parse_brackets())
        if self._take(r"\."):
            return Chars(complement(() if "s" in self._flags else only(10)))
        if found := self._take(r"[$^]|\\[AzbB]"):
            return self._make_anchor(found[0][-1])
        chars = self._parse_class(in_brackets=False)
        return Chars(self._fold_case(only(self._parse_char()) if chars is None else chars))

    def _make_anchor(self, name: str) -> Node:
        if name in "bB":
            word = self._named_class(r"\w")
            other = complement(word, with_edge=True)
            pairs = zip((word, other), (other, word) if name == "b" else (word, other))
            return Choice(tuple(Series((Look(a, False), Look(b, True))) for a, b in pairs))
        if name in "Az" or not self._is_oniguruma:
            return Look(only(EDGE), ahead=name in "z$")
        if name == "$":
            return Look(_LINE_EDGE, True)
        return Series((Look(_LINE_EDGE, False), Look(_NOT_EDGE, True)))

    def _parse_group(self) -> Node:
        outer_flags = self._flags
        opening = self._take(r"\?(?:<?[=!]|>|P?<\w+>|([a-zA-Z-]*):)")
        if not opening and self._peek(r"[?*]"):
            raise PatternError(f"the group ({self._pattern[self._position :][:3]}")
        kind = opening[0] if opening else ""
        if opening and opening[1]:
            self._set_flags(opening[1])
        body = self._parse_choice()
        if not self._take(r"\)"):
            raise PatternError("a ( that is never closed")
        if self._flags != outer_flags and not self._is_oniguruma and not kind.endswith(":"):
            raise PatternError("a flag that is set inside a capturing group or a lookaround")
        self._flags = outer_flags
        if kind == "?>":
            return _make_atomic(body)
        if kind not in ("?=", "?!", "?<=", "?<!"):
            return body
        chars = _lookaround_chars(body, ahead="<" not in kind)
        return Look(complement(chars, with_edge=True) if "!" in kind else chars, "<" not in kind)

    def _parse_brackets(self) -> CharSet:
        self._descend()
        is_negated = self._take(r"\^")
        operands = [self._parse_members(is_first=True)]
        while self._take("&&"):
            operands.append(self._parse_members(is_first=False))
        self._take(r"\]")
        self._depth -= 1
        if len(operands) > 1 and "i" in self._flags:
            raise PatternError("&& where case is ignored")
        chars = self._fold_case(functools.reduce(char_sets.intersection, operands))
        return complement(chars) if is_negated else chars

    def _parse_members(self, *, is_first: bool) -> CharSet:
        members: list[CharSet] = []
        while (is_first and not members and self._peek(r"\]")) or not self._peek(r"\]|&&"):
            if found := self._peek(r"--" if self._is_oniguruma else "--|~~"):
                raise PatternError(f"{found[0]} in a class")
            chars = self._parse_class(in_brackets=True)
            if chars is None:
                first = last = self._parse_char()
                if self._take(r"-(?!\]|&&)"):
                    if self._peek(r"[\[-]") or self._parse_class(in_brackets=True) is not None:
                        raise PatternError("a range that does not end at a character")
                    last = self._parse_char()
                if last < first:
                    raise PatternError(f"the backward range {chr(first)}-{chr(last)}")
                chars = between(first, last)
            elif self._peek(r"-(?!\])"):
                raise PatternError("a range that does not start at a character")
            members.append(chars)
        if not members:
            raise PatternError("&& with nothing on one side")
        return union(dict.fromkeys(members))

    def _parse_class(self, *, in_brackets: bool) -> CharSet | None:
        """Reads a named or nested class, if one comes next."""
        if found := self._take(r"\\([sdwh])|\\([SDWH])"):
            name = found[0].lower()
            chars = self._named_class(r"[\w]" if in_brackets and name == r"\w" else name)
            return complement(chars) if found[2] else chars
        braced = r"\\([pP])\{(\^?)([^}]*)\}"
        if found := self._take(braced) or (
            None if self._is_oniguruma else self._take(r"\\([pP])()([A-Z])")
        ):
            chars = self._named_class(re.sub("[ _-]", "", found[3].lower()), found[0])
            return complement(chars) if (found[1] == "P") != bool(found[2]) else chars
        if in_brackets and (found := self._take(r"\[:(\^?)(\w*):\]")):
            chars = self._named_class(f"[:{found[2]}:]")
            return complement(chars) if found[1] else chars
        return self._parse_brackets() if in_brackets and self._take(r"\[") else None

    def _named_class(self, name: str, spelling: str = "") -> CharSet:
        chars = char_sets.named(self._syntax, name)
        if chars is None:
            raise PatternError(f"the class {spelling or name}")
        return chars

    def _parse_char(self) -> int:
        # To Oniguruma, \x80 and above are bytes.
        short = r"x([0-7][0-9a-fA-F])" if self._is_oniguruma else r"x([0-9a-fA-F]{2})"
        if found := self._take(rf"\\(?:{short}|u([0-9a-fA-F]{{4}})|x\{{([0-9a-fA-F]{{1,6}})\}})"):
            code = int(found[found.lastindex or 0], 16)
            if code >= char_sets.INVALID or 0xD800 <= code < 0xE000:
                raise PatternError(f"{found[0]}, which is no character")
            return code
        char = self._take_char("a [ that is never closed")
        if char != "\\":
            return ord(char)
        char = self._take_char("a \\ at its end")
        if char in _CONTROLS:
            return _CONTROLS[char]
        if char in "123456789k":
            raise PatternError(f"the backreference \\{char}")
        if (char.isascii() and char.isalnum()) or (char in "<>" and not self._is_oniguruma):
            raise PatternError(f"the escape \\{char}")
        return ord(char)

    def _fold_case(self, chars: CharSet) -> CharSet:
        if "i" not in self._flags:
            return chars
        cased = char_sets.intersection(chars, self._named_class("cased"))
        if cased and cased[-1] > 0x80:
            raise PatternError("(?i) on characters beyond ASCII")
        runs = zip(cased[::2], cased[1::2])
        letters = {chr(code).lower() for start, end in runs for code in range(start, end)}
        return union([chars, *map(_cases_of, letters)])


def _parse_counts(least: str, comma: str, most: str) -> tuple[int, int | None]:
    if most and (not comma or int(most) < int(least or 0)):
        raise PatternError(f"the count {{{least}{comma}{most}}}")
    if not comma:
        return int(least), int(least)
    return int(least or 0), int(most) if most else None


def _cases_of(letter: str) -> CharSet:
    return union([only(ord(letter)), only(ord(letter.upper())), _OTHER_CASES.get(letter, ())])


def _refuse_ligatures(parts: list[Node]) -> None:
    """Refuses the likes of (?i:ss), which Oniguruma lets match ß only in some patterns."""

    def flatten(node: Node) -> list[Node]:
        if isinstance(node, Repeat) and node.least == node.most:
            return flatten(node.body) * min(node.least, 2)
        if isinstance(node, Series):
            return [leaf for part in node.parts for leaf in flatten(part)]
        return [node]

    nodes = flatten(Series(tuple(parts)))
    neighbours = set(zip(nodes, nodes[1:]))
    for pair in ("ss", "st", "ff", "fi", "fl"):
        if (Chars(_cases_of(pair[0])), Chars(_cases_of(pair[1]))) in neighbours:
            raise PatternError(f"(?i) on {pair!r}, which one character can match")


def _make_atomic(node: Node) -> Node:
    """Rewrites a repeat that never backtracks as one that must stop where no more can follow."""
    if isinstance(node, Chars):
        return node
    if not (isinstance(node, Repeat) and isinstance(node.body, Chars) and not node.lazy):
        raise PatternError("a possessive quantifier or atomic group on more than one character")
    to_the_end = Series((node, Look(complement(node.body.chars, with_edge=True), True)))
    if node.most is None:
        return to_the_end
    return Choice((Repeat(node.body, node.most, node.most), to_the_end))


def _lookaround_chars(node: Node, *, ahead: bool) -> CharSet:
    if isinstance(node, Chars) or (isinstance(node, Look) and node.ahead == ahead):
        return node.chars
    if isinstance(node, Choice):
        return union(_lookaround_chars(option, ahead=ahead) for option in node.options)
    if isinstance(node, Repeat) and node.least == 1 and isinstance(node.body, Chars):
        return node.body.chars
    raise PatternError(f"a look{'ahead' if ahead else 'behind'} that is not of one character")
