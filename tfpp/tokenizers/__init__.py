"""Tokenizers: their files, one description of each, and the engines that run it."""
