"""Changing the number of examples."""
