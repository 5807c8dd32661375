"""Turns a split pattern into the step that runs it fastest."""

from __future__ import annotations

import dataclasses
import functools

from tfpp.tokenizers.description import byte_level, common_steps, steps
from tfpp.tokenizers.patterns import char_sets, running
from tfpp.tokenizers.patterns.compiler import compile_tree
from tfpp.tokenizers.patterns.parser import parse
from tfpp.tokenizers.patterns.tree import Chars, Node, PatternError

BEHAVIORS = ("Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous")

# tiktoken's own spelling of GPT-2's pattern.
_R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"


@functools.lru_cache(maxsize=16)
def splitter(
    pattern: str, syntax: str = "tokenizers", behavior: str = "Removed", invert: bool = True
) -> steps.Splitter:
    """Returns the step for a split pattern, or raises a PatternError.

    Args:
        pattern: The regular expression.
        syntax: The library that it was written for, "tokenizers" or "tiktoken".
        behavior, invert: As in Hugging Face's Split. By default the matches are the words and all
            else is dropped, as in tiktoken.
    """
    names = {regex: name for name, regex in common_steps.PATTERNS.items()}
    if syntax == "tiktoken":
        names[_R50K] = "gpt2"
    else:
        # Oniguruma reads its possessive counts and its "$" in another way.
        del names[common_steps.PATTERNS["cl100k"]]
    if name := names.get(pattern):
        matches_everything = not name.startswith("clip")
        keeps_only_matches = behavior == "Removed" and invert
        if keeps_only_matches or (behavior == "Isolated" and matches_everything):
            return common_steps.split_pattern(name, syntax)
    return tree_splitter(parse(pattern, syntax), behavior, invert)


@functools.cache
def compile_known_pattern(step: steps.SplitPattern) -> steps.Splitter | None:
    """Returns a well-known pattern as an automaton, if the kernel runs that faster."""
    if step.name == "gpt2":
        return None
    for syntax in ("tiktoken", "tokenizers"):
        if step == common_steps.split_pattern(step.name, syntax):
            return tree_splitter(parse(common_steps.PATTERNS[step.name], syntax), "Removed", True)
    return None


def tree_splitter(
    tree: Node, behavior: str, invert: bool = False, *, on_bytes: bool = False
) -> steps.Splitter:
    """Returns the step for a parsed pattern. A single set of characters needs no automaton.

    With `on_bytes`, the step runs on bytes, and the pattern sees GPT-2's character for each.
    """
    if behavior not in BEHAVIORS:
        raise PatternError(f"the behavior {behavior!r}")
    if isinstance(tree, Chars) and not on_bytes and char_sets.EDGE not in tree.chars:
        ranges = char_sets.to_ranges(tree.chars)
        if behavior in ("Isolated", "Contiguous"):
            return steps.SplitChars(isolated=ranges, keep_runs=behavior == "Contiguous")
        if behavior == "Removed" and not invert:
            return steps.SplitChars(removed=ranges)
    automaton = compile_tree(tree)
    if on_bytes:
        spellings = byte_level.to_token(bytes(range(256)))
        classes = tuple(running.class_of(automaton, char) for char in spellings)
        automaton = dataclasses.replace(automaton, bounds=tuple(range(256)), classes=classes)
    return steps.SplitRegex(automaton, behavior, invert, on_bytes)
