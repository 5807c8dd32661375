"""Ops that turn names into numbers with a table, which is read when the pipeline is built."""

from __future__ import annotations

import collections
import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.lookup import StringTable
from tfpp.graph.tensors import is_ragged, map_values
from tfpp.op import (
    Features,
    Map,
    Tensor,
    check_flags,
    check_int,
    on_feature,
    read,
    register,
    token_keys,
)
from tfpp.ops.features.conversions import read_strings, string_conversion_op
from tfpp.tokenizers.sources.model_files import ModelFile, local_path, read_file
from tfpp_registry import ConfigError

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
    """Turns string tokens into int32 ids, with a vocabulary that you give.

    It can also renumber ids, because an integer is looked up by its digits: id 7 as "7". Later ops
    do not know this vocabulary's special tokens, so give them the ids, as in `pad(8, 1)`.

    Example:

        vocab_lookup(["<unk>", "a", "b"])
        in:  {"labels": ["b", "z"]}
        out: {"labels": [2, 0]}

    Args:
        vocab: A list of tokens, a dict from token to id, a file with one token on each line, or a
            .json file with such a dict.
        default: The id or the token to use for unknown tokens. By default it is "<unk>" or
            "[UNK]". If the vocabulary has neither, an unknown token is an error.
    """
    ids = _load_vocabulary(vocab)
    if default is None:
        default = next((token for token in _UNKNOWN_TOKENS if token in ids), None)
    if isinstance(default, str):
        if default not in ids:
            raise ConfigError(f"the default {default!r} is not in the vocabulary.")
        default = ids[default]
    if default is not None:
        check_int("default", default, minimum=-(2**31))
    keys = token_keys(key, inkey, outkey)
    error_parts = ("vocab_lookup: the token '", "' is not in the vocabulary. Pass default=.")
    reader = _read_tokens_or_ids if any(map(str.isdecimal, ids)) else _read_string_tokens
    return _lookup_op(ids, default, error_parts, keys.source, keys.target, reader)


@register("label_to_index")
def label_to_index(
    names: str | Sequence[str],
    sort_names: bool = False,
    *,
    key: str | None = None,
    inkey: str = "label",
    outkey: str | None = None,
) -> Map:
    """Turns the name of a class into its int32 index, for classification.

    A name that is not listed is an error.

    Example:

        label_to_index(["no", "yes"])
        in:  {"label": "yes"}
        out: {"label": 1}

    Args:
        names: The names in order, as a list or as a file with one on each line. In a file, blank
            lines and the spaces around a name are ignored.
        sort_names: Sorts the names before numbering them.
    """
    check_flags(sort_names=sort_names)
    if isinstance(names, str):
        names = [line.strip() for line in _read_local_file(names).lines() if line.strip()]
    _check_strings("names", names)
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ConfigError(f"the label {name!r} is listed {count} times; list each once.")
    ordered = sorted(names) if sort_names else list(names)
    listing = ", ".join(map(repr, ordered[:10])) + (", ..." if len(ordered) > 10 else "")
    error_parts = ("label_to_index: the label '", f"' is not one of {listing}.")
    ids = {name: index for index, name in enumerate(ordered)}
    return _lookup_op(ids, None, error_parts, key or inkey, key or outkey or inkey)


@register("lookup")
def lookup(
    mapping: str,
    npzkey: str = "fnames",
    sep: str | None = None,
    *,
    key: str | None = None,
    inkey: str = "image",
    outkey: str = "image",
) -> Map:
    """Turns names into numbers with a file of names, as big_vision's op does.

    A name that the file lacks gives -1. To make that an error, use `label_to_index` instead.

    Example, where classes.txt has the lines "cat" and "dog":

        lookup("classes.txt", key="name")
        in:  {"name": ["dog", "cow"]}
        out: {"name": [1, -1]}

    Args:
        mapping: A text file with one name on each line, or a .npz file with an array of names. A
            name's number is its line or its index, counted from 0, as an int64.
        npzkey: Which array of a .npz file holds the names.
        sep: If given, each line is a name, this separator and the name's number, an int32.
    """
    if not isinstance(mapping, str):
        raise ConfigError(f"mapping must be the path of a file, not {mapping!r}.")
    file = _read_local_file(mapping)
    if file.name.endswith(".npz"):
        entries, dtype = _read_array(file, npzkey), tf.int64
    elif sep is None:
        entries, dtype = [(name, i) for i, name in enumerate(file.text().splitlines())], tf.int64
    else:
        entries, dtype = _read_pairs(file, sep), tf.int32
    table = StringTable(_to_dict(entries, file))
    source = key or inkey

    def look_up(names: tf.Tensor) -> tf.Tensor:
        if names.dtype.is_integer:
            names = tf.strings.as_string(names)
        elif names.dtype != tf.string:
            raise ConfigError(f"{source!r} must hold text or integers, not {names.dtype.name}.")
        return tf.cast(table.lookup(names, -1), dtype)

    return on_feature(
        lambda names: map_values(look_up, names), source, key or outkey, batchable=True
    )


def _read_array(file: ModelFile, name: str) -> list[tuple[Any, int]]:
    try:
        arrays = np.load(io.BytesIO(file.data), allow_pickle=False)
        names = arrays[name].ravel().tolist() if name in arrays else None
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise file.error(f"is not a .npz file of plain arrays: {error}") from None
    if names is None:
        raise file.error(f"has no array {name!r}; pass one of {list(arrays)} as npzkey=.")
    return [(item if isinstance(item, bytes) else str(item), i) for i, item in enumerate(names)]


def _read_pairs(file: ModelFile, sep: str) -> list[tuple[Any, int]]:
    entries = []
    for number, line in enumerate(file.text().splitlines(), 1):
        if not line.strip():
            continue
        try:
            name, value = line.rsplit(sep, 1)
            entries.append((name, int(value)))
        except ValueError:
            raise file.error(
                f"line {number} must be a name, {sep!r} and a whole number, not {line[:80]!r}."
            ) from None
        if not tf.int32.min <= entries[-1][1] <= tf.int32.max:
            raise file.error(f"line {number} has a number that does not fit an int32.")
    return entries


def _to_dict(entries: list[tuple[Any, int]], file: ModelFile) -> dict[Any, int]:
    numbers: dict[Any, int] = {}
    for name, number in entries:
        # Blank lines take a number each, so that later names keep theirs.
        if numbers.setdefault(name, number) != number and name:
            raise file.error(f"gives {name!r} both {numbers[name]} and {number}; remove one.")
    return numbers


def _read_local_file(path: str) -> ModelFile:
    return read_file(local_path(path))


def _check_strings(name: str, values: Any) -> None:
    is_list = isinstance(values, (list, tuple)) and all(isinstance(value, str) for value in values)
    if not is_list or not values:
        raise ConfigError(f"{name} must be a file or a list of strings, not {values!r:.80}.")


def _load_vocabulary(vocab: Any) -> dict[str, int]:
    if isinstance(vocab, str):
        file = _read_local_file(vocab)
        is_json = file.name.endswith(".json")
        vocab = file.json() if is_json else [line.rstrip(" \t\r") for line in file.lines()]
    if not isinstance(vocab, Mapping):
        _check_strings("vocab", vocab)
        # As in a vocab.txt, every entry takes an id, and of duplicates the last wins.
        return {token: id_ for id_, token in enumerate(vocab)}
    # An integer key is an id of another vocabulary, which is looked up by its digits.
    vocab = {str(token) if type(token) is int else token: id_ for token, id_ in vocab.items()}
    _check_strings("vocab", list(vocab))
    for token, id_ in vocab.items():
        check_int(f"the id of {token!r}", id_)
    return dict(vocab)


def _read_string_tokens(data: Features, key: str) -> Tensor:
    feature = read(data, key)
    if feature.dtype.is_integer and (is_ragged(feature) or feature.shape.num_elements() != 0):
        raise ConfigError(
            f"{key!r} must hold strings, since no entry of the vocabulary is an id such as '7'. "
            "Pass return_tokens=True to the tokenizer op, or list the ids, one a line."
        )
    return read_strings(data, key)


def _read_tokens_or_ids(data: Features, key: str) -> Tensor:
    feature = read(data, key)
    if feature.dtype.is_integer:
        return map_values(tf.strings.as_string, feature)
    return read_strings(data, key)


def _lookup_op(
    ids: Mapping[str, int],
    default: int | None,
    error_parts: tuple[str, str],
    source: str,
    target: str,
    reader: Callable[[Features, str], Tensor] = read_strings,
) -> Map:
    """Without a `default`, an unknown string is an error, and is named between `error_parts`."""
    table = StringTable(ids)

    def look_up(strings: tf.Tensor) -> tf.Tensor:
        if default is not None:
            return table.lookup(strings, default)
        found = table.lookup(strings, -1)
        missing = tf.gather(tf.reshape(strings, [-1]), tf.where(tf.reshape(found, [-1]) < 0)[:1, 0])
        message = [error_parts[0], tf.strings.reduce_join(missing), error_parts[1]]
        return require(tf.size(missing) == 0, message, found)

    return string_conversion_op(look_up, source, target, reader)
