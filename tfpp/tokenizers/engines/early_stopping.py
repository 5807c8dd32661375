"""Whether a tokenizer may stop early, once a later `truncate` or `pad` has enough."""

from __future__ import annotations

import string

from tfpp.tokenizers.description import byte_level, steps, unicode
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.patterns import running


def can_cut_at_spaces(description: Description) -> bool:
    """Whether the ids of "a", in any text "a b" of ASCII letters at the cut, start its ids.

    When in doubt the answer is no, which costs only time. The kernel checks precompiled maps.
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
    if isinstance(splitter, steps.SplitRegex):
        return not _stops_at(splitter, space)
    return isinstance(splitter, steps.SplitPattern) and space not in (" ", steps.MARKER)


def _cuts_before(splitter: steps.Splitter, space: str) -> bool:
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
            _always_match(splitter.automaton, chars) for chars in sides
        )
    if isinstance(splitter, steps.Metaspace):
        return splitter.split and space == splitter.marker
    if isinstance(splitter, steps.SplitBeforeMarker):
        joins_letter = any(bytes([byte]).isalpha() for byte in splitter.joining_bytes)
        return space == splitter.marker and not joins_letter
    return isinstance(splitter, steps.SplitPattern) and space == " "


def _first_unit(splitter: steps.SplitRegex, space: str) -> str:
    return chr(space.encode()[0]) if splitter.on_bytes else space


def _stops_at(splitter: steps.SplitRegex, space: str) -> bool:
    """Whether every search takes `space` after a letter as it would the end of the text."""
    automaton = splitter.automaton
    classes = range(len(automaton.starts))
    if any(running.move(automaton, s, c)[1] for s in set(automaton.starts) for c in classes):
        return False  # It has empty matches.
    letters = {running.class_of(automaton, letter) for letter in string.ascii_letters}
    states = range(len(automaton.transitions) // len(classes))
    cut = running.class_of(automaton, _first_unit(splitter, space))
    return all(
        running.move(automaton, state, cut)
        == (0, running.move(automaton, state, running.EDGE_CLASS)[1])
        for state in {running.move(automaton, s, c)[0] for s in states for c in letters}
    )


def _always_match(automaton: steps.Automaton, chars: str) -> bool:
    """Whether a match starts at each of these characters, whatever stands around it."""
    classes = {running.class_of(automaton, char) for char in chars}
    states = {running.move(automaton, s, c)[0] for s in set(automaton.starts) for c in classes}
    following = range(len(automaton.starts))
    return all(running.move(automaton, state, c)[1] for state in states for c in following)
