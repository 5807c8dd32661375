"""What an op does to the tokens of a key, as data that the passes over a plan read."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Callable, NamedTuple

from tfpp.graph.tensors import Features, Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class Effect:
    """Happens to the sequences that the op writes under `key`."""

    key: str


@dataclasses.dataclass(frozen=True, eq=False)
class Tokenizes(Effect):
    """Makes tokens of text."""

    # From the op's input to the tokens of its one text or two, before any is cut or added.
    whole: Callable[[Features], Sequence[Tensor]]
    # Whether it obeys `token_limit()`.
    can_stop: bool = False
    # How many tokens of the texts a row keeps, and how many special tokens it adds.
    room: int | None = None
    special: int = 0
    first_id: int | None = None
    last_id: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Adds(Effect):
    """Puts one token at the start or the end."""

    at_start: bool
    token_id: int | None = None
    meaning: str = "the token"


@dataclasses.dataclass(frozen=True, eq=False)
class Cuts(Effect):
    """Keeps at most `length` tokens, dropping from `side`."""

    length: int
    side: str = "right"
    keeps_last: bool = False
    # The key that it reads, if that is another.
    source: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Pads(Effect):
    """Fills up to `length`, or with None to the longest of the batch."""

    length: int | None
    side: str = "right"


@dataclasses.dataclass(frozen=True, eq=False)
class Bounds(Effect):
    """Leaves no sequence longer than `length`, and cuts none to achieve that."""

    length: int


@dataclasses.dataclass(frozen=True, eq=False)
class Divides(Effect):
    """Deals the tokens to several rows of at most `length`."""

    length: int


@dataclasses.dataclass(frozen=True, eq=False)
class Describes(Effect):
    """Writes the features `others` with one value for each token, as a mask has."""

    others: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Locates(Effect):
    """Writes the features `indices`, which hold places among these tokens."""

    indices: tuple[str, ...]


class Event(NamedTuple):
    """An effect, with the text of the op that had it."""

    op: str
    effect: Effect
    # Whether the key is one of the `others` of a Describes.
    is_beside: bool = False


def longest(history: Sequence[Event]) -> float:
    """How many tokens a sequence can have after these events."""
    most = math.inf
    for _, effect, _ in history:
        if isinstance(effect, Tokenizes):
            most = math.inf if effect.room is None else effect.room + effect.special
        elif isinstance(effect, Adds):
            most += 1
        elif isinstance(effect, (Cuts, Bounds, Divides)):
            most = min(most, effect.length)
        elif isinstance(effect, Pads):
            most = max(most, effect.length or 0)
    return most
