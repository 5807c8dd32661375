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
COUNTED = re.compile(r"[-._]?(\d+)[-_]of[-_](\d+)(?=[^/]*$)")
_NUMBERED = re.compile(r"(.*?)(\d{2,})(\.[A-Za-z][A-Za-z.2]*)")
_HASH = re.compile(r"^-[0-9a-f]{8,}")
# The One Billion Word corpus keeps its shard 0 in another folder, for evaluation.
_WITHOUT_SHARD_0 = ("news.en-", "00100")


def check_complete(files: Sequence[str], pattern: str, wanted: str) -> None:
    """A pattern may pick some shards on purpose, but must get every one that it would match.

    Args:
        files: What the pattern matched.
        pattern: What the user wrote.
        wanted: The glob that the names, without their folders, had to match.
    """
    counted, numbered = collections.defaultdict(set), collections.defaultdict(set)
    samples: dict[tuple[str, ...], tuple[int, str]] = {}
    for file in files:
        folder, name = os.path.split(file)
        if match := COUNTED.search(name):
            end = name[match.end() :]
            key = folder, name[: match.start(1)], match[2], _HASH.sub("", end)
            counted[key].add(int(match[1]))
            width = len(match[1]) if match[1].startswith("0") else 0
            samples.setdefault(key, (width, name[match.end(1) :]))
        elif match := _NUMBERED.fullmatch(name):
            numbered[folder, match[1], len(match[2]), match[3]].add(int(match[2]))
    for key, present in counted.items():
        (folder, start, count, _), (width, end) = key, samples[key]
        # They are numbered from 0, or else from 1.
        numbers = range(
            int(int(count) in present or (start, count) == _WITHOUT_SHARD_0), int(count)
        )
        for number in (number for number in numbers if number not in present):
            name = f"{start}{str(number).zfill(width)}{end}"
            if fnmatch.fnmatchcase(name, wanted):
                last = "" if number else f", or else number {int(count)} if they start from 1"
                raise ConfigError(
                    f"{pattern} is incomplete: the shard {os.path.join(folder, name)} is "
                    f"missing{last}. To read only some shards, name their numbers in braces, as in "
                    "{00001..00003}."
                )
    for (folder, start, width, end), present in numbered.items():
        # These names state no count, and a writer may have skipped an empty shard.
        numbers = range(min(present), max(present)) if min(present) <= 1 else range(0)
        gaps = (f"{start}{number:0{width}}{end}" for number in numbers if number not in present)
        if gap := next((name for name in gaps if fnmatch.fnmatchcase(name, wanted)), None):
            logging.getLogger("tfpp").warning(
                f"{pattern} has numbered files, but not {os.path.join(folder, gap)}."
            )
