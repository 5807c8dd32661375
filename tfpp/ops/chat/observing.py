"""Watches what a template does with the content of messages.

Content that holds none of the strings that a template looks for takes the same way through it as
the probes did. So a list of those strings, checked at run time, makes probing sound.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from tfpp.ops.chat import traced
from tfpp.ops.chat.template import RenderError

WHITESPACE = frozenset(char for char in map(chr, range(0x3001)) if char.isspace())
_SEARCHES = set(
    "__contains__ __eq__ __ne__ startswith endswith split rsplit partition rpartition count "
    "replace".split()
)


class Habits:
    """What a template has been seen to do with content."""

    def __init__(self) -> None:
        self.stripped: set[frozenset[str]] = set()
        self.sought: dict[tuple[str, str], None] = {}  # role and string, in the order seen
        self.replaced: dict[tuple[str, str, str], None] = {}  # role, old and new
        self.fields: set[str | None] = set()  # of messages; None if it goes through them all

    def watching(self, roles: Sequence[str]) -> contextlib.AbstractContextManager[None]:
        return traced.observed_by(lambda *event: self._observe(roles, *event))

    def _observe(
        self, roles: Sequence[str], name: str, text: Any, arguments: Sequence[Any]
    ) -> None:
        if isinstance(text, traced.WatchedMessage):
            self.fields.add(str(arguments[0]) if arguments else None)
            return
        if name == "join" and not traced.spans_of(text):
            return
        unfollowed = RenderError(f"works on the content of messages by {name.strip('_')}")
        if any(map(traced.spans_of, traced.strings_in(arguments))):
            raise unfollowed
        first = arguments[0] if arguments else None
        if name in ("strip", "lstrip", "rstrip"):
            self.stripped.add(WHITESPACE if first is None else frozenset(first))
            return
        if name in ("__eq__", "__ne__") and not isinstance(first, str):
            return
        if name not in _SEARCHES or first is None or (name == "replace" and not first):
            raise unfollowed
        bare = traced.plain(text)
        for span in traced.spans_of(text):
            if span.field == traced.GENERATION:
                continue
            for sought in filter(None, traced.strings_in(first)):
                if _may_straddle(sought, bare[: span.start], bare[span.end :]):
                    raise unfollowed
                if name == "replace" and len(arguments) == 2:
                    self.replaced[roles[span.message], sought, arguments[1]] = None
                else:
                    self.sought[roles[span.message], sought] = None


def _may_straddle(sought: str, before: str, after: str) -> bool:
    """Whether `sought` could be found partly in the content and partly in the text around it."""
    cuts = range(1, len(sought))
    return any(before.endswith(sought[:cut]) or after.startswith(sought[cut:]) for cut in cuts)
