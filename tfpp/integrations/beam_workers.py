"""Sends a config string to Beam's workers, which have neither its files nor access to the hub."""

from __future__ import annotations

import collections
import threading
import uuid
from collections.abc import Collection
from typing import Any, Callable, TypeVar

from tfpp.integrations import user_code
from tfpp.op.building import KnownFacts
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.tokenizers.sources.bundles import reading_from
from tfpp_registry import Registry

_MAX_CACHED = 16

_Built = TypeVar("_Built")
_cache: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_lock = threading.RLock()


class PicklableOps:
    """A config string with all that a worker needs to build it.

    Args:
        pp: The config string.
        bundle: The files that its ops read.
        engine: The engine to build it with.
        formats: The names of the input's formats. Any that the user registered are sent too, as are
            the user's own ops.

    Attributes:
        key: An id that all unpickled copies of this object share.
    """

    def __init__(self, pp: str, bundle: bytes, engine: str, formats: Collection[str] = ()) -> None:
        self.key = uuid.uuid4().hex
        self._pp, self._bundle, self._engine = pp, bundle, engine
        self._registered = {}
        for name, item in Registry.global_registry().items():
            is_built_in = getattr(item, "__module__", "").startswith("tfpp.")
            # A search of the text also finds names inside arguments, as in one_of([...]).
            is_named = any(name.partition(".")[2] in text for text in (pp, *formats))
            if is_named and not is_built_in:
                self._registered[name] = user_code.dumps(name, item)

    def build(self, known: KnownFacts | None = None) -> Plan:
        """Registers the user's ops and formats in this process, and returns the string's plan."""
        for name, data in self._registered.items():
            Registry.global_registry()[name] = user_code.loads(data)
        with reading_from(self._bundle):
            return build_plan(self._pp, engine=self._engine, facts=known, in_process=True)


def build_once(key: Any, build: Callable[[], _Built]) -> _Built:
    """Returns what `build` gave for this key earlier in this process, or calls it now.

    A worker unpickles a separate copy of a transform for each of its threads. Only a global lets
    those copies share one tokenizer.
    """
    with _lock:
        if key not in _cache:
            _cache[key] = build()
            if len(_cache) > _MAX_CACHED:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return _cache[key]
