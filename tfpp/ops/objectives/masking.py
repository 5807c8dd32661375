"""The masked-language-model objective."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import as_rows, constant
from tfpp.op import (
    Describes,
    Facts,
    Features,
    Locates,
    Map,
    Padding,
    Random,
    Tensor,
    TokenKeys,
    check_flags,
    check_fraction,
    check_int,
    read_tokens,
    register,
    token_keys,
)
from tfpp.ops.objectives.masks import ELIGIBLE_BIT, Masking, Vocabulary
from tfpp.ops.objectives.words import WordBoundaries
from tfpp_registry import ConfigError

_OUTPUTS = ("mlm_targets", "mlm_mask")
_PREDICTION_OUTPUTS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")


@register("mask_tokens")
def mask_tokens(
    mask_prob: float = 0.15,
    *,
    whole_word: bool = False,
    max_predictions: int | None = None,
    mask_rate: float = 0.8,
    random_rate: float = 0.1,
    mask_bos: bool = False,
    model: str | None = None,
    mask_id: int | None = None,
    vocab_size: int | None = None,
    pad_id: int | None = None,
    bos_id: int | None = None,
    special_ids: Sequence[int] = (),
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Masks tokens in place, and adds `mlm_targets` (the original ids) and `mlm_mask` (0 or 1).

    Each row gets max(1, round(mask_prob × eligible)) masks, or none if nothing is eligible or
    `mask_prob` is 0. Padding and special tokens are not eligible; BOS (BERT's [CLS]) is with
    `mask_bos`. A chosen token becomes the mask token with probability `mask_rate`, a random
    ordinary token with `random_rate`, and otherwise stays.

    `whole_word` chooses words in random order, passing over those that would exceed the count. If
    none fits, it takes the shortest that `max_predictions` allows, or if that has over 16 tokens,
    single tokens. Words are WordPiece's own, and for other models what stands between whitespace.
    In scripts without spaces, such as Chinese, a word is a token or the tokens of one character.
    SentencePiece's `<unk>` stays inside its word. With CLIP and BioGPT, whose vocabularies mark the
    ends of words, a word runs to its mark.

    `max_predictions` caps the count and adds BERT's `masked_lm_positions`, `masked_lm_ids` and
    `masked_lm_weights`, in order of position and padded with 0.

    With no tokenizer, pass `mask_id` and `vocab_size`. The special ids are then `pad_id` (0 by
    default), `bos_id`, `special_ids`, and those that earlier ops of the string added.
    """
    check_fraction("mask_prob", mask_prob)
    check_fraction("mask_rate", mask_rate)
    check_fraction("random_rate", random_rate)
    if mask_rate + random_rate > 1 + 1e-9:
        raise ConfigError(
            f"mask_rate and random_rate add up to {mask_rate + random_rate:g}; lower one of them "
            "so that the sum is at most 1."
        )
    check_flags(mask_bos=mask_bos, whole_word=whole_word)
    if max_predictions is not None:
        check_int("max_predictions", max_predictions, minimum=1)
    keys = token_keys(key, inkey, outkey, model)
    vocabulary = _vocabulary(
        keys.own, mask_id, vocab_size, pad_id, bos_id, special_ids, mask_bos, whole_word
    )
    padding = None if vocabulary.shared_pad_id is None else Padding(keys.own)
    stream = Random()
    masking = Masking(vocabulary, mask_prob, max_predictions, mask_rate, mask_rate + random_rate)

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        ids = _as_ids(tokens, keys)
        is_token = padding and padding.by_position(data, ids)
        masked, mask, *predictions = masking.apply(ids, is_token, stream.row_seeds(ids))
        if tokens.dtype == tf.string:
            masked = keys.own.require_tokenizer().ids_to_tokens_tf_op(masked)
        return {
            keys.target: tf.cast(masked, tokens.dtype),
            "mlm_targets": ids if tokens.dtype == tf.string else tokens,
            "mlm_mask": mask,
            **dict(zip(_PREDICTION_OUTPUTS, map(as_rows(ids)[1], predictions))),
        }

    masked = keys.facts.replace(masked="mlm_mask")
    places = [Locates(keys.target, _PREDICTION_OUTPUTS[:1])] if max_predictions else []
    return Map(
        op,
        reads=[keys.source, *(padding.reads if padding else ())],
        writes=[keys.target, *_OUTPUTS, *(_PREDICTION_OUTPUTS if max_predictions else ())],
        facts={**keys.written(masked), "mlm_targets": masked.replace(aligned=(), history=())},
        effects=[Describes(keys.target, _OUTPUTS), *places],
        batchable=True,
    )


def _vocabulary(
    facts: Facts,
    mask_id: int | None,
    vocab_size: int | None,
    pad_id: int | None,
    bos_id: int | None,
    special_ids: Sequence[int],
    mask_bos: bool,
    whole_word: bool,
) -> Vocabulary:
    tokenizer = facts.tokenizer
    roles = facts.roles if tokenizer else {"pad": 0, **facts.roles}
    roles.update({role: id_ for role, id_ in [("pad", pad_id), ("bos", bos_id)] if id_ is not None})
    if vocab_size is None:
        vocab_size = facts.require_tokenizer("mask_id= and vocab_size=").vocab_size
    if mask_id is None:
        mask_id = facts.special_id("mask", "mask_id=")
    check_int("vocab_size", vocab_size, minimum=1)
    check_int("mask_id", mask_id)
    if vocab_size > 2**24:
        raise ConfigError(f"vocab_size is {vocab_size:,}; the limit is {2**24:,}.")

    special = {mask_id, *roles.values(), *special_ids, *(id_ for _, id_ in facts.ids)}
    is_ordinary = np.arange(vocab_size + 1) < vocab_size
    if tokenizer is not None:
        description = tokenizer.description
        special |= description.special_ids
        special |= {id_ for id_, token in enumerate(description.tokens) if not token}
    is_ordinary[[id_ for id_ in special if 0 <= id_ < vocab_size]] = False
    if not is_ordinary.any():
        raise ConfigError(f"all {vocab_size} ids are special; raise vocab_size.")
    is_eligible = is_ordinary.copy()
    # An id that an op merely chose to pad with, such as GPT-2's 0, is a token wherever else it is.
    shared = dict(facts.ids).get("pad")
    others = {
        mask_id,
        pad_id,
        bos_id,
        *special_ids,
        *facts.special_ids,
        *facts.model_roles.values(),
    }
    others |= {id_ for role, id_ in facts.ids if role != "pad"}
    if shared in others or shared not in range(vocab_size):
        shared = None
    else:
        is_eligible[shared] = True
    stands_alone = ~is_eligible
    if mask_bos:
        first = roles.get("bos", roles.get("cls"))
        if first is None or not 0 <= first < vocab_size:
            raise ConfigError("mask_bos=True needs a BOS token in the vocabulary; pass bos_id=.")
        is_eligible[first] = True
    ordinary_ids = np.flatnonzero(is_ordinary).astype(np.int32)
    words = None
    if whole_word:
        if tokenizer is None:
            raise ConfigError("whole_word=True needs the vocabulary to find words; pass model=.")
        words = WordBoundaries(tokenizer.description, stands_alone)
    runs = np.flatnonzero(np.diff(is_eligible, prepend=False)).astype(float).tolist()
    table = constant(is_eligible.astype(np.int32) << ELIGIBLE_BIT | (words.entries if words else 0))
    return Vocabulary(mask_id, vocab_size, runs, shared, constant(ordinary_ids), words, table)


def _as_ids(tokens: Tensor, keys: TokenKeys) -> Tensor:
    if tokens.dtype == tf.string:
        tokenizer = keys.own.require_tokenizer()
        return tokenizer.tokens_to_ids_tf_op(tokens, tokenizer.description.roles.get("unk", 0))
    if not tokens.dtype.is_integer:
        raise ConfigError(f"{keys.source!r} must hold ids, but its dtype is {tokens.dtype.name}.")
    return tf.cast(tokens, tf.int32)
