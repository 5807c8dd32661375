"""Threads that work ahead, and that never keep a process from exiting.

The standard executor finishes all its queued work at exit, and a daemon thread that is still inside
TensorFlow then can abort the process. These threads drop their queue, and are joined before that.
"""

from __future__ import annotations

import atexit
import queue
import threading
import weakref
from collections.abc import Iterable
from concurrent.futures import CancelledError, Future
from typing import Any, Callable, TypeVar

from tfpp.cores import usable_cores

_Result = TypeVar("_Result")
_exiting = threading.Event()
# A running thread keeps its pool in here.
_pools: weakref.WeakSet[Workers] = weakref.WeakSet()


class Workers:
    """Runs functions on up to `count` threads, in the order in which they were submitted."""

    def __init__(self, count: int) -> None:
        self._count, self._is_closed = count, False
        self._threads: list[threading.Thread] = []
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.RLock()
        _pools.add(self)

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        with self._lock:
            if self._is_closed or _exiting.is_set():
                raise CancelledError
            self._jobs.put((future, function, arguments))
            if len(self._threads) < self._count:
                self._threads.append(threading.Thread(target=self._work, name="tfpp", daemon=True))
                self._threads[-1].start()
        return future

    def map(self, function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        futures = [self.submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Cancels what has not begun. It does not wait for the rest."""
        with self._lock:
            self._is_closed = True
            for _ in self._threads:
                self._jobs.put(None)

    def _work(self) -> None:
        while self._run(self._jobs.get()):
            pass

    def _run(self, job: Any) -> bool:
        if job is None:
            return False
        future, function, arguments = job
        if self._is_closed:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)
        return True


def thread_count() -> int:
    """For work that keeps a core busy. More would only wait for Python's lock."""
    return min(usable_cores(), 16)


# For work that mostly waits for a file. It must not itself wait for this pool.
readers = Workers(32)


def check_not_exiting() -> None:
    """Lets a long task, such as skipping through a compressed file, end with the process."""
    if _exiting.is_set():
        raise CancelledError


@atexit.register
def _stop_all() -> None:
    _exiting.set()
    pools = list(_pools)
    for pool in pools:
        pool.close()
    for thread in (thread for pool in pools for thread in pool._threads):
        thread.join(timeout=10)
