"""Pickles written by 0.1.0 name the Tokenizer class by this module."""

from tfpp.tokenizers.tokenizer import Tokenizer

__all__ = ["Tokenizer"]
