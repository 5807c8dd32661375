"""Slices of a source, such as "[:1000]" and "[99%:]"."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from tfpp_registry import ConfigError

_BOUND = r"\s*(-?\d[\d_]*|-?[\d.]+%|)\s*"
_SLICE = re.compile(rf"\s*\[{_BOUND}:{_BOUND}\]\s*")


def rows_by_file(split: str, counts: Sequence[int]) -> list[range]:
    """Returns the examples that a slice takes from each file, given how many each file has."""
    match = _SLICE.fullmatch(split) if isinstance(split, str) else None
    if match is None:
        raise ConfigError(f"split must be a slice, such as '[:1000]' or '[99%:]', not {split!r}.")
    total = sum(counts)
    chosen = range(total)[slice(*(_bound(text, total, split) for text in match.groups()))]
    if not chosen:
        raise ConfigError(f"split={split!r} takes none of the {total:,} examples.")
    starts = itertools.accumulate(counts, initial=0)
    return [
        range(max(chosen.start - start, 0), min(chosen.stop - start, count))
        for start, count in zip(starts, counts)
    ]


def _bound(text: str, total: int, split: str) -> int | None:
    if not text.endswith("%"):
        return int(text) if text else None
    percent = float(text[:-1])
    if abs(percent) > 100:
        raise ConfigError(f"split={split!r} has a bound beyond 100%.")
    return round((percent + 100 * (percent < 0)) * total / 100)
