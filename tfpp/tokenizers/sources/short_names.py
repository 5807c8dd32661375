"""big_vision's short names for models, and the local copies that can replace remote files."""

from __future__ import annotations

import os

from tfpp_registry import ConfigError

VARIABLE = "TFPP_FILES"

_T5 = "gs://t5-data/vocabs/{}/sentencepiece.model"
T5_MODELS = {
    "c4_en": _T5.format("cc_en.32000"),
    "cc_all": _T5.format("cc_all.32000"),
    "t5": _T5.format("cc_all.32000.100extra"),
    "mc4": _T5.format("mc4.250000.100extra"),
    "mt5": _T5.format("mc4.250000.100extra"),
}
GEMMA_MODEL = "gs://big_vision/gemma_tokenizer.model"
_SHORT_NAMES = {**T5_MODELS, "gemma": GEMMA_MODEL}


def replace_name(name: str) -> str:
    """Returns the path that TFPP_FILES gives in place of `name`, or else `name` itself.

    The variable holds pairs such as "c4_en=/data/c4.model,gemma=g.model".
    """
    replacements = {}
    for entry in filter(str.strip, os.environ.get(VARIABLE, "").split(",")):
        old, _, new = map(str.strip, entry.partition("="))
        if not old or not new:
            raise ConfigError(
                f"{VARIABLE} must be name=path pairs with commas between, as in "
                f"c4_en=/data/c4.model, but it holds {entry!r}."
            )
        replacements[_SHORT_NAMES.get(old, old)] = new
    return replacements.get(name, name)


def advise_local_copy(path: str) -> str:
    """Returns a sentence to add to the error for a remote file that cannot be read."""
    if "://" not in path:
        return ""
    name = next((name for name, known in _SHORT_NAMES.items() if known == path), path)
    return f" To use a local copy, set {VARIABLE}={name}=/path/to/it."
