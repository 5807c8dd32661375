"""Compiles regular expressions into tables, so that the kernel needs no regex library.

A tokenizer's pattern must match exactly as it does in its own library's regex engine. A pattern
that this cannot be promised for raises a PatternError. Start at `splitter` in building.py.

    building.py    chooses the fastest step for a pattern
    parser.py      parses a pattern into the nodes of tree.py
    compiler.py    compiles those into an automaton
    char_sets.py   sets of characters, and each regex engine's named classes
    running.py     runs an automaton in Python
    re2.py         writes patterns for TensorFlow's own regex ops
"""

from tfpp.tokenizers.patterns.building import splitter
from tfpp.tokenizers.patterns.tree import PatternError

__all__ = ["PatternError", "splitter"]
