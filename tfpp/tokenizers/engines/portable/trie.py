"""Finds the texts of a vocabulary at all positions of a stream at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant
from tfpp.tokenizers.engines.portable.char_table import char_numbers
from tfpp.tokenizers.engines.portable.stream import (
    code_points,
    has_items_left,
    indices_where,
    loop,
    put,
    select,
)

_CODES = 2**21


class Matches(NamedTuple):
    """Spans of a stream, each with the number of the text that was found there."""

    starts: tf.Tensor
    ends: tf.Tensor
    values: tf.Tensor

    def take(self, indices: tf.Tensor) -> Matches:
        return Matches(*(tf.gather(field, indices) for field in self))

    def where(self, mask: tf.Tensor) -> Matches:
        return Matches(*select(mask, *self))


class Trie:
    """A prefix tree that maps texts, which must not be empty, to numbers from 0."""

    def __init__(self, entries: Mapping[str, int]) -> None:
        codes = code_points("".join(entries))
        lengths = np.array([len(text) for text in entries], np.int64)
        firsts = np.cumsum(lengths) - lengths
        # A node's key is its parent's number and its character. The nodes are numbered level by
        # level, from the root at 0, so the keys come out sorted and can be searched.
        keys, nodes = [np.array([-1])], np.zeros(len(entries), np.int64)
        for depth in range(lengths.max(initial=0)):
            (longer,) = np.nonzero(lengths > depth)
            level, index = np.unique(
                nodes[longer] * _CODES + codes[firsts[longer] + depth], return_inverse=True
            )
            nodes[longer] = index + sum(map(len, keys))
            keys.append(level)
        all_keys = np.concatenate(keys)
        values = np.full(len(all_keys), -1, np.int32)
        values[nodes] = list(entries.values())
        self._keys, self._values = constant(all_keys), constant(values)
        first_level = keys[1].tolist() if entries else []
        self._first_nodes = char_numbers((code, node) for node, code in enumerate(first_level, 1))

    def all_matches(self, stream: tf.Tensor) -> Matches:
        """Returns every match at every position, shorter ones first."""
        return walk(stream, self._first_nodes(stream), self._children, self._values)

    def leftmost_longest(self, stream: tf.Tensor) -> Matches:
        """Returns the matches of a scan from the left that always takes the longest."""
        return drop_overlaps(keep_longest(self.all_matches(stream), tf.size(stream)))

    def _children(self, nodes: tf.Tensor, codes: tf.Tensor) -> tf.Tensor:
        keys = tf.cast(nodes, tf.int64) * _CODES + tf.cast(tf.maximum(codes, -1), tf.int64)
        found = tf.searchsorted(self._keys, keys, side="right") - 1
        return tf.where(tf.equal(tf.gather(self._keys, found), keys), found, -1)


def walk(
    stream: tf.Tensor,
    first_nodes: tf.Tensor,
    children: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    values: tf.Tensor,
) -> Matches:
    """Returns all matches, by walking down a trie from every position, one level in each round.

    Args:
        stream: The items to search.
        first_nodes: The node for each item as the first of a match, or -1.
        children: Gives the next node, or -1, for vectors of nodes and of items.
        values: The number of the text that ends at each node, or -1.
    """

    def descend(starts: tf.Tensor, nodes: tf.Tensor, depth: tf.Tensor, found: Any) -> Any:
        ends, value = starts + depth, tf.gather(values, nodes)
        found = found.write(depth, tf.stack(select(value >= 0, starts, ends, value), 1))
        nodes = children(nodes, tf.gather(stream, ends))
        return *select(nodes >= 0, starts, nodes), depth + 1, found

    found = tf.TensorArray(tf.int32, 1, True, infer_shape=False, element_shape=[None, 3])
    found = found.write(0, tf.zeros([0, 3], tf.int32))
    starts = indices_where(first_nodes >= 0)
    nodes = tf.gather(first_nodes, starts)
    *_, found = loop(has_items_left, descend, starts, nodes, tf.constant(1), found)
    return Matches(*tf.unstack(found.concat(), 3, axis=1))


def keep_longest(matches: Matches, size: tf.Tensor) -> Matches:
    """Keeps the last, and so the longest, match from each start. `size` is the stream's."""
    best = tf.math.unsorted_segment_max(tf.range(tf.size(matches.starts)), matches.starts, size)
    return matches.take(select(best >= 0, best)[0])


def drop_overlaps(matches: Matches) -> Matches:
    """Keeps the matches that a scan from left to right would take."""
    first = tf.range(tf.minimum(tf.size(matches.starts), 1))
    return matches.where(mark_paths(tf.searchsorted(matches.starts, matches.ends), first))


def mark_paths(jumps: tf.Tensor, roots: tf.Tensor) -> tf.Tensor:
    """Returns a mask of the indices that are reached from `roots` by following `jumps`.

    A path ends when it jumps to `size(jumps)`. The stride doubles in each round, so a path of a
    million steps takes twenty rounds.
    """
    size = tf.size(jumps)

    def double(new: tf.Tensor, visited: tf.Tensor, jumps: tf.Tensor) -> Any:
        visited = tf.concat([visited, new], 0)
        new = tf.gather(jumps, visited)
        return select(new < size, new)[0], visited, tf.gather(jumps, jumps)

    _, visited, _ = loop(has_items_left, double, roots, roots[:0], tf.concat([jumps, [size]], 0))
    return put(tf.zeros([size], tf.bool), visited, True)
