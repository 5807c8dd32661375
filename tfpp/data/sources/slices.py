"""Splits and slices as TFDS has them, such as "train[99%:]" and "train[100:200]+test"."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_BOUND = r"(?:(-?\d[\d_]*(?:\.\d*)?|-?\.\d+)(%|shard)?)?"
_TERM = re.compile(rf"([\w-]*)(\[{_BOUND}(:{_BOUND})?\])?")


def name_and_slice(split: str | None) -> tuple[str | None, str | None]:
    """Divides "train[:99%]" into "train" and "[:99%]"."""
    if split is None:
        return None, None
    match = _parsed(split, split)
    return match[1] or None, match[2]


def rows_by_file(split: str, counts: Sequence[int]) -> list[range]:
    """Returns the examples that a slice takes from each file, given how many each file has."""
    rows = _rows(_parsed(split, split), counts, may_overshoot=True)
    if not any(rows):
        raise ConfigError(f"split={split!r} takes none of the {sum(counts):,} examples.")
    return rows


def rows_by_shard(
    split: str | None, counts: Mapping[str, Sequence[int]], folder: str
) -> list[tuple[str, int, range]]:
    """Returns each shard that a sum of splits takes from: its split, its number and those rows."""
    terms = "+".join(counts) if split == "all" else "" if split is None else split
    found = []
    for term in terms.split("+") if isinstance(terms, str) else [terms]:
        match = _parsed(term, split)
        name = match[1] or (next(iter(counts)) if len(counts) == 1 else "")
        if name not in counts:
            raise ConfigError(
                f"{folder} has the splits {list(counts)}"
                + (f", and not {name!r}.{did_you_mean(name, counts)}" if name else ".")
                + f" Choose one, as in split={next(iter(counts), 'train')!r}."
            )
        rows = _rows(match, counts[name], may_overshoot=False)
        found += [(name, shard, part) for shard, part in enumerate(rows) if part]
    if not found:
        raise ConfigError(f"split={split!r} takes none of the examples in {folder}.")
    return found


def _parsed(term: object, split: object) -> re.Match[str]:
    match = _TERM.fullmatch("".join(term.split())) if isinstance(term, str) else None
    if match is None or (match[2] and not match[5] and match[4] != "shard"):
        raise ConfigError(
            "split must be a slice, such as '[:1000]' or '[99%:]', or the name of a folder's split "
            f"with or without one, such as 'train[:99%]', not {split!r}. Only a TFDS folder takes "
            "a sum, such as 'train+test'."
        )
    return match


def _rows(match: re.Match[str], counts: Sequence[int], *, may_overshoot: bool) -> list[range]:
    total, unit = sum(counts), match[4] or match[7]
    start, stop = (None if text is None else float(text) for text in (match[3], match[6]))
    given = [bound for bound in (start, stop) if bound is not None]
    if match[3] and match[6] and match[4] != match[7] and 0 not in given:
        raise ConfigError(f"the two bounds of the slice {match[0]!r} have different units.")
    if unit == "%" and any(abs(bound) > 100 for bound in given):
        raise ConfigError(f"the slice {match[0]!r} has a bound beyond 100%.")
    if unit != "%" and not all(bound.is_integer() for bound in given):
        raise ConfigError(f"the slice {match[0]!r} has a fraction, which only a percentage may.")
    if start is not None and not match[5]:  # One shard, as in [3shard].
        stop = start + 1 or None

    def examples(bound: float | None) -> int | None:
        if bound is None:
            return None
        if unit == "shard":
            return sum(counts[: int(bound)])
        return round(bound * total / 100) if unit == "%" else int(bound)

    bounds = examples(start), examples(stop)
    if not may_overshoot and any(abs(bound or 0) > total for bound in bounds):
        raise ConfigError(f"the slice {match[0]!r} goes beyond the split's {total:,} examples.")
    chosen = range(total)[slice(*bounds)]
    firsts = itertools.accumulate(counts, initial=0)
    return [
        range(max(chosen.start - first, 0), min(chosen.stop - first, count))
        for first, count in zip(firsts, counts)
    ]
