"""big_vision's ops that tokenize, add BOS and EOS, and pad in one step: `tokenize` and `tok`."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

import tensorflow as tf
from absl import logging

from tfpp.graph import rows
from tfpp.graph.tensors import constant, fill_like
from tfpp.op import (
    Bounds,
    Effect,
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
from tfpp.ops.tokenizing.options import with_common_options
from tfpp.ops.tokenizing.pick_text import pick_text
from tfpp.ops.tokenizing.tokenizer_specs import sentencepiece_path
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class _RowFormat:
    """The ids around a text's tokens, and the length of the whole row.

    In this file a tokenizer is a `Tokenizer`, or any object that follows big_vision's protocol.
    """

    bos: int | None
    eos: int | None
    is_sticky: bool  # Whether the EOS survives when the text is cut.
    length: int | None
    pad: int | None

    @property
    def _first_id(self) -> int | None:
        """At length 1, a sticky EOS takes the place of the BOS."""
        return None if self.is_sticky and self.length == 1 else self.bos

    @property
    def _room(self) -> int | None:
        """How many tokens of the text fit into the row, or None if there is no limit."""
        if self.length is None:
            return None
        return self.length - int(self.is_sticky) - int(self._first_id is not None)

    def tokenize(self, tokenizer: Any, text: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        """Returns the ids, and a function that gives 1 on each token and 0 on padding."""
        ids, first = _tokenize(tokenizer, text, self._room), self._first_id
        ids = ids if self.eos is None else rows.add(ids, self.eos, begin=False)

        def finish(values: Tensor, pad: int | None, start: int | None) -> Tensor:
            # The BOS is added after padding, since that is far cheaper on a dense matrix.
            if self.length is not None:
                values = rows.pad(values, self.length - (first is not None), pad)
            return values if first is None else rows.add(values, start, begin=True)

        return finish(ids, self.pad, first), lambda: finish(fill_like(ids, 1), 0, 1)

    def make_op(
        self, tokenizer: Any, get_text: Callable[[Features], Tensor], source: str, target: str
    ) -> Map:
        segments = hidden_key("segments")

        def run(data: Features) -> Features:
            ids, mask = self.tokenize(tokenizer, get_text(data))
            return {target: ids, segments: mask()} if is_needed(segments) else {target: ids}

        def all_tokens(data: Features) -> list[Tensor]:
            return [_tokenize(tokenizer, get_text(data), None)]

        special = (self._first_id is not None) + (self.eos is not None)
        effects: list[Effect] = [
            Tokenizes(target, all_tokens, False, self._room, special, self._first_id, self.eos)
        ]
        facts = self.facts(tokenizer)
        if self.length:
            effects += [Bounds(target, self.length), Pads(target, self.length)]
            facts = facts.replace(segments=segments)
        return Map(
            run,
            reads=[source],
            writes=[target],
            facts={target: facts},
            effects=effects,
            batchable=True,
            carries={segments: None},
            token_key=target,
        )

    def facts(self, tokenizer: Any) -> Facts:
        own = tokenizer if isinstance(tokenizer, Tokenizer) else None
        return Facts(own, may_be_padded=self.length is not None).with_id("pad", self.pad)


def _tokenize(tokenizer: Any, text: Tensor, limit: int | None) -> Tensor:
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
    """Turns text into exactly `max_len` SentencePiece ids, as big_vision's op of this name does.

    Example:

        tokenize(5, "sticky", "hf://google-t5/t5-small/spiece.model")
        in:  {"text": "Hello world"}
        out: {"labels": [21820, 296, 1, 0, 0]}

    Args:
        max_len: The length of the result. A longer text loses its end.
        eos: "none" adds no EOS token. "yes" adds one, which a long text loses when it is cut.
            "sticky" adds one and always keeps it.
        model: A SentencePiece model, or one of the short names "c4_en", "cc_all", "t5", "mc4" and
            "mt5". See docs/big_vision.md.
        lower: Converts A to Z to lower case first.
        sample_if_multi: Picks a random text from a list, or "" from an empty one. If False, every
            text of the list is tokenized.
        pad_value: The id or token to pad with.
        add_bos: Puts the BOS token first.
        unicode: Makes `lower` convert the letters of every script.
        pattern, special_tokens, add_prefix_space: Change the tokenizer. See docs/tokenizers.md.
        pad_token, unk_token, cls_token, sep_token, bos_token, eos_token, mask_token: Give a token
            that role. See docs/tokenizers.md.
    """
    check_int("max_len", max_len, minimum=1)
    check_choice("eos", eos, ("none", "yes", "sticky"))
    check_flags(lower=lower, sample_if_multi=sample_if_multi, add_bos=add_bos, unicode=unicode)
    tokenizer = load_tokenizer(sentencepiece_path(model), **options)
    if pad_value == "<pad>" and options.get("pad_token") is not None:
        pad_value = tokenizer.special_id("pad")
    elif pad_value == "<pad>" and pad_value not in tokenizer.description.ids:
        # big_vision's op does this, and models were trained with it, so it cannot be an error.
        pad_value = tokenizer.special_id("unk", "Nor has it '<pad>'; pass pad_value=.")
        logging.warning("tokenize: %s has no '<pad>', so the unknown token pads.", model)
    row_format = _RowFormat(
        bos=tokenizer.special_id("bos", "Pass add_bos=False.") if add_bos else None,
        eos=None if eos == "none" else tokenizer.special_id("eos", "Pass eos='none'."),
        is_sticky=eos == "sticky",
        length=max_len,
        pad=_pad_id(tokenizer, pad_value),
    )
    source, target = key or inkey, key or outkey
    random = Random() if sample_if_multi else None

    def get_text(data: Features) -> Tensor:
        text = read_text(data, source)
        text = pick_text(text, random) if sample_if_multi else text
        return lower_case(text, unicode) if lower else text

    return row_format.make_op(tokenizer, get_text, source, target)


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
    """Turns text into ids with any tokenizer, as the op in PaliGemma's configs does.

    It reads `text` and writes `labels` unless you name other keys.

    Example:

        tok("hf://FacebookAI/roberta-base", 5, bos="yes", eos="yes")
        in:  {"text": "Hello world"}
        out: {"labels": [0, 31414, 232, 2, 1]}

    Args:
        model: A model, or a spec such as "gemma(tokensets=['loc'])". See docs/big_vision.md.
        length: If given, the result is cut or padded to this length.
        bos: "yes" puts the BOS token first, and "no" does not.
        eos: "no" adds no EOS token. "yes" adds one, which a long text loses when it is cut.
            "sticky" adds one and always keeps it.
        text: A constant text to tokenize, such as a separator, instead of a feature.
        pad_value: The id or token to pad with. By default it is the model's pad token.
        pattern, special_tokens, add_prefix_space: Change the tokenizer. See docs/tokenizers.md.
        pad_token, unk_token, cls_token, sep_token, bos_token, eos_token, mask_token: Give a token
            that role. See docs/tokenizers.md.
    """
    check_choice("bos", bos, ("no", "yes"))
    check_choice("eos", eos, ("no", "yes", "sticky"))
    if length is not None:
        check_int("length", length)
    if text is not None and (inkey is not None or not isinstance(text, str)):
        raise ConfigError("text= is a string to tokenize, in place of the feature inkey=.")
    tokenizer = load_any_tokenizer(model, **options)
    if bos == "yes" and isinstance(tokenizer, Tokenizer) and tokenizer.bos_warning:
        warn(tokenizer.bos_warning)
    row_format = _RowFormat(
        bos=None if bos == "no" else _special_id(tokenizer, "bos", "Pass bos='no'."),
        eos=None if eos == "no" else _special_id(tokenizer, "eos", "Pass eos='no'."),
        is_sticky=eos == "sticky",
        length=length or None,
        pad=_pad_id(tokenizer, pad_value) if length else None,
    )
    source, target = inkey or key or "text", outkey or key or "labels"
    if text is None:
        return row_format.make_op(tokenizer, lambda data: read_text(data, source), source, target)
    with tf.init_scope():
        ids = constant(row_format.tokenize(tokenizer, tf.constant(text))[0])
    return Map(
        lambda _: {target: for_every_example(ids)},
        reads=(),
        writes=[target],
        facts={target: row_format.facts(tokenizer)},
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
