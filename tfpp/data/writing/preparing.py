"""Claims a folder for a job, finds which shards are left to make, and writes the manifest."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence

from tfpp.data import workers
from tfpp.data.files import systems
from tfpp.data.sources.prepared_folder import JOB, MANIFEST, OWN, RECEIPTS, PreparedFolder, Record
from tfpp.data.writing.job import PlannedJob, list_differences
from tfpp.data.writing.receipts import Receipts
from tfpp.data.writing.shard_layout import ShardLayout
from tfpp_registry import ConfigError

# The manifest is the job's record, with these totals and with "shards", the list of receipts.
_TOTALS = ("examples", "tokens", "skipped")


class Preparation:
    """A job in its folder. Making one claims an empty folder, or checks that it is this job's."""

    def __init__(self, planned: PlannedJob, folder: PreparedFolder) -> None:
        self.job, self.folder = planned.job, folder
        self._layout, self._receipts = ShardLayout(self.job.record), Receipts(folder, self.job)
        for path in self.job.paths:
            if path.startswith(os.path.join(folder.path, "")):
                raise ConfigError(
                    f"the input {path} lies in the output folder. Write to another folder, or "
                    "narrow the input."
                )
        # The files are listed first, since another process may claim the folder at any moment.
        others = [n for n in folder.names() if n not in (OWN, "lost+found") and n[0] != "."]
        manifest = folder.read_record(MANIFEST)
        if not folder.has(JOB):
            if manifest:
                self._check_same_job(manifest)
            elif others and not folder.has(RECEIPTS):
                raise ConfigError(
                    f"{folder.label} already holds other files, such as {others[0]}. Name a new "
                    "or empty folder."
                )
            entries = (manifest or self.job.record).items()
            folder.write_record(JOB, {k: v for k, v in entries if k not in (*_TOTALS, "shards")})
        self._stored_record = self._check_same_job(folder.read_record(JOB) or {})
        for name, data in planned.tokenizer_files.items():
            folder.write(name, data)
        # A copy of the folder may lack the receipts.
        if manifest and len(folder.names(RECEIPTS)) < self.job.shard_count:
            for shard, receipt in enumerate(self._check_same_job(manifest)["shards"]):
                self._receipts.write(shard, receipt)

    def shards_of_part(self, part: int, parts: int) -> range:
        """Returns the shards of one part, from 0. They are consecutive, for compressed inputs."""
        count = self.job.shard_count
        return range(count * part // parts, count * (part + 1) // parts)

    def find_remaining(self, shards: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the shards to make, and the finished ones whose input must be checked again.

        A checksum of a sample misses some edits. So every byte of a finished shard is checked, and
        so must be every byte of an input file that is newer than the job.
        """
        begun = _modification_time(self.folder / JOB)
        is_newer = functools.cache(lambda file: _modification_time(self.job.paths[file]) >= begun)
        missing, to_check = [], []
        for shard, receipt in zip(shards, self._read_receipts(shards, thorough=True)):
            if receipt is None:
                missing.append(shard)
            elif any(map(is_newer, self._layout.files(shard))):
                to_check.append(shard)
        return missing, to_check

    def input_bytes(self, shards: Sequence[int]) -> int:
        """Estimates how many stored bytes of the input some shards cover."""
        return sum(self._layout.input_bytes(self._layout.blocks(shard)) for shard in shards)

    def list_finished(self) -> set[int]:
        """Returns the shards that have a receipt, from any process, without checking them."""
        names = (name.partition(".")[0] for name in self.folder.names(RECEIPTS))
        return {int(name) for name in names if name.isdigit()}

    def finish(self) -> Record | None:
        """Writes the manifest and returns it if every shard is done, and otherwise None."""
        every = range(self.job.shard_count)
        if not self.list_finished().issuperset(every):
            return None
        shards = [receipt for receipt in self._read_receipts(every) if receipt]
        if len(shards) < len(every):
            return None
        totals = {key: sum(shard[key] for shard in shards) for key in _TOTALS}
        manifest = {**totals, **self._stored_record, "shards": shards}
        self.folder.write_record(MANIFEST, manifest)
        self.folder.sweep()
        return manifest

    def _read_receipts(
        self, shards: Sequence[int], *, thorough: bool = False
    ) -> list[Record | None]:
        read = functools.partial(self._receipts.read_if_valid, thorough=thorough)
        return workers.readers.map(read, shards)

    def _check_same_job(self, stored: Record) -> Record:
        if found := list_differences(stored, self.job.record):
            ops = f" Its ops: {stored['ops']}" if "other ops" in found else ""
            raise ConfigError(
                f"{self.folder.label} was begun with {' and '.join(found)}. Repeat the command "
                f"that began it, or name a new folder.{ops}"
            )
        return stored


def _modification_time(path: str) -> float:
    """A file whose time is not known counts as the newest."""
    found = systems.status(path)
    return math.inf if found is None or found.modified_ns is None else found.modified_ns
