"""Builds BioGPT's Moses step from the character classes and abbreviations of sacremoses."""

from __future__ import annotations

import functools
from types import ModuleType

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.unicode import ranges_of
from tfpp_registry import ConfigError

# What Python's str.split() splits at.
SPACES = ranges_of(
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007"
    "\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"
)


def import_sacremoses() -> ModuleType:
    """Returns the optional package, or raises a ConfigError that says how to install it."""
    try:
        import sacremoses
    except ImportError:
        raise ConfigError(
            "BioGPT needs sacremoses for its character classes: `pip install sacremoses`."
        ) from None
    return sacremoses


@functools.cache
def moses_normalizer() -> steps.Moses:
    english = import_sacremoses().MosesTokenizer(lang="en")
    numeric = set(english.NUMERIC_ONLY_PREFIXES)
    return steps.Moses(
        alphanumerics=ranges_of(english.IsAlnum),
        letters=ranges_of(english.IsAlpha),
        numbers=ranges_of(english.IsN),
        lower=ranges_of(english.IsLower),
        spaces=SPACES,
        prefixes=tuple(sorted(set(english.NONBREAKING_PREFIXES) - numeric)),
        numeric_prefixes=tuple(sorted(numeric)),
    )
