"""A shard's receipt says that it is done, by which job, and with what size and checksums."""

from __future__ import annotations

from tfpp.data.sources.prepared import find_shard_fault
from tfpp.data.sources.prepared_folder import RECEIPTS, DamagedRecordError, PreparedFolder, Record
from tfpp.data.writing.job import Job, digest_job


class Receipts:
    """The receipts of one job's shards in a folder."""

    def __init__(self, folder: PreparedFolder, job: Job) -> None:
        self._folder, self._job_digest = folder, digest_job(job.record)
        self._skips_errors = job.skips_errors

    def write(self, shard: int, receipt: Record) -> None:
        self._folder.write_record(_file_name(shard), {"job": self._job_digest, "shard": receipt})

    def read_if_valid(self, shard: int, *, thorough: bool = False) -> Record | None:
        """Returns a shard's receipt, or None if the shard must be made.

        The shard is compared with its receipt by its size and a sample, or with `thorough` by
        every byte.
        """
        try:
            record = self._folder.read_record(_file_name(shard))
        except DamagedRecordError:
            return None
        if record is None or record["job"] != self._job_digest:
            return None
        if record["shard"]["skipped"] and not self._skips_errors:
            return None
        fault = find_shard_fault(self._folder, record["shard"], thorough=thorough)
        return None if fault else record["shard"]


def _file_name(shard: int) -> str:
    return f"{RECEIPTS}/{shard:05}.json"
