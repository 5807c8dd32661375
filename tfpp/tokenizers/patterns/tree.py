"""The nodes of a parsed pattern."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from tfpp.tokenizers.patterns.char_sets import CharSet


class PatternError(ValueError):
    """A pattern that tfpp cannot compile. The message names the obstacle, as a noun phrase."""


@dataclass(frozen=True)
class Chars:
    """One character out of a set."""

    chars: CharSet


@dataclass(frozen=True)
class Look:
    """Requires the next or the previous character, or the text's edge, to be in a set."""

    chars: CharSet
    ahead: bool


@dataclass(frozen=True)
class Series:
    """Each part, one after another."""

    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Choice:
    """The first option that leads to a match."""

    options: tuple[Node, ...]


@dataclass(frozen=True)
class Repeat:
    """`body`, from `least` to `most` times. None means no limit, and `lazy` prefers fewer."""

    body: Node
    least: int
    most: int | None
    lazy: bool = False


Node = Union[Chars, Look, Series, Choice, Repeat]


def may_be_empty(node: Node) -> bool:
    """Returns whether a node can match without taking a character."""
    if isinstance(node, Series):
        return all(map(may_be_empty, node.parts))
    if isinstance(node, Choice):
        return any(map(may_be_empty, node.options))
    if isinstance(node, Repeat):
        return node.least == 0 or may_be_empty(node.body)
    return isinstance(node, Look)
