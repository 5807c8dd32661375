"""The op for BERT's masked language model: its arguments, and which ids it may mask."""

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
from tfpp.ops.objectives.masker import ELIGIBLE_BIT, Masker, MaskVocabulary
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
    """Masks random tokens, for a masked language model such as BERT.

    It changes the tokens in place, and writes the original ids as `mlm_targets` and a 1 for each
    chosen token in `mlm_mask`. Padding and special tokens are never chosen. Of the other tokens of
    a row it chooses the share `mask_prob`, rounded, but at least one unless that share is 0.

    With `whole_word`, it takes words in random order, and skips those that would exceed the count.
    If none fits, it takes the shortest that `max_predictions` allows, or single tokens if that word
    has more than 16. For WordPiece, CLIP and BioGPT, the vocabulary marks the words. For other
    models a word is what stands between whitespace, including any unknown token inside it. In
    scripts without spaces, such as Chinese, it is one token or the tokens of one character.

    Example, for one seed, where 103 is BERT's [MASK]:

        bert_tokenize("hf://google-bert/bert-base-uncased")|add_cls|mask_tokens
        in:  {"text": "The cat sat"}
        out: {"labels": [101, 1996, 103, 2938],
              "mlm_targets": [101, 1996, 4937, 2938],
              "mlm_mask": [0, 0, 1, 0]}

    Args:
        mask_prob: The share of the tokens to choose.
        whole_word: Chooses all the tokens of a word together.
        max_predictions: The most tokens to choose in a row. If given, the op also writes BERT's
            `masked_lm_positions`, `masked_lm_ids` and `masked_lm_weights`, in order of position
            and padded with 0 to this length.
        mask_rate: The probability that a chosen token becomes the mask token.
        random_rate: The probability that it becomes a random ordinary token. The rest stay as they
            are.
        mask_bos: Allows the BOS token, or BERT's [CLS], to be chosen too.
        model: The tokenizer, by default the one that wrote the tokens. See docs/tokenizers.md.
        mask_id, vocab_size: The mask token's id and the number of ids. Without a tokenizer, both
            must be given.
        pad_id, bos_id, special_ids: Further ids that count as special, beside the tokenizer's and
            those that earlier ops added. Without a tokenizer, `pad_id` is 0 by default.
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
    vocabulary = _build_vocabulary(
        keys.own, mask_id, vocab_size, pad_id, bos_id, special_ids, mask_bos, whole_word
    )
    padding = None if vocabulary.shared_pad_id is None else Padding(keys.own)
    random = Random()
    masker = Masker(vocabulary, mask_prob, max_predictions, mask_rate, mask_rate + random_rate)

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        ids = _to_ids(tokens, keys)
        is_token = padding and padding.by_position(data, ids)
        masked, mask, *predictions = masker.apply(ids, is_token, random.row_seeds(ids))
        if tokens.dtype == tf.string:
            masked = keys.own.require_tokenizer().ids_to_tokens_tf_op(masked)
        return {
            keys.target: tf.cast(masked, tokens.dtype),
            "mlm_targets": ids if tokens.dtype == tf.string else tokens,
            "mlm_mask": mask,
            **dict(zip(_PREDICTION_OUTPUTS, map(as_rows(ids)[1], predictions))),
        }

    facts = keys.facts.replace(masked="mlm_mask")
    places = [Locates(keys.target, _PREDICTION_OUTPUTS[:1])] if max_predictions else []
    return Map(
        op,
        reads=[keys.source, *(padding.reads if padding else ())],
        writes=[keys.target, *_OUTPUTS, *(_PREDICTION_OUTPUTS if max_predictions else ())],
        facts={**keys.written(facts), "mlm_targets": facts.replace(aligned=(), history=())},
        effects=[Describes(keys.target, _OUTPUTS), *places],
        batchable=True,
    )


def _build_vocabulary(
    facts: Facts,
    mask_id: int | None,
    vocab_size: int | None,
    pad_id: int | None,
    bos_id: int | None,
    special_ids: Sequence[int],
    mask_bos: bool,
    whole_word: bool,
) -> MaskVocabulary:
    tokenizer = facts.tokenizer
    roles = facts.roles if tokenizer else {"pad": 0, **facts.roles}
    if pad_id is not None:
        roles["pad"] = pad_id
    if bos_id is not None:
        roles["bos"] = bos_id
    if vocab_size is None:
        vocab_size = facts.require_tokenizer("mask_id= and vocab_size=").vocab_size
    if mask_id is None:
        mask_id = facts.special_id("mask", "mask_id=")
    check_int("vocab_size", vocab_size, minimum=1)
    check_int("mask_id", mask_id)
    if vocab_size > 2**24:
        raise ConfigError(f"vocab_size is {vocab_size:,}; the limit is {2**24:,}.")

    special = {mask_id, *roles.values(), *special_ids, *(id_ for _, id_ in facts.ids)}
    # The tables have one more entry, which stands for all ids outside the vocabulary.
    is_ordinary = np.arange(vocab_size + 1) < vocab_size
    if tokenizer is not None:
        description = tokenizer.description
        special |= description.special_ids
        special |= {id_ for id_, token in enumerate(description.tokens) if not token}
    is_ordinary[[id_ for id_ in special if 0 <= id_ < vocab_size]] = False
    if not is_ordinary.any():
        raise ConfigError(f"all {vocab_size} ids are special; raise vocab_size.")
    is_eligible = is_ordinary.copy()
    shared_pad_id = _find_shared_pad_id(facts, [mask_id, pad_id, bos_id, *special_ids], vocab_size)
    if shared_pad_id is not None:
        is_eligible[shared_pad_id] = True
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
    eligible_bits = is_eligible.astype(np.int32) << ELIGIBLE_BIT
    table = constant(eligible_bits | words.entries if words else eligible_bits)
    return MaskVocabulary(
        mask_id, vocab_size, runs, shared_pad_id, constant(ordinary_ids), words, table
    )


def _find_shared_pad_id(
    facts: Facts, given_special: Sequence[int | None], vocab_size: int
) -> int | None:
    """Returns the id that an earlier op padded with, if that is otherwise an ordinary token.

    GPT-2 has no pad token, so it is often padded with 0, which in a text is "!" and may be masked.
    """
    pad_id = dict(facts.ids).get("pad")
    special = {*given_special, *facts.special_ids, *facts.model_roles.values()}
    special |= {id_ for role, id_ in facts.ids if role != "pad"}
    return None if pad_id is None or pad_id in special or not 0 <= pad_id < vocab_size else pad_id


def _to_ids(tokens: Tensor, keys: TokenKeys) -> Tensor:
    if tokens.dtype == tf.string:
        tokenizer = keys.own.require_tokenizer()
        return tokenizer.tokens_to_ids_tf_op(tokens, tokenizer.description.roles.get("unk", 0))
    if not tokens.dtype.is_integer:
        raise ConfigError(f"{keys.source!r} must hold ids, but its dtype is {tokens.dtype.name}.")
    return tf.cast(tokens, tf.int32)
