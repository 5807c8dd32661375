"""The tokenizers and token sets that a spec can name.

A spec is big_vision's way to describe a tokenizer in a string, such as
"gemma(tokensets=('loc', 'seg'))". A token set is a list of pieces to append to a vocabulary.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp.op import check_int
from tfpp.op.models import TOKENSET_PREFIX, call_registered, read_tokenizer
from tfpp.tokenizers.sources.short_names import GEMMA_MODEL, T5_MODELS
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError, Registry


def sentencepiece_path(model: str) -> str:
    """Returns the public path for a short name such as "c4_en", and any other model as it is."""
    return T5_MODELS.get(model, model) if isinstance(model, str) else model


@Registry.register("tokenizers.sp")
def sp(model: str, tokensets: Sequence[str] = (), **options: Any) -> Tokenizer:
    """Loads a SentencePiece model by its path or short name, and appends `tokensets`."""
    if pieces := _collect_pieces(tokensets):
        more = options.get("extra_pieces") or ()
        if not isinstance(more, (list, tuple)):
            raise ConfigError(f"extra_pieces must be a list of strings, not {more!r}.")
        options["extra_pieces"] = [*pieces, *more]
    return _read("sp", sentencepiece_path(model), options)


@Registry.register("tokenizers.gemma")
def gemma(
    tokensets: Sequence[str] = (),
    model: str = GEMMA_MODEL,
    **options: Any,
) -> Tokenizer:
    """Loads Gemma's SentencePiece model. PaliGemma appends the token sets "loc" and "seg"."""
    return sp(model, tokensets, **options)


@Registry.register("tokenizers.bert")
def bert(model: str, **options: Any) -> Tokenizer:
    """Loads a WordPiece model, with the options of `bert_tokenize`."""
    return _read("bert", model, options)


@Registry.register("tokenizers.bpe")
def bpe(model: str, **options: Any) -> Tokenizer:
    """Loads a BPE model, with the options of `bpe_tokenize`."""
    return _read("bpe", model, options)


@Registry.register("tokensets.loc")
def loc(n: int = 1024) -> list[str]:
    """Returns PaliGemma's tokens for coordinates, "<loc0000>" to "<loc1023>"."""
    check_int("n", n)
    return [f"<loc{index:04}>" for index in range(n)]


@Registry.register("tokensets.seg")
def seg(n: int = 128) -> list[str]:
    """Returns PaliGemma's tokens for segmentation masks, "<seg000>" to "<seg127>"."""
    check_int("n", n)
    return [f"<seg{index:03}>" for index in range(n)]


def _collect_pieces(tokensets: Sequence[str]) -> list[str]:
    """Returns the pieces sorted, as in big_vision, since trained models depend on their ids."""
    names = [tokensets] if isinstance(tokensets, str) else tokensets
    if not isinstance(names, (list, tuple, set)):
        raise ConfigError(f"tokensets must be names such as ('loc', 'seg'), not {tokensets!r}.")
    return sorted({piece for name in names for piece in call_registered(TOKENSET_PREFIX, name)})


def _read(kind: str, model: str, options: dict[str, Any]) -> Tokenizer:
    tokenizer = read_tokenizer(model, **options)
    if f"{kind}_tokenize" not in tokenizer.description.ops:
        right_kind = tokenizer.description.ops[0].removesuffix("_tokenize")
        raise ConfigError(f"{model} is another kind of tokenizer; use {right_kind}(...) for it.")
    return tokenizer
