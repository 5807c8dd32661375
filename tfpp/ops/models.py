"""From the name of a model to a Tokenizer."""

from __future__ import annotations

import os
from typing import Any

from tfpp.engines.tokenizer import Tokenizer
from tfpp.ops.context import current_build
from tfpp.tokenizers.source import Options, read_source


def get_tokenizer(
    model: str | os.PathLike[str], *, engine: str = "auto", **options: Any
) -> Tokenizer:
    """Loads a tokenizer for use from Python or in a graph of your own.

    `model` is a file, a model folder or `hf://owner/name[@revision]`. The options are those of
    `bert_tokenize`, `bpe_tokenize` and `sp_tokenize`.
    """
    parse_special = options.pop("parse_special", False)
    source = read_source(model, Options.from_keywords(options))
    return Tokenizer(source, engine=engine, parse_special=parse_special)


def load_tokenizer(model: str, **options: Any) -> Tokenizer:
    """Loads a tokenizer for the string being built, once however many of its ops name it."""
    build = current_build()
    key = repr((model, sorted(options.items())))
    if key not in build.tokenizers:
        build.tokenizers[key] = get_tokenizer(model, engine=build.engine, **options)
    return build.tokenizers[key]
