"""From the name of a model, or a spec such as "sp('t5', tokensets=['loc'])", to a Tokenizer."""

from __future__ import annotations

import collections
import inspect
import os
import re
from typing import Any

from tfpp.op import building
from tfpp.tokenizers.sources.options import Options
from tfpp.tokenizers.sources.tokenizer_source import Model, read_source
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError, Registry
from tfpp_registry.errors import UnknownNameError, did_you_mean
from tfpp_registry.language import parse_one

TOKENIZER_PREFIX = "tokenizers."
TOKENSET_PREFIX = "tokensets."

# Where tokenizers and token sets are looked up. `big_vision.register` appends big_vision's.
registries = collections.ChainMap(Registry.global_registry())

_SPEC = re.compile(r"\s*(?P<name>[A-Za-z_][\w.]*)\s*(?P<arguments>\(.*)?", re.DOTALL)


def get_tokenizer(model: Model, *, engine: str = "auto", **options: Any) -> Tokenizer:
    """Loads a tokenizer for use from Python or in a graph of your own.

    `model` is a file, a model folder, `hf://owner/name[@revision]`, a dict from token to id, or a
    spec registered under "tokenizers.", such as "sp('spiece.model', tokensets=('loc', 'seg'))". The
    options are those of `bert_tokenize`, `bpe_tokenize` and `sp_tokenize`.
    """
    if not _is_spec(model):
        return read_tokenizer(model, engine=engine, **options)
    # Ops pass every option they have, set or not.
    given = {name: value for name, value in options.items() if value not in (None, ())}
    with building.building(building.Builder(engine=_resolved(engine))):
        return call_registered(TOKENIZER_PREFIX, str(model), **given)


def read_tokenizer(model: Model, *, engine: str = "auto", **options: Any) -> Tokenizer:
    """Like `get_tokenizer`, for a model that is no spec."""
    parse_special = options.pop("parse_special", None)
    source = read_source(model, Options.from_keywords(options))
    return Tokenizer(source, engine=_resolved(engine), parse_special=parse_special)


def load_tokenizer(model: str, **options: Any) -> Tokenizer:
    """Loads a tokenizer for the string being built, once however many of its ops name it."""
    tokenizer = load_any_tokenizer(model, **options)
    if not isinstance(tokenizer, Tokenizer):
        raise ConfigError(
            f"{model} gives a {type(tokenizer).__name__}, which only `tok` can use. "
            "Have its factory return tfpp.get_tokenizer(...)."
        )
    return tokenizer


def load_any_tokenizer(model: str, **options: Any) -> Any:
    """Like `load_tokenizer`, but a spec may give any object with big_vision's protocol."""
    build = building.current()
    key = repr((model, sorted(options.items())))
    if key not in build.tokenizers:
        build.tokenizers[key] = get_tokenizer(model, **options)
    return build.tokenizers[key]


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
    """A file or folder that exists wins over a spec that is spelt the same."""
    match = _SPEC.fullmatch(model) if isinstance(model, str) else None
    if match is None or os.path.exists(model):
        return False
    is_call = match["arguments"] is not None and model.rstrip().endswith(")")
    return is_call or TOKENIZER_PREFIX + match["name"] in registries


def _resolved(engine: str) -> str:
    """Inside a factory, "auto" follows the engine of the string being built."""
    return building.current().engine if engine == "auto" else engine
