"""Tokenizer files to one immutable description."""
