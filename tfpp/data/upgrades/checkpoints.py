"""Finds the position in a `tf.train.Checkpoint` of 0.2.0's `load` iterator."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import dataset_pb2, tensor_pb2

from tfpp.data.files.names import PathLike
from tfpp.data.loading.config import read_input, weight_at
from tfpp.data.loading.loader import open_sources
from tfpp.data.loading.mixture import sources_of
from tfpp.data.upgrades.positions import CURSORS, FILES, STEP, VERSION, upgraded
from tfpp_registry import ConfigError

# The stage that made `_position`. The stages whose names go on from here made the rows.
_SCAN = b"::Prefetch::FlatMap[0]::Scan"


def position_from_checkpoint(
    config: Any, checkpoints: PathLike | Sequence[PathLike], *, seed: int = 0, lanes: int = 8
) -> np.ndarray:
    """Converts what `tf.train.Checkpoint` saved of a 0.2.0 `load` iterator to a position.

    Args:
        config: The `input` section of that run, without `lanes`.
        checkpoints: The checkpoint's prefix, or those of all hosts at one step, in their order.
        seed: That run's seed.
        lanes: That run's `input.lanes`.

    Returns:
        A position, to pass as `start=`.

    Example:
        >>> start = tfpp.position_from_checkpoint(config.input, "run/ckpt-12", seed=0)
        >>> batches = tfpp.load(config.input, seed=0, start=start)
    """
    chosen, size = read_input(config), read_input(config).batch_size
    opened = open_sources(chosen)
    weights = np.array([weight_at(one.config, 0) for one in opened.values()])
    prefixes = [checkpoints] if isinstance(checkpoints, (str, os.PathLike)) else checkpoints
    hosts = [_state(os.fspath(prefix), len(opened)) for prefix in prefixes]
    rows = np.concatenate([rows for rows, _ in hosts])
    rows[:, STEP + 1] = np.arange(len(rows))
    rows[:, FILES:STEP] = max(rows[:, FILES:STEP], key=np.count_nonzero)
    # The position of a batch that was waiting in a buffer is one step too far.
    is_ahead = np.concatenate([np.full(len(rows), is_ahead) for rows, is_ahead in hosts])
    rows[:, STEP] -= is_ahead
    position = upgraded(rows, chosen, opened, seed, lanes)
    drawn = sources_of(position.step * size + np.arange(size), weights)
    for at, number in enumerate(opened):
        # Each lane goes back to the first pool from which that batch took a row.
        count = position.sources[number].inherited[3]
        pools = rows[:, CURSORS + 2 * at].reshape(count, -1)
        is_unused = (is_ahead & (drawn == at)).reshape(count, -1)
        earliest = np.where(is_unused, pools, pools.max(1, keepdims=True)).min(1)
        rows[:, CURSORS + 2 * at] = np.repeat(earliest, size // count)
    return upgraded(rows, chosen, opened, seed, lanes).encode()[None]


def _state(prefix: str, sources: int) -> tuple[np.ndarray, bool]:
    """Returns one host's rows of a position, and whether they are those of an unused batch."""
    waiting, scan = [], None
    for name, entry in _entries(prefix):
        if name.endswith(_SCAN):
            scan = _tensors(entry)
        elif _SCAN not in name:
            shaped = (t for t in _tensors(entry) if t.dtype == np.int32 and t.ndim == 2 and t.size)
            waiting += [
                t
                for t in shaped
                if t.shape[1] == CURSORS + 2 * sources and t[0, 0] == VERSION and _has_places(t)
            ]
    if scan is None:
        raise ConfigError(
            f"{prefix} holds no iterator of tfpp 0.2.0's load that has given a batch. One of a "
            "later release needs no converting."
        )
    if waiting:
        return min(waiting, key=lambda rows: rows[0, STEP]), True
    step, cursors = scan[-2:]
    rows = np.zeros((len(cursors), CURSORS), np.int32)
    rows[:, STEP] = step
    return np.concatenate([rows, cursors.reshape(len(cursors), -1)], 1), False


def _has_places(rows: np.ndarray) -> bool:
    """Tells a position from a feature of the same shape."""
    return bool(
        (np.diff(rows[:, STEP + 1]) == 1).all() and np.abs(rows[0, FILES:STEP]).max() > 2**20
    )


def _entries(prefix: str) -> Iterator[tuple[bytes, Any]]:
    """Yields the name and the state of each stage of the checkpoint's iterators."""
    for name, (count, *_) in (
        v for v in tf.train.list_variables(prefix) if v[0].endswith("/ITERATOR_STATE")
    ):
        (state,) = tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=[name], shape_and_slices=[""], dtypes=[tf.variant]
        )
        for index in range(count):
            entry = _variant(
                tensor_pb2.TensorProto.FromString(tf.io.serialize_tensor(state[index]).numpy())
            )
            yield entry.metadata.partition(b"@@")[0], entry


def _variant(scalar: Any) -> Any:
    """The content of a variant is the length of its message as a varint, and then the message."""
    if scalar.variant_val:
        return scalar.variant_val[0]
    start = next(place for place, byte in enumerate(scalar.tensor_content) if byte < 128) + 1
    return tensor_pb2.VariantTensorDataProto.FromString(scalar.tensor_content[start:])


def _tensors(entry: Any) -> list[np.ndarray]:
    (packed,) = entry.tensors
    parts = dataset_pb2.CompressedElement.FromString(_variant(packed).metadata).component_metadata
    tensors = tf.raw_ops.UncompressElement(
        compressed=tf.io.parse_tensor(packed.SerializeToString(), tf.variant),
        output_types=[part.dtype for part in parts],
        output_shapes=[None] * len(parts),
    )
    return [np.array(tensor) for tensor in tensors if tensor.dtype == tf.int32]
