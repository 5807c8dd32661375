"""The string-keyed registry of ops, tokenizers and token sets."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any, Callable, ClassVar, TypeVar

from tfpp_registry import big_vision_ops
from tfpp_registry.errors import ConfigError, UnknownNameError, did_you_mean
from tfpp_registry.language import Call, parse_one
from tfpp_registry.reserved import gives_way

OP_PREFIX = "preprocess_ops."

_Item = TypeVar("_Item")


class Registry:
    """Maps names such as "preprocess_ops.pad" to factories, as big_vision's registry does."""

    _items: ClassVar[dict[str, Any]] = {}

    @staticmethod
    def global_registry() -> dict[str, Any]:
        """Returns the live mapping of names to factories."""
        return Registry._items

    @staticmethod
    def register(name: str, replace: bool = False) -> Callable[[_Item], _Item]:
        """Returns a decorator that registers its argument under `name`."""

        def add(item: _Item) -> _Item:
            if name in Registry._items and not replace and not _gives_way(name, item):
                raise KeyError(f"{name!r} is already registered; pass replace=True to take it.")
            Registry._items[name] = item
            return item

        return add

    @staticmethod
    def lookup(
        lookup_string: str, kwargs_extra: dict[str, Any] | None = None
    ) -> Callable[..., Any]:
        """Returns the factory that "name" or "name(args)" means, with those arguments bound."""
        call = parse_one(lookup_string)
        kwargs = {**call.kwargs, **(kwargs_extra or {})}
        return bind(Call(call.name, call.args, kwargs, call.text))

    @staticmethod
    def knows(lookup_string: str) -> bool:
        """Whether the name in "name" or "name(args)" is registered."""
        return parse_one(lookup_string).name in Registry._items


def _gives_way(name: str, item: Any) -> bool:
    present = Registry.global_registry()[name]
    return name.startswith(OP_PREFIX) and gives_way(name[len(OP_PREFIX) :], present, item)


@contextlib.contextmanager
def temporary_ops(**factories: Callable[..., Any]) -> Iterator[None]:
    """Registers op factories for the length of a `with` block."""
    items = Registry.global_registry()
    with contextlib.ExitStack() as undo:
        for short, factory in factories.items():
            name = OP_PREFIX + short
            before = {name: items[name]} if name in items else {}
            Registry.register(name)(factory)
            undo.callback(items.update, before)
            undo.callback(items.pop, name)
        yield


def names_under(prefix: str) -> list[str]:
    """Returns the sorted registered names that start with `prefix`, without it."""
    names = Registry.global_registry()
    return sorted(name[len(prefix) :] for name in names if name.startswith(prefix))


def bind(call: Call, prefix: str = "") -> functools.partial[Any]:
    """Returns the registered factory with the call's arguments bound, or says what is wrong."""
    name = prefix + call.name
    if name not in Registry.global_registry():
        if name.startswith(OP_PREFIX):
            short = name[len(OP_PREFIX) :]
            if short in big_vision_ops.MODULES:
                raise UnknownNameError(big_vision_ops.how_to_borrow(short))
            hint = did_you_mean(short, names_under(OP_PREFIX))
            raise UnknownNameError(f"Unknown op {short!r}.{hint} `tfpp ops` lists the ops.")
        hint = did_you_mean(name, Registry.global_registry())
        raise UnknownNameError(f"Nothing is registered as {name!r}.{hint}")
    factory = Registry.global_registry()[name]
    _check_keywords(call, factory)
    return functools.partial(factory, *call.args, **call.kwargs)


def _check_keywords(call: Call, factory: Callable[..., Any]) -> None:
    if not call.kwargs:
        return
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for keyword in call.kwargs:
        if keyword not in parameters:
            raise ConfigError(
                f"{call.name} has no argument {keyword!r}.{did_you_mean(keyword, parameters)} "
                f"It takes: {', '.join(parameters) or 'no arguments'}."
            )
