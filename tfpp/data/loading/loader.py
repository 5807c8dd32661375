"""Joins a config's sources, their orders and their weights into one global stream of rows."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tfpp.data.loading import resuming
from tfpp.data.loading.bad_examples import BadExamples, SkippedCounts
from tfpp.data.loading.config import InputConfig, SourceConfig, weight_at
from tfpp.data.loading.digests import describe_run
from tfpp.data.loading.mixture import ENDLESS, Mixer, WeightSchedule
from tfpp.data.loading.opening import OpenedSource, naming_source_in_errors
from tfpp.data.loading.order import Order, UnfinishedEpoch
from tfpp.data.loading.permutations import hash_ints
from tfpp.data.loading.pipeline import SourcePipeline
from tfpp.data.loading.position import Position, SourceState
from tfpp.data.loading.stream import open_streams
from tfpp.data.sources import example_tables
from tfpp.data.sources.source import Source

WINDOW_BYTES = 2**28
_LEAST_WINDOW_BYTES = 2**22
# In the files' order nothing is gained by a large window.
_UNSHUFFLED_WINDOW_BYTES = 2**23
# With fewer runs than this, a source is poorly shuffled.
_FEW_RUNS = 7.5
_MANY_HOSTS = 4


class Loader:
    """Everything that decides the global batches of a config and a seed.

    Args:
        config: The `input` section.
        opened: Its sources, from `open_sources`.
        seed: The seed of the order and of random ops.
        stored: A position from which the run will resume. Its sources keep their orders.
        find_unfinished: Reads a source's `SourceState.inherited`, if `stored` may have any.

    Attributes:
        pipelines: One for each opened source.
        fields: The features that the ops give.
        is_finite: Whether the stream ends, and so has a `_mask`.
        first_position: The position at step 0.
        skipped: The number of bad examples of each source.
    """

    def __init__(
        self,
        config: InputConfig,
        opened: Mapping[int, OpenedSource],
        seed: int,
        stored: Position | None = None,
        find_unfinished: Callable[[Source, Sequence[int]], UnfinishedEpoch] | None = None,
    ) -> None:
        self.config, self.schedule = config, _make_schedule(config, list(opened.values()))
        self.pipelines: list[SourcePipeline] = []
        fresh = make_first_position(config, opened, seed, self.schedule)
        states = list(fresh.sources)
        for number, one in opened.items():
            state, unfinished = states[number], None
            found = stored and resuming.find_stored_state(stored.sources, state, fresh)
            with naming_source_in_errors(one.config):
                if found and found.files == state.files:
                    states[number] = state._replace(
                        first_name=found.first_name,
                        window_kib=state.window_kib if one.config.window_mb else found.window_kib,
                        inherited=found.inherited,
                    )
                    is_unfinished = found.inherited and found.cursor.epoch <= found.inherited[0]
                    if find_unfinished and is_unfinished:
                        unfinished = find_unfinished(one.source, found.inherited)
                pipeline = _make_pipeline(config, number, one, seed, states[number], unfinished)
                pipeline.check_gives_rows()
            _warn_of_poor_shuffling(pipeline)
            self.pipelines.append(pipeline)
        self.first_position = fresh._replace(sources=states)
        self.fields = self.pipelines[0].ops.second_half.fields
        last_weights = zip(self.pipelines, self.schedule.weights[-1])
        self.is_finite = all(pipeline.epochs for pipeline, weight in last_weights if weight)
        self.skipped = SkippedCounts({one.name: one.bad_examples for one in self.pipelines})

    def resume(self, stored: Position, *, allow_changes: bool) -> Position:
        """Returns the position from which this config goes on after a stored one."""
        names = [source.label for source in self.config.sources]
        return resuming.resume_position(
            stored, self.first_position, names, allow_changes=allow_changes
        )

    def position_after(self, steps: int) -> Position:
        """Returns the position after some training steps. That may take a replay of the data."""
        states = list(self.first_position.sources)
        with self.open_mixer(self.first_position) as mixer:
            mixer.skip_to(steps * self.config.batch_size, self.config.batch_size)
            for pipeline, stream, end in zip(self.pipelines, mixer.streams, mixer.ended_at):
                cursor = stream.cursor._replace(has_ended=int(end != ENDLESS))
                states[pipeline.number] = states[pipeline.number]._replace(cursor=cursor)
        return self.first_position._replace(step=steps, sources=states)

    @contextlib.contextmanager
    def open_mixer(self, start: Position) -> Iterator[Mixer]:
        """Gives the global stream from a position on. Its threads end with the `with` block."""
        cursors = [start.sources[pipeline.number].cursor for pipeline in self.pipelines]
        have_ended = [bool(cursor.has_ended) for cursor in cursors]
        with open_streams(self.pipelines, cursors) as streams:
            yield Mixer(streams, self.schedule, start.step * self.config.batch_size, have_ended)

    def warn_of_repeated_reading(self, host_count: int) -> None:
        """Suggests an index if many hosts would each read all of a large source of images."""
        if host_count < _MANY_HOSTS:
            return
        for pipeline in self.pipelines:
            names = [step.name for step in pipeline.ops.plan.steps]
            has_images = any(name.startswith(("decode", "process_image")) for name in names)
            order = pipeline.order
            if has_images and not order.index and order.content_bytes > WINDOW_BYTES:
                pipeline.source.options.warn(
                    f"each of the {host_count} hosts reads all of {pipeline.source.label}, though "
                    "it decodes only its own images. Make an index with `tfpp index`, and name it "
                    "in the source's index=."
                )


def make_first_position(
    config: InputConfig,
    opened: Mapping[int, OpenedSource],
    seed: int,
    schedule: WeightSchedule | None = None,
) -> Position:
    """Returns the position of a new run at step 0."""
    schedule = schedule or _make_schedule(config, list(opened.values()))
    window_bytes = {
        number: _choose_window_bytes(config, opened[number].config, share)
        for number, share in zip(opened, schedule.shares.max(0))
    }
    return describe_run(config, opened, seed, schedule, window_bytes)


def _choose_window_bytes(config: InputConfig, source: SourceConfig, largest_share: float) -> int:
    """A source with half of the rows or more has a full window. Others have a power of two less."""
    if source.window_mb:
        return max(1, round(source.window_mb * 1024)) << 10
    if not config.shuffle:
        return _UNSHUFFLED_WINDOW_BYTES
    halvings = max(0, math.ceil(-math.log2(2 * largest_share) - 1e-9))
    return max(WINDOW_BYTES >> halvings, _LEAST_WINDOW_BYTES)


def _make_pipeline(
    config: InputConfig,
    number: int,
    opened: OpenedSource,
    seed: int,
    state: SourceState,
    unfinished: UnfinishedEpoch | None,
) -> SourcePipeline:
    order = Order(
        opened.source,
        opened.index,
        int(hash_ints(operator.index(seed), state.first_name)[0]),
        state.window_kib << 10,
        shuffle=config.shuffle,
        needs_all_examples=opened.ops.first_half is not None,
        unfinished=unfinished,
    )
    are_skipped = config.on_error == "skip" or opened.config.skips_errors
    return SourcePipeline(
        name=opened.config.label,
        number=number,
        name_digest=state.first_name,
        source=opened.source,
        ops=opened.ops,
        order=order,
        bad_examples=BadExamples(opened.source, are_skipped=are_skipped),
        epochs=opened.config.epochs,
    )


def _make_schedule(config: InputConfig, opened: Sequence[OpenedSource]) -> WeightSchedule:
    sources = [one.config for one in opened]
    if sources[0].weights is None:
        all_end = all(source.epochs for source in sources)
        mixes_by_size = len(sources) > 1 and all_end and not config.is_evaluation
        weights = [_estimate_size(one) if mixes_by_size else 1 for one in opened]
        return WeightSchedule([0], np.array([weights], float), config.is_evaluation)
    steps = sorted({step for source in sources for step, _ in source.weights or ()})
    table = [[weight_at(source, step) for source in sources] for step in steps]
    return WeightSchedule([step * config.batch_size for step in steps], np.array(table, float))


def _estimate_size(opened: OpenedSource) -> float:
    """Estimates the examples in all of a source's epochs, or their bytes if they are packed.

    With these as their weights, the sources run out together.
    """
    source, index, epochs = opened.source, opened.index, opened.config.epochs or 1
    content_bytes = Order(source, index, 0, WINDOW_BYTES, shuffle=False).content_bytes
    if opened.ops.pack_op:
        return epochs * max(content_bytes, 1)
    if count := index.count if index else source.count(WINDOW_BYTES):
        return epochs * count
    sample = next(source.first_tables())
    return epochs * content_bytes * len(sample) / max(example_tables.content_bytes(sample), 1)


def _warn_of_poor_shuffling(pipeline: SourcePipeline) -> None:
    order = pipeline.order
    if order.shuffle and not order.is_one_window and order.effective_runs < _FEW_RUNS:
        pipeline.source.options.warn(
            f"{pipeline.source.label} is larger than its window of {order.window_bytes / 2**20:g} "
            f"MB, and can be read at only {round(order.effective_runs)} of its places at a time, "
            "so its examples come nearly in the files' order. Split it into 64 files or more, "
            "raise the source's window_mb, or turn it into a folder with `tfpp prepare`."
        )
