"""A chat template in compiled form.

A chat is an optional system prompt followed by *turns*: one for each other message, and a final one
for whatever the template writes at the end. The parts of a turn's text depend only on its
`Situation`. A turn runs up to the end of its message's content, so the token that closes a message
is the first part of the next turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

ROLES = ("system", "user", "assistant")
# These two stand in for a role. Templates treat a first system message unlike later ones.
PROMPT = "system prompt"
EDGE = "edge"  # It comes before the first message and after the last.

OPENINGS = ("no system prompt", "a system prompt", "an empty system prompt")
NO_PROMPT, FILLED_PROMPT, EMPTY_PROMPT = OPENINGS

# Where the text of a part comes from.
FIXED_TEXT, OWN_CONTENT, PROMPT_CONTENT = range(3)

USE_PYTHON = 'Pass render="python" to chat, which runs the template itself.'


class Situation(NamedTuple):
    """All that the text of a turn may depend on."""

    opening: str
    previous_role: str
    role: str
    is_last_message: bool
    has_later_user: bool


_ROLES_OR_EDGE, _FLAGS = (*ROLES, EDGE), (False, True)
# `table_renderer.py` computes indices into this list.
SITUATIONS = [
    Situation(*values)
    for values in itertools.product(OPENINGS, _ROLES_OR_EDGE, _ROLES_OR_EDGE, _FLAGS, _FLAGS)
]


class TurnPart(NamedTuple):
    """The recipe for one piece of a turn.

    Attributes:
        kind: FIXED_TEXT, OWN_CONTENT or PROMPT_CONTENT.
        text: The text, if it is fixed.
        answer: 0 if the piece is part of this turn's answer, -1 for the previous turn's, or None.
        starts_chunk: Whether the piece starts a chunk.
        stripped_left, stripped_right: The characters that the content loses on each side.
    """

    kind: int
    text: str
    answer: int | None
    starts_chunk: bool
    stripped_left: frozenset[str] = frozenset()
    stripped_right: frozenset[str] = frozenset()


@dataclass
class CompiledTemplate:
    """How to render plain chats, and how to recognize those that would come out wrong.

    Attributes:
        turns: The parts of a turn in each supported situation.
        replacements: A role, and an old and a new string that replaces it in that role's content.
        forbidden: A role, and a string that makes the template treat that role's content otherwise.
        blank_chars: The characters that the template strips. Content of only these is blank.
        fields_read: The fields of a message that the template reads. None stands for any field.
        situation_reasons: Why a situation is not supported, where that is known.
        blank_reasons: Why blank content is not supported, for the roles where it is not.
    """

    turns: dict[Situation, tuple[TurnPart, ...]]
    replacements: Sequence[tuple[str, str, str]]
    forbidden: Sequence[tuple[str, str]]
    blank_chars: frozenset[str]
    fields_read: frozenset[str | None]
    situation_reasons: dict[Situation, str] = field(default_factory=dict)
    blank_reasons: dict[str, str] = field(default_factory=dict)
