"""From a pattern to the step that runs it fastest."""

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
    """Returns the step for a pattern of "tokenizers" or "tiktoken", or raises PatternError.

    By default the matches are the words and all else is dropped, as in tiktoken. `behavior` and
    `invert` are those of Hugging Face's Split.
    """
    names = {regex: name for name, regex in common_steps.PATTERNS.items()}
    if syntax == "tiktoken":
        names[_R50K] = "gpt2"
    else:
        # Oniguruma reads its possessive counts and its "$" in another way.
        del names[common_steps.PATTERNS["cl100k"]]
    if name := names.get(pattern):
        matches_everything = not name.startswith("clip")
        if (behavior, invert) == ("Removed", True) or (
            behavior == "Isolated" and matches_everything
        ):
            return common_steps.split_pattern(name, syntax)
    return tree_splitter(parse(pattern, syntax), behavior, invert)


@functools.cache
def compiled_equal(step: steps.SplitPattern) -> steps.Splitter | None:
    """Returns a known pattern as tables, if the kernel runs those faster than its scanner."""
    for syntax in ("tiktoken", "tokenizers") if step.name != "gpt2" else ():
        if step == common_steps.split_pattern(step.name, syntax):
            return tree_splitter(parse(common_steps.PATTERNS[step.name], syntax), "Removed", True)
    return None


def tree_splitter(
    tree: Node, behavior: str, invert: bool = False, *, on_bytes: bool = False
) -> steps.Splitter:
    """With `on_bytes`, the pattern sees each byte as ByteLevel's character for it."""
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
