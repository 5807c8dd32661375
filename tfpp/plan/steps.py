"""One step of a plan: an op, with what is known and what is needed after it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpp.op.building import KnownFacts
from tfpp.op.facts import HIDDEN, is_hidden
from tfpp.op.kinds import Map, Op

# Random ops follow the latest `_seed` feature that an example has had. A hidden copy of it keeps
# that so after `_seed` itself is dropped.
SEED_KEY = "_seed"
LAST_SEED_KEY = f"{HIDDEN}seed"


@dataclasses.dataclass(frozen=True)
class NeededFeatures:
    """Which features the later ops or the result need. By default that is all but the hidden."""

    # Whether each of these keys is needed.
    named: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    # For the keys that are not named: whether sequences of numbers are needed, and whether the rest
    # are. The two differ before `pack`, which keeps only the former.
    sequences: bool = True
    others: bool = True

    def __call__(self, key: str, is_sequence: bool = True) -> bool:
        """Returns whether a feature is needed, given whether it is a sequence of numbers."""
        unnamed = not is_hidden(key) and (self.sequences if is_sequence else self.others)
        return self.named.get(key, unnamed)


@dataclasses.dataclass(frozen=True)
class Step:
    """An op in its place in a plan.

    Attributes:
        op: The op.
        name: Its name.
        text: How the config string wrote it, with its arguments.
        number: Its index in the config string.
        is_random: Whether its factory made a `Random`.
        known: The facts after the op.
        copies: Hidden copies to make before the op runs, each with the key of its original. They
            save the segments features that the op overwrites or drops.
        needs: The features that are needed after the op.
        token_limit: For a tokenizer, the number of tokens after which it must stop.
        is_redundant: Whether the step is skipped, because a tokenizer has already truncated.
        is_fused: Whether the op may use the kernel's ops on rows.
    """

    op: Op
    name: str
    text: str = ""
    number: int = 0
    is_random: bool = False
    known: KnownFacts = dataclasses.field(default_factory=KnownFacts)
    copies: Mapping[str, str] = dataclasses.field(default_factory=dict)
    needs: NeededFeatures = dataclasses.field(default_factory=NeededFeatures)
    token_limit: int | None = None
    is_redundant: bool = False
    is_fused: bool = False

    def replace(self, **changes: Any) -> Step:
        return dataclasses.replace(self, **changes)

    @property
    def changes_count(self) -> bool:
        """Whether the op may change the number of examples."""
        return not isinstance(self.op, Map)

    @property
    def keys(self) -> frozenset[str | None] | None:
        """Every key that the step looks at, sets or removes. None means any key."""
        op = self.op
        if op.reads is None or op.writes is None or op.keeps is not None:
            return None
        carried = {**op.carries, **self.copies}
        return frozenset({*op.reads, *op.writes, *op.drops, *carried, *carried.values()} - {None})
