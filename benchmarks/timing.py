"""Times contenders in a process of their own, where every cache starts empty.

Reads a pickled Job from the file that its argument names, and writes the Timings there.
"""

from __future__ import annotations

import dataclasses
import gc
import itertools
import pathlib
import pickle
import sys
import tempfile
import time
import zlib

import numpy as np

from benchmarks import outside
from benchmarks.contender import Contender
from benchmarks.rows import Row


@dataclasses.dataclass(frozen=True)
class Job:
    row: Row
    folder: str
    contenders: list[str]
    # The first part only warms up.
    parts: list[list[str]]


def measure(
    contender: Contender, parts: list[list[str]], checks_ids: bool
) -> tuple[list[float], list[int]]:
    """Returns MB/s for each part but the first, and a checksum of the ids of the last's texts."""
    rates = []
    for part in parts:
        totals = itertools.accumulate(len(text.encode()) for text in part)
        sizes = list(itertools.takewhile(lambda total: total <= contender.most_bytes, totals))
        texts = part[: len(sizes)]
        prepared = contender.prepare(texts)
        gc.collect()
        start = time.perf_counter()
        result = contender.run(prepared)
        rates.append(sizes[-1] / (time.perf_counter() - start) / 1e6)
        del result
    ids = contender.ids(texts) if checks_ids else []
    return rates[1:], [zlib.crc32(np.asarray(row, np.int32).tobytes()) for row in ids]


def main(path: pathlib.Path) -> None:
    job: Job = pickle.loads(path.read_bytes())
    tempfile.tempdir = str(path.parent)
    results = {}
    for name in job.contenders:
        if name in outside.CONTENDERS:
            contender = outside.CONTENDERS[name](job.row, job.folder)
        else:
            from benchmarks import inside

            contender = inside.CONTENDERS[name](job.row, job.folder)
        results[name] = measure(contender, job.parts, job.row.key is not None and name != "nothing")
    path.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
