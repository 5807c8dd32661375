"""Tensor helpers that know nothing of text: ragged rows, checks and random numbers."""
