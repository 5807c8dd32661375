"""Tells how long a run is and which examples a step holds, without making the batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.entry_points import open_run
from tfpp.data.loading.assembly import read_rows, run_second_half
from tfpp.data.loading.config import InputConfig, read_input
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.mixture import ENDLESS
from tfpp.data.loading.pipeline import MEMBERS, SourcePipeline
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.stream import RowStream, open_streams
from tfpp.data.loading.traced_ops import TracedOps
from tfpp.data.schema import arrays
from tfpp.data.sources.example_tables import FILE, ORIGIN
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp_registry import ConfigError

_ROWS_AT_ONCE = 256


class Count(NamedTuple):
    """The size of a run. A packed row counts as one example.

    Attributes:
        examples: What the ops make of one epoch of all sources.
        steps: The batches of the whole run. For an endless config, those of one epoch.
        by_source: `examples` for each source, by its name.
    """

    examples: int
    steps: int
    by_source: dict[str, int]


def count(config: Any, seed: int = 0) -> Count:
    """Counts the examples and the batches that `tfpp.iterate` and `tfpp.load` give.

    This takes a pass over the data, unless the files state their counts and no op changes the
    number of examples.

    Args:
        config: The `input` section of a config.
        seed: The run's seed. How many rows `pack` fills can depend on it.

    Returns:
        A named tuple of the `examples` that the ops make of one epoch, the `steps` of the whole
        run, and a dict `by_source` of each source's examples. A packed row counts as one example.
        If the config is endless, `steps` is what `epochs=1` would give.

    Example:
        >>> config = dict(
        ...     data=dict(files="examples/data/captions.jsonl", split="[:5]"),
        ...     pp="bert_tokenize('hf://google-bert/bert-base-uncased')|pad(16)",
        ...     batch_size=4,
        ...     epochs=3,
        ... )
        >>> tfpp.count(config)
        Count(examples=5, steps=4, by_source={'data': 5})
    """
    loader, _ = open_run(read_input(config), seed, None, False)
    by_source = {pipeline.name: _count_epoch(pipeline) for pipeline in loader.pipelines}
    examples = sum(by_source.values())
    rows = _count_run(loader, by_source) if loader.is_finite else examples
    return Count(examples, -(-rows // loader.config.batch_size), by_source)


def _count_epoch(pipeline: SourcePipeline) -> int:
    if pipeline.ops.first_half is None:
        index = pipeline.order.index
        return index.count if index else pipeline.source.count(ENDLESS) or 0
    with _open_one_epoch(pipeline) as (stream,):
        return stream.skip(ENDLESS)


def _count_run(loader: Loader, epoch_rows: dict[str, int]) -> int:
    """Counts the rows of a run that ends. It is replayed only if multiplying would be wrong."""
    uses_all_rows = loader.schedule.weights[-1].all()
    # A first half can make another number of rows in each epoch.
    has_equal_epochs = all(one.epochs == 1 or not one.ops.first_half for one in loader.pipelines)
    if uses_all_rows and has_equal_epochs:
        return sum(epoch_rows[one.name] * (one.epochs or 0) for one in loader.pipelines)
    with loader.open_mixer(loader.first_position) as mixer:
        mixer.skip_to(ENDLESS, loader.config.batch_size)
        return mixer.row


def iterate_first_epoch(pipeline: SourcePipeline, plan: Plan) -> Iterator[Features]:
    """Yields the rows of a source's first epoch, in batches of any size.

    `plan` has the source's own ops, and may have others between them that only measure.
    """
    ops = TracedOps(plan, pipeline.source.fields, keeps_strings=lambda name: True)
    pipeline = dataclasses.replace(pipeline, ops=ops)
    with _open_one_epoch(pipeline) as (stream,):
        while ranges := stream.take(_ROWS_AT_ONCE):
            for rows in ranges:
                table = rows.read(np.arange(rows.start, rows.stop))
                output, _ = pipeline.run_on_good(ops.second_half, table)
                yield arrays.to_features(ops.second_half.fields, output.arrays)


def _open_one_epoch(pipeline: SourcePipeline) -> AbstractContextManager[list[RowStream]]:
    return open_streams([dataclasses.replace(pipeline, epochs=1)], [Cursor()])


class LocatedExample(NamedTuple):
    """Where one example of a batch came from.

    Attributes:
        row: The row of the global batch that holds it.
        source, file: The names of its source and its file.
        unit, number: "line", "row" or "record", and which one, from 1.
    """

    row: int
    source: str
    file: str
    unit: str
    number: int


def locate(
    config: InputConfig, seed: int, step: int, start: Any = None, *, allow_changes: bool = False
) -> list[LocatedExample]:
    """Returns the examples of one global batch, by row. `start` is any earlier position.

    `allow_changes` says that the run changed to this config at that position.
    """
    loader, first = open_run(config, seed, start, allow_changes, finds_members=True)
    if first.step > step:
        raise ConfigError(f"that position is after {first.step:,} steps. Pass an earlier one.")
    with loader.open_mixer(first) as mixer:
        mixer.skip_to(step * config.batch_size, config.batch_size)
        draw = mixer.draw(config.batch_size)
    if not len(draw.sources):
        raise ConfigError("the run ends before that step.")
    found = []
    for source, pipeline in enumerate(loader.pipelines):
        rows, table, ranges = read_rows(draw, source, np.arange(config.batch_size))
        if not len(rows):
            continue
        if pipeline.bad_examples.are_skipped:
            _, _, table = run_second_half(pipeline, table, ranges, replaces_bad=True)
        if MEMBERS in table.column_names:
            members = arrays.as_one_array(table[MEMBERS])
            rows = np.repeat(rows, members.value_lengths().to_numpy())
            table = pa.Table.from_struct_array(members.flatten())
        elif table[FILE][0].as_py() < 0:
            raise ConfigError(
                f"the ops of {pipeline.name!r} do not say which examples a row holds."
            )
        numbers = pipeline.source.numbers(table.select(ORIGIN))
        for row, file, number in zip(rows.tolist(), table[FILE].to_pylist(), numbers):
            label, unit = pipeline.source.files[file].label, pipeline.source.readers[file].unit
            found.append(LocatedExample(row, pipeline.name, label, unit, number))
    return sorted(found, key=lambda example: example.row)
