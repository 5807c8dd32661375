"""Regular expressions, compiled to tables that the kernel runs."""

from tfpp.tokenizers.patterns.building import splitter
from tfpp.tokenizers.patterns.tree import PatternError

__all__ = ["PatternError", "splitter"]
