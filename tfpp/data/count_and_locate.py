"""Tells how long a run is and what a step holds, without making the batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.entry_points import started
from tfpp.data.loading.config import InputConfig, read_input
from tfpp.data.loading.engine import own_rows, second_half
from tfpp.data.loading.halves import Halves
from tfpp.data.loading.mixture import ENDLESS
from tfpp.data.loading.pipeline import MEMBERS, SourcePipeline
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.stream import streams
from tfpp.data.schema import arrays
from tfpp.data.sources.example_tables import FILE, ORIGIN
from tfpp.graph.tensors import Features
from tfpp.plan.plan import Plan
from tfpp_registry import ConfigError

_ROWS_AT_ONCE = 256


class Count(NamedTuple):
    """The size of a run. A packed row counts as one example."""

    # What the ops make of one epoch of all sources, and of each by its name.
    examples: int
    steps: int
    by_source: dict[str, int]


def count(config: Any, seed: int = 0) -> Count:
    """Counts the examples and the batches that `load` gives.

    Unless the files state their counts and no op changes them, this takes a pass over the data.

    Args:
        config: The `input` section of a config.
        seed: The run's seed. How many rows `pack` fills can depend on it.

    Returns:
        The `examples` in one epoch, and the `steps` of the whole run. If the config is endless,
        `steps` is what `epochs=1` would give.

    Example:
        >>> config = dict(data="chats.jsonl", pp="...", batch_size=64, epochs=3)
        >>> schedule = optax.cosine_decay_schedule(1e-4, tfpp.count(config).steps)
    """
    loader, start = started(read_input(config), seed, None, False)
    size, by_source = loader.config.batch_size, {}
    for pipeline in loader.pipelines:
        if pipeline.halves.first is None:
            index = pipeline.order.index
            by_source[pipeline.name] = index.count if index else pipeline.source.count(ENDLESS) or 0
        else:
            with _one_epoch(pipeline) as (stream,):
                by_source[pipeline.name] = stream.skip(ENDLESS)
    rows = examples = sum(by_source.values())
    if loader.is_finite:
        are_used_up = loader.schedule.weights[-1].all()
        if are_used_up and all(p.epochs == 1 or not p.halves.first for p in loader.pipelines):
            rows = sum(by_source[p.name] * (p.epochs or 0) for p in loader.pipelines)
        else:
            with loader.mixing(start) as mixer:
                mixer.skip_to(ENDLESS, size)
                rows = mixer.row
    return Count(examples, -(-rows // size), by_source)


def epoch_of_rows(pipeline: SourcePipeline, plan: Plan) -> Iterator[Features]:
    """Yields the rows of a source's first epoch, in batches of any size.

    `plan` has the source's own ops, and may have others between them that only look.
    """
    halves = Halves(plan, pipeline.source.fields, keeps_strings=lambda name: True)
    pipeline = dataclasses.replace(pipeline, halves=halves)
    ops = pipeline.halves.second
    with _one_epoch(pipeline) as (stream,):
        while spans := stream.take(_ROWS_AT_ONCE):
            for span in spans:
                result, _ = pipeline.run(ops, span.take(np.arange(span.start, span.stop)))
                yield arrays.to_features(ops.fields, result.arrays)


def _one_epoch(pipeline: SourcePipeline) -> Any:
    return streams([dataclasses.replace(pipeline, epochs=1)], [Cursor()])


class Located(NamedTuple):
    """One example of a step."""

    row: int
    source: str
    file: str
    # "line", "row" or "record", and its number from 1.
    unit: str
    number: int


def locate(config: InputConfig, seed: int, step: int, start: Any = None) -> list[Located]:
    """Returns the examples of one global batch by their rows. `start` is an earlier position."""
    loader, first = started(config, seed, start, False, finds_members=True)
    if first.step > step:
        raise ConfigError(f"that position is after {first.step:,} steps. Pass an earlier one.")
    with loader.mixing(first) as mixer:
        mixer.skip_to(step * config.batch_size, config.batch_size)
        draw = mixer.draw(config.batch_size)
    if not len(draw.sources):
        raise ConfigError("the run ends before that step.")
    found = []
    for source, pipeline in enumerate(loader.pipelines):
        rows, table, spans = own_rows(draw, source, np.arange(config.batch_size))
        if not len(rows):
            continue
        if pipeline.bad.skip:
            _, _, table = second_half(pipeline, table, spans, fills=True)
        if MEMBERS in table.column_names:
            members = arrays.whole(table[MEMBERS])
            rows = np.repeat(rows, members.value_lengths().to_numpy())
            table = pa.Table.from_struct_array(members.flatten())
        elif table[FILE][0].as_py() < 0:
            raise ConfigError(
                f"the ops of {pipeline.name!r} do not say which examples a row holds."
            )
        files, readers = pipeline.source.files, pipeline.source.readers
        numbers = pipeline.source.numbers(table.select(ORIGIN))
        for row, file, number in zip(rows.tolist(), table[FILE].to_pylist(), numbers):
            found.append(Located(row, pipeline.name, files[file].label, readers[file].unit, number))
    return sorted(found, key=lambda example: example.row)
