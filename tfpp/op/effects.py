"""Effects, with which an op declares what it does to the tokens of a feature.

A plan cannot look inside an op's function. From the effects it can still tell how long a sequence
may be, where a tokenizer may stop early, and whether a mask still lines up with its tokens.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Callable, NamedTuple

from tfpp.graph.tensors import Features, Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class Effect:
    """Something that an op does to a feature's tokens. List these in the op's `effects`.

    For example, `truncate(8)` declares `effects=[Cuts("labels", 8)]`. `pad(8)` also truncates, so
    it declares `effects=[Cuts("labels", 8), Pads("labels", 8)]`.

    Attributes:
        key: The feature that holds the tokens after the op.
    """

    key: str


@dataclasses.dataclass(frozen=True, eq=False)
class Tokenizes(Effect):
    """The op makes tokens of one text, or of a pair of texts.

    Attributes:
        whole: Takes the op's input, and returns the tokens of each text before any is cut or added.
            `tfpp stats` uses it to measure what is cut.
        can_stop: Whether the op obeys `token_limit()`.
        room: The most tokens of the texts that a row keeps, or None if it keeps all.
        special: The number of special tokens that it adds to each row.
        first_id: The id of the special token that starts every row, if one does.
        last_id: The id of the special token that ends every row, if one does.
    """

    whole: Callable[[Features], Sequence[Tensor]]
    can_stop: bool = False
    room: int | None = None
    special: int = 0
    first_id: int | None = None
    last_id: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Adds(Effect):
    """The op adds one token to each sequence.

    Attributes:
        at_start: Whether the token goes at the start, and not at the end.
        token_id: Its id, if that is known.
        meaning: What warnings call it.
    """

    at_start: bool
    token_id: int | None = None
    meaning: str = "the token"


@dataclasses.dataclass(frozen=True, eq=False)
class Cuts(Effect):
    """The op truncates each sequence.

    Attributes:
        length: The most tokens that it keeps.
        side: The side that loses tokens, "left" or "right".
        keeps_last: Whether the very last token stays, as with `pad(sticky_end=True)`.
        source: The feature that it reads, if that is not `key`.
    """

    length: int
    side: str = "right"
    keeps_last: bool = False
    source: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Pads(Effect):
    """The op pads each sequence.

    Attributes:
        length: The length that it pads to. None means the longest of the batch.
        side: The side that gets the padding, "left" or "right".
    """

    length: int | None
    side: str = "right"


@dataclasses.dataclass(frozen=True, eq=False)
class Bounds(Effect):
    """The op limits the length without truncating, by leaving out or refusing longer sequences.

    Attributes:
        length: The most tokens that a sequence has afterwards.
    """

    length: int


@dataclasses.dataclass(frozen=True, eq=False)
class Divides(Effect):
    """The op spreads a sequence's tokens over several rows, as `windows` does.

    Attributes:
        length: The most tokens that a row has.
    """

    length: int


@dataclasses.dataclass(frozen=True, eq=False)
class Describes(Effect):
    """The op also writes masks: features with one value for each token.

    A config is then refused if a later op moves the tokens and leaves a mask behind.

    Attributes:
        others: The keys of the masks.
    """

    others: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Locates(Effect):
    """The op also writes features that hold indices of tokens, such as where an answer starts.

    A config is then refused if a later op moves or cuts the tokens.

    Attributes:
        indices: The keys of those features.
    """

    indices: tuple[str, ...]


class Event(NamedTuple):
    """One entry in a feature's history: an effect, and the text of the op that had it."""

    op: str
    effect: Effect
    # Whether the feature is one of the masks of a `Describes`, and not its tokens.
    is_mask: bool = False


def max_length_after(history: Sequence[Event]) -> float:
    """Returns the most tokens that a sequence can have after these events, or infinity."""
    length = math.inf
    for _, effect, _ in history:
        if isinstance(effect, Tokenizes):
            length = math.inf if effect.room is None else effect.room + effect.special
        elif isinstance(effect, Adds):
            length += 1
        elif isinstance(effect, (Cuts, Bounds, Divides)):
            length = min(length, effect.length)
        elif isinstance(effect, Pads):
            length = max(length, effect.length or 0)
    return length
