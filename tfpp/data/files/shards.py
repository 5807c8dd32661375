"""Notices a missing shard from the names of the others."""

from __future__ import annotations

import collections
import fnmatch
import logging
import os
import re
from collections.abc import Sequence

from tfpp_registry import ConfigError

# As in train-00000-of-00002-1a2b.parquet, c4.00000-of-01024.json.gz or part_1_of_8.jsonl.
SHARD_OF_COUNT = re.compile(r"[-._]?(\d+)[-_]of[-_](\d+)(?=[^/]*$)")
# As in shard-007.tar.
_NUMBERED = re.compile(r"(.*?)(\d{2,})(\.[A-Za-z][A-Za-z.2]*)")
_HASH = re.compile(r"^-[0-9a-f]{8,}")
# The One Billion Word corpus keeps its shard 0 in another folder, for evaluation.
_WITHOUT_SHARD_0 = ("news.en-", "00100")


def check_complete(files: Sequence[str], pattern: str, name_glob: str) -> None:
    """Fails, or warns if it cannot be sure, when a shard that a pattern would match is missing.

    Shards that the pattern would not match are taken to be left out on purpose.

    Args:
        files: The paths that the pattern matched.
        pattern: What the user wrote, for messages.
        name_glob: The glob that the names, without their folders, had to match.
    """
    _check_stated_counts(files, pattern, name_glob)
    _warn_of_gaps(files, pattern, name_glob)


def _check_stated_counts(files: Sequence[str], pattern: str, name_glob: str) -> None:
    shard_sets = collections.defaultdict(list)
    for folder, name in map(os.path.split, files):
        if match := SHARD_OF_COUNT.search(name):
            prefix, suffix = name[: match.start(1)], _HASH.sub("", name[match.end() :])
            shard_sets[folder, prefix, match[2], suffix].append(match)
    for (folder, prefix, count, _), matches in shard_sets.items():
        present = {int(match[1]) for match in matches}
        starts_at_1 = int(count) in present or (prefix, count) == _WITHOUT_SHARD_0
        # The name of a missing shard is modelled on that of the first one that is present.
        model = matches[0]
        width = len(model[1]) if model[1].startswith("0") else 0
        for number in range(1 if starts_at_1 else 0, int(count)):
            name = prefix + str(number).zfill(width) + model.string[model.end(1) :]
            if number not in present and fnmatch.fnmatchcase(name, name_glob):
                last = "" if number else f", or else number {int(count)} if they start from 1"
                raise ConfigError(
                    f"{pattern} is incomplete: the shard {os.path.join(folder, name)} is "
                    f"missing{last}. To read only some shards, name their numbers in braces, as in "
                    "{00001..00003}."
                )


def _warn_of_gaps(files: Sequence[str], pattern: str, name_glob: str) -> None:
    """A gap among names that state no count is no error, as a writer may skip an empty shard."""
    shard_sets = collections.defaultdict(set)
    for folder, name in map(os.path.split, files):
        if not SHARD_OF_COUNT.search(name) and (match := _NUMBERED.fullmatch(name)):
            prefix, digits, suffix = match.groups()
            shard_sets[folder, prefix, len(digits), suffix].add(int(digits))
    for (folder, prefix, width, suffix), present in shard_sets.items():
        if min(present) > 1:  # Such numbers may be dates or ids.
            continue
        for number in range(min(present), max(present)):
            name = f"{prefix}{number:0{width}}{suffix}"
            if number not in present and fnmatch.fnmatchcase(name, name_glob):
                logging.getLogger("tfpp").warning(
                    f"{pattern} has numbered files, but not {os.path.join(folder, name)}."
                )
                break
