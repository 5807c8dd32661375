"""Serializes a description as the constant that graphs store and the kernel reads.

This is a released format, laid out in tfpp/kernel/base/stored.h. The class and field names of the
description's steps are part of it.
"""

from __future__ import annotations

import dataclasses
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpp.tokenizers.description import steps, unicode
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.engines.early_stopping import can_cut_at_spaces
from tfpp.tokenizers.patterns.building import compile_known_pattern

MAGIC = b"TFPP"
VERSION = 2


def serialize(description: Description) -> bytes:
    """Returns a header and then named fields, for all that the kernel needs to encode."""
    added = description.added_tokens
    fields = [
        *_step_fields("model", description.model),
        *_list_fields("normalizers", description.normalizers),
        *_list_fields("splitters", description.splitters),
        ("can_cut_at_spaces", can_cut_at_spaces(description)),
        ("added.word_chars", unicode.table("word_chars")),
        ("added.spaces", unicode.table("whitespace")),
        ("added.texts", tuple(token.text for token in added)),
        ("added.ids", tuple(token.id for token in added)),
        ("added.special", tuple(token.special for token in added)),
        ("added.normalized", tuple(token.normalized for token in added)),
        ("added.single_word", tuple(token.single_word for token in added)),
        ("added.lstrip", tuple(token.lstrip for token in added)),
        ("added.rstrip", tuple(token.rstrip for token in added)),
        ("trim_offsets", description.trim_offsets),
        ("trim_keeps_first_space", description.trim_keeps_first_space),
    ]
    body = b"".join(
        _with_length(name.encode()) + _with_length(_encode_value(value)) for name, value in fields
    )
    return MAGIC + struct.pack("<II", _oldest_version(description), zlib.crc32(body)) + body


def _oldest_version(description: Description) -> int:
    """Returns the oldest version that can hold the tokenizer, so that older kernels can run it."""
    model, newer = description.model, (steps.ReplaceRegex, steps.SplitRegex, steps.SpellBytes)
    if any(isinstance(step, newer) for step in (*description.normalizers, *description.splitters)):
        return 2
    is_newer = bool(model.prefix) if isinstance(model, steps.Bpe) else model.unk_id == steps.NO_ID
    return 2 if is_newer else 1


def _list_fields(prefix: str, items: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    yield prefix, len(items)
    for index, step in enumerate(items):
        yield from _step_fields(f"{prefix}.{index}", step)


def _step_fields(prefix: str, step: Any) -> Iterator[tuple[str, Any]]:
    yield f"{prefix}.kind", type(step).__name__
    if isinstance(step, steps.SplitPattern) and (compiled := compile_known_pattern(step)):
        yield from _step_fields(f"{prefix}.compiled", compiled)
    for field in dataclasses.fields(step):
        name, value = f"{prefix}.{field.name}", getattr(step, field.name)
        if dataclasses.is_dataclass(value):
            yield from _step_fields(name, value)
        else:
            yield name, value


def _encode_value(value: Any) -> bytes:
    if isinstance(value, (str, bytes)):
        return _utf8(value)
    items = value if isinstance(value, tuple) else (value,)
    if items and isinstance(items[0], (str, bytes)):
        texts = [_utf8(item) for item in items]
        return np.array([len(texts), *map(len, texts)], "<u4").tobytes() + b"".join(texts)
    return np.array(items, "<f8" if items and isinstance(items[0], float) else "<i4").tobytes()


def _utf8(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _with_length(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data
