"""Choosing, joining and converting features."""
