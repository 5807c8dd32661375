"""Makes an op on a feature dict from a function of one tensor."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from tfpp_registry.errors import ConfigError, missing_key
from tfpp_registry.traits import declare, get_traits


class InKeyOutKey:
    """Decorates a factory whose function maps one tensor to another, so that it makes an op.

    The factory gains three keyword arguments. `inkey` names the feature that the function is given,
    `outkey` names the feature that holds its result, and `key` sets both.

    Args:
        indefault: The default of `inkey`. With None, the config string must name the feature.
        outdefault: The default of `outkey`, likewise.
        with_data: Whether the function also gets the whole feature dict, as the argument `data`.

    >>> @tfpp.InKeyOutKey(indefault="x", outdefault="x")
    ... def scale(factor):
    ...     return lambda x: x * factor
    >>> scale(3, outkey="y")({"x": 2})
    {'x': 2, 'y': 6}
    """

    def __init__(
        self,
        indefault: str | None = "image",
        outdefault: str | None = "image",
        with_data: bool = False,
    ) -> None:
        self.indefault = indefault
        self.outdefault = outdefault
        self.with_data = with_data

    def __call__(self, factory: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(factory)
        def keyed_factory(
            *args: Any,
            key: str | None = None,
            inkey: str | None = self.indefault,
            outkey: str | None = self.outdefault,
            **kwargs: Any,
        ) -> Callable[[dict[str, Any]], dict[str, Any]]:
            source, target = key or inkey, key or outkey
            if source is None or target is None:
                missing = "inkey" if source is None else "outkey"
                raise ConfigError(f"this op has no default feature; pass key= or {missing}=.")
            return self._make_op(factory(*args, **kwargs), source, target)

        # Error messages and `tfpp ops` list a factory's arguments from its signature.
        keyed_factory.__signature__ = self._signature(factory)  # type: ignore[attr-defined]
        return keyed_factory

    def _make_op(
        self, function: Callable[..., Any], source: str, target: str
    ) -> Callable[[dict[str, Any]], dict[str, Any]]:
        def op(data: dict[str, Any]) -> dict[str, Any]:
            if source not in data:
                raise missing_key(source, data)
            result = dict(data)
            extra = {"data": result} if self.with_data else {}
            result[target] = function(data[source], **extra)
            return result

        keys = None if self.with_data else (source, target)
        return declare(op, batchable=get_traits(function).batchable, keys=keys)

    def _signature(self, factory: Callable[..., Any]) -> inspect.Signature:
        signature = inspect.signature(factory)
        defaults = {"key": None, "inkey": self.indefault, "outkey": self.outdefault}
        parameters = [p for p in signature.parameters.values() if p.name not in defaults]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
        ]
        return signature.replace(parameters=sorted(parameters, key=lambda p: p.kind))
