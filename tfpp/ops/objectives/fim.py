"""The fill-in-the-middle objective, after Bavarian et al. 2022.

A document must be cut between characters and not between tokens, or the model would never see a
prefix that ends inside a token. But the op gets ids. So it spells the normalized text from their
pieces, cuts that, and tokenizes each part again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.random import draw, uniform_float, uniform_int
from tfpp.graph.ranges import nonzero, row_ids_and_indices
from tfpp.graph.tensors import as_rows, constant, gather_spans, ragged, take_rows
from tfpp.op import (
    Features,
    Map,
    Random,
    check_fraction,
    engine_name,
    read_tokens,
    register,
    token_keys,
)
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.engines.choose import get_engine
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

_PARTS = ("prefix", "suffix", "middle")
_USUAL_TOKENS = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],  # Code Llama
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],  # DeepSeek
]


@register("fim")
def fim(
    rate: float = 0.5,
    spm_rate: float = 0.5,
    tokens: Sequence[int | str] | Mapping[str, int | str] | None = None,
    *,
    model: str | None = None,
    key: str | None = None,
) -> Map:
    """Moves the middle of a document to its end, to teach a causal model to fill in the middle.

    It follows a tokenizer op, and comes before `pad` and `pack`. A document is cut at two random
    characters, and each part is tokenized again. The parts are then joined with three special
    tokens, here called PRE, SUF and MID, in one of two orders:

        PSM:  PRE prefix SUF suffix MID middle
        SPM:  PRE SUF suffix MID prefix middle

    Special tokens at a document's ends, such as its EOS, stay there. A document that has one
    inside, or has no text, is left as it is.

    Example, for one seed, where GPT-2's ids for "a", "b" and "c" are 64, 65 and 66:

        bpe_tokenize("hf://openai-community/gpt2")|fim(1, 0, tokens=[1, 2, 3])
        in:  {"text": "abc"}
        out: {"labels": [1, 64, 2, 66, 3, 65]}

    Args:
        rate: The share of the documents to rearrange.
        spm_rate: The share of those that get the SPM order.
        tokens: PRE, SUF and MID as ids or tokens, in a list or in a dict with the keys "prefix",
            "suffix" and "middle". By default they are the model's own: those spelt like
            `<|fim_prefix|>`, `<fim_prefix>` or `<fim-prefix>`, or Code Llama's or DeepSeek's.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
    """
    check_fraction("rate", rate)
    check_fraction("spm_rate", spm_rate)
    keys = token_keys(key, model=model)
    facts, tokenizer = keys.own, keys.own.require_tokenizer()
    if facts.is_packed or facts.segments:
        raise ConfigError("it makes documents longer, so put it before pad and pack.")
    if facts.aligned:
        raise ConfigError(f"it makes new tokens, which {facts.aligned[0]!r} cannot follow.")
    sentinels = _resolve_sentinels(tokenizer, tokens)
    special_ids = {*facts.special_ids, *(token_id for _, token_id in facts.ids), *sentinels}
    rearranger = _Rearranger(tokenizer, sentinels, special_ids, rate, spm_rate)
    random = Random()

    def op(data: Features) -> Features:
        ids = read_tokens(data, keys.source)
        if not ids.dtype.is_integer:
            raise ConfigError(f"{keys.source!r} must hold ids, not {ids.dtype.name} values.")
        values, splits = rows.flatten_sequences(ids)
        result = rearranger(tf.cast(values, tf.int32), splits, random.row_seeds(ids))
        return {keys.source: as_rows(ids)[1](tf.cast(result, ids.dtype))}

    return Map(
        op,
        reads=[keys.source],
        writes=[keys.source],
        facts={keys.source: keys.facts.vocabulary().replace(may_be_padded=facts.may_be_padded)},
        batchable=True,
    )


def _resolve_sentinels(tokenizer: Tokenizer, tokens: Any) -> list[int]:
    """Returns the ids of the tokens that go before the prefix, the suffix and the middle."""
    if tokens is None:
        known = tokenizer.description.ids
        tokens = next((names for names in _USUAL_TOKENS if known.keys() >= set(names)), None)
        if tokens is None:
            raise ConfigError(
                f"{tokenizer.source.name} has no FIM tokens. Name three with tokens=, or add them "
                f"by passing special_tokens={_USUAL_TOKENS[0]} to the tokenizer op."
            )
    if isinstance(tokens, Mapping) and tokens.keys() == set(_PARTS):
        tokens = [tokens[part] for part in _PARTS]
    elif isinstance(tokens, (list, tuple)):
        # Other tools list the middle second, so names that say their part decide the order.
        named = [_tokens_naming(part, tokens) for part in _PARTS]
        if len(tokens) == 3 and all(len(found) == 1 for found in named):
            tokens = [found[0] for found in named]
    if isinstance(tokens, (list, tuple)) and all(type(token) in (int, str) for token in tokens):
        ids = [tokenizer.token_id(token) if isinstance(token, str) else token for token in tokens]
        if len(ids) == len(set(ids)) == 3 and min(ids) >= 0:
            return ids
    raise ConfigError(f"tokens must be three tokens or ids, for {_PARTS}, not {tokens!r}.")


def _tokens_naming(part: str, tokens: Sequence[Any]) -> list[Any]:
    return [token for token in tokens if part[:3] in str(token).lower()]


class _Rearranger:
    """Rearranges a batch of documents, whose ids lie end to end in one vector."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        sentinels: list[int],
        special_ids: set[int],
        rate: float,
        spm_rate: float,
    ) -> None:
        self._rate, self._spm_rate, self._sentinels = rate, spm_rate, sentinels
        self._engine = get_engine(_without_normalizing(tokenizer.description), engine_name())
        # One more entry stands for ids outside the vocabulary.
        spellings = [*_spellings(tokenizer), b""]
        self._spellings = constant(np.array(spellings, object), tf.string)
        self._is_special = constant(
            [not text or id_ in special_ids for id_, text in enumerate(spellings)]
        )

    def __call__(self, ids: tf.Tensor, splits: tf.Tensor, seeds: tf.Tensor) -> tf.RaggedTensor:
        known = tf.minimum(tf.where(ids < 0, tf.int32.max, ids), tf.size(self._is_special) - 1)
        is_chosen, starts, ends = self._choose_texts(known, splits, seeds)
        parts = self._cut_and_tokenize(known, starts, ends, seeds)

        # Every piece of the result is a ragged row of one pool. Rows 0 to 2 are the sentinels, and
        # row 3 is empty. Then come the prefix, middle and suffix of each document, and last each
        # original document as three rows: what comes before its text, the text, and what follows.
        pool = tf.concat([self._sentinels, parts.ids, ids], 0)
        part_starts = tf.cast(parts.row_splits[:-1], tf.int32) + 3
        originals = tf.reshape(tf.stack([splits[:-1], starts, ends], 1), [-1])
        originals = tf.concat([originals, splits[-1:]], 0) + 3 + tf.size(parts.ids)
        pool_splits = tf.cast(tf.concat([[0, 1, 2, 3], part_starts, originals], 0), tf.int64)
        empty = 3
        pre, suf, mid = (tf.where(is_chosen, row, empty) for row in range(3))
        prefix = 4 + 3 * tf.range(tf.size(starts))
        middle, suffix = prefix + 1, prefix + 2
        before = prefix + 3 * tf.size(starts)
        after = before + 2
        is_spm = uniform_float(draw(seeds, 3)) < self._spm_rate
        psm_prefix, spm_prefix = tf.where(is_spm, empty, prefix), tf.where(is_spm, prefix, empty)
        order = [before, pre, psm_prefix, suf, suffix, mid, spm_prefix, middle, after]
        taken = take_rows(pool, pool_splits, tf.reshape(tf.stack(order, 1), [-1]))
        return ragged(taken.values, taken.row_splits[:: len(order)])

    def _choose_texts(
        self, ids: tf.Tensor, splits: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns whether each document is rearranged, and where its text starts and ends.

        The text lies between the special tokens at the document's ends. A document that is not
        chosen gets an empty text at its end.
        """
        ordinary = nonzero(~tf.gather(self._is_special, ids))
        ranks = tf.searchsorted(ordinary, splits)
        ordinary, counts = tf.pad(ordinary, [[1, 1]]), ranks[1:] - ranks[:-1]
        starts, ends = tf.gather(ordinary, ranks[:-1] + 1), tf.gather(ordinary, ranks[1:]) + 1
        is_plain_text = (counts > 0) & (ends - starts == counts)
        is_chosen = is_plain_text & (uniform_float(draw(seeds, 0)) < self._rate)
        return (
            is_chosen,
            tf.where(is_chosen, starts, splits[1:]),
            tf.where(is_chosen, ends, splits[1:]),
        )

    def _cut_and_tokenize(
        self, ids: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, seeds: tf.Tensor
    ) -> Any:
        """Returns the engine's tokens for the prefix, the middle and the suffix of each text."""
        texts = tf.raw_ops.UnsortedSegmentJoin(
            inputs=tf.gather(self._spellings, gather_spans(ids, starts, ends).values),
            segment_ids=row_ids_and_indices(ends - starts)[0],
            num_segments=tf.size(starts),
        )
        texts = tf.ensure_shape(texts, [None])
        sizes = tf.strings.length(texts, "UTF8_CHAR")
        one, other = (uniform_int(draw(seeds, number), sizes + 1) for number in (1, 2))
        first, second = tf.minimum(one, other), tf.maximum(one, other)
        spans = [(tf.zeros_like(first), first), (first, second - first), (second, sizes + 1)]
        parts = [tf.strings.substr(texts, start, size, unit="UTF8_CHAR") for start, size in spans]
        return self._engine.tokenize(
            tf.stack(parts, 1), parse_special=False, limit=None, with_offsets=False
        )


def _spellings(tokenizer: Tokenizer) -> list[bytes]:
    """Returns each id's bytes in normalized text."""
    description = tokenizer.description
    model = description.model
    marks_words = isinstance(model, steps.Bpe) and (model.end_of_word or model.prefix)
    if isinstance(model, steps.WordPiece) or marks_words:
        raise ConfigError(
            f"the tokens of {tokenizer.source.name} do not spell out spaces, so its text cannot be "
            "cut at characters. Use a byte-level or a SentencePiece model."
        )
    spellings = [*model.pieces, *[b""] * tokenizer.vocab_size][: tokenizer.vocab_size]
    for byte, token_id in enumerate(model.byte_ids):
        spellings[token_id] = bytes([byte])
    for token in description.added_tokens:
        spellings[token.id] = token.text.encode()
    return spellings


def _without_normalizing(description: Description) -> Description:
    """Describes a tokenizer for text that is normalized already, and adds no space before it."""
    normalizers = tuple(s for s in description.normalizers if isinstance(s, steps.NormalForm))
    splitters = tuple(
        dataclasses.replace(step, prepend="never") if isinstance(step, steps.Metaspace) else step
        for step in description.splitters
        if not isinstance(step, steps.PrefixSpace)
    )
    added = tuple(
        dataclasses.replace(token, lstrip=False, rstrip=False) for token in description.added_tokens
    )
    changes = {"normalizers": normalizers, "splitters": splitters, "added_tokens": added}
    if all(getattr(description, name) == value for name, value in changes.items()):
        return description
    return dataclasses.replace(description, **changes)  # type: ignore[arg-type]
