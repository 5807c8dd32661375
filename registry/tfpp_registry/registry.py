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
from tfpp_registry.reserved import may_replace_op

OP_PREFIX = "preprocess_ops."

_Item = TypeVar("_Item")


class Registry:
    """Maps names to factories, with the same methods as big_vision's registry.

    A name starts with its kind: "preprocess_ops." for ops, "tokenizers." or "tokensets.". There is
    one registry in a process, so all methods are static.

    >>> @tfpp.Registry.register("preprocess_ops.add_constant")
    ... def add_constant(amount):
    ...     return lambda data: {**data, "x": data["x"] + amount}
    >>> tfpp.get_preprocess_fn("add_constant(2)")({"x": 1})
    {'x': 3}
    """

    _items: ClassVar[dict[str, Any]] = {}

    @staticmethod
    def global_registry() -> dict[str, Any]:
        """Returns the dict from names to factories. Changing it changes the registry."""
        return Registry._items

    @staticmethod
    def register(name: str, replace: bool = False) -> Callable[[_Item], _Item]:
        """Returns a decorator that registers a factory, and leaves it unchanged.

        Args:
            name: The full name, such as "preprocess_ops.my_op".
            replace: Whether to replace a factory that has this name. Without it, a name that is
                taken raises a KeyError, unless it is that of an op that tfpp added after 0.1.0.
        """

        def add(item: _Item) -> _Item:
            if name in Registry._items and not replace and not _may_replace(name, item):
                raise KeyError(f"{name!r} is already registered; pass replace=True to take it.")
            Registry._items[name] = item
            return item

        return add

    @staticmethod
    def lookup(
        lookup_string: str, kwargs_extra: dict[str, Any] | None = None
    ) -> Callable[..., Any]:
        """Finds a factory by its name.

        Args:
            lookup_string: A full name, which may have arguments: "preprocess_ops.pad(8)".
            kwargs_extra: More keyword arguments, which override those in the string.

        Returns:
            The factory with those arguments bound. Call it to make the op.
        """
        call = parse_one(lookup_string)
        kwargs = {**call.kwargs, **(kwargs_extra or {})}
        return bind(Call(call.name, call.args, kwargs, call.text))

    @staticmethod
    def knows(lookup_string: str) -> bool:
        """Returns whether a name is registered.

        Args:
            lookup_string: A full name. Any arguments after it are ignored.
        """
        return parse_one(lookup_string).name in Registry._items


def _may_replace(name: str, item: Any) -> bool:
    if not name.startswith(OP_PREFIX):
        return False
    return may_replace_op(name.removeprefix(OP_PREFIX), Registry.global_registry()[name], item)


@contextlib.contextmanager
def temporary_ops(**factories: Callable[..., Any]) -> Iterator[None]:
    """Registers ops for the length of a `with` block, as in a test.

    A pipeline that was built inside the block keeps working after it.

    Args:
        **factories: The factory of each op, under the name that config strings use.

    >>> with tfpp.temporary_ops(double=lambda: lambda data: {"x": 2 * data["x"]}):
    ...     preprocess = tfpp.get_preprocess_fn("double|double")
    >>> preprocess({"x": 1})
    {'x': 4}
    """
    items = Registry.global_registry()
    with contextlib.ExitStack() as undo:
        for op_name, factory in factories.items():
            name = OP_PREFIX + op_name
            before = {name: items[name]} if name in items else {}
            Registry.register(name)(factory)
            # These run in reverse: the op is removed, and then any that it replaced comes back.
            undo.callback(items.update, before)
            undo.callback(items.pop, name)
        yield


def names_under(prefix: str) -> list[str]:
    """Returns the sorted registered names that start with `prefix`, without it."""
    names = Registry.global_registry()
    return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))


def bind(call: Call, prefix: str = "") -> functools.partial[Any]:
    """Returns the factory of `prefix` plus the call's name, with the call's arguments bound.

    A misspelt name or keyword raises a ConfigError that suggests the right one.
    """
    name = prefix + call.name
    if name not in Registry.global_registry():
        if name.startswith(OP_PREFIX):
            op_name = name.removeprefix(OP_PREFIX)
            if op_name in big_vision_ops.MODULES:
                raise UnknownNameError(big_vision_ops.how_to_borrow(op_name))
            hint = did_you_mean(op_name, names_under(OP_PREFIX))
            raise UnknownNameError(f"Unknown op {op_name!r}.{hint} `tfpp ops` lists the ops.")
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
