"""Normalizes added tokens in Python, since Hugging Face decodes them to their normalized form.

That holds only for tokens with the flag `normalized`.
"""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import sentencepiece

from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.description.sentencepiece_proto import ModelProto
from tfpp.tokenizers.description.unicode import Ranges
from tfpp.tokenizers.patterns import running


def printed_tokens(description: Description) -> list[str]:
    """Returns each id's token as Hugging Face passes it to its decoder."""
    added = [token for token in description.added_tokens if token.normalized]
    texts = [token.text for token in added]
    for step in description.normalizers if added else ():
        texts = _normalize(texts, step)
    tokens = list(description.tokens)
    for token, text in zip(added, texts):
        tokens[token.id] = text
    return tokens


def _normalize(texts: list[str], step: steps.Normalizer) -> list[str]:
    if isinstance(step, steps.MapChars):
        changes = dict(zip(step.sources, step.targets))
        removed, spaced = _one_of(step.removed), _one_of(step.spaced)
        texts = [re.sub(removed, "", text) for text in texts]
        return [re.sub(spaced, r" \g<0> ", text).translate(changes) for text in texts]
    if isinstance(step, steps.NormalForm):
        # Only the compatibility forms change a no-break space.
        if 0xA0 in step.sources:
            form: Any = "NFKC" if step.compositions else "NFKD"
        else:
            form = "NFC" if step.compositions else "NFD"
        return [unicodedata.normalize(form, text) for text in texts]
    if isinstance(step, steps.ReplaceText):
        return [text.replace(step.old, step.new) for text in texts]
    if isinstance(step, steps.ReplaceRuns):
        run = f"{_one_of(step.chars)}{{{step.min_length},}}"
        return [step.new.join(re.split(run, text)) for text in texts]
    if isinstance(step, steps.ReplaceRegex):
        return [running.replace(step.automaton, text, step.new) for text in texts]
    if isinstance(step, steps.Strip):
        run = f"{_one_of(step.chars)}+"
        ends = [rf"\A{run}"] * step.left + [rf"{run}\Z"] * step.right
        return [re.sub("|".join(ends), "", text) for text in texts]
    if isinstance(step, steps.Prepend):
        return [text and step.text + text for text in texts]
    assert isinstance(step, steps.GraphemeCharsmap), "the others are not Hugging Face's"
    if not step.charsmap:
        return texts
    options = ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces")
    spec = {"precompiled_charsmap": step.charsmap, **dict.fromkeys(options, False)}
    proto = ModelProto(normalizer_spec=spec)
    normalizer = sentencepiece.SentencePieceNormalizer(model_proto=proto.SerializeToString())
    return [normalizer.normalize(text) for text in texts]


def _one_of(ranges: Ranges) -> str:
    """Returns a pattern for Python's `re` that matches one character out of a set."""
    bounds = zip(ranges[::2], ranges[1::2])
    members = "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in bounds)
    return f"[{members}]" if members else r"[^\s\S]"
