"""Ops that pick entries from a list, such as one of an image's captions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Callable, Union

import tensorflow as tf
from absl import logging

from tfpp.graph.checks import require_all
from tfpp.graph.random import draw, draw_rows, uniform_int
from tfpp.graph.ranges import to_row_splits
from tfpp.graph.tensors import is_ragged
from tfpp.op import (
    Features,
    Map,
    Random,
    Tensor,
    check_flags,
    check_int,
    check_keys,
    example_rank,
    read,
    register,
    vocabulary_of,
)
from tfpp.op.lists import Items, as_feature, as_lists, read_items
from tfpp_registry import ConfigError

_Keys = Union[str, Sequence[str], None]
_Pick = Callable[[Items], Tensor]

_ID_KEY = "_id"
_EPOCH_KEY = "_epoch"


@register("choice")
def choice(
    n: str | int | Sequence[int] = "single",
    key: _Keys = None,
    fewer_ok: bool = False,
    inkey: _Keys = None,
    outkey: _Keys = None,
) -> Map:
    """Picks random entries of a list, such as one of an image's captions.

    With several keys, the same positions are picked from each list, so the lists must be equally
    long. A list with too few entries is an error.

    Example, for one seed:

        choice(key=["captions", "scores"])
        in:  {"captions": ["a cat", "a pet", "a kitten"], "scores": [7, 4, 9]}
        out: {"captions": "a pet", "scores": 4}

    Args:
        n: "single" gives one entry, not in a list. A number gives a list of that many entries, in
            their original order, and `[low, high]` a list of a random length in that range.
        key, inkey, outkey: A name or a list of names. In `outkey`, "{key}" stands for the name of
            the input.
        fewer_ok: Keeps all of a list that is shorter than `n`, instead of failing.
    """
    check_flags(fewer_ok=fewer_ok)
    keys = _ParallelLists("choice", key, inkey, outkey)
    fewest, most = _parse_count(n)
    random = Random()

    def op(data: Features) -> Features:
        needed = 0 if fewer_ok and n != "single" else fewest
        lists, counts = keys.read(data, needed)
        seeds = tf.reshape(random.seeds(), [-1])
        if n == "single":
            indices = uniform_int(seeds, counts)
            return keys.write(lists, lambda items: items.pick(indices))
        order = random_order(seeds, counts, most)
        if isinstance(n, int) and not fewer_ok:
            # Every example gets exactly n entries, so the result can be dense.
            chosen = tf.sort(tf.reshape(order, [tf.size(counts), n]), axis=1)
            places = as_feature(lists[0].starts[:, None] + chosen)
            return keys.write(lists, lambda items: tf.gather(items.values, places))
        wanted = fewest + uniform_int(seeds, most - fewest + 1)
        kept = tf.minimum(tf.cast(wanted, tf.int64), counts)
        is_kept = tf.sequence_mask(kept, tf.shape(order)[1])
        places = tf.sort(tf.boolean_mask(lists[0].starts[:, None] + order, is_kept))
        splits = to_row_splits(kept)
        return keys.write(lists, lambda items: as_lists(tf.gather(items.values, places), splits))

    return Map(op, keys.sources, keys.targets, keys.facts, batchable=True)


def _parse_count(n: object) -> tuple[int, int]:
    """Returns the fewest and the most entries that `choice`'s argument `n` asks for."""
    if n == "single":
        return 1, 1
    bounds = n if isinstance(n, (list, tuple)) else (n, n)
    if len(bounds) != 2 or isinstance(n, str):
        raise ConfigError(
            f"n must be 'single', a number or [low, high], not {n!r}. Name the feature with key=."
        )
    check_int("n", bounds[0])
    check_int("the upper end of n", bounds[1], minimum=bounds[0])
    return bounds[0], bounds[1]


@register("choice_no_replacement")
def choice_no_replacement(key: _Keys = None, inkey: _Keys = None, outkey: _Keys = None) -> Map:
    """Picks one entry of a list in each epoch, and uses every entry before it repeats one.

    The op keeps no state. It computes the entry from the features `_id`, which identifies the
    example, and `_epoch`. tfpp's loader supplies both. Without `_epoch`, the op warns and picks at
    random as `choice` does, which is right for a single epoch.

    Example, in which epoch 1 would give "a pet":

        choice_no_replacement(key="captions")
        in:  {"captions": ["a cat", "a pet"], "_id": 7, "_epoch": 0}
        out: {"captions": "a cat"}

    Args:
        key, inkey, outkey: A name or a list of names, as in `choice`.
    """
    keys = _ParallelLists("choice_no_replacement", key, inkey, outkey)
    random = Random()

    def op(data: Features) -> Features:
        lists, counts = keys.read(data, 1)
        if _EPOCH_KEY in data:
            seeds = tf.reshape(random.seeds(_read_integer(data, _ID_KEY, or_text=True)), [-1])
            epochs = tf.reshape(_read_integer(data, _EPOCH_KEY), [-1])
            # Each pass over the list has its own order, and the epoch gives the place in it.
            order = random_order(draw(seeds, epochs // counts), counts)
            indices = tf.gather(order, epochs % counts, batch_dims=1)
        else:
            _warn_of_repeats()
            indices = uniform_int(tf.reshape(random.seeds(), [-1]), counts)
        return keys.write(lists, lambda items: items.pick(indices))

    return Map(op, [*keys.sources, _ID_KEY, _EPOCH_KEY], keys.targets, keys.facts, batchable=True)


@functools.cache
def _warn_of_repeats() -> None:
    logging.warning(
        "choice_no_replacement: the examples have no %r feature, so an entry may repeat before "
        "all have been used. Add the epoch's number under that key to prevent it.",
        _EPOCH_KEY,
    )


def random_order(seeds: tf.Tensor, counts: tf.Tensor, most: int | None = None) -> tf.Tensor:
    """Returns a matrix whose row i starts with the numbers below `counts[i]` in random order.

    Args:
        seeds: A uint64 for each row.
        counts: How many numbers each row shuffles.
        most: Limits the number of columns, which is otherwise the largest count.
    """
    width = tf.cast(tf.maximum(tf.reduce_max(counts), 0), tf.int32)
    # An entry's priority depends on nothing else, so the other examples of a batch do not matter.
    priorities = uniform_int(draw_rows(seeds, width), 2**31 - 1)
    priorities = tf.where(tf.sequence_mask(counts, width), priorities, -1)
    order = tf.math.top_k(priorities, width if most is None else tf.minimum(width, most)).indices
    return tf.cast(order, tf.int64)


class _ParallelLists:
    """The keys of lists that are equally long in each example, and the keys of their results."""

    def __init__(self, op: str, key: _Keys, inkey: _Keys, outkey: _Keys) -> None:
        if not (inkey or key):
            raise ConfigError("name the feature to choose from with key= or inkey=.")
        self._op = op
        self.sources = check_keys(inkey or key)
        names = check_keys(outkey or key or inkey)
        if len(names) == 1 and "{key}" in names[0]:
            names *= len(self.sources)
        if len(names) != len(self.sources):
            raise ConfigError(f"give one outkey for each of {self.sources}, not {names}.")
        self.targets = [name.replace("{key}", source) for name, source in zip(names, self.sources)]
        self.facts = dict(zip(self.targets, map(vocabulary_of, self.sources)))

    def read(self, data: Features, needed: int) -> tuple[list[Items], tf.Tensor]:
        """Returns the lists, and each example's count, which must be at least `needed`."""
        lists = [read_items(data, source) for source in self.sources]
        counts = lists[0].counts
        for source, items in zip(self.sources[1:], lists[1:]):
            message = f"{self._op}: `{self.sources[0]}` and `{source}` differ in length."
            counts = require_all(counts, items.counts == counts, message)
        if needed:
            counts = _require_entries(needed, counts, self._op, self.sources[0])
        # The splits are made from the checked counts, so that no entry is read before the checks.
        splits = to_row_splits(counts)
        return [Items(items.values, splits) for items in lists], counts

    def write(self, lists: list[Items], pick: _Pick) -> Features:
        return {target: pick(items) for target, items in zip(self.targets, lists)}


def _require_entries(needed: int, counts: tf.Tensor, op: str, key: str) -> tf.Tensor:
    fix = (
        "Fill empty lists with `setdefault`." if needed == 1 else "Lower n, or pass fewer_ok=True."
    )
    message = [f"{op}: `{key}` has ", tf.reduce_min(counts), f" of {needed} entries. "]
    return require_all(counts, counts >= needed, *message, fix)


def _read_integer(data: Features, key: str, *, or_text: bool = False) -> tf.Tensor:
    number = read(data, key)
    if or_text and number.dtype == tf.string:
        number = tf.strings.to_hash_bucket_fast(number, tf.int64.max)
    if not number.dtype.is_integer or example_rank(number, key) != 0:
        raise ConfigError(
            f"{key!r} must be one integer for each example, "
            f"not {number.dtype.name} of rank {example_rank(number, key)}."
        )
    return tf.cast(number, tf.int64)


@register("getidx")
def getidx(inkey: str, index_key: str, outkey: str | None = None) -> Map:
    """Takes the entry of a list at the index that another feature holds.

    Example:

        getidx("choices", "right", "answer")
        in:  {"choices": ["tea", "milk"], "right": 1}
        out: {"answer": "milk"}

    Args:
        inkey: The feature with the list.
        index_key: The feature with the index, in which -1 means the last entry. An index outside
            the list is an error.
        outkey: Where to write the entry. By default it replaces the list.
    """
    target = outkey or inkey
    check_keys([inkey, index_key, target])

    def op(data: Features) -> Features:
        items = read_items(data, inkey)
        indices, counts = tf.reshape(_read_integer(data, index_key), [-1]), items.counts
        indices = tf.where(indices < 0, indices + counts, indices)
        message = f"getidx: `{index_key}` points outside `{inkey}`."
        indices = require_all(indices, (indices >= 0) & (indices < counts), message)
        return {target: items.pick(indices)}

    return Map(
        op,
        reads=[inkey, index_key],
        writes=[target],
        facts={target: vocabulary_of(inkey)},
        batchable=True,
    )


@register("majority")
def majority(*, key: str | None = None, inkey: str = "image", outkey: str = "image") -> Map:
    """Takes the most frequent entry of a list, such as the answer that most people gave.

    In a tie, the entry that comes first wins. An empty list is an error.

    Example:

        majority(key="answers")
        in:  {"answers": ["no", "yes", "yes"]}
        out: {"answers": "yes"}
    """
    source, target = key or inkey, key or outkey

    def op(data: Features) -> Features:
        items = read_items(data, source)
        if is_ragged(items.values) or items.values.shape.rank != 1:
            raise ConfigError(f"{source!r} must be a flat list (rank 1); `reshape([-1])` it first.")
        counts = _require_entries(1, items.counts, "majority", source)
        owners = tf.repeat(tf.range(tf.size(counts, tf.int64)), counts)
        total = items.splits[-1]
        value_ids = tf.unique(items.values, tf.int64).idx
        # A group is the equal entries of one example.
        _, groups, group_sizes = tf.unique_with_counts(owners * total + value_ids, tf.int64)
        # One number ranks the entries by frequency, then by position.
        ranks = tf.gather(group_sizes, groups) * -total + tf.range(total)
        places = tf.math.segment_min(ranks, owners) % total
        return {target: tf.gather(items.values, as_feature(places))}

    return Map(
        op, reads=[source], writes=[target], facts={target: vocabulary_of(source)}, batchable=True
    )
