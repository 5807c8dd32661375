"""Loads a tokenizer from a model's name, or from a spec such as "sp('t5', tokensets=['loc'])".

A spec is a call of a factory that is registered under "tokenizers.", as in big_vision.
"""

from __future__ import annotations

import collections
import inspect
import os
import re
from typing import Any

from tfpp.op.building import Builder, current_builder, engine_name, use_builder
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.sources.tokenizer_source import Model, read_source
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError, Registry
from tfpp_registry.errors import UnknownNameError, did_you_mean
from tfpp_registry.language import parse_one

TOKENIZER_PREFIX = "tokenizers."
TOKENSET_PREFIX = "tokensets."

# Where tokenizers and token sets are looked up. `tfpp.big_vision.register` adds big_vision's.
registries = collections.ChainMap(Registry.global_registry())

_SPEC = re.compile(r"\s*(?P<name>[A-Za-z_][\w.]*)\s*(?P<arguments>\(.*)?", re.DOTALL)


def get_tokenizer(model: Model, *, engine: str = "auto", **options: Any) -> Tokenizer:
    """Loads a tokenizer, for use from Python or in a graph of your own.

    Args:
        model: A vocabulary file, a model's folder, `hf://owner/name[@revision]`, or a dict from
            token to id. It may also be a spec, which calls a factory that is registered under
            "tokenizers.", such as "sp('spiece.model', tokensets=('loc', 'seg'))".
        engine: "native" uses tfpp's C++ kernel. "portable" uses only TensorFlow's own ops, and
            gives the same ids more slowly. "auto" uses the kernel if it is installed.
        **options: The options of the ops `bert_tokenize`, `bpe_tokenize` and `sp_tokenize` that say
            how to read the model, such as `lower_case=True`.

    Returns:
        A `Tokenizer`. It holds the whole vocabulary, and reads no file again.

    >>> tokenizer = tfpp.get_tokenizer("hf://google-bert/bert-base-uncased")
    >>> tokenizer.to_int("The cat sat")
    [1996, 4937, 2938]
    """
    if not _is_spec(model):
        return read_tokenizer(model, engine=engine, **options)
    # Ops pass every option they have, set or not.
    given = {name: value for name, value in options.items() if value not in (None, ())}
    with use_builder(Builder(engine=_resolve_engine(engine))):
        return call_registered(TOKENIZER_PREFIX, str(model), **given)


def read_tokenizer(model: Model, *, engine: str = "auto", **options: Any) -> Tokenizer:
    """Like `get_tokenizer`, for a model that is known not to be a spec."""
    parse_special = options.pop("parse_special", None)
    source = read_source(model, Options.from_keywords(options))
    return Tokenizer(source, engine=_resolve_engine(engine), parse_special=parse_special)


def load_tokenizer(model: str, **options: Any) -> Tokenizer:
    """Loads a tokenizer in a factory, once for a config string however many of its ops name it.

    Args:
        model: The model, as for `tfpp.get_tokenizer`.
        **options: Its options, likewise.

    Returns:
        A `Tokenizer` for the engine that the pipeline is being built for.
    """
    tokenizer = load_any_tokenizer(model, **options)
    if not isinstance(tokenizer, Tokenizer):
        raise ConfigError(
            f"{model} gives a {type(tokenizer).__name__}, which only `tok` can use. "
            "Have its factory return tfpp.get_tokenizer(...)."
        )
    return tokenizer


def load_any_tokenizer(model: str, **options: Any) -> Any:
    """Like `load_tokenizer`, but a spec may give any object with big_vision's protocol."""
    loaded = current_builder().tokenizers
    key = repr((model, sorted(options.items())))
    if key not in loaded:
        loaded[key] = get_tokenizer(model, **options)
    return loaded[key]


def call_registered(prefix: str, spec: str, **more: Any) -> Any:
    """Calls the tokenizer or token set factory that "name" or "name(arguments)" means."""
    call = parse_one(spec)
    if prefix + call.name not in registries:
        known = sorted(name[len(prefix) :] for name in registries if name.startswith(prefix))
        raise UnknownNameError(
            f"{call.name!r} is not among the registered {prefix[:-1]}: {', '.join(known)}."
            + did_you_mean(call.name, known)
        )
    factory, keywords = registries[prefix + call.name], {**call.kwargs, **more}
    try:
        inspect.signature(factory).bind(*call.args, **keywords)
    except TypeError as error:
        raise ConfigError(f"{call.text}: {error}") from None
    return factory(*call.args, **keywords)


def _is_spec(model: Any) -> bool:
    """Returns whether `model` is a spec. A file or folder of the same name takes precedence."""
    match = _SPEC.fullmatch(model) if isinstance(model, str) else None
    if match is None or os.path.exists(model):
        return False
    is_call = match["arguments"] is not None and model.rstrip().endswith(")")
    return is_call or TOKENIZER_PREFIX + match["name"] in registries


def _resolve_engine(engine: str) -> str:
    """Inside a factory, "auto" means the engine of the config string that is being built."""
    return engine_name() if engine == "auto" else engine
