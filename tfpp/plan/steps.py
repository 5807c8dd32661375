"""One op of a plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpp.op.building import KnownFacts
from tfpp.op.facts import HIDDEN, is_hidden
from tfpp.op.kinds import Map, Op

# Random ops follow the latest `_seed` feature that an example has had, even once it is dropped.
SEED_KEY = "_seed"
LAST_SEED_KEY = f"{HIDDEN}seed"


@dataclasses.dataclass(frozen=True)
class NeededFeatures:
    """Which features the later ops or the result need."""

    named: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    # Of the features that are not named: sequences of numbers, and the rest.
    sequences: bool = True
    others: bool = True

    def __call__(self, key: str, is_sequence: bool = True) -> bool:
        unnamed = not is_hidden(key) and (self.sequences if is_sequence else self.others)
        return self.named.get(key, unnamed)


@dataclasses.dataclass(frozen=True)
class Step:
    op: Op
    # The op's name, its text in the config string, and its place there.
    name: str
    text: str = ""
    number: int = 0
    is_random: bool = False
    known: KnownFacts = dataclasses.field(default_factory=KnownFacts)  # after the op
    # Hidden copies to make first, of segment ids that the op overwrites or drops.
    copies: Mapping[str, str] = dataclasses.field(default_factory=dict)

    # What the passes find out:
    needs: NeededFeatures = dataclasses.field(default_factory=NeededFeatures)  # after the op
    token_limit: int | None = None
    is_redundant: bool = False
    is_fused: bool = False  # whether it may use the kernel's ops on rows

    def replace(self, **changes: Any) -> Step:
        return dataclasses.replace(self, **changes)

    @property
    def changes_count(self) -> bool:
        return not isinstance(self.op, Map)

    @property
    def keys(self) -> frozenset[str | None] | None:
        """Every key that the step looks at, sets or removes; None if that may be any."""
        op = self.op
        if op.reads is None or op.writes is None or op.keeps is not None:
            return None
        carried = {**op.carries, **self.copies}
        return frozenset({*op.reads, *op.writes, *op.drops, *carried, *carried.values()} - {None})
