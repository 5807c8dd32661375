"""What a factory can ask while a plan is built, and how each op changes the facts."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import warnings
from collections.abc import ItemsView, Iterator, Mapping
from typing import Any, Callable, TypeVar, cast

from tfpp.op.effects import Describes, Event
from tfpp.op.facts import HIDDEN, OTHERS, Facts
from tfpp.op.kinds import Op
from tfpp_registry import ConfigWarning, Registry
from tfpp_registry.registry import OP_PREFIX

_Factory = TypeVar("_Factory", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class KnownFacts:
    """The facts of all features at one point of a plan. `known[key]` works for any key."""

    features: Mapping[str, Facts] = dataclasses.field(default_factory=dict)
    # The key that token ops work on by default.
    token_key: str = "labels"

    def __getitem__(self, key: str) -> Facts:
        return self.features.get(key, self.features.get(OTHERS, Facts()))

    def items(self) -> ItemsView[str, Facts]:
        return self.features.items()

    def after(self, op: Op, text: str) -> KnownFacts:
        """Returns what is known once `op` has run. `text` is how the config string wrote it."""
        token_key = op.token_key or self.token_key
        if op.writes is None:
            # The op may have padded anything. Whether it replaced the tokens is seen when it runs.
            known = {key: old.replace(may_be_padded=True, history=()) for key, old in self.items()}
            return KnownFacts({**known, **op.facts}, token_key)

        known = dict(self.features)
        dropped = [key for key in known if key != OTHERS and not op.passes(key)]
        for key in dropped:
            known[key] = self[key].vocabulary().replace(encoding=self[key].encoding)
        known.update({str(key): Facts() for key in op.writes}, **op.facts)

        # An aligned feature that is changed in place, as by scaling it, stays aligned.
        for _, facts in self.items():
            for key in facts.aligned:
                if key in op.writes and key in (op.reads or ()) and known[key].filler is None:
                    known[key] = known[key].replace(filler=self[key].filler)

        for effect in op.effects:
            masks = effect.others if isinstance(effect, Describes) else ()
            for key in (effect.key, *masks):
                facts = known.get(key, self[key])
                event = Event(text, effect, is_mask=key != effect.key)
                known[key] = facts.replace(history=(*facts.history, event))

        def is_still_aligned(key: str) -> bool:
            return (key in op.facts or key not in dropped) and known[key].filler is not None

        for key, facts in known.items():
            if facts.aligned:
                known[key] = facts.replace(aligned=tuple(filter(is_still_aligned, facts.aligned)))
        return KnownFacts(known, token_key)


@dataclasses.dataclass
class Builder:
    """The state that the factories of one config string share, as they are called in order."""

    engine: str = "auto"
    # The facts before the op that is being built, and its name.
    known: KnownFacts = dataclasses.field(default_factory=KnownFacts)
    name: str = ""
    in_process: bool = False
    # These counters give each op its own random numbers, and its own hidden features.
    random_streams: int = 0
    hidden_keys: int = 0
    # The tokenizers loaded so far, by the text of their model and options.
    tokenizers: dict[str, Any] = dataclasses.field(default_factory=dict)

    def start_op(self, name: str, known: KnownFacts) -> None:
        """Moves on to the op `name`, whose input has the facts `known`."""
        self.name, self.known = name, known

    def add_op(self, op: Op, text: str, before: KnownFacts) -> None:
        """Lets the next factory see what is known once `op` has run on an input with `before`."""
        self.known = before.after(op, text)

    def new_random_stream(self) -> int:
        self.random_streams += 1
        return self.random_streams - 1

    def new_hidden_key(self, meaning: str) -> str:
        self.hidden_keys += 1
        return f"{HIDDEN}{meaning}{self.hidden_keys}"

    def fork(self, known: KnownFacts) -> Builder:
        """Returns a builder that continues from `known`, and leaves this one unchanged."""
        return dataclasses.replace(self, known=known, tokenizers=dict(self.tokenizers))

    def join(self, fork: Builder) -> None:
        """Takes over a fork's counters and tokenizers, but not its facts."""
        self.random_streams, self.hidden_keys = fork.random_streams, fork.hidden_keys
        self.tokenizers.update(fork.tokenizers)


# A factory's arguments are those in the config string, as in big_vision. That leaves no room to
# pass it the builder, so the functions below find it here.
_builder: contextvars.ContextVar[Builder] = contextvars.ContextVar("tfpp_builder")


def current_builder() -> Builder:
    """Returns the builder in use, or an empty one for a factory that is called on its own."""
    return _builder.get(None) or Builder()


@contextlib.contextmanager
def use_builder(builder: Builder) -> Iterator[None]:
    """Sets the builder for the factories that are called inside the block."""
    token = _builder.set(builder)
    try:
        yield
    finally:
        _builder.reset(token)


def register(name: str, replace: bool = False) -> Callable[[_Factory], _Factory]:
    """Returns a decorator that registers a factory, so that config strings can name it.

    The factory takes the arguments in the config string, and runs once, when the pipeline is built.
    It returns an `Op`, or a plain function from a feature dict to a feature dict.

    Args:
        name: The op's name in config strings.
        replace: Whether to replace an op of that name, which is otherwise an error.

    >>> @tfpp.op.register("add_one")
    ... def add_one(key="x"):
    ...     return tfpp.op.on_feature(lambda x: x + 1, key, key, batchable=True)
    >>> int(tfpp.get_preprocess_fn("add_one('n')")({"n": 1})["n"])
    2
    """

    def decorate(factory: _Factory) -> _Factory:
        @functools.wraps(factory)
        def build(*args: Any, **kwargs: Any) -> Any:
            builder = current_builder()
            before = builder.known
            op = factory(*args, **kwargs)
            if isinstance(op, Op):
                # One factory may call several others, each of which must see the one before.
                builder.add_op(op, name, before)
            return op

        return cast(_Factory, Registry.register(OP_PREFIX + name, replace)(build))

    return decorate


def facts_of(key: str) -> Facts:
    """Returns what the earlier ops have declared about a feature. Call it in a factory.

    Args:
        key: The feature. If no op has declared anything about it, the facts are the defaults.
    """
    return current_builder().known[key].replace(key=key)


def all_facts() -> Mapping[str, Facts]:
    """Returns the facts of every feature that an earlier op has written. Call it in a factory."""
    return current_builder().known.features


def vocabulary_of(key: str) -> Facts:
    """Returns the facts to declare for a feature that holds another's values in a new arrangement.

    They keep the tokenizer, the special ids and the filler, and say nothing about positions.

    Args:
        key: The feature that the values come from.
    """
    return facts_of(key).vocabulary()


def default_key() -> str:
    """Returns the key that the latest tokenizer op wrote, or else "labels"."""
    return current_builder().known.token_key


def engine_name() -> str:
    """Returns the engine that the pipeline is being built for: "auto", "native" or "portable"."""
    return current_builder().engine


def runs_in_process() -> bool:
    """Returns whether the ops will run in this process, as under `load`, and so may call Python."""
    return current_builder().in_process


def hidden_key(meaning: str) -> str:
    """Returns a new key for a hidden feature, which passes a tensor from this op to a later one.

    Declare the key in the op's `carries`. A hidden feature is made only if a later op reads it, and
    never reaches the result.

    Args:
        meaning: A word that becomes part of the key, to help in debugging.
    """
    return current_builder().new_hidden_key(meaning)


def warn(message: str) -> None:
    """Gives a ConfigWarning from a factory, for a config that runs but is probably wrong.

    `tfpp check --strict` fails on it.

    Args:
        message: The cause and the fix. The op's name is put in front.
    """
    name = current_builder().name
    warnings.warn(f"{name}: {message}" if name else message, ConfigWarning, stacklevel=2)
