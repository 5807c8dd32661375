"""Takes a config string to Beam's workers, which have neither its files nor the hub."""

from __future__ import annotations

import collections
import threading
import uuid
from collections.abc import Collection
from typing import Any, Callable, TypeVar

from tfpp.integrations import own_code
from tfpp.op.building import KnownFacts
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.tokenizers.sources.bundles import reading_from
from tfpp_registry import Registry

_MOST_KEPT = 16

_Built = TypeVar("_Built")
_built: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_lock = threading.RLock()


class Shipped:
    """A config string with its files, and with the user's own ops and formats that it may name."""

    def __init__(self, pp: str, bundle: bytes, engine: str, formats: Collection[str] = ()) -> None:
        self.key = uuid.uuid4().hex
        self._pp, self._bundle, self._engine = pp, bundle, engine
        self._registered = {
            name: own_code.dumps(name, item)
            for name, item in Registry.global_registry().items()
            if not getattr(item, "__module__", "").startswith("tfpp.")
            and any(name.partition(".")[2] in text for text in (pp, *formats))
        }

    def plan(self, known: KnownFacts | None = None) -> Plan:
        for name, data in self._registered.items():
            Registry.global_registry()[name] = own_code.loads(data)
        with reading_from(self._bundle):
            return build_plan(self._pp, engine=self._engine, facts=known, in_process=True)


def once_in_process(key: Any, build: Callable[[], _Built]) -> _Built:
    """A worker unpickles a function for each of its threads, and they can share a tokenizer."""
    with _lock:
        if key not in _built:
            _built[key] = build()
            if len(_built) > _MOST_KEPT:
                _built.popitem(last=False)
        _built.move_to_end(key)
        return _built[key]
