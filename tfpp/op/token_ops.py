"""For ops on tokens: which feature they work on, and moving the aligned features along."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import checked
from tfpp.graph.tensors import (
    Features,
    Tensor,
    as_rows,
    filled,
    flat_values,
    is_ragged,
    like,
    map_values,
    scalar,
)
from tfpp.op import building
from tfpp.op.context import is_needed
from tfpp.op.effects import Effect, Pads
from tfpp.op.facts import Facts
from tfpp.op.image_cuts import sparing_images
from tfpp.op.kinds import Map
from tfpp.op.models import load_tokenizer
from tfpp.op.padding import Padding, read_segments
from tfpp.op.reading import read, read_tokens
from tfpp_registry import ConfigError
from tfpp_registry.refusals import tolerating

# Rearranges the sequences along the last axis, with the given value in any new place.
Move = Callable[[Tensor, Any], Tensor]


@dataclasses.dataclass(frozen=True)
class TokenKeys:
    """The feature that a token op reads, the one that it writes, and the facts of the first."""

    source: str
    target: str
    facts: Facts
    # The same, but with the tokenizer that the op's `model` names, for the op's own use.
    own: Facts

    def written(self, facts: Facts | None = None) -> dict[str, Facts]:
        """The `facts=` of an op that leaves each token in its place."""
        facts = facts or self.facts
        return {self.target: facts if self.source == self.target else facts.replace(aligned=())}


def token_keys(
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
    model: str | None = None,
    **model_options: Any,
) -> TokenKeys:
    """Resolves a token op's `key`, `inkey`, `outkey` and `model`, while the op is built."""
    source = key or inkey or building.default_key()
    facts = building.facts_of(source)
    own = facts
    if model is not None:
        # These ops tokenize no text, so how the model would treat its case cannot matter.
        with tolerating():
            own = facts.replace(tokenizer=load_tokenizer(model, **model_options))
    return TokenKeys(source, key or outkey or source, facts if facts.tokenizer else own, own)


class Filler:
    """A value to put into a sequence, as an id or a string token, whichever the sequence holds."""

    def __init__(self, value: float | str, key: str, facts: Facts) -> None:
        if not isinstance(value, (int, float, str)):
            raise ConfigError(f"a token is an id or a string, not {value!r}.")
        self._key = key
        self._number = None if isinstance(value, str) else value
        self._text = value if isinstance(value, str) else None
        if facts.tokenizer is not None:
            if isinstance(value, str):
                self._number = facts.tokenizer.token_id(value)
            elif isinstance(value, int) and 0 <= value < facts.tokenizer.vocab_size:
                self._text = facts.tokenizer.description.tokens[value]

    @property
    def token_id(self) -> int | None:
        return self._number if isinstance(self._number, int) else None

    def like(self, tokens: Tensor) -> float | str:
        is_text = tokens.dtype == tf.string
        value = self._text if is_text else self._number
        if value is None:
            given, wanted = (self._number, "a string") if is_text else (self._text, "an id")
            raise ConfigError(
                f"{self._key!r} holds {tokens.dtype.name} values, and no tokenizer is known that "
                f"could convert {given!r}. Give {wanted}, or pass model=."
            )
        return value


def pad_value_of(keys: TokenKeys, given: float | str | None, argument: str) -> float | str | None:
    """What pads a key: the op's `argument`, the key's filler, or the model's pad token."""
    if given is None and keys.facts.filler is not None:
        return keys.facts.filler
    if given is None and keys.own.tokenizer:
        return keys.own.special_id("pad", argument)
    return given


def moving(
    keys: TokenKeys,
    move: Move,
    write: Callable[[Features, Tensor], Features],
    effects: Sequence[Effect],
    facts: Facts | None = None,
    reader: Callable[[Features, str], Tensor] = read_tokens,
    **declarations: Any,
) -> Map:
    """Returns an op that moves tokens, and with them their aligned features and their segments.

    `write` makes the op's own features from its input and the tokens. `declarations` are further
    arguments of `Map`; without `batchable=True`, both functions get one example at a time.
    """
    facts = facts or keys.facts
    pads = any(isinstance(effect, Pads) for effect in effects)
    aligned = facts.aligned if keys.source == keys.target else ()
    followers = {key: building.facts_of(key) for key in aligned}
    segments = building.hidden_key("segments") if pads or facts.segments else None
    # An earlier op padded, and one since has lost track of where.
    earlier = Padding(keys.facts) if "pad" in dict(keys.facts.ids) else None

    def segments_of(data: Features, tokens: Tensor) -> Tensor | None:
        if facts.segments:
            return read_segments(data, facts, tokens)
        return tf.cast(earlier.is_token(data, tokens), tf.int32) if earlier else filled(tokens, 1)

    def run(data: Features) -> Features:
        tokens = reader(data, keys.source)
        result = write(data, tokens)
        for key in (key for key in aligned if key in data and is_needed(key)):
            feature = read_aligned(data, key, tokens, keys.source)
            result[key] = follow(feature, followers[key].filler, tokens, move)
        if is_needed(segments) and (before := segments_of(data, tokens)) is not None:
            result[str(segments)] = move(before, int(not pads))
        return result

    after = facts.replace(segments=segments, may_be_padded=pads or facts.may_be_padded, masked=None)
    after = after if facts.loss in aligned else after.replace(loss=None)
    layout = {"segments": segments, "may_be_padded": after.may_be_padded}
    followed = {key: known.replace(**layout) for key, known in followers.items()}
    op = Map(
        run,
        reads=[keys.source, *declarations.pop("reads", ())],
        writes=[keys.target, *declarations.pop("writes", ())],
        facts={**followed, **keys.written(after)},
        effects=effects,
        carries={
            **{key: key for key in aligned},
            **({segments: facts.segments} if segments else {}),
        },
        **declarations,
    )
    return sparing_images(op, keys.source, keys.facts)


def follow(feature: Tensor, filler: Any, tokens: Tensor, move: Move) -> Tensor:
    """Moves an aligned feature as the tokens move. Its items may be tensors, as offsets are."""
    if isinstance(filler, str) != (feature.dtype == tf.string):
        raise ConfigError(
            f"an aligned feature holds {feature.dtype.name} values, so {filler!r} cannot fill it. "
            "Give it another filler with align, after any op that converts it."
        )
    if feature.shape.rank == tokens.shape.rank:
        return move(feature, filler)
    items = flat_values(feature)
    inner = items.shape[tokens.shape.rank - feature.shape.rank :].as_list()
    items = tf.reshape(items, [-1, *inner])
    pool = tf.concat([tf.fill([1, *inner], scalar(filler, items.dtype)), items], 0)
    places = move(like(tokens, tf.range(1, tf.shape(pool)[0])), 0)
    return map_values(lambda values: tf.gather(pool, values), places)


def read_aligned(data: Features, name: str, tokens: Tensor, key: str, fix: str = "") -> Tensor:
    """Returns a feature, or fails unless it has an item for each of the tokens of `key`."""
    feature = read(data, name)
    fix = fix or "An op since align changed the length of one alone."
    message = f"{name!r} is not as long as {key!r} in every example. {fix}"
    if feature.shape.rank < tokens.shape.rank:
        raise ConfigError(message)
    if is_ragged(feature) and is_ragged(tokens):
        if tokens.shape.rank == 2 and feature.row_splits is tokens.row_splits:
            return feature
    elif None not in (widths := {feature.shape[tokens.shape.rank - 1], tokens.shape[-1]}):
        if len(widths) > 1:
            raise ConfigError(message)
        return feature
    outline = feature
    for _ in range(feature.shape.rank - tokens.shape.rank):
        if is_ragged(outline) and outline.flat_values.shape.rank == 1:
            raise ConfigError("the items of an aligned feature must have a fixed shape.")
        outline = map_values(lambda values: values[..., 0], outline)
    ours, theirs = (rows.lengths(as_rows(tensor)[0]) for tensor in (outline, tokens))
    same = tf.raw_ops.Equal(x=ours, y=theirs, incompatible_shape_error=False)
    return checked(feature, same, message)
