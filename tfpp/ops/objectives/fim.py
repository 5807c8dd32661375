"""Fill in the middle, after Bavarian et al. 2022.

It works on ids: their pieces spell the normalized text, which is cut and tokenized again.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.random import below, draw, fraction
from tfpp.graph.runs import nonzero, owners_and_places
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
from tfpp.tokenizers.engines.choose import engine_for
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

_PARTS = ("prefix", "suffix", "middle")
_USUAL_TOKENS = [
    *([form.format(part) for part in _PARTS] for form in ("<|fim_{}|>", "<fim_{}>", "<fim-{}>")),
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
    """Cuts a share `rate` of the documents at two random characters, and moves the middle last.

    It follows a tokenizer op, and tokenizes each part anew. The order is PSM, "<PRE> prefix <SUF>
    suffix <MID> middle", or for a share `spm_rate` of these SPM, "<PRE> <SUF> suffix <MID> prefix
    middle". `tokens` gives those three tokens, in that order or as a dict with the keys "prefix",
    "suffix" and "middle"; by default they are the model's own, spelt like `<|fim_prefix|>`,
    `<fim_prefix>` or `<fim-prefix>`, or as Code Llama or DeepSeek spell them.

    Special tokens at a document's ends, such as its EOS, stay there. A document with one inside,
    or with no text, is left as it is.
    """
    check_fraction("rate", rate)
    check_fraction("spm_rate", spm_rate)
    keys = token_keys(key, model=model)
    facts, tokenizer = keys.own, keys.own.require_tokenizer()
    if facts.is_packed or facts.segments:
        raise ConfigError("it makes documents longer, so put it before pad and pack.")
    if facts.aligned:
        raise ConfigError(f"it makes new tokens, which {facts.aligned[0]!r} cannot follow.")
    sentinels = _sentinels(tokenizer, tokens)
    fixed = {*facts.special_ids, *(token_id for _, token_id in facts.ids), *sentinels}
    infill = _Infill(tokenizer, sentinels, fixed, rate, spm_rate)
    random = Random()

    def rearrange(data: Features) -> Features:
        ids = read_tokens(data, keys.source)
        if not ids.dtype.is_integer:
            raise ConfigError(f"{keys.source!r} must hold ids, not {ids.dtype.name} values.")
        values, splits = rows.end_to_end(ids)
        result = infill(tf.cast(values, tf.int32), splits, random.row_seeds(ids))
        return {keys.source: as_rows(ids)[1](tf.cast(result, ids.dtype))}

    return Map(
        rearrange,
        reads=[keys.source],
        writes=[keys.source],
        facts={keys.source: keys.facts.vocabulary().replace(may_be_padded=facts.may_be_padded)},
        batchable=True,
    )


def _sentinels(tokenizer: Tokenizer, tokens: Any) -> list[int]:
    if tokens is None:
        known = tokenizer.description.ids
        tokens = next((names for names in _USUAL_TOKENS if all(n in known for n in names)), None)
        if tokens is None:
            raise ConfigError(
                f"{tokenizer.source.name} has no FIM tokens. Name three with tokens=, or add them "
                f"by passing special_tokens={_USUAL_TOKENS[0]} to the tokenizer op."
            )
    if isinstance(tokens, Mapping) and tokens.keys() == set(_PARTS):
        tokens = [tokens[part] for part in _PARTS]
    elif isinstance(tokens, (list, tuple)):
        # Other tools list the middle second. Names that tell their part are taken at their word.
        named = [[t for t in tokens if re.search(part[:3], str(t), re.I)] for part in _PARTS]
        if len(tokens) == 3 and all(len(found) == 1 for found in named):
            tokens = [found[0] for found in named]
    if isinstance(tokens, (list, tuple)) and all(type(token) in (int, str) for token in tokens):
        ids = [tokenizer.token_id(t) if isinstance(t, str) else t for t in tokens]
        if len(ids) == len(set(ids)) == 3 and min(ids) >= 0:
            return ids
    raise ConfigError(f"tokens must be three tokens or ids, for {_PARTS}, not {tokens!r}.")


class _Infill:
    def __init__(
        self, tokenizer: Tokenizer, sentinels: list[int], fixed: set[int], rate: float, spm: float
    ) -> None:
        self._rate, self._spm_rate, self._sentinels = rate, spm, sentinels
        self._engine = engine_for(_for_normalized_text(tokenizer.description), engine_name())
        # One more entry stands for ids outside the vocabulary.
        spellings = [*_spellings(tokenizer), b""]
        self._spellings = constant(np.array(spellings, object), tf.string)
        self._is_fixed = constant([not text or n in fixed for n, text in enumerate(spellings)])

    def __call__(self, ids: tf.Tensor, splits: tf.Tensor, seeds: tf.Tensor) -> tf.RaggedTensor:
        known = tf.where(ids < 0, tf.int32.max, ids)
        known = tf.minimum(known, tf.size(self._is_fixed) - 1)
        # A document's text lies between the special tokens at its ends.
        ordinary = nonzero(~tf.gather(self._is_fixed, known))
        ranks = tf.searchsorted(ordinary, splits)
        ordinary, counts = tf.pad(ordinary, [[1, 1]]), ranks[1:] - ranks[:-1]
        starts, ends = tf.gather(ordinary, ranks[:-1] + 1), tf.gather(ordinary, ranks[1:]) + 1
        is_chosen = (
            (counts > 0) & (ends - starts == counts) & (fraction(draw(seeds, 0)) < self._rate)
        )
        starts, ends = (tf.where(is_chosen, at, splits[1:]) for at in (starts, ends))

        texts = tf.raw_ops.UnsortedSegmentJoin(
            inputs=tf.gather(self._spellings, gather_spans(known, starts, ends).values),
            segment_ids=owners_and_places(ends - starts)[0],
            num_segments=tf.size(starts),
        )
        texts = tf.ensure_shape(texts, [None])
        sizes = tf.strings.length(texts, "UTF8_CHAR")
        one, other = (below(draw(seeds, number), sizes + 1) for number in (1, 2))
        first, second = tf.minimum(one, other), tf.maximum(one, other)
        bounds = [(0 * first, first), (first, second - first), (second, sizes + 1)]
        parts = [tf.strings.substr(texts, at, size, unit="UTF8_CHAR") for at, size in bounds]
        new = self._engine.tokenize(
            tf.stack(parts, 1), parse_special=False, limit=None, with_offsets=False
        )

        # The result is rows of one table: the sentinels, an empty row, the parts, and each
        # document in three stretches, of which the text is left out.
        pool = tf.concat([self._sentinels, new.ids, ids], 0)
        old = tf.reshape(tf.stack([splits[:-1], starts, ends], 1), [-1])
        old = tf.concat([old, splits[-1:]], 0) + 3 + tf.size(new.ids)
        edges = tf.concat([[0, 1, 2, 3], tf.cast(new.row_splits[:-1], tf.int32) + 3, old], 0)
        prefix = 4 + 3 * tf.range(tf.size(starts))
        middle, suffix, head = prefix + 1, prefix + 2, prefix + 3 * tf.size(starts)
        pre, suf, mid = (tf.where(is_chosen, number, 3) for number in range(3))
        is_spm = fraction(draw(seeds, 3)) < self._spm_rate
        early, late = tf.where(is_spm, 3, prefix), tf.where(is_spm, prefix, 3)
        order = [head, pre, early, suf, suffix, mid, late, middle, head + 2]
        taken = take_rows(pool, tf.cast(edges, tf.int64), tf.reshape(tf.stack(order, 1), [-1]))
        return ragged(taken.values, taken.row_splits[:: len(order)])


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


def _for_normalized_text(description: Description) -> Description:
    """Returns a tokenizer that changes no character, and starts no part with a space."""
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
