"""Records what a template does with the content of messages.

Probes alone cannot show that a template treats all content alike: Qwen3's acts on "</think>", which
no probe holds. But content without any of the strings that a template searches for takes the same
path through it as the probes did. So those strings are recorded here, and looked for at run time.
A template that does anything else with content but strip, search and replace cannot be compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tfpp.ops.chat.jinja import tracing
from tfpp.ops.chat.jinja.template import RenderError

_WHITESPACE = frozenset(char for char in map(chr, range(0x3001)) if char.isspace())
_SEARCHES = frozenset(
    "__contains__ __eq__ __ne__ startswith endswith split rsplit partition rpartition count "
    "replace".split()
)


class ContentUsage:
    """What a template has been seen to do so far.

    Attributes:
        stripped: Each set of characters that it strips.
        searched: Each role and string that it searches for. The dict keeps them in order.
        replaced: Each role, old string and new string that it replaces, likewise.
        fields: The fields of a message that it reads, and None if it goes through them all.
    """

    def __init__(self) -> None:
        self.stripped: set[frozenset[str]] = set()
        self.searched: dict[tuple[str, str], None] = {}
        self.replaced: dict[tuple[str, str, str], None] = {}
        self.fields: set[str | None] = set()

    def make_observer(self, roles: Sequence[str]) -> tracing.Observer:
        """Returns the observer for a chat whose messages have these roles."""
        return functools.partial(self._record, roles)

    def _record(
        self, roles: Sequence[str], operation: str, text: Any, arguments: Sequence[Any]
    ) -> None:
        if isinstance(text, tracing.ObservedMessage):
            self.fields.add(str(arguments[0]) if arguments else None)
            return
        if operation == "join" and not tracing.get_spans(text):
            return
        unsupported = RenderError(f"works on the content of messages by {operation.strip('_')}")
        if any(map(tracing.get_spans, tracing.find_strings(arguments))):
            raise unsupported
        first = arguments[0] if arguments else None
        if operation in ("strip", "lstrip", "rstrip"):
            self.stripped.add(_WHITESPACE if first is None else frozenset(first))
            return
        if operation in ("__eq__", "__ne__") and not isinstance(first, str):
            return
        if operation not in _SEARCHES or first is None or (operation == "replace" and not first):
            raise unsupported
        plain = tracing.untrace(text)
        for span in tracing.get_spans(text):
            if span.field == tracing.GENERATION:
                continue
            for term in filter(None, tracing.find_strings(first)):
                if _may_straddle(term, plain[: span.start], plain[span.end :]):
                    raise unsupported
                if operation == "replace" and len(arguments) == 2:
                    self.replaced[roles[span.message], term, arguments[1]] = None
                else:
                    self.searched[roles[span.message], term] = None


def _may_straddle(term: str, before: str, after: str) -> bool:
    """Whether `term` could be found partly in the content and partly in the text around it."""
    cuts = range(1, len(term))
    return any(before.endswith(term[:cut]) or after.startswith(term[cut:]) for cut in cuts)
