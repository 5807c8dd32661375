"""Makes the shards of a prepared folder on Apache Beam, for `tfpp prepare --beam`.

The pipeline's elements are only the shards' numbers. Each worker reads the input and writes its
shard just as a local run does, so Beam does the scheduling and the bytes are the same.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import shlex
import threading
from collections.abc import Iterator, Sequence
from typing import Callable

from tfpp.data.extras import import_extra
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema.types import list_fields
from tfpp.data.sources.prepared_folder import PreparedFolder
from tfpp.data.writing.block_ops import BlockOps, add_storing_steps
from tfpp.data.writing.job import PlannedJob
from tfpp.data.writing.preparing import Preparation
from tfpp.data.writing.shards import ShardMaker
from tfpp.integrations.beam_workers import PicklableOps, build_once
from tfpp_registry import ConfigError

_LOCAL_FLAGS = "--runner=FnApiRunner --direct_running_mode=multi_processing --direct_num_workers=2"

_SECONDS_BETWEEN_POLLS = 5


def choose_runner(name: str | None) -> str:
    """Returns the runner to use for --runner.

    Beam's default, DirectRunner, may download a program. It is replaced by FnApiRunner, which also
    runs on this machine and is written in Python.
    """
    if not name:
        raise ConfigError(f'--beam needs a runner. For this machine: --beam "{_LOCAL_FLAGS}".')
    is_default = re.fullmatch(r"(.*\.)?(test|switching)?direct(runner)?", name, re.IGNORECASE)
    return "FnApiRunner" if is_default else name


class Launcher:
    """Starts Beam jobs with the user's flags, which it checks before any work is done."""

    def __init__(self, flags: str) -> None:
        self._beam = import_extra("apache_beam", "beam", "--beam")
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

        try:
            self._options = PipelineOptions(shlex.split(flags))
            standard = self._options.view_as(StandardOptions)
            standard.runner = choose_runner(standard.runner)
            self._beam.runners.create_runner(standard.runner)
        except ConfigError:
            raise
        except (ValueError, ImportError, SystemExit) as error:
            raise ConfigError(f"Beam refuses the flags {flags!r}: {error}") from None

    def make(
        self,
        planned: PlannedJob,
        preparation: Preparation,
        to_verify: Sequence[int],
        missing: Sequence[int],
        advance: Callable[[int], None],
    ) -> None:
        """Verifies some shards and makes others, and returns when Beam is done.

        Args:
            planned: The job.
            preparation: The state of its folder.
            to_verify: The finished shards whose input may have changed.
            missing: The shards to make.
            advance: Is called with each further amount of input that is done, in bytes.
        """
        beam, work = self._beam, ShardWork(planned, preparation.folder)
        try:
            # Changed input must be found before any shard is made of it.
            for shards in filter(None, (to_verify, missing)):
                with _watch_progress(preparation, shards, advance):
                    pipeline = beam.Pipeline(options=self._options)
                    numbers = pipeline | "Shards" >> beam.Create(shards, reshuffle=False)
                    # Without Reshuffle, a runner would make all shards in the task that lists them.
                    numbers | "Spread" >> beam.Reshuffle() | "Make" >> beam.Map(work.make)
                    pipeline.run().wait_until_finish()
        except Exception as error:
            # A runner hands back a worker's error only as the text of its traceback, so that is
            # the one place to find tfpp's own message.
            ours = re.findall(r"ConfigError: (.*?)(?: \[while running .*)?$", str(error), re.M)
            cause = ours[0] if ours else f"the Beam job failed: {error}"
            raise ConfigError(cause) from error


class ShardWork:
    """What is sent to the workers. Beam may call `make` twice for a shard, even at once."""

    def __init__(self, planned: PlannedJob, folder: PreparedFolder) -> None:
        # Workers log their warnings, as the launcher's terminal cannot be pickled.
        options = dataclasses.replace(planned.job.options, warn=ReadOptions().warn)
        job = self._job = dataclasses.replace(planned.job, options=options)
        formats = {file["format"] for file in job.record["inputs"]}
        self._ops = PicklableOps(job.record["ops"], planned.bundle(), job.engine, formats)
        self._folder = folder

    def make(self, shard: int) -> None:
        build_once(self._ops.key, self._build_maker).make([shard])

    def _build_maker(self) -> ShardMaker:
        job = self._job
        plan = add_storing_steps(self._ops.build(job.known))
        ops = BlockOps(plan, list_fields(job.types), job.record["seed"])
        job.check_same_installation(ops)
        # The runner keeps the cores busy, with a bundle for each.
        return ShardMaker(job, ops, self._folder, threads=1)


@contextlib.contextmanager
def _watch_progress(
    preparation: Preparation, shards: Sequence[int], advance: Callable[[int], None]
) -> Iterator[None]:
    """Reports progress by polling the folder for finished shards, which works on any runner."""
    ended, waiting = threading.Event(), set(shards)

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_POLLS):
            done = waiting & preparation.list_finished()
            waiting.difference_update(done)
            advance(preparation.input_bytes(list(done)))

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
