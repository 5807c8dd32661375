"""What the timer needs of tfpp or a peer."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Callable


def _unchanged(value: Any) -> Any:
    return value


@dataclasses.dataclass(frozen=True)
class Contender:
    # The timed work, on what `prepare` made of some texts.
    run: Callable[[Any], object]
    # The ids of each text.
    ids: Callable[[list[str]], Iterable[Sequence[int]]]
    prepare: Callable[[list[str]], Any] = _unchanged
    # A slow contender gets only this much of each part.
    most_bytes: float = float("inf")
