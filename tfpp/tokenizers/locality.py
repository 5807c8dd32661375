"""Whether a tokenizer may stop early, once a later `truncate` or `pad` has enough."""

from __future__ import annotations

from tfpp.tokenizers import steps, unicode
from tfpp.tokenizers.description import Description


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
    if any(" " in text.replace(steps.MARKER, " ").lstrip() for text in literals):
        return False
    for splitter in description.splitters:
        if isinstance(splitter, steps.Metaspace):
            space = splitter.marker if space == " " else space
        if _cuts_before(splitter, space):
            return True
    return False


def _may_join_words(step: steps.Normalizer) -> bool:
    if isinstance(step, steps.ReplaceRuns):
        return step.new != " "
    if not isinstance(step, steps.MapChars):
        return False
    ascii_ranges = tuple(min(bound, 128) for bound in step.removed)
    replaced = {chr(code): new for code, new in zip(step.sources, step.targets) if code < 128}
    changed = [*unicode.chars_in(ascii_ranges), *(c for c in replaced if replaced[c] != c.lower())]
    return any(char == " " or char.isalpha() for char in changed)


def _cuts_before(splitter: steps.Splitter, space: str) -> bool:
    if isinstance(splitter, steps.SplitChars):
        return space in unicode.chars_in(splitter.removed)
    if isinstance(splitter, steps.Metaspace):
        return splitter.split and space == splitter.marker
    if isinstance(splitter, steps.SplitBeforeMarker):
        joins_letter = any(bytes([byte]).isalpha() for byte in splitter.joining_bytes)
        return space == splitter.marker and not joins_letter
    return isinstance(splitter, steps.SplitPattern) and space == " "
