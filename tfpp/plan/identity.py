"""Tells whether two config strings are the same."""

from __future__ import annotations

from tfpp_registry.language import parse


def without_paths(pp: str, names: list[str]) -> str:
    """Spells the ops in one way, whatever the spacing and wherever their files lie."""
    text = repr([(call.name, call.args, sorted(call.kwargs.items())) for call in parse(pp)])
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(repr(name)[1:-1], f"<file {names.index(name)}>")
    return text
