"""Takes the first examples of a source, from which the types of its fields are inferred."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfpp.data.formats.base import Block
from tfpp.data.schema.types import ObjectType

_MOST_EXAMPLES = 1000
_MOST_BYTES = 2**22


@dataclasses.dataclass
class Sample:
    """The first examples of a source.

    Attributes:
        examples: The good ones.
        stored_types: The types that the file of the first good example states, if it does.
        first: The index of that file, and the number of that example in it.
        first_bad: The same for the first bad example, and what is wrong with it.
    """

    examples: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    stored_types: ObjectType | None = None
    first: tuple[int, int] | None = None
    first_bad: tuple[int, int, Exception] | None = None


def take_sample(blocks: Iterable[tuple[int, Block]]) -> Sample:
    """Reads blocks, each given with the index of its file, until it has enough examples."""
    sample, count, size = Sample(), 0, 0
    for file, block in blocks:
        for number, example in itertools.islice(block.examples(), _MOST_EXAMPLES - count):
            count += 1
            if isinstance(example, Exception):
                sample.first_bad = sample.first_bad or (file, number, example)
                continue
            if sample.first is None:
                sample.first, sample.stored_types = (file, number), block.stored_types()
            sample.examples.append(example)
            size += _estimate_bytes(example)
        if count == _MOST_EXAMPLES or size >= _MOST_BYTES:
            break
    return sample


def _estimate_bytes(value: Any) -> int:
    size, pending = 0, [value]
    while pending:
        value = pending.pop()
        size += len(value) if isinstance(value, (str, bytes, list)) else 1
        if isinstance(value, dict):
            pending.extend(value.values())
        elif isinstance(value, np.ndarray):
            size += value.nbytes
        elif isinstance(value, list) and value and not isinstance(value[0], (int, float)):
            pending.extend(value)
    return size
