"""Runs the ops over the whole of one source, and collects the figures for `tfpp stats`."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import sys
from collections.abc import Iterable, Iterator
from typing import Callable

from tfpp.cli import input_flags, pipeline_flags, process, progress
from tfpp.cli.image_stats import ImageStats
from tfpp.cli.token_stats import TokenStats
from tfpp.data.count_and_locate import iterate_first_epoch
from tfpp.data.loading.config import InputConfig, SourceConfig, read_input
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.opening import open_sources
from tfpp.data.loading.pipeline import SourcePipeline
from tfpp.data.loading.sequential import SequentialInput
from tfpp.data.schema.columns import to_columns
from tfpp.data.schema.fields import fields_from_spec
from tfpp.data.sources.token_files import get_token_files
from tfpp.graph.batches import get_batch_size
from tfpp.graph.tensors import Features
from tfpp.op import Stage
from tfpp.run import token_marks
from tfpp.run.python_batches import BatchRunner
from tfpp_registry import ConfigError


class SourceStats:
    """The figures of one source, which `measure` fills in.

    Attributes:
        source: The source.
        plan: Its ops, with the filters of `images`. `tokens` refers to these steps by index.
        images, tokens: What was measured of its images and its tokens.
        has_tokens: Whether the source has any tokens to report on.
        examples_in, rows_out: The number of examples that were read, and of rows that the ops made.
        positions, padding, in_loss: For each feature of tokens in the result, the number of its
            positions, of those that are padding, and of those that count for the loss.
    """

    def __init__(self, source: SourceConfig, pipeline: pipeline_flags.Pipeline) -> None:
        self.source, self._pipeline = source, pipeline
        plan = input_flags.build_source_plan(source, pipeline.engine)
        self._inputs = input_flags.open_input(source, plan, pipeline.batch_size)
        self.images = ImageStats(plan)
        self.plan = self.images.plan
        self.tokens = TokenStats(self.plan)
        self._packs = any(isinstance(step.op, Stage) and step.op.finish for step in plan.steps)
        self.has_tokens = bool(
            self.tokens.lengths
            or self._packs
            or any(facts.tokenizer for _, facts in plan.known.items())
            or get_token_files(self._inputs.source)
        )
        self.examples_in = self.rows_out = 0
        self.positions: collections.Counter[str] = collections.Counter()
        self.padding: collections.Counter[str] = collections.Counter()
        self.in_loss: collections.Counter[str] = collections.Counter()

    def measure(self, open_loader: Callable[[], dict[str, SourcePipeline]]) -> None:
        """Reads the source once. `open_loader` returns what `open_as_loader` does."""
        plan = token_marks.add_marking_step(self.tokens.plan)
        with self._inputs as inputs:
            in_order = BatchRunner(
                self._count_examples(inputs),
                inputs.spec,
                plan.steps,
                batch_size=self._pipeline.batch_size,
                seed=self._pipeline.seed,
            )
            fields_from_spec(
                token_marks.drop_marks(in_order.spec)
            )  # Refuses what no batch can hold.
            if not (self.has_tokens or self.images.has_files):
                raise ConfigError(
                    "the pipeline has no tokenizer op and decodes no image: nothing to count."
                )
            files = inputs.source.files
            can_reopen = all(file.label == file.path and file.size is not None for file in files)
            if self._packs and can_reopen:
                # The padding of packed rows depends on the order, so they are made as `load` does.
                loaded = open_loader()[self.source.label]
                self.examples_in = loaded.source.count(sys.maxsize) or 0
                self._add_all(iterate_first_epoch(loaded, plan), SequentialInput(loaded.source))
            else:
                self._add_all(in_order, inputs)

    def _count_examples(self, batches: Iterable[Features]) -> Iterator[Features]:
        for batch in batches:
            self.examples_in += int(get_batch_size(batch))
            yield batch

    def _add_all(self, results: Iterable[Features], inputs: SequentialInput) -> None:
        with (
            progress.track_examples(inputs) as show_progress,
            contextlib.closing(process.iterate_interruptibly(results)) as batches,
        ):
            for batch in batches:
                self._add(batch)
                show_progress(self.examples_in)

    def _add(self, marked_batch: Features) -> None:
        batch, marks = token_marks.split_off_marks(marked_batch)
        columns = to_columns(batch)
        self.rows_out += next(iter(columns.values())).size
        self.images.add(columns)
        if not self.has_tokens:
            return
        for key, is_token in token_marks.select_countable(marks, self.plan.known).items():
            self.positions[key] += len(is_token)
            self.padding[key] += int((~is_token).sum())
            if (mask := columns.get((self.plan.known[key].loss or "",))) is not None:
                self.in_loss[key] += int((mask.values != 0).sum())


def open_as_loader(
    sources: list[SourceConfig], pipeline: pipeline_flags.Pipeline
) -> dict[str, SourcePipeline]:
    """Opens the sources as `tfpp.load` does, and returns each by its name."""
    config = InputConfig(sources, pipeline.batch_size)
    if pipeline.section is not None:
        # The flags may have replaced the config's data, so only its other settings are read.
        settings = {
            name: pipeline_flags.get_entry(pipeline.section, name)
            for name in ("shuffle", "keep_strings", "on_error")
        }
        config = read_input({"data": "-", "batch_size": pipeline.batch_size, **settings})
    config = dataclasses.replace(config, sources=sources, engine=pipeline.engine)
    loader = Loader(config, open_sources(config), pipeline.seed)
    return {source.name: source for source in loader.pipelines}
