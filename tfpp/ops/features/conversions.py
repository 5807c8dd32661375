"""Ops that change what a feature's values are: names to numbers, ragged to dense, dtypes."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.lookup import StringTable
from tfpp.graph.tensors import is_ragged, map_values, scalar
from tfpp.op import (
    Features,
    Filler,
    Map,
    Pads,
    Tensor,
    check_choice,
    check_flags,
    check_int,
    moving,
    on_feature,
    pad_value_of,
    read,
    register,
    token_keys,
)
from tfpp.tokenizers.sources.model_files import ModelFile, local_path, read_file
from tfpp_registry import ConfigError

_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64"),
)
_UNKNOWN_TOKENS = ("<unk>", "[UNK]")


@register("vocab_lookup")
def vocab_lookup(
    vocab: str | Sequence[str] | Mapping[str, int],
    default: int | str | None = None,
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Turns string tokens, or another vocabulary's ids, into int32 ids.

    `vocab_lookup(['<unk>', 'a', 'b'])` turns ["b", "z"] into [2, 0]. `vocab` is a list, a dict of
    ids, a file with one token a line, or a .json file with such a dict. It can renumber ids too:
    id 7 is looked up as "7".

    Unknown tokens get `default`, an id or a token. Without it they get the id of "<unk>" or
    "[UNK]", and are an error if the vocabulary has neither. Later ops know no special ids of this
    vocabulary, so give them theirs, as in `pad(8, 1)`.
    """
    ids = _vocabulary(vocab)
    if default is None:
        default = next((token for token in _UNKNOWN_TOKENS if token in ids), None)
    if isinstance(default, str):
        if default not in ids:
            raise ConfigError(f"the default {default!r} is not in the vocabulary.")
        default = ids[default]
    if default is not None:
        check_int("default", default, minimum=-(2**31))
    keys = token_keys(key, inkey, outkey)
    unknown = ("vocab_lookup: the token '", "' is not in the vocabulary. Pass default=.")
    reader = _read_digits if any(map(str.isdecimal, ids)) else _read_tokens_as_text
    return _looking_up(ids, default, unknown, keys.source, keys.target, reader)


@register("label_to_index")
def label_to_index(
    names: str | Sequence[str],
    sort_names: bool = False,
    *,
    key: str | None = None,
    inkey: str = "label",
    outkey: str | None = None,
) -> Map:
    """Turns label names into their int32 places in `names`, a list or a file with one a line.

    `label_to_index(['no', 'yes'])` turns "yes" into 1. `sort_names` sorts the names first. In a
    file, blank lines and the spaces around a name do not count. An unknown label is an error.
    """
    check_flags(sort_names=sort_names)
    if isinstance(names, str):
        names = [line.strip() for line in _read(names).lines() if line.strip()]
    _check_strings("names", names)
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ConfigError(f"the label {name!r} is listed {count} times; list each once.")
    ordered = sorted(names) if sort_names else list(names)
    shown = ", ".join(map(repr, ordered[:10])) + (", ..." if len(ordered) > 10 else "")
    unknown = ("label_to_index: the label '", f"' is not one of {shown}.")
    ids = {name: index for index, name in enumerate(ordered)}
    return _looking_up(ids, None, unknown, key or inkey, key or outkey or inkey)


@register("str_to_int")
def str_to_int(
    dtype: str = "int32",
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Reads strings as whole numbers: ["12", "-3"] gives [12, -3]. Other text is an error."""
    check_choice("dtype", dtype, ("int32", "int64"))
    keys = token_keys(key, inkey, outkey)
    return _converting(lambda text: tf.strings.to_number(text, dtype), keys.source, keys.target)


@register("to_tensor")
def to_tensor(
    padding_value: float | str | None = None,
    dtype: str | None = None,
    *,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Makes a ragged feature dense, padding every axis to the batch's longest, and casts it.

    `to_tensor(9)` turns the batch [[5, 6], [7]] into [[5, 6], [7, 9]]. The default value is the
    model's pad token; with no tokenizer it is 0, or "" for strings.
    """
    if dtype is not None:
        check_choice("dtype", dtype, _DTYPES)
    keys = token_keys(key, inkey, outkey)
    padding_value = pad_value_of(keys, padding_value, "padding_value=")
    filler = None if padding_value is None else Filler(padding_value, keys.source, keys.own)

    def move(feature: Tensor, value: Any) -> Tensor:
        if not is_ragged(feature):
            return feature
        return feature.to_tensor(None if value is None else scalar(value, feature.dtype))

    def write(data: Features, feature: Tensor) -> Features:
        feature = feature if dtype is None else _cast(feature, dtype, keys.source)
        return {
            keys.target: move(
                feature, filler.like(feature) if filler and is_ragged(feature) else None
            )
        }

    facts = keys.facts.with_id("pad", filler and filler.token_id)
    return moving(
        keys,
        move,
        write,
        [Pads(keys.target, None)],
        facts,
        reader=read,
        spans_batch=True,
        batchable=True,
    )


@register("cast")
def cast(
    dtype: str, *, key: str | None = None, inkey: str | None = None, outkey: str | None = None
) -> Map:
    """Converts numbers to another dtype, as tf.cast does: `cast('float32')` turns 1 into 1.0."""
    check_choice("dtype", dtype, _DTYPES)
    keys = token_keys(key, inkey, outkey)
    facts = keys.written()[keys.target]
    return on_feature(
        lambda x: _cast(x, dtype, keys.source), keys.source, keys.target, facts, batchable=True
    )


def _cast(feature: Tensor, dtype: str, key: str) -> Tensor:
    if feature.dtype == tf.string:
        raise ConfigError(
            f"{key!r} holds strings; convert them with str_to_int, vocab_lookup or label_to_index."
        )
    return tf.cast(feature, dtype)


def _read(path: str) -> ModelFile:
    return read_file(local_path(path))


def _check_strings(name: str, values: Any) -> None:
    is_list = isinstance(values, (list, tuple)) and all(isinstance(value, str) for value in values)
    if not is_list or not values:
        raise ConfigError(f"{name} must be a file or a list of strings, not {values!r:.80}.")


def _vocabulary(vocab: Any) -> dict[str, int]:
    if isinstance(vocab, str):
        file = _read(vocab)
        is_json = file.name.endswith(".json")
        vocab = file.json() if is_json else [line.rstrip(" \t\r") for line in file.lines()]
    if not isinstance(vocab, Mapping):
        _check_strings("vocab", vocab)
        # As in a vocab.txt, every entry takes an id, and of duplicates the last wins.
        return {token: id_ for id_, token in enumerate(vocab)}
    vocab = {str(token) if type(token) is int else token: id_ for token, id_ in vocab.items()}
    _check_strings("vocab", list(vocab))
    for token, id_ in vocab.items():
        check_int(f"the id of {token!r}", id_)
    return dict(vocab)


def _read_strings(data: Features, key: str) -> Tensor:
    feature = read(data, key)
    if not is_ragged(feature) and feature.shape.num_elements() == 0:
        return tf.zeros(feature.shape, tf.string)  # [] has no dtype
    if feature.dtype != tf.string:
        raise ConfigError(
            f"{key!r} must hold strings, but its dtype is {feature.dtype.name}. "
            "Name another feature with key=."
        )
    return feature


def _read_tokens_as_text(data: Features, key: str) -> Tensor:
    feature = read(data, key)
    if feature.dtype.is_integer and (is_ragged(feature) or feature.shape.num_elements() != 0):
        raise ConfigError(
            f"{key!r} must hold strings, since no entry of the vocabulary is an id such as '7'. "
            "Pass return_tokens=True to the tokenizer op, or list the ids, one a line."
        )
    return _read_strings(data, key)


def _read_digits(data: Features, key: str) -> Tensor:
    feature = read(data, key)
    if feature.dtype.is_integer:
        return map_values(tf.strings.as_string, feature)
    return _read_strings(data, key)


def _looking_up(
    ids: Mapping[str, int],
    default: int | None,
    unknown: tuple[str, str],
    source: str,
    target: str,
    reader: Callable[[Features, str], Tensor] = _read_strings,
) -> Map:
    """`unknown` is the error's text before and after the string that has no id."""
    table = StringTable(ids)

    def look_up(strings: tf.Tensor) -> tf.Tensor:
        if default is not None:
            return table.lookup(strings, default)
        found = table.lookup(strings, -1)
        missing = tf.gather(tf.reshape(strings, [-1]), tf.where(tf.reshape(found, [-1]) < 0)[:1, 0])
        message = [unknown[0], tf.strings.reduce_join(missing), unknown[1]]
        return require(tf.size(missing) == 0, message, found)

    return _converting(look_up, source, target, reader)


def _converting(
    convert: Callable[[tf.Tensor], tf.Tensor],
    source: str,
    target: str,
    reader: Callable[[Features, str], Tensor] = _read_strings,
) -> Map:
    """The values are new, so of the facts only those about places hold."""
    known = token_keys(inkey=source, outkey=target).written()[target]
    facts = known.replace(tokenizer=None, ids=(), filler=None)
    return on_feature(
        lambda text: map_values(convert, text), source, target, facts, reader, batchable=True
    )
