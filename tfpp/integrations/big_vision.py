"""Puts tfpp's ops and tokenizers into big_vision's registry, and its ops into tfpp's."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
from types import FrameType
from typing import Any, Callable

from tfpp.graph.tensors import Features
from tfpp.op import models
from tfpp.plan.build import build_plan
from tfpp.run.function import make_function
from tfpp_registry import ConfigError, Registry, big_vision_ops
from tfpp_registry.errors import did_you_mean
from tfpp_registry.registry import OP_PREFIX, names_under

# The ops and tokenizers whose plain names register(replace=True) takes over.
_TEXT_OPS = (
    "bert_tokenize coco_captions getidx lower majority masked_concat strfmt strjoin tok tokenize "
    "tolen"
).split()
_TOKENIZERS = ("gemma", "sp")

# big_vision calls each factory on its own, with only the op's arguments. But tfpp's ops in one
# string must share facts, such as which tokenizer wrote a key, and there is no argument to pass
# them in. So each thread remembers the `plan` of the op that it built last, and the `frame` of the
# call of big_vision's get_preprocess_fn that asked for it.
_last_built = threading.local()


def register(replace: bool = False) -> None:
    """Adds tfpp's ops and tokenizers to big_vision's registry, each as `tfpp.<name>`.

    Call it before the trainer builds its pipelines, for example in the config file. Call it again
    to add any ops that you have registered with tfpp since.

    Args:
        replace: Whether tfpp's text ops, and its tokenizers `sp` and `gemma`, also take over
            big_vision's own names, so that strings use them without any edit. This works whether
            big_vision's modules are imported before or after.

    Raises:
        ImportError: If big_vision is not on the Python path.

    Example:
        In a big_vision config:

            tfpp.big_vision.register()
            config.pp_modules = ["ops_general", "tfpp"]
            config.input.pp = "tfpp.bert_tokenize('vocab.txt')|tfpp.pad(128)|keep('labels')"
    """
    their_registry = _import_their_registry("register")
    theirs, ours = their_registry.global_registry(), Registry.global_registry()

    for name in names_under(OP_PREFIX):
        theirs[f"{OP_PREFIX}tfpp.{name}"] = _make_factory(name)
    for name in names_under(models.TOKENIZER_PREFIX):
        theirs[f"{models.TOKENIZER_PREFIX}tfpp.{name}"] = ours[models.TOKENIZER_PREFIX + name]
    # This lets tfpp's ops find the tokenizers and token sets that are registered only there.
    if not any(known is theirs for known in models.registries.maps):
        models.registries.maps.append(theirs)
    # A trainer imports each entry of pp_modules from big_vision.pp.
    sys.modules["big_vision.pp.tfpp"] = sys.modules["tfpp.big_vision"]

    if replace:
        taken = {OP_PREFIX + name: _make_factory(name) for name in _TEXT_OPS}
        for name in _TOKENIZERS:
            taken[models.TOKENIZER_PREFIX + name] = ours[models.TOKENIZER_PREFIX + name]
        theirs.update(taken)
        _protect_names(their_registry, frozenset(taken))
        if their_tokenizers := sys.modules.get("big_vision.pp.tokenizer"):
            # Its cache may hold tokenizers that the replaced factories made.
            their_tokenizers.get_tokenizer.cache_clear()


def borrow(*names: str) -> None:
    """Registers ops of big_vision in tfpp, so that tfpp's config strings can use them.

    A borrowed op runs on one example at a time, and tfpp's `seed` does not fix its random numbers.

    Args:
        *names: The ops' names. For an op of big_vision itself, this imports the module that holds
            it. For an op of your own fork, import its module first.

    Raises:
        ImportError: If big_vision is not on the Python path.
        ConfigError: If big_vision has no such op.

    Example:
        This builds a string with one of big_vision's image ops that tfpp lacks:

            tfpp.big_vision.borrow("rgb_to_grayscale_to_rgb")
            preprocess = tfpp.get_preprocess_fn("decode|rgb_to_grayscale_to_rgb")
    """
    theirs = _import_their_registry("borrow").global_registry()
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
        # After register(replace=True) their entry may be tfpp's own op, which would call itself.
        if not getattr(theirs[key], "__module__", "").startswith("tfpp."):
            Registry.register(key, replace=True)(theirs[key])


def _import_their_registry(caller: str) -> Any:
    try:
        return importlib.import_module("big_vision.pp.registry").Registry
    except ImportError as error:
        raise ImportError(
            f"tfpp.big_vision.{caller}() needs big_vision on the Python path ({error}). "
            "tfpp's own ops run without it."
        ) from error


def _protect_names(their_registry: Any, names: frozenset[str]) -> None:
    """Patches big_vision's `Registry.register` to skip the names that tfpp has taken over.

    A trainer imports big_vision's op modules after it reads the config. They would fail on a name
    that is already registered, and the registry has no hook with which to prevent that.
    """
    original = inspect.unwrap(their_registry.register)

    @functools.wraps(original)
    def register_unless_taken(name: str, replace: bool = False) -> Callable[[Any], Any]:
        return (lambda item: item) if name in names and not replace else original(name, replace)

    their_registry.register = staticmethod(register_unless_taken)


def _make_factory(name: str) -> Callable[..., Callable[[Features], Features]]:
    """Returns a factory that builds and runs the op as tfpp's own builder would."""

    @functools.wraps(Registry.global_registry()[OP_PREFIX + name])
    def build(*args: Any, **kwargs: Any) -> Callable[[Features], Features]:
        arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        frame = _find_builder_frame()
        earlier = None
        if frame is not None and getattr(_last_built, "frame", None) is frame:
            # One of big_vision's ops may stand between two of ours, and may have changed anything.
            earlier = _last_built.plan.then_unknown()
        plan = build_plan(f"{name}({', '.join(arguments)})", after=earlier)
        _last_built.frame, _last_built.plan = frame, plan
        return make_function(plan)

    return build


def _find_builder_frame() -> FrameType | None:
    """Returns the running call of get_preprocess_fn, which is all that tells one string's ops."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "get_preprocess_fn":
        frame = frame.f_back
    return frame
