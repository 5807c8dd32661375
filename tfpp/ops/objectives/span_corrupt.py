"""T5's span-corruption objective."""

from __future__ import annotations

import itertools
import math

import numpy as np
import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.checks import require
from tfpp.graph.random import draw
from tfpp.graph.ranges import count_up, to_row_splits
from tfpp.graph.tensors import as_rows, constant, gather_spans, ragged
from tfpp.op import (
    Facts,
    Features,
    Map,
    Padding,
    Random,
    check_fraction,
    check_int,
    load_tokenizer,
    read_tokens,
    register,
    token_keys,
)
from tfpp.op.effects import max_length_after
from tfpp.ops.objectives.sampling import CandidateSpans, sample_spans
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.refusals import refuse

_T5_SENTINELS = 100


@register("span_corrupt")
def span_corrupt(
    noise_density: float = 0.15,
    mean_span_length: float = 3.0,
    *,
    model: str | None = None,
    sentinel_id: int | None = None,
    key: str | None = None,
    inkey: str | None = None,
) -> Map:
    """Replaces random spans of tokens by sentinels, for T5's pretraining objective.

    It writes `inputs`, with a sentinel token in place of each dropped span, and `targets`, which
    list each sentinel and its span. So "a b c d e" may give "a <extra_id_0> d <extra_id_1>" and
    "<extra_id_0> b c <extra_id_1> e". Padding is left out and no EOS is added, so follow it with
    `add_eos` and `pad` on both results.

    As in T5, a row starts with kept tokens and ends with dropped ones. At least one token is
    dropped and one is kept, so a row of fewer than two has no span. A row that needs more spans
    than there are sentinels is an error.

    Example, for one seed:

        span_corrupt(0.6, 1.5, sentinel_id=99)
        in:  {"labels": [1, 2, 3, 4, 5]}
        out: {"inputs": [1, 99, 4, 98], "targets": [99, 2, 3, 98, 5]}

    Args:
        noise_density: The share of the tokens to drop. Their number is rounded.
        mean_span_length: The mean length of a dropped span. The number of spans is rounded.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
        sentinel_id: The first of 100 sentinel ids that count down. By default the sentinels are the
            model's `<extra_id_0>` and so on. A bare .model file gets T5's 100 after its own pieces.
    """
    check_fraction("noise_density", noise_density)
    if type(mean_span_length) not in (int, float) or not mean_span_length >= 1:
        raise ConfigError(f"mean_span_length must be a number from 1 up, not {mean_span_length!r}.")
    keys = token_keys(key, inkey, None, model)
    tokenizer = keys.own.tokenizer
    if sentinel_id is None:
        tokenizer = _with_sentinels(keys.own.require_tokenizer("sentinel_id="))
        sentinel_ids = _find_sentinels(tokenizer)
    else:
        check_int("sentinel_id", sentinel_id)
        sentinel_ids = list(range(sentinel_id, max(sentinel_id - _T5_SENTINELS, -1), -1))
    sentinels = constant(np.array(sentinel_ids, np.int32))
    noise = (noise_density, mean_span_length)
    # If earlier ops bound the length, it is checked now. Otherwise each batch is checked.
    max_length = max_length_after(keys.facts.history)
    limit = _longest_row(noise, len(sentinel_ids))
    fix = f"Put windows({limit}) or truncate({limit}) before it, or raise mean_span_length."
    if limit < max_length < math.inf:
        needed = _span_count(int(max_length), *noise)
        if sentinel_id is None and tokenizer and tokenizer.source.options.extra_ids:
            fix = f"{fix} Or pass extra_ids={needed} to sp_tokenize."
        refuse(
            f"rows of {max_length:,} tokens need {needed:,} sentinels, and there are "
            f"{len(sentinel_ids)}. {fix}"
        )
    padding = Padding(keys.own)
    random = Random()

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        if not tokens.dtype.is_integer:
            raise ConfigError(f"{keys.source!r} must hold ids, not {tokens.dtype.name} values.")
        id_rows, restore = as_rows(tokens)
        values, starts, lengths = padding.spans(data, tokens)
        lengths = tf.ensure_shape(lengths, id_rows.shape[:1])
        if max_length == math.inf:
            most = tf.reduce_max(lengths)
            cause = f" tokens needs more than the {len(sentinel_ids)} sentinels. {fix}"
            lengths = require(most <= limit, ["span_corrupt: a row of ", most, cause], lengths)
        seeds = random.row_seeds(tokens)
        inputs, targets = _corrupt(values, starts, lengths, seeds, sentinels, noise)
        return {"inputs": restore(inputs), "targets": restore(targets)}

    facts = dict.fromkeys(("inputs", "targets"), Facts(tokenizer, may_be_padded=False))
    return Map(op, [keys.source, *padding.reads], list(facts), facts, batchable=True)


def _span_count(length: int, density: float, mean_length: float) -> int:
    """Returns how many spans a row has. `_count_noise` computes the same in the graph."""
    dropped = min(max(round(length * density), int(density > 0)), max(length - 1, 0))
    return min(max(round(dropped / mean_length), 1), dropped, length - dropped)


def _longest_row(noise: tuple[float, float], sentinel_count: int) -> int:
    """Returns the greatest length that has no more spans than sentinels, by bisection."""
    fits, too_long = 0, 2**31
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        if _span_count(middle, *noise) <= sentinel_count:
            fits = middle
        else:
            too_long = middle
    return fits


def _find_sentinels(tokenizer: Tokenizer) -> list[int]:
    ids = tokenizer.description.ids
    # mT5 spells them with a leading marker.
    found = (ids.get(f"<extra_id_{n}>", ids.get(f"▁<extra_id_{n}>", -1)) for n in itertools.count())
    return list(itertools.takewhile(lambda id_: id_ >= 0, found))


def _with_sentinels(tokenizer: Tokenizer) -> Tokenizer:
    if _find_sentinels(tokenizer):
        return tokenizer
    source = tokenizer.source
    if tokenizer.description.sentencepiece_model and not source.options.given():
        return load_tokenizer(source.name, extra_ids=_T5_SENTINELS)
    raise ConfigError(
        f"{source.name} has no <extra_id_0> token. Pass sentinel_id=, or for a SentencePiece "
        "model pass extra_ids=100 to sp_tokenize."
    )


def _corrupt_in_kernel(
    ids: tf.Tensor,
    starts: tf.Tensor,
    lengths: tf.Tensor,
    seeds: tf.Tensor,
    sentinels: tf.Tensor,
    noise: tuple[float, float],
) -> list[tf.RaggedTensor]:
    results = kernel.ops().tfpp_corrupt_spans(ids, starts, lengths, seeds, sentinels, *noise)
    for values, splits in (results[:2], results[2:]):
        values.set_shape([None])
        splits.set_shape([None if lengths.shape[0] is None else lengths.shape[0] + 1])
    return [ragged(*results[:2]), ragged(*results[2:])]


@kernel.fast_path(_corrupt_in_kernel, ids=kernel.is_ids)
def _corrupt(
    ids: tf.Tensor,
    starts: tf.Tensor,
    lengths: tf.Tensor,
    seeds: tf.Tensor,
    sentinels: tf.Tensor,
    noise: tuple[float, float],
) -> list[tf.RaggedTensor]:
    """Returns the inputs and the targets. `noise` is the density and the mean length of a span."""
    dropped, spans = _count_noise(lengths, *noise, sentinels.shape[0])
    kept_sizes = _random_parts(lengths - dropped, spans, draw(seeds, 0))
    noise_sizes = _random_parts(dropped, spans, draw(seeds, 1))
    kept_starts = starts[:, None] + tf.cumsum(kept_sizes + noise_sizes, 1, exclusive=True)

    pool = tf.concat([ids, tf.cast(sentinels, ids.dtype)], 0)
    numbers = tf.range(tf.shape(kept_sizes)[1]) + tf.zeros_like(kept_sizes)
    sentinel_spans = (tf.size(ids) + numbers, tf.cast(numbers < spans[:, None], tf.int32))
    return [
        _interleave(pool, (kept_starts, kept_sizes), sentinel_spans),
        _interleave(pool, sentinel_spans, (kept_starts + kept_sizes, noise_sizes)),
    ]


def _count_noise(
    lengths: tf.Tensor, density: float, mean_length: float, most_spans: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns how many tokens of each row are dropped, and in how many spans."""
    dropped = tf.cast(tf.round(tf.cast(lengths, tf.float64) * density), tf.int32)
    dropped = tf.minimum(tf.maximum(dropped, int(density > 0)), tf.nn.relu(lengths - 1))
    spans = tf.cast(tf.round(tf.cast(dropped, tf.float64) / mean_length), tf.int32)
    spans = tf.clip_by_value(spans, 1, most_spans)
    return dropped, tf.minimum(spans, tf.minimum(dropped, lengths - dropped))


def _random_parts(totals: tf.Tensor, counts: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
    """Divides each total into `counts` positive parts, with all divisions equally likely.

    Returns a matrix with the sizes of each total's parts in a row, padded with zeros.
    """
    splits, cut_counts = to_row_splits(totals), tf.nn.relu(counts - 1)
    inner = count_up(splits[:-1] + 1, tf.nn.relu(totals - 1))
    cuts = sample_spans(
        CandidateSpans(inner, tf.ones_like(inner)), splits, cut_counts, seeds
    ).starts
    in_rows = ragged(tf.sort(cuts), tf.cast(to_row_splits(cut_counts), tf.int64))
    ends = tf.minimum(rows.pad(in_rows, None, tf.int32.max), splits[1:, None])
    bounds = tf.concat([splits[:-1, None], ends, splits[1:, None]], 1)
    return bounds[:, 1:] - bounds[:, :-1]


def _interleave(
    pool: tf.Tensor, first: tuple[tf.Tensor, tf.Tensor], second: tuple[tf.Tensor, tf.Tensor]
) -> tf.RaggedTensor:
    """Makes rows of spans of `pool`, taken in turn from `first` and `second`.

    Each of the two is a matrix of starts and a matrix of sizes, of the shape [rows, spans].
    """
    starts, sizes = (tf.stack(pair, 2) for pair in zip(first, second))
    flat_starts = tf.reshape(starts, [-1])
    spans = gather_spans(pool, flat_starts, flat_starts + tf.reshape(sizes, [-1]))
    lengths = tf.cast(tf.reduce_sum(sizes, [1, 2]), tf.int64)
    return ragged(spans.values, to_row_splits(lengths))
