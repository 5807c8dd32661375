"""A job in its folder: claiming the folder, finding what is left to do, and finishing it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence

from tfpp.data import workers
from tfpp.data.files import systems
from tfpp.data.sources.prepared_folder import JOB, MANIFEST, OWN, RECEIPTS, PreparedFolder, Record
from tfpp.data.writing.job import PlannedJob, differences
from tfpp.data.writing.shards import Layout, Receipts
from tfpp_registry import ConfigError

_RESULTS = ("examples", "tokens", "skipped", "shards")


class Preparation:
    """Making one claims an empty folder for the job, or checks that the folder is this job's."""

    def __init__(self, planned: PlannedJob, folder: PreparedFolder) -> None:
        self.job, self.folder = planned.job, folder
        self._layout, self._receipts = Layout(self.job), Receipts(folder, self.job)
        for path in self.job.paths:
            if path.startswith(os.path.join(folder.path, "")):
                raise ConfigError(
                    f"the input {path} lies in the output folder. Write to another folder, or "
                    "narrow the input."
                )
        # Listed first, since another part may claim the folder at any moment.
        others = [n for n in folder.names() if n not in (OWN, "lost+found") and n[0] != "."]
        manifest = folder.read_record(MANIFEST)
        if not folder.has(JOB):
            if manifest:
                self._check(manifest)
            elif others and not folder.has(RECEIPTS):
                raise ConfigError(
                    f"{folder.label} already holds other files, such as {others[0]}. Name a new "
                    "or empty folder."
                )
            record = {k: v for k, v in (manifest or self.job.record).items() if k not in _RESULTS}
            folder.write_record(JOB, record)
        self._stored = self._check(folder.read_record(JOB) or {})
        for name, data in planned.tokenizer_files.items():
            folder.write(name, data)
        # A copy of the folder may lack the receipts.
        if manifest and len(folder.names(RECEIPTS)) < self.job.shard_count:
            for shard, receipt in enumerate(self._check(manifest)["shards"]):
                self._receipts.write(shard, receipt)

    def share(self, part: int, parts: int) -> range:
        """The shards of one part, from 0. They are neighbours, which suits compressed files."""
        count = self.job.shard_count
        return range(count * part // parts, count * (part + 1) // parts)

    def left(self, shards: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the shards to make, and those done whose input may have changed.

        A sample misses some edits. So every byte of a finished shard is checked, and an input
        that is newer than the job must be read again.
        """
        begun = _modified(self.folder / JOB)
        is_newer = functools.cache(lambda file: _modified(self.job.paths[file]) >= begun)
        missing, doubted = [], []
        for shard, receipt in zip(shards, self._valid(shards, thorough=True)):
            if receipt is None:
                missing.append(shard)
            elif any(map(is_newer, self._layout.files(self._layout.blocks(shard)))):
                doubted.append(shard)
        return missing, doubted

    def input_bytes(self, shards: Sequence[int]) -> int:
        return sum(self._layout.input_bytes(self._layout.blocks(shard)) for shard in shards)

    def with_receipts(self) -> set[int]:
        """A quick look at how far other processes are."""
        names = (name.partition(".")[0] for name in self.folder.names(RECEIPTS))
        return {int(name) for name in names if name.isdigit()}

    def finish(self) -> Record | None:
        """Writes the manifest and returns it, if every shard is done."""
        every = range(self.job.shard_count)
        if not self.with_receipts().issuperset(every):
            return None
        shards = [receipt for receipt in self._valid(every) if receipt]
        if len(shards) < len(every):
            return None
        totals = {key: sum(shard[key] for shard in shards) for key in _RESULTS[:-1]}
        manifest = {**totals, **self._stored, "shards": shards}
        self.folder.write_record(MANIFEST, manifest)
        self.folder.sweep()
        return manifest

    def _valid(self, shards: Sequence[int], *, thorough: bool = False) -> list[Record | None]:
        return workers.readers.map(lambda n: self._receipts.valid(n, thorough=thorough), shards)

    def _check(self, stored: Record) -> Record:
        if found := differences(stored, self.job.record):
            ops = f" Its ops: {stored['ops']}" if "other ops" in found else ""
            raise ConfigError(
                f"{self.folder.label} was begun with {' and '.join(found)}. Repeat the command "
                f"that began it, or name a new folder.{ops}"
            )
        return stored


def _modified(path: str) -> float:
    """A file whose time is not known may be the newer one."""
    found = systems.status(path)
    return math.inf if found is None or found.modified_ns is None else found.modified_ns
