"""Shuffles a whole corpus in two passes.

The first pass is an ordinary job. It runs the ops, and leaves a prepared folder of indexed records
inside the output. In the second, each shard takes its part of one permutation of all those records,
and reads them by their index, a little at a time. So a shard depends on nothing but its number, and
memory does not grow with the corpus.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from tfpp.data.formats.options import ReadOptions
from tfpp.data.loading.permutations import permutation
from tfpp.data.schema import arrays
from tfpp.data.schema.columns import to_columns
from tfpp.data.schema.types import WantedFields
from tfpp.data.sources.index import Index, read_indexes
from tfpp.data.sources.prepared import PreparedSource, read_manifest
from tfpp.data.sources.prepared_folder import MANIFEST, UNSHUFFLED, PreparedFolder, Record
from tfpp.data.writing.block_ops import RowsToStore
from tfpp.data.writing.job import TOKEN_COUNT, Job, PlannedJob
from tfpp_registry import ConfigError

# The shards' bytes depend on it, since each part is a row group of a Parquet file.
PART_BYTES = 2**23


def plan_first_pass(planned: PlannedJob) -> PlannedJob:
    """Returns the job that makes the first pass of a shuffled one."""
    job = planned.job
    features = [field._asdict() for field in sorted([*job.fields, TOKEN_COUNT])]
    record = {**job.record, "shuffle": False, "format": "tfrecord", "features": features}
    return dataclasses.replace(planned, job=dataclasses.replace(job, record=record))


class SecondPass:
    """Gives the examples of any shard of a shuffled job, once its first pass is complete."""

    def __init__(self, job: Job, folder: PreparedFolder) -> None:
        self._job, self._unshuffled = job, folder.inside(UNSHUFFLED)
        manifest = read_manifest(self._unshuffled)
        # Those of the first pass, which hold the input's checksums and the skipped examples.
        self.receipts: list[Record] = manifest["shards"]
        self._count = manifest["examples"]
        self._order = permutation(self._count, job.record["seed"])
        # A shard that is being repaired must fit in with those that were made before.
        finished = folder.read_record(MANIFEST) or manifest
        for earlier, now in zip(finished["shards"], self.receipts):
            if earlier["input_checksum"] != now["input_checksum"]:
                raise ConfigError(
                    f"{folder.label} was prepared from other inputs, which have changed since. "
                    "Prepare into a new folder."
                )

    def divide(self, shard: int) -> list[range]:
        """Divides a shard's indices in the permutation into parts that fit in memory."""
        start, stop = (self._count * n // self._job.shard_count for n in (shard, shard + 1))
        total_bytes = sum(receipt["bytes"] for receipt in self.receipts)
        step = max(1, PART_BYTES * self._count // max(total_bytes, 1))
        return [range(first, min(first + step, stop)) for first in range(start, stop, step)]

    def read(self, part: range) -> RowsToStore:
        """Reads the examples at some indices of the permutation."""
        source, index = self._opened
        table = index.take(self._order(np.arange(part.start, part.stop)))
        columns = to_columns(arrays.to_features(source.fields, source.checked_arrays(table)))
        tokens = columns.pop(TOKEN_COUNT.path).values
        return RowsToStore(columns, len(part), tokens)

    @functools.cached_property
    def _opened(self) -> tuple[PreparedSource, Index]:
        source = PreparedSource([self._unshuffled], ReadOptions(), WantedFields())
        return source, Index(source, read_indexes(source, source.index_paths))
