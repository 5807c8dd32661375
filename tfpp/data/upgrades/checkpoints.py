"""Finds the position in a `tf.train.Checkpoint` of 0.2.0's `load` iterator.

That iterator had many tf.data stages, which today's lacks, so TensorFlow cannot restore it. But the
checkpoint lists each stage's tensors by the stage's name, and the position is among them.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import dataset_pb2, tensor_pb2

from tfpp.data.files.names import PathLike
from tfpp.data.loading.config import read_input, weight_at
from tfpp.data.loading.mixture import choose_sources
from tfpp.data.loading.opening import open_sources
from tfpp.data.upgrades import positions
from tfpp.data.upgrades.positions import CURSORS, FILES, ROW, STEP
from tfpp_registry import ConfigError

# The end of the name of the stage that made `_position`. Longer names are of earlier stages.
_SCAN_STAGE = b"::Prefetch::FlatMap[0]::Scan"


def position_from_checkpoint(
    config: Any, checkpoints: PathLike | Sequence[PathLike], *, seed: int = 0, lanes: int = 8
) -> np.ndarray:
    """Converts what `tf.train.Checkpoint` saved of a tfpp 0.2.0 `load` iterator to a position.

    A run that resumes from the position loses no example of the epoch that it had begun, and
    repeats at most about 1 MB of examples for each lane. Checkpoints of later releases need no
    converting. docs/stored.md says more.

    Args:
        config: The `input` section of that run, without `lanes`.
        checkpoints: The checkpoint's prefix. If there were several hosts, a list with the prefix
            of each at one step, in the order of their `host_index`.
        seed: That run's seed.
        lanes: That run's `input.lanes`.

    Returns:
        A position, to pass as `start=` to `tfpp.load` or `tfpp.iterate`.

    Raises:
        ConfigError: A checkpoint holds no such iterator, or is from a run with another config.

    Example:
        For a run that two hosts saved as `ckpt-7`::

            prefixes = ["host0/ckpt-7", "host1/ckpt-7"]
            start = tfpp.position_from_checkpoint(config.input, prefixes, seed=0)
            batches = tfpp.load(config.input, seed=0, start=start)
    """
    input_config = read_input(config)
    opened = open_sources(input_config)
    sources, size = list(opened.values()), input_config.batch_size
    prefixes = [checkpoints] if isinstance(checkpoints, (str, os.PathLike)) else checkpoints
    hosts = [_read_host_rows(os.fspath(prefix), len(sources)) for prefix in prefixes]
    rows = np.concatenate([rows for rows, _ in hosts])
    rows[:, ROW] = np.arange(len(rows))
    # Only a host that had a batch waiting has the digests.
    rows[:, FILES:STEP] = max(rows[:, FILES:STEP], key=np.count_nonzero)
    # The position of a batch that was waiting in a buffer is one step too far.
    is_ahead = np.concatenate([np.full(len(rows), is_ahead) for rows, is_ahead in hosts])
    rows[:, STEP] -= is_ahead
    divisions = positions.find_divisions(rows, input_config, sources, seed, lanes)
    weights = np.array([weight_at(source.config, 0) for source in sources])
    next_sources = choose_sources(int(rows[0, STEP]) * size + np.arange(size), weights)
    for index, division in enumerate(divisions):
        # Each lane goes back to the first pool from which the waiting batch took a row.
        lane_count, column = division.layout.lanes, CURSORS + 2 * index
        pools = rows[:, column].reshape(lane_count, -1)
        is_unused = (is_ahead & (next_sources == index)).reshape(lane_count, -1)
        earliest = np.where(is_unused, pools, pools.max(1, keepdims=True)).min(1)
        rows[:, column] = np.repeat(earliest, size // lane_count)
    return positions.upgrade_position(rows, input_config, opened, seed, lanes).encode()[None]


def _read_host_rows(prefix: str, source_count: int) -> tuple[np.ndarray, bool]:
    """Returns one host's rows of a position, and whether they are of a batch that was waiting."""
    waiting, scan_state = [], None
    for name, stage in _read_stages(prefix):
        if name.endswith(_SCAN_STAGE):
            scan_state = _read_int32_tensors(stage)
        elif _SCAN_STAGE not in name:
            waiting += [t for t in _read_int32_tensors(stage) if _is_position(t, source_count)]
    if scan_state is None:
        raise ConfigError(
            f"{prefix} holds no iterator of tfpp 0.2.0's load that has given a batch. One of a "
            "later release needs no converting."
        )
    if waiting:
        return min(waiting, key=lambda rows: rows[0, STEP]), True
    step, cursors = scan_state[-2:]
    rows = np.zeros((len(cursors), CURSORS), np.int32)
    rows[:, STEP] = step
    return np.concatenate([rows, cursors.reshape(len(cursors), -1)], 1), False


def _is_position(tensor: np.ndarray, source_count: int) -> bool:
    """Tells a position from a feature: its rows are numbered, and its digests are large."""
    if tensor.shape[1:] != (CURSORS + 2 * source_count,) or not tensor.size:
        return False
    is_numbered = (np.diff(tensor[:, ROW]) == 1).all()
    has_digests = np.abs(tensor[0, FILES:STEP]).max() > 2**20
    return bool(tensor[0, 0] == positions.VERSION and is_numbered and has_digests)


def _read_stages(prefix: str) -> Iterator[tuple[bytes, Any]]:
    """Yields the name and the state of each stage of the checkpoint's iterators."""
    for name, shape in tf.train.list_variables(prefix):
        if not name.endswith("/ITERATOR_STATE"):
            continue
        (state,) = tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=[name], shape_and_slices=[""], dtypes=[tf.variant]
        )
        for index in range(shape[0]):
            serialized = tf.io.serialize_tensor(state[index]).numpy()
            stage = _unwrap_variant(tensor_pb2.TensorProto.FromString(serialized))
            yield stage.metadata.partition(b"@@")[0], stage


def _unwrap_variant(scalar: Any) -> Any:
    """The content of a variant is the length of its message as a varint, and then the message."""
    if scalar.variant_val:
        return scalar.variant_val[0]
    start = next(index for index, byte in enumerate(scalar.tensor_content) if byte < 128) + 1
    return tensor_pb2.VariantTensorDataProto.FromString(scalar.tensor_content[start:])


def _read_int32_tensors(stage: Any) -> list[np.ndarray]:
    (compressed,) = stage.tensors
    element = dataset_pb2.CompressedElement.FromString(_unwrap_variant(compressed).metadata)
    tensors = tf.raw_ops.UncompressElement(
        compressed=tf.io.parse_tensor(compressed.SerializeToString(), tf.variant),
        output_types=[part.dtype for part in element.component_metadata],
        output_shapes=[None] * len(element.component_metadata),
    )
    return [np.array(tensor) for tensor in tensors if tensor.dtype == tf.int32]
