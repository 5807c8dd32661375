"""Puts tfpp's ops and tokenizers into big_vision's registry, and its ops into tfpp's."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
from typing import Any, Callable

from tfpp.graph.tensors import Features
from tfpp.op import models
from tfpp.plan.build import build_plan
from tfpp.run.function import function_of
from tfpp_registry import ConfigError, Registry, big_vision_ops
from tfpp_registry.errors import did_you_mean
from tfpp_registry.registry import OP_PREFIX, names_under

_TEXT_OPS = (
    "bert_tokenize coco_captions getidx lower majority masked_concat strfmt strjoin tok tokenize "
    "tolen"
).split()
_TOKENIZERS = ("gemma", "sp")

# The call of big_vision's builder that last built one of our ops, and that op's plan.
_latest = threading.local()


def register(replace: bool = False) -> None:
    """Adds each op to big_vision as `tfpp.<name>`, and each tokenizer likewise.

    With `replace`, the text ops and the tokenizers `sp` and `gemma` also take big_vision's own
    names, whether its modules are imported before or after. Call it again to add ops that were
    registered with tfpp since.
    """
    their_registry = _their_registry("register")
    theirs, ours = their_registry.global_registry(), Registry.global_registry()

    for name in names_under(OP_PREFIX):
        theirs[f"{OP_PREFIX}tfpp.{name}"] = _factory(name)
    for name in names_under(models.TOKENIZER_PREFIX):
        theirs[f"{models.TOKENIZER_PREFIX}tfpp.{name}"] = ours[models.TOKENIZER_PREFIX + name]
    if not any(known is theirs for known in models.registries.maps):
        models.registries.maps.append(theirs)
    # A trainer imports each entry of pp_modules from big_vision.pp.
    sys.modules["big_vision.pp.tfpp"] = sys.modules["tfpp.big_vision"]

    if replace:
        taken = {OP_PREFIX + name: _factory(name) for name in _TEXT_OPS}
        for name in _TOKENIZERS:
            taken[models.TOKENIZER_PREFIX + name] = ours[models.TOKENIZER_PREFIX + name]
        theirs.update(taken)
        _keep_names(their_registry, frozenset(taken))
        if loaded := sys.modules.get("big_vision.pp.tokenizer"):
            # It remembers the tokenizers that the old factories made.
            loaded.get_tokenizer.cache_clear()


def borrow(*names: str) -> None:
    """Registers ops of big_vision in tfpp, importing the modules that hold them.

    It also takes any op that is in big_vision's registry already, such as one of a fork.
    """
    theirs = _their_registry("borrow").global_registry()
    for name in names:
        key = OP_PREFIX + name
        if key not in theirs and name in big_vision_ops.MODULES:
            importlib.import_module(f"big_vision.pp.{big_vision_ops.MODULES[name]}")
        if key not in theirs and key in Registry.global_registry():
            continue  # tfpp has it.
        if key not in theirs:
            raise ConfigError(
                f"big_vision has not registered an op {name!r}."
                f"{did_you_mean(name, big_vision_ops.MODULES)} Import its module first."
            )
        # After register(replace=True), an op of theirs may be ours, and would call itself.
        if not getattr(theirs[key], "__module__", "").startswith("tfpp."):
            Registry.register(key, replace=True)(theirs[key])


def _their_registry(caller: str) -> Any:
    try:
        return importlib.import_module("big_vision.pp.registry").Registry
    except ImportError as error:
        raise ImportError(
            f"tfpp.big_vision.{caller}() needs big_vision on the Python path ({error}). "
            "tfpp's own ops run without it."
        ) from error


def _keep_names(their_registry: Any, names: frozenset[str]) -> None:
    """Lets big_vision's modules be imported later: they would fail on a name that is taken."""
    original = inspect.unwrap(their_registry.register)

    @functools.wraps(original)
    def register_unless_taken(name: str, replace: bool = False) -> Callable[[Any], Any]:
        return (lambda item: item) if name in names and not replace else original(name, replace)

    their_registry.register = staticmethod(register_unless_taken)


def _factory(name: str) -> Callable[..., Callable[[Features], Features]]:
    """Returns a factory that builds and runs the op as tfpp's own builder would."""

    @functools.wraps(Registry.global_registry()[OP_PREFIX + name])
    def build(*args: Any, **kwargs: Any) -> Callable[[Features], Features]:
        arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        # The ops of one string share facts, such as which tokenizer wrote a key. big_vision calls
        # factories one at a time, and only its call of get_preprocess_fn groups them.
        caller = inspect.currentframe()
        while caller is not None and caller.f_code.co_name != "get_preprocess_fn":
            caller = caller.f_back
        continues = caller is not None and getattr(_latest, "caller", None) is caller
        # One of big_vision's ops may stand between two of ours, unseen, and may pad.
        after = _latest.plan.then_unknown() if continues else None
        plan = build_plan(f"{name}({', '.join(arguments)})", after=after)
        _latest.caller, _latest.plan = caller, plan
        return function_of(plan)

    return build
