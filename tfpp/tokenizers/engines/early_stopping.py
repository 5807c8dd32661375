"""Decides whether the kernel may skip the end of a long text, once it has enough tokens.

When a later `truncate` or `pad` keeps only the first tokens, the kernel cuts the text at a space
between two ASCII letters, and tokenizes only the start. That is safe only if no step lets the text
after the cut change the ids before it, which this module checks step by step.
"""

from __future__ import annotations

import string
from collections.abc import Collection, Iterable, Iterator

from tfpp.tokenizers.description import byte_level, steps, unicode
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.patterns import running


def can_cut_at_spaces(description: Description) -> bool:
    """Whether the ids of "a" always start those of "a b", given ASCII letters around the space.

    Where that is unclear the answer is no, which costs only time. The kernel itself checks
    SentencePiece's precompiled maps.
    """
    literals = [token.text for token in description.added_tokens]
    space = " "  # what the space at the cut has become
    for step in description.normalizers:
        if isinstance(step, steps.ReplaceText):
            if (step.old, step.new) != (" ", steps.MARKER):
                return False
            space = steps.MARKER
        elif isinstance(step, steps.SentencePieceNormalizer):
            if step.whitespace_as_suffix:
                return False
            literals += [piece.decode() for piece in step.protected]
            space = steps.MARKER if step.escape_whitespaces else space
        elif _may_join_words(step):
            return False
    if any(" " in text.replace(space, " ").lstrip() for text in literals):
        return False
    for splitter in description.splitters:
        if isinstance(splitter, steps.Metaspace):
            space = splitter.marker if space == " " else space
        elif isinstance(splitter, steps.SpellBytes):
            space = byte_level.to_token(space.encode())[0]
        elif _may_see_past(splitter, space):
            return False
        if _cuts_before(splitter, space):
            return True
    return False


def _may_join_words(step: steps.Normalizer) -> bool:
    """Whether a normalizer may remove the space, or change it or the letters around it."""
    if isinstance(step, steps.ReplaceRegex):
        return True
    if isinstance(step, steps.ReplaceRuns):
        return step.new != " "
    if not isinstance(step, steps.MapChars):
        return False
    ascii_ranges = tuple(min(bound, 128) for bound in step.removed)
    replaced = {chr(code): new for code, new in zip(step.sources, step.targets) if code < 128}
    changed = [*unicode.chars_in(ascii_ranges), *(c for c in replaced if replaced[c] != c.lower())]
    return any(char == " " or char.isalpha() for char in changed)


def _may_see_past(splitter: steps.Splitter, space: str) -> bool:
    """Whether what follows the space may change how a splitter cuts the text before it."""
    if isinstance(splitter, steps.SplitRegex):
        return not _always_stops_at(splitter, space)
    return isinstance(splitter, steps.SplitPattern) and space not in (" ", steps.MARKER)


def _cuts_before(splitter: steps.Splitter, space: str) -> bool:
    """Whether a splitter always ends a word just before the space."""
    if isinstance(splitter, steps.SplitChars):
        # Runs of isolated characters stay whole, so only one side of the cut may be in them.
        letters = any(unicode.contains(splitter.isolated, char) for char in string.ascii_letters)
        is_isolated = unicode.contains(splitter.isolated, space)
        return unicode.contains(splitter.removed, space) or (
            is_isolated and not (splitter.keep_runs and letters)
        )
    if isinstance(splitter, steps.SplitRegex):
        # No match crosses the cut, so one ends there, or one starts there.
        sides = (string.ascii_letters, _first_unit(splitter, space))
        return splitter.behavior in ("Isolated", "Removed") and any(
            _always_matches(splitter.automaton, chars) for chars in sides
        )
    if isinstance(splitter, steps.Metaspace):
        return splitter.split and space == splitter.marker
    if isinstance(splitter, steps.SplitBeforeMarker):
        joins_letter = any(bytes([byte]).isalpha() for byte in splitter.joining_bytes)
        return space == splitter.marker and not joins_letter
    return isinstance(splitter, steps.SplitPattern) and space == " "


def _first_unit(splitter: steps.SplitRegex, space: str) -> str:
    """Returns the first thing that an automaton sees of `space`: a character, or a byte."""
    return chr(space.encode()[0]) if splitter.on_bytes else space


def _always_stops_at(splitter: steps.SplitRegex, space: str) -> bool:
    """Whether every search treats `space` after a letter as it would the end of the text."""
    automaton = splitter.automaton
    classes = range(len(automaton.starts))
    has_empty_matches = any(ends for _, ends in _moves(automaton, set(automaton.starts), classes))
    if has_empty_matches:
        return False
    letters = {running.class_of(automaton, letter) for letter in string.ascii_letters}
    states = range(len(automaton.transitions) // len(classes))
    cut = running.class_of(automaton, _first_unit(splitter, space))
    for state in {state for state, _ in _moves(automaton, states, letters)}:
        _, matches_at_end = running.move(automaton, state, running.EDGE_CLASS)
        if running.move(automaton, state, cut) != (0, matches_at_end):
            return False
    return True


def _always_matches(automaton: steps.Automaton, chars: str) -> bool:
    """Whether a match starts at each of these characters, whatever stands around it."""
    classes = {running.class_of(automaton, char) for char in chars}
    states = {state for state, _ in _moves(automaton, set(automaton.starts), classes)}
    return all(ends for _, ends in _moves(automaton, states, range(len(automaton.starts))))


def _moves(
    automaton: steps.Automaton, states: Iterable[int], classes: Collection[int]
) -> Iterator[tuple[int, int]]:
    """Yields the next state, and whether a match ends, for each state with each class."""
    return (running.move(automaton, state, class_) for state in states for class_ in classes)
