"""Splits and slices as TFDS has them, such as "train[99%:]" and "train[100:200]+test"."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_BOUND = r"(?:(-?\d+(?:_\d+)*(?:\.\d*)?|-?\.\d+)(%|shard)?)?"
# The groups: a name, the slice, its start and that unit, the colon, and its stop and that unit.
_TERM = re.compile(rf"([\w-]*)(\[{_BOUND}(:{_BOUND})?\])?")


def parse_split(split: str | None) -> tuple[str | None, str | None]:
    """Divides "train[:99%]" into "train" and "[:99%]"."""
    if split is None:
        return None, None
    match = _parse_term(split, split)
    return match[1] or None, match[2]


def rows_by_file(split: str, counts: Sequence[int]) -> list[range]:
    """Returns the examples that a slice takes from each file, given how many each file has."""
    rows = _slice_files(_parse_term(split, split), counts, is_tfds=False)
    if not any(rows):
        raise ConfigError(f"split={split!r} takes none of the {sum(counts):,} examples.")
    return rows


def rows_by_shard(
    split: str | None, counts: Mapping[str, Sequence[int]], folder: str
) -> list[tuple[str, int, range]]:
    """Returns the examples that a split of a TFDS folder takes, such as "train[:50%]+test".

    Args:
        split: What the user wrote. It needs no name if the folder has only one split.
        counts: For each of the folder's splits, the number of examples in each shard.
        folder: The folder, for messages.

    Returns:
        For each shard that gives any examples: the name of its split, its number, and those
            examples.
    """
    if isinstance(split, str):
        terms = list(counts) if split == "all" else split.split("+")
    else:
        terms = ["" if split is None else split]  # `_parse_term` refuses what is no string.
    found = []
    for term in terms:
        match = _parse_term(term, split)
        name = match[1] or (next(iter(counts)) if len(counts) == 1 else "")
        if name == "all" and name not in counts:
            example = "+".join(f"{one}{match[2] or ''}" for one in counts)
            raise ConfigError(
                "as in TFDS, the split 'all' can be neither sliced nor part of a sum. Name each "
                f"split instead, as in split={example!r}."
            )
        if name not in counts:
            raise ConfigError(
                f"{folder} has the splits {list(counts)}"
                + (f", and not {name!r}.{did_you_mean(name, counts)}" if name else ".")
                + f" Choose one, as in split={next(iter(counts), 'train')!r}."
            )
        rows = _slice_files(match, counts[name], is_tfds=True)
        found += [(name, shard, part) for shard, part in enumerate(rows) if part]
    if not found:
        raise ConfigError(f"split={split!r} takes none of the examples in {folder}.")
    return found


def _parse_term(term: object, split: object) -> re.Match[str]:
    match = _TERM.fullmatch("".join(term.split())) if isinstance(term, str) else None
    if match is None or (match[2] and not match[5] and match[4] != "shard"):
        raise ConfigError(
            "split must be a slice, such as '[:1000]' or '[99%:]', or the name of a folder's split "
            f"with or without one, such as 'train[:99%]', not {split!r}. Only a TFDS folder takes "
            "a sum, such as 'train+test'."
        )
    return match


def _slice_files(match: re.Match[str], counts: Sequence[int], *, is_tfds: bool) -> list[range]:
    """Returns the examples that a slice takes from each file. TFDS has the stricter rules."""
    total, (start, start_unit, has_colon, stop, stop_unit) = sum(counts), match.groups()[2:]
    # TFDS would take both bounds of [5:10%] for percentages, which is rarely what is meant.
    if is_tfds and start_unit != stop_unit and float(start or 0) and float(stop or 0):
        raise ConfigError(f"the two bounds of the slice {match[0]!r} have different units.")

    def count_examples(text: str | None, unit: str | None) -> int | None:
        if text is None:
            return None
        if unit == "%":
            if abs(float(text)) > 100:
                raise ConfigError(f"the slice {match[0]!r} has a bound beyond 100%.")
            return round(float(text) * total / 100)
        if "." in text:
            raise ConfigError(f"the slice {match[0]!r} has a fraction, but no % after it.")
        return sum(counts[: int(text)]) if unit == "shard" else int(text)

    bounds = count_examples(start, start_unit), count_examples(stop, stop_unit)
    if start is not None and not has_colon:  # One shard, as in [3shard].
        bounds = bounds[0], sum(counts[: int(start) + 1 or None])
    if is_tfds and any(abs(bound or 0) > total for bound in bounds):
        raise ConfigError(f"the slice {match[0]!r} goes beyond the split's {total:,} examples.")
    chosen = range(total)[slice(*bounds)]
    firsts = itertools.accumulate(counts, initial=0)
    return [
        range(max(chosen.start - first, 0), min(chosen.stop - first, count))
        for first, count in zip(firsts, counts)
    ]
