"""Packs several examples into each row.

The examples are laid end to end in a stream of tokens, which tf.data regroups into chunks by plain
copies. So no dataset step runs for each example, and the chunks do not depend on the batches.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import gather_spans, take_rows
from tfpp.ops.arguments import check_flags, check_int
from tfpp.ops.base import Features, StreamOp, register
from tfpp.ops.context import TokenKey, current_build
from tfpp.ops.first_fit import first_fit, stable_order
from tfpp.ops.runs import count_up, nonzero, splits_of
from tfpp.ops.sequence import Filler
from tfpp.ops.streams import map_batches, plain, read_sequences
from tfpp.ops.token_keys import TokenKeys
from tfpp_registry import ConfigError

_SPLIT_CHUNK_TOKENS = 2**17
_MAX_BUFFER_TOKENS = 2**28


@dataclasses.dataclass(frozen=True)
class PackedKey(TokenKey):
    """Tells later ops which feature holds the segment ids of these tokens."""

    segment_key: str | None = None


@dataclasses.dataclass(frozen=True)
class _Group:
    """Keys whose sequences are equally long in each example, and share a row length."""

    keys: tuple[str, ...]
    length: int
    prefix: str = ""  # of its segment_ids and positions


class _Tokens(NamedTuple):
    """A piece of the stream. Each example takes as many places as its longest sequence has."""

    values: dict[str, tf.Tensor]
    # For each group: 1 + the example's length where an example begins, and 0 elsewhere.
    marks: tuple[tf.Tensor, ...]


@register("pack")
def pack(
    length: int | Mapping[str, int],
    *,
    split: bool = False,
    keys: Sequence[str] | None = None,
    pad_value: float | str | Mapping[str, float | str] | None = None,
    buffer_rows: int | None = None,
    key: str | None = None,
) -> StreamOp:
    """Packs examples into rows of `length`, and adds `segment_ids` and `positions`. Needs `apply`.

    `pack(6)` turns [5, 6, 7] and [8, 9] into the row [5, 6, 7, 8, 9, 0], with the segment ids
    [1, 1, 1, 2, 2, 0] and the positions [0, 1, 2, 0, 1, 0]. Whole examples are placed by first fit,
    longest first, within a buffer of `buffer_rows` rows' worth of tokens. With `split` they are
    joined in order and cut, and only the last row has padding.

    Every other numeric sequence, such as a loss mask, is packed along with the tokens and must be
    as long as they are; `keys` names the features to pack instead. The rest are dropped.
    `pack({'inputs': 512, 'targets': 128})` gives each key its own length, and adds
    `inputs_segment_ids`, `inputs_positions` and so on.

    Rows are filled with the model's pad id, or else 0. `pad_value` overrides that for the tokens,
    or as a dict for any key.
    """
    check_flags(split=split)
    groups = _groups(length, split, keys, key)
    longest = max(group.length for group in groups)
    if buffer_rows is None:
        # A larger buffer shares the cost of each distinct length among more examples.
        buffer_rows = max(64, min(2048, 2**22 // longest))
    check_int("buffer_rows", buffer_rows, minimum=1)
    chunk_rows = max(1, _SPLIT_CHUNK_TOKENS // longest) if split else buffer_rows
    if chunk_rows * longest > _MAX_BUFFER_TOKENS:
        raise ConfigError(
            f"{chunk_rows:,} rows of {longest:,} tokens are more than the limit of "
            f"{_MAX_BUFFER_TOKENS:,} tokens in the buffer; lower the length or buffer_rows."
        )
    if not isinstance(pad_value, Mapping):
        pad_value = {} if pad_value is None else {group.keys[0]: pad_value for group in groups}
    named = [*(name for group in groups for name in group.keys), *pad_value]
    fillers = {
        name: _filler(name, pad_value.get(name)) for name in [*current_build().token_keys, *named]
    }
    known = current_build().token_keys
    for group in groups:
        for name in group.keys:
            tokenizer, ids = known[name].tokenizer, known[name].explicit_ids
            known[name] = PackedKey(tokenizer, ids, segment_key=f"{group.prefix}segment_ids")
    takes_all = keys is None and not isinstance(length, Mapping)

    def transform(batches: tf.data.Dataset) -> tf.data.Dataset:
        packed = [_with_other_sequences(groups[0], batches.element_spec)] if takes_all else groups
        for name in set(pad_value).difference(*(group.keys for group in packed)):
            raise ConfigError(f"pad_value names {name!r}, which is not among the packed keys.")
        stream = map_batches(batches, functools.partial(_join, packed, split))
        chunks = stream.rebatch(chunk_rows * longest)
        if split:
            return map_batches(chunks, functools.partial(_cut_rows, packed[0], fillers))
        nothing = tf.nest.map_structure(_empty, chunks.element_spec)
        buffers = chunks.scan(nothing, plain(_whole_examples))
        return map_batches(buffers, functools.partial(_fit_rows, packed, fillers))

    return StreamOp(transform)


def _groups(length: Any, split: bool, keys: Sequence[str] | None, key: str | None) -> list[_Group]:
    if not isinstance(length, Mapping):
        check_int("length", length, minimum=1)
        if keys is None:
            return [_Group((key or current_build().latest_key,), length)]
        if not isinstance(keys, (list, tuple)) or not keys or key:
            raise ConfigError(f"give either key= or a list of names as keys=, not {keys!r}.")
        return [_Group(tuple(keys), length)]
    if not length or keys or key:
        raise ConfigError("a dict of lengths names the keys itself, as in {'inputs': 512}.")
    if split and len(length) > 1:
        raise ConfigError(
            "split=True would cut each key at another place. Give one length for aligned keys."
        )
    for name, size in length.items():
        check_int(f"the length of {name!r}", size, minimum=1)
    return [_Group((name,), size, f"{name}_") for name, size in length.items()]


def _filler(key: str, value: float | str | None) -> Filler:
    keys = TokenKeys(key, None, None)
    if value is None:
        roles = keys.tokenizer.description.roles if keys.tokenizer else {}
        value = {**roles, **dict(keys.explicit_ids)}.get("pad", 0)
    return Filler(value, keys, "pad")


def _with_other_sequences(group: _Group, specs: Any) -> _Group:
    others = [
        key
        for key, spec in (specs.items() if isinstance(specs, Mapping) else ())
        if isinstance(spec, (tf.TensorSpec, tf.RaggedTensorSpec))
        and spec.dtype != tf.string
        and (spec.shape.rank or 0) > 1
        and key not in (*group.keys, "segment_ids", "positions")
    ]
    return dataclasses.replace(group, keys=(*group.keys, *others))


def _empty(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros([0, *spec.shape[1:]], spec.dtype)


def _join(groups: list[_Group], split: bool, batch: Features) -> _Tokens:
    sequences = {key: read_sequences(batch, key) for group in groups for key in group.keys}
    sizes = [_checked_sizes(group, sequences, split) for group in groups]
    values = {key: sequence.values for key, sequence in sequences.items()}
    if len(groups) == 1:
        spans, splits = sizes[0], tf.cast(sequences[groups[0].keys[0]].row_splits, tf.int32)
    else:
        spans = tf.reduce_max(sizes, 0)
        splits = splits_of(spans)
        values = {key: _widened(sequence, spans) for key, sequence in sequences.items()}
    present = tf.where(spans)
    starts = tf.gather(splits, present)
    marks = [tf.scatter_nd(starts, tf.gather_nd(size, present) + 1, [splits[-1]]) for size in sizes]
    return _Tokens(values, tuple(marks))


def _checked_sizes(group: _Group, sequences: dict[str, tf.RaggedTensor], split: bool) -> tf.Tensor:
    first, *others = group.keys
    lengths = sequences[first].row_lengths()
    sizes = tf.cast(lengths, tf.int32)
    for key in others:
        message = (
            f"pack: {key!r} is not as long as {first!r} in every example. Drop it, name the "
            "features to pack with keys=, or give each its own length in a dict."
        )
        sizes = require(tf.reduce_all(sequences[key].row_lengths() == lengths), [message], sizes)
    if split:
        return sizes
    longest = tf.reduce_max(sizes)
    too_long = [
        f"pack: {first!r} has an example of ",
        longest,
        f" tokens, but a row holds {group.length}. Put truncate({group.length}) before pack, or "
        "pass split=True.",
    ]
    return require(longest <= group.length, too_long, sizes)


def _widened(sequences: tf.RaggedTensor, spans: tf.Tensor) -> tf.Tensor:
    """Extends each sequence to its span, with items that nothing reads."""
    starts = tf.cast(sequences.row_starts(), tf.int32)
    values = _extended(sequences.values, tf.nn.relu(tf.reduce_max(spans)), None)
    return gather_spans(values, starts, starts + spans).values


def _extended(values: tf.Tensor, count: int | tf.Tensor, filler: Filler | None) -> tf.Tensor:
    shape = [count, *values.shape[1:]]
    if filler is None:
        return tf.concat([values, tf.zeros(shape, values.dtype)], 0)
    return tf.concat([values, tf.fill(shape, tf.constant(filler.like(values), values.dtype))], 0)


def _cut_rows(group: _Group, fillers: dict[str, Filler], chunk: _Tokens) -> Features:
    (marks,) = chunk.marks
    count, length = tf.size(marks), group.length
    gap = -count % length
    # A segment begins with each example, with each row, and with the padding.
    begins = [nonzero(marks), tf.range(0, count, length), [count]]
    starts = tf.sort(tf.unique(tf.concat(begins, 0)).y)
    sizes = tf.concat([starts[1:], [count + gap]], 0) - starts
    result = _numbering(group, starts // length, sizes, starts == count)
    for key, values in chunk.values.items():
        result[key] = _as_matrix(_extended(values, gap, fillers.get(key)), length)
    return result


def _whole_examples(held: _Tokens, chunk: _Tokens) -> tuple[_Tokens, Any]:
    """Holds back a last example that goes on in the next chunk. No flush is needed at the end."""
    joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), held, chunk)
    starts = nonzero(joined.marks[0])
    sizes = [tf.gather(marks, starts) - 1 for marks in joined.marks]
    count = tf.size(joined.marks[0])
    whole = tf.reduce_sum(tf.cast(starts + tf.reduce_max(sizes, 0) <= count, tf.int32))
    end = tf.concat([starts, [count]], 0)[whole]
    rest = tf.nest.map_structure(lambda part: part[end:], joined)
    return rest, (joined.values, starts[:whole], tuple(size[:whole] for size in sizes))


def _fit_rows(
    groups: list[_Group],
    fillers: dict[str, Filler],
    values: dict[str, tf.Tensor],
    starts: tf.Tensor,
    sizes: tuple[tf.Tensor, ...],
) -> Features:
    rows = first_fit(sizes, [group.length for group in groups])
    row_count = tf.maximum(tf.reduce_max(rows), -1) + 1
    # Each row's padding is one more segment, which the stable order puts last.
    all_rows = tf.concat([rows, tf.range(row_count)], 0)
    order = stable_order(all_rows)
    segment_rows, is_padding = tf.gather(all_rows, order), order >= tf.size(rows)
    padding_start = tf.shape(values[groups[0].keys[0]])[0]
    result = {}
    for group, size in zip(groups, sizes):
        gaps = group.length - tf.math.unsorted_segment_sum(size, rows, row_count)
        all_starts = tf.concat([starts, padding_start + tf.cumsum(gaps, exclusive=True)], 0)
        all_sizes = tf.concat([size, gaps], 0)
        result.update(_numbering(group, segment_rows, tf.gather(all_sizes, order), is_padding))
        for key in group.keys:
            pool = _extended(values[key], tf.reduce_sum(gaps), fillers.get(key))
            result[key] = _as_matrix(_in_order(pool, all_starts, all_sizes, order), group.length)
    return result


def _in_order(pool: tf.Tensor, starts: tf.Tensor, sizes: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    """Joins ascending spans of `pool` in another order, far faster than a gather of each item."""
    # Every other ragged row is a span, and the rest are what lies between them.
    bounds = tf.reshape(tf.stack([starts, starts + sizes], 1), [-1])
    return take_rows(pool, tf.concat([bounds, tf.shape(pool)[:1]], 0), 2 * order).values


def _numbering(group: _Group, rows: tf.Tensor, sizes: tf.Tensor, is_padding: tf.Tensor) -> Features:
    """Returns `segment_ids` and `positions` for segments in order, given each one's row."""
    indices = tf.range(tf.size(rows))
    ids = indices + 1 - tf.gather(tf.math.segment_min(indices, rows), rows)
    # Two sets of ranges and their difference cost a fraction of one tf.repeat or tf.cumsum.
    positions = count_up(tf.where(is_padding, -group.length, 0), sizes)
    segment_ids = count_up(tf.where(is_padding, -group.length, ids), sizes) - positions
    return {
        f"{group.prefix}segment_ids": _as_matrix(segment_ids, group.length),
        f"{group.prefix}positions": _as_matrix(tf.nn.relu(positions), group.length),
    }


def _as_matrix(values: tf.Tensor, length: int) -> tf.Tensor:
    return tf.reshape(values, [-1, length, *values.shape[1:]])
