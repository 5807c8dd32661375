"""big_vision's ops that tokenize, frame and pad in one step: `tokenize`, `tok` and `tolen`."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf
from absl import logging

from tfpp.graph import rows
from tfpp.graph.tensors import Tensor, constant
from tfpp.ops.arguments import check_choice, check_flags, check_int
from tfpp.ops.base import (
    Features,
    Op,
    example_rank,
    read,
    read_text,
    read_tokens,
    register,
    touching,
)
from tfpp.ops.context import current_run
from tfpp.ops.examples import checked, each_example, for_every_example, read_items
from tfpp.ops.models import load_any_tokenizer, load_tokenizer
from tfpp.ops.one_text import one_text
from tfpp.ops.randomness import RandomStream
from tfpp.ops.sequence import Filler
from tfpp.ops.strings import lower_case
from tfpp.ops.token_keys import TokenKeys, record_tokenizer
from tfpp.ops.tokenizer_specs import sentencepiece_path
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class _Frame:
    """The ids around a text's tokens, and the length of the whole."""

    bos: int | None
    eos: int | None
    is_sticky: bool
    length: int | None
    pad: int | None

    def tokenize(self, tokenizer: Any, text: Tensor) -> Tensor:
        if self.length is None:
            return self._framed(_ids(tokenizer, text, None), self.bos)
        room = self.length - self.is_sticky
        # At length 1, a sticky EOS takes the place of the BOS.
        bos = self.bos if room else None
        ids = _ids(tokenizer, text, room - (bos is not None))
        # One column more costs far less on a dense matrix than on ragged rows.
        padded = rows.pad(self._framed(ids, None), self.length - (bos is not None), self.pad)
        return padded if bos is None else rows.add(padded, bos, begin=True)

    def _framed(self, ids: Tensor, bos: int | None) -> Tensor:
        ids = ids if bos is None else rows.add(ids, bos, begin=True)
        return ids if self.eos is None else rows.add(ids, self.eos, begin=False)


def _ids(tokenizer: Any, text: Tensor, limit: int | None) -> Tensor:
    if isinstance(tokenizer, Tokenizer):
        return tokenizer.tokenize(text, limit=limit).ids

    # big_vision's protocol promises no more than one text at a time.
    def tokenize_one(one: tf.Tensor) -> tf.Tensor:
        if one.shape.rank:
            raise ConfigError(f"a {type(tokenizer).__name__} takes one text for each example.")
        return tf.cast(tf.ensure_shape(tokenizer.to_int_tf_op(one), [None]), tf.int32)[:limit]

    return each_example(tokenize_one, text)


def _special_id(tokenizer: Any, role: str, fix: str) -> int:
    if isinstance(tokenizer, Tokenizer):
        return tokenizer.special_id(role, fix)
    token_id = getattr(tokenizer, f"{role}_token")
    if token_id is None or token_id < 0:
        raise ConfigError(f"the {type(tokenizer).__name__} has no {role} token. {fix}")
    return int(token_id)


@register("tokenize")
def tokenize(
    max_len: int,
    eos: str,
    model: str = "c4_en",
    lower: bool = True,
    sample_if_multi: bool = True,
    pad_value: int | str = "<pad>",
    add_bos: bool = False,
    *,
    unicode: bool = False,
    key: str | None = None,
    inkey: str = "text",
    outkey: str = "labels",
) -> Op:
    """big_vision's SentencePiece op: exactly `max_len` ids.

    With `max_len=3`, EOS = 1 and padding 0, the ids [5] and [5, 6, 7] become [5, 0, 0] and
    [5, 6, 7] for `eos="none"`, [5, 1, 0] and [5, 6, 7] for "yes", and [5, 1, 0] and [5, 6, 1] for
    "sticky".

    `model` may be a short name: "c4_en", "cc_all", "t5", "mc4" or "mt5". `lower` folds A to Z
    only, or with `unicode` every script. Of several texts the op takes a random one ("" if there is
    none), or all of them if not `sample_if_multi`. `pad_value` is an id or a piece.
    """
    check_int("max_len", max_len, minimum=1)
    check_choice("eos", eos, ("none", "yes", "sticky"))
    check_flags(lower=lower, sample_if_multi=sample_if_multi, add_bos=add_bos, unicode=unicode)
    tokenizer = load_tokenizer(sentencepiece_path(model))
    if pad_value == "<pad>" and pad_value not in tokenizer.description.ids:
        # Models were trained with this, so it cannot become an error.
        pad_value = tokenizer.special_id("unk", "Nor has it '<pad>'; pass pad_value=.")
        logging.warning("tokenize: %s has no '<pad>', so the unknown token pads.", model)
    frame = _Frame(
        bos=tokenizer.special_id("bos", "Pass add_bos=False.") if add_bos else None,
        eos=None if eos == "none" else tokenizer.special_id("eos", "Pass eos='none'."),
        is_sticky=eos == "sticky",
        length=max_len,
        pad=_pad_id(tokenizer, pad_value),
    )
    source, target = key or inkey, key or outkey
    stream = RandomStream() if sample_if_multi else None
    _record(target, tokenizer, frame)

    def op(data: Features) -> Features:
        text = read_text(data, source)
        text = one_text(text, stream) if sample_if_multi else text
        text = lower_case(text, unicode) if lower else text
        return {**data, target: frame.tokenize(tokenizer, text)}

    return touching(op, source, target)


@register("tok")
def tok(
    model: str,
    length: int | None = None,
    *,
    bos: str = "no",
    eos: str = "no",
    text: str | None = None,
    pad_value: int | str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Op:
    """PaliGemma's tokenizer op, for any model or spec, such as "gemma(tokensets=('loc', 'seg'))".

    `tok(model, bos="yes", eos="yes")` gives BOS, the text's ids and EOS. `length` cuts, or pads
    with the model's pad token or `pad_value`; `eos="sticky"` keeps the EOS when it cuts. `text`
    gives a constant to tokenize in place of a feature. The op reads `text` and writes `labels`
    unless told otherwise.
    """
    check_choice("bos", bos, ("no", "yes"))
    check_choice("eos", eos, ("no", "yes", "sticky"))
    if length is not None:
        check_int("length", length)
    if text is not None and (inkey is not None or not isinstance(text, str)):
        raise ConfigError("text= is a string to tokenize, in place of the feature inkey=.")
    tokenizer = load_any_tokenizer(model)
    frame = _Frame(
        bos=None if bos == "no" else _special_id(tokenizer, "bos", "Pass bos='no'."),
        eos=None if eos == "no" else _special_id(tokenizer, "eos", "Pass eos='no'."),
        is_sticky=eos == "sticky",
        length=length or None,
        pad=_pad_id(tokenizer, pad_value) if length else None,
    )
    source, target = inkey or key or "text", outkey or key or "labels"
    _record(target, tokenizer, frame)
    if text is not None:
        with tf.init_scope():
            ids = constant(frame.tokenize(tokenizer, tf.constant(text)))
        return touching(lambda data: {**data, target: for_every_example(ids, data)}, target)

    def op(data: Features) -> Features:
        return {**data, target: frame.tokenize(tokenizer, read_text(data, source))}

    return touching(op, source, target)


def _pad_id(tokenizer: Any, pad_value: int | str | None) -> int:
    if pad_value is None:
        return _special_id(tokenizer, "pad", "Pass pad_value=.")
    if isinstance(pad_value, str) and isinstance(tokenizer, Tokenizer):
        return tokenizer.token_id(pad_value)
    check_int("pad_value", pad_value, minimum=tf.int32.min)
    return int(pad_value)


def _record(key: str, tokenizer: Any, frame: _Frame) -> None:
    record_tokenizer(key, tokenizer if isinstance(tokenizer, Tokenizer) else None)
    if frame.pad is not None:
        TokenKeys(key, None, None).record_id("pad", frame.pad)


@register("tolen")
def tolen(
    length: int | None,
    *,
    sticky_end: bool = False,
    pad_value: float | str | None = None,
    pad_key: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Op:
    """Cuts or pads a sequence to `length`; None or 0 leaves it as it is.

    `tolen(4, pad_value=0)` turns [5, 6] into [5, 6, 0, 0]. `sticky_end` keeps the last token when
    cutting. The padding is the first value of the feature `pad_key`, else `pad_value`, else the
    pad token of the tokenizer op that wrote the key.
    """
    check_flags(sticky_end=sticky_end)
    keys = TokenKeys(key, inkey, outkey)
    if length is not None:
        check_int("length", length)
    filler = None
    if length and pad_key is None:
        if pad_value is None and keys.tokenizer is None:
            raise ConfigError("pass pad_value=, or pad_key= for a feature that holds it.")
        value = keys.special_id("pad", "pad_value=") if pad_value is None else pad_value
        filler = Filler(value, keys, "pad")

    def op(data: Features) -> Features:
        if not length:
            return {**data, keys.target: read(data, keys.source)}
        tokens = read_tokens(data, keys.source)
        if sticky_end:
            tokens = rows.truncate_keeping_last(tokens, length)
        if filler is not None:
            return {**data, keys.target: rows.pad(tokens, length, filler.like(tokens))}
        return {**data, keys.target: _pad_with_feature(tokens, length, data, str(pad_key))}

    return touching(op, keys.source, keys.target, pad_key)


def _pad_with_feature(tokens: Tensor, length: int, data: Features, key: str) -> Tensor:
    values = read(data, key)
    rank = example_rank(values, key)
    if rank > 1 or values.dtype != tokens.dtype:
        raise ConfigError(f"pad_key {key!r} must be a {tokens.dtype.name}, or a list of them.")
    if rank == 1:
        items = read_items(data, key)
        message = f"tolen: `{key}` is empty, so there is no value to pad with."
        values = items.pick(checked(tf.zeros_like(items.counts), items.counts > 0, message))
    padded = rows.pad(tokens, length, {tf.string: "", tf.bool: False}.get(tokens.dtype, 0))
    is_token = rows.padding_mask(tokens, length) > 0
    if current_run().batched:
        values = tf.reshape(values, [-1] + [1] * (padded.shape.rank - 1))
    return tf.where(is_token, padded, values)
