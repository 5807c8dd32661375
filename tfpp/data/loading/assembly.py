"""Makes one host's batches of a draw: reads its rows, runs the second half, and adds positions."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data.failures import DATA_ERRORS
from tfpp.data.loading import position
from tfpp.data.loading.batch_checks import MASK_KEY
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.mixture import Draw
from tfpp.data.loading.order import SEED
from tfpp.data.loading.permutations import hash_ints
from tfpp.data.loading.pipeline import SourcePipeline
from tfpp.data.loading.position import Cursor, Position
from tfpp.data.loading.row_range import RowRange
from tfpp.data.schema import arrays
from tfpp.data.schema.fields import Field, Path, nest_features
from tfpp.data.sources import example_tables

_MOST_REPLACEMENTS_TRIED = 64
_HAS_ENDED = Cursor._fields.index("has_ended")


def assemble_batches(
    loader: Loader, host_rows: np.ndarray, start: Position, draw: Draw
) -> collections.deque[tuple[dict[str, Any], np.ndarray]]:
    """Returns one host's batch for each step of a draw, with the encoded position after it.

    Args:
        loader: The run.
        host_rows: The rows of each global batch that this host takes.
        start: Any position of the run. It gives all but the step and the cursors.
        draw: The rows of whole steps, unless the stream ends in it.
    """
    global_size, size = loader.config.batch_size, len(host_rows)
    steps = -(-len(draw.sources) // global_size)
    rows = (np.arange(steps)[:, None] * global_size + host_rows).reshape(-1)
    features = _make_features(loader, draw, rows)
    positions = _encode_positions(loader, start, draw)
    repeated = np.broadcast_to(positions[:, None], (steps, size, positions.shape[1]))
    batches: collections.deque[tuple[dict[str, Any], np.ndarray]] = collections.deque()
    for step in range(steps):
        part = slice(step * size, (step + 1) * size)
        batch = nest_features((path, feature[part]) for path, feature in features.items())
        if not loader.config.is_evaluation:
            batch[position.KEY] = repeated[step]
        batches.append((batch, positions[step]))
    return batches


def make_blank(shape: Sequence[int | None], dtype: str) -> np.ndarray:
    """Returns zeros or empty strings. An axis whose size is None gets no items."""
    sizes = [size or 0 for size in shape]
    if dtype == "string":
        return np.full(sizes, b"", np.object_)
    return np.zeros(sizes, Field((), dtype, ()).numpy_dtype)


def read_rows(
    draw: Draw, source: int, rows: np.ndarray
) -> tuple[np.ndarray, pa.Table, list[RowRange]]:
    """Reads those of some ascending rows of a draw that one source gives.

    Returns:
        Their indices in `rows`, their table (None if there are none), and the range of each.
    """
    rows_of_source = np.flatnonzero(draw.sources == source)
    indices = np.flatnonzero(np.isin(rows, rows_of_source))
    # How many of the source's rows in this draw come before each wanted one.
    ranks = np.searchsorted(rows_of_source, rows[indices])
    tables, ranges, rows_before = [], [], 0
    for range_ in draw.ranges[source]:
        first, stop = np.searchsorted(ranks, [rows_before, rows_before + range_.size]).tolist()
        if first < stop:
            tables.append(range_.read(ranks[first:stop] + (range_.start - rows_before)))
            ranges += [range_] * (stop - first)
        rows_before += range_.size
    return indices, example_tables.concatenate(tables) if tables else None, ranges


def run_second_half(
    pipeline: SourcePipeline, table: pa.Table, ranges: Sequence[RowRange], *, replaces_bad: bool
) -> tuple[list[np.ndarray], np.ndarray, pa.Table]:
    """Runs the second half on what `read_rows` gave.

    Only this host learns that one of its rows is bad, so it cannot move the later rows up. With
    `replaces_bad` another example takes that row. Otherwise the row is left out.

    Returns:
        Each feature's flat values, the rows that they are for, and the table with any replacements.
    """
    function = pipeline.ops.second_half
    output, good = pipeline.run_on_good(function, table)
    if replaces_bad and len(good) < len(table):
        order = np.arange(len(table))
        bad = np.delete(order, good)
        order[bad] = len(table) + np.arange(len(bad))
        replacements = [
            _find_replacement(pipeline, ranges[row], table[SEED][row].as_py())
            for row in bad.tolist()
        ]
        table = example_tables.concatenate([table, *replacements]).take(order)
        output, good = pipeline.run(function, table), np.arange(len(table))
    return [arrays.to_numpy(array) for array in output.arrays[1:]], good, table


def _find_replacement(pipeline: SourcePipeline, rows: RowRange, seed: int) -> pa.Table:
    """Returns a good row of the same window or group, which depends only on the bad row's seed."""
    for attempt in range(_MOST_REPLACEMENTS_TRIED):
        table = rows.read((hash_ints(seed, attempt) % np.uint64(rows.total)).astype(np.int64))
        try:
            pipeline.run(pipeline.ops.second_half, table)
        except DATA_ERRORS:
            continue
        return table
    finding = f"{_MOST_REPLACEMENTS_TRIED} examples in a row are bad"
    raise pipeline.bad_examples.too_many_error(finding)


def _make_features(loader: Loader, draw: Draw, rows: np.ndarray) -> dict[Path, np.ndarray]:
    """Returns the features of some rows of a draw. Those that no source gives are filler rows."""
    is_real = np.zeros(len(rows), bool)
    # For each source that gives any of the rows: their indices, and the values of each feature.
    parts = []
    for source, pipeline in enumerate(loader.pipelines):
        indices, table, ranges = read_rows(draw, source, rows)
        if len(indices):
            replaces_bad = not loader.config.is_evaluation
            values, good, _ = run_second_half(pipeline, table, ranges, replaces_bad=replaces_bad)
            is_real[indices[good]] = True
            parts.append((indices[good], values))
    features: dict[Path, np.ndarray] = {}
    for number, field in enumerate(loader.fields):
        if len(parts) == 1 and is_real.all():  # This common case needs no copy.
            features[field.path] = parts[0][1][number].reshape(len(rows), *field.shape)
            continue
        features[field.path] = merged = make_blank([len(rows), *field.shape], field.dtype)
        for indices, values in parts:
            merged[indices] = values[number].reshape(len(indices), *field.shape)
    if loader.is_finite:
        features[(MASK_KEY,)] = is_real
    return features


def _encode_positions(loader: Loader, start: Position, draw: Draw) -> np.ndarray:
    """Returns the position after each step of a draw."""
    size = loader.config.batch_size
    step_ends = np.arange(size, len(draw.sources) + size, size)
    all_cursors = np.tile([state.cursor for state in start.sources], (len(step_ends), 1, 1))
    for source, pipeline in enumerate(loader.pipelines):
        cursors = all_cursors[:, pipeline.number]
        cursors[:] = draw.cursors_before[source]
        # How many rows the source has given by the end of each step.
        taken = np.searchsorted(np.flatnonzero(draw.sources == source), step_ends)
        rows_before = 0
        for rows in draw.ranges[source]:
            # Each range sets the cursors of the steps that reach it. A later one overwrites some.
            step = np.searchsorted(taken, rows_before, "right")
            stops = np.minimum(rows.start + taken[step:] - rows_before, rows.stop)
            cursors[step:] = rows.cursors_at(stops)
            rows_before += rows.size
        cursors[:, _HAS_ENDED] = draw.ended_at[source] < draw.first_row + step_ends
    return start.encode_steps(draw.first_row // size + 1, all_cursors)
