"""What a factory can ask while it is called, and how each op changes what is known."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Callable, TypeVar, cast

from tfpp.op.effects import Describes, Event
from tfpp.op.facts import HIDDEN, OTHERS, Facts
from tfpp.op.kinds import Op
from tfpp_registry import ConfigWarning, Registry
from tfpp_registry.registry import OP_PREFIX


@dataclasses.dataclass(frozen=True)
class KnownFacts:
    """The facts between two ops."""

    features: Mapping[str, Facts] = dataclasses.field(default_factory=dict)
    token_key: str = "labels"

    def __getitem__(self, key: str) -> Facts:
        return self.features.get(key, self.features.get(OTHERS, Facts()))

    def after(self, op: Op, text: str) -> KnownFacts:
        """Returns what is known once `op` has run."""
        if op.writes is None:
            # It may have padded anything. The run notices whether the tokens themselves changed.
            known = {
                key: facts.replace(may_be_padded=True, history=()) for key, facts in self.items()
            }
            return KnownFacts({**known, **op.facts}, op.token_key or self.token_key)
        gone = [key for key in self.features if key != OTHERS and not op.passes(key)]
        known = {
            **self.features,
            **{key: self[key].vocabulary().replace(encoding=self[key].encoding) for key in gone},
        }
        known.update({str(key): Facts() for key in op.writes}, **op.facts)
        for key in {name for _, facts in self.items() for name in facts.aligned}:
            # An aligned feature that is changed in place, as by scaling it, goes on following.
            if key in op.writes and key in (op.reads or ()) and known[key].filler is None:
                known[key] = known[key].replace(filler=self[key].filler)
        for effect in op.effects:
            for key in (effect.key, *(effect.others if isinstance(effect, Describes) else ())):
                facts = known.get(key, self[key])
                known[key] = facts.replace(
                    history=(*facts.history, Event(text, effect, key != effect.key))
                )
        for key, facts in known.items():
            aligned = (name for name in facts.aligned if name in op.facts or name not in gone)
            aligned = (name for name in aligned if known[name].filler is not None)
            known[key] = facts.replace(aligned=tuple(aligned)) if facts.aligned else facts
        return KnownFacts(known, op.token_key or self.token_key)

    def items(self) -> Any:
        return self.features.items()


@dataclasses.dataclass
class Builder:
    """The place in a config string whose factory is being called. Only `build_plan` moves it."""

    engine: str = "auto"
    known: KnownFacts = dataclasses.field(default_factory=KnownFacts)
    name: str = ""
    in_process: bool = False
    # Counters that keep the random numbers, and the hidden features, of two ops apart.
    random_streams: int = 0
    hidden_keys: int = 0
    tokenizers: dict[str, Any] = dataclasses.field(default_factory=dict)


_builder: contextvars.ContextVar[Builder] = contextvars.ContextVar("tfpp_builder")
_Factory = TypeVar("_Factory", bound=Callable[..., Any])


def current() -> Builder:
    """A factory that is called on its own gets an empty string to be part of."""
    return _builder.get(Builder())


@contextlib.contextmanager
def building(builder: Builder) -> Iterator[None]:
    token = _builder.set(builder)
    try:
        yield
    finally:
        _builder.reset(token)


def register(name: str, replace: bool = False) -> Callable[[_Factory], _Factory]:
    """Returns a decorator that registers a factory as the op `name`."""

    def decorate(factory: _Factory) -> _Factory:
        @functools.wraps(factory)
        def build(*args: Any, **kwargs: Any) -> Any:
            builder = current()
            before, op = builder.known, factory(*args, **kwargs)
            if isinstance(op, Op):
                # One factory may call several others, each of which must see the one before.
                builder.known = before.after(op, name)
            return op

        return cast(_Factory, Registry.register(OP_PREFIX + name, replace)(build))

    return decorate


def facts_of(key: str) -> Facts:
    """What is known about a key when the op being built starts."""
    return current().known[key].replace(key=key)


def all_facts() -> Mapping[str, Facts]:
    return current().known.features


def default_key() -> str:
    """The key that the latest tokenizer op wrote, or else "labels"."""
    return current().known.token_key


def engine_name() -> str:
    return current().engine


def runs_in_process() -> bool:
    """Whether the ops will run in this Python process, as under `load`, and so may call Python."""
    return current().in_process


def hidden_key(meaning: str) -> str:
    """Returns a new name for a hidden feature, to declare under `carries`."""
    current().hidden_keys += 1
    return f"{HIDDEN}{meaning}{current().hidden_keys}"


def warn(message: str) -> None:
    """Warns of a config that runs but is likely wrong. `tfpp check --strict` fails on it."""
    warnings.warn(f"{current().name}: {message}".lstrip(": "), ConfigWarning, stacklevel=2)
