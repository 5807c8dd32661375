"""Times one contender in a process of its own, where every cache starts empty."""

from __future__ import annotations

import concurrent.futures
import gc
import itertools
import multiprocessing
import sys
import tempfile
import time
import zlib

import numpy as np

from benchmarks import contenders_in_python
from benchmarks.contender import Contender
from benchmarks.rows import Row

_COMPARED_BYTES = 10e6

# The contender of this process.
_contender: Contender


class Timer:
    """Starts a contender. `packages` is a folder of those that it needs apart from tfpp's."""

    def __init__(
        self, name: str, row: Row, folder: str, scratch: str, packages: str | None
    ) -> None:
        # A fork server imports TensorFlow only once, but other packages need a new interpreter.
        multiprocessing.set_forkserver_preload(
            ["benchmarks.contenders_in_tensorflow", "tensorflow_text"]
        )
        context = multiprocessing.get_context("spawn" if packages else "forkserver")
        self._process = concurrent.futures.ProcessPoolExecutor(1, context)
        self._started = self._process.submit(_start, name, row, folder, scratch, packages)

    def wait_until_ready(self) -> None:
        self._started.result()

    def rates(self, texts: list[str]) -> tuple[float, float]:
        """Returns MB/s by the processor time of all threads, and by the clock."""
        return self._process.submit(_rates, texts).result()

    def checksums(self, texts: list[str]) -> list[int]:
        """Returns a checksum of the ids of each of the first texts."""
        return self._process.submit(_checksums, _first_bytes(texts, _COMPARED_BYTES)[0]).result()

    def close(self) -> None:
        self._process.shutdown()


def _start(name: str, row: Row, folder: str, scratch: str, packages: str | None) -> None:
    global _contender
    tempfile.tempdir = scratch
    if packages:
        sys.path.insert(0, packages)
    if name in contenders_in_python.CONTENDERS:
        _contender = contenders_in_python.CONTENDERS[name](row, folder)
    else:
        from benchmarks import contenders_in_tensorflow

        _contender = contenders_in_tensorflow.CONTENDERS[name](row, folder)


def _first_bytes(texts: list[str], most_bytes: float) -> tuple[list[str], int]:
    """Returns the first texts that fit, and their size."""
    totals = itertools.accumulate(len(text.encode()) for text in texts)
    sizes = list(itertools.takewhile(lambda total: total <= most_bytes, totals))
    return texts[: len(sizes)], sizes[-1]


def _rates(texts: list[str]) -> tuple[float, float]:
    texts, size = _first_bytes(texts, _contender.most_bytes)
    prepared = _contender.prepare(texts)
    gc.collect()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = _contender.run(prepared)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    del result  # Freeing it is not timed.
    return size / cpu_seconds / 1e6, size / seconds / 1e6


def _checksums(texts: list[str]) -> list[int]:
    rows = _contender.ids(_first_bytes(texts, _contender.most_bytes)[0])
    return [zlib.crc32(np.asarray(row, np.int32).tobytes()) for row in rows]
