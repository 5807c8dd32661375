"""big_vision's ops that tokenize, frame and pad in one step: `tokenize` and `tok`."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

import tensorflow as tf
from absl import logging

from tfpp.graph import rows
from tfpp.graph.tensors import constant, filled
from tfpp.op import (
    Bounds,
    Facts,
    Features,
    Map,
    Pads,
    Random,
    Tensor,
    Tokenizes,
    check_choice,
    check_flags,
    check_int,
    each_example,
    for_every_example,
    hidden_key,
    is_needed,
    load_tokenizer,
    read_text,
    register,
    warn,
)
from tfpp.op.models import load_any_tokenizer
from tfpp.ops.text.strings import lower_case
from tfpp.ops.tokenizing.one_text import one_text
from tfpp.ops.tokenizing.options import with_common_options
from tfpp.ops.tokenizing.tokenizer_specs import sentencepiece_path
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

    @property
    def _first(self) -> int | None:
        """At length 1, a sticky EOS takes the place of the BOS."""
        return None if self.is_sticky and self.length == 1 else self.bos

    @property
    def _room(self) -> int | None:
        return self.length and self.length - self.is_sticky - (self._first is not None)

    def tokenize(self, tokenizer: Any, text: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        """Returns the ids, and a function that gives 1 on each token and 0 on padding."""
        ids, first = _ids(tokenizer, text, self._room), self._first
        ids = ids if self.eos is None else rows.add(ids, self.eos, begin=False)

        def framed(values: Tensor, pad: int | None, start: int | None) -> Tensor:
            # One column more costs far less on a dense matrix than on ragged rows.
            if self.length is not None:
                values = rows.pad(values, self.length - (first is not None), pad)
            return values if first is None else rows.add(values, start, begin=True)

        return framed(ids, self.pad, first), lambda: framed(filled(ids, 1), 0, 1)

    def op(
        self, tokenizer: Any, text_of: Callable[[Features], Tensor], source: str, target: str
    ) -> Map:
        segments = hidden_key("segments")

        def run(data: Features) -> Features:
            ids, mask = self.tokenize(tokenizer, text_of(data))
            return {target: ids, segments: mask()} if is_needed(segments) else {target: ids}

        def whole(data: Features) -> list[Tensor]:
            return [_ids(tokenizer, text_of(data), None)]

        special = (self._first is not None) + (self.eos is not None)
        made = Tokenizes(target, whole, False, self._room, special, self._first, self.eos)
        padded = [Bounds(target, self.length), Pads(target, self.length)] if self.length else []
        facts = {target: self.facts(tokenizer).replace(segments=segments if padded else None)}
        effects, carries = [made, *padded], {segments: None}
        return Map(
            run,
            [source],
            [target],
            facts,
            effects,
            batchable=True,
            carries=carries,
            token_key=target,
        )

    def facts(self, tokenizer: Any) -> Facts:
        own = tokenizer if isinstance(tokenizer, Tokenizer) else None
        return Facts(own, may_be_padded=self.length is not None).with_id("pad", self.pad)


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
@with_common_options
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
    **options: Any,
) -> Map:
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
    tokenizer = load_tokenizer(sentencepiece_path(model), **options)
    if pad_value == "<pad>" and options.get("pad_token") is not None:
        pad_value = tokenizer.special_id("pad")
    elif pad_value == "<pad>" and pad_value not in tokenizer.description.ids:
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
    stream = Random() if sample_if_multi else None

    def text_of(data: Features) -> Tensor:
        text = read_text(data, source)
        text = one_text(text, stream) if sample_if_multi else text
        return lower_case(text, unicode) if lower else text

    return frame.op(tokenizer, text_of, source, target)


@register("tok")
@with_common_options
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
    **options: Any,
) -> Map:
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
    tokenizer = load_any_tokenizer(model, **options)
    if bos == "yes" and isinstance(tokenizer, Tokenizer) and tokenizer.bos_doubt:
        warn(tokenizer.bos_doubt)
    frame = _Frame(
        bos=None if bos == "no" else _special_id(tokenizer, "bos", "Pass bos='no'."),
        eos=None if eos == "no" else _special_id(tokenizer, "eos", "Pass eos='no'."),
        is_sticky=eos == "sticky",
        length=length or None,
        pad=_pad_id(tokenizer, pad_value) if length else None,
    )
    source, target = inkey or key or "text", outkey or key or "labels"
    if text is None:
        return frame.op(tokenizer, lambda data: read_text(data, source), source, target)
    with tf.init_scope():
        ids = constant(frame.tokenize(tokenizer, tf.constant(text))[0])
    facts = {target: frame.facts(tokenizer)}
    return Map(
        lambda _: {target: for_every_example(ids)},
        (),
        [target],
        facts,
        token_key=target,
        batchable=True,
    )


def _pad_id(tokenizer: Any, pad_value: int | str | None) -> int:
    if pad_value is None:
        return _special_id(tokenizer, "pad", "Pass pad_value=.")
    if isinstance(pad_value, str) and isinstance(tokenizer, Tokenizer):
        return tokenizer.token_id(pad_value)
    check_int("pad_value", pad_value, minimum=tf.int32.min)
    return int(pad_value)
