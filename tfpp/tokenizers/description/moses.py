"""BioGPT's word splitting, with sacremoses' character classes and abbreviations."""

from __future__ import annotations

import functools
from types import ModuleType

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.unicode import ranges_of
from tfpp_registry import ConfigError

# What Python's str.split() splits at.
SPACES: tuple[int, ...] = (
    9,
    13,
    0x1C,
    0x20,
    0x85,
    0x85,
    0xA0,
    0xA0,
    0x1680,
    0x1680,
    0x2000,
    0x200A,
)
SPACES += (0x2028, 0x2029, 0x202F, 0x202F, 0x205F, 0x205F, 0x3000, 0x3000)


def import_sacremoses() -> ModuleType:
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
