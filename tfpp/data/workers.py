"""Thread pools that work ahead, and that never keep a process from exiting.

The standard executor finishes all its queued work at exit, which may take minutes. Plain daemon
threads do not, but one that is still inside TensorFlow when Python shuts down can abort the
process. So at exit these pools drop their queues, and wait only for the tasks that are running.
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
# The pools to stop at exit. A pool stays here for as long as one of its threads runs.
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
        """Queues a call. Raises CancelledError if the pool is closed or the process is exiting."""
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
        """Returns the result for each item, in order. The first error cancels the later items."""
        futures = [self.submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Cancels the tasks that have not begun, without waiting for those that are running."""
        with self._lock:
            self._is_closed = True
            for _ in self._threads:
                self._jobs.put(None)

    def join(self) -> None:
        """Waits for the threads of a closed pool to end, but not for ever."""
        for thread in self._threads:
            thread.join(timeout=10)

    def _work(self) -> None:
        # Each job runs in a call of its own, so that an idle thread holds on to no result.
        while self._run(self._jobs.get()):
            pass

    def _run(self, job: Any) -> bool:
        """Returns False for None, which `close` queues to end a thread."""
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
    """Returns how many threads to use for computing. More would only wait for Python's lock."""
    return min(usable_cores(), 16)


# The pool for tasks that mostly wait for a file. A task that waited for this pool could deadlock.
readers = Workers(32)


def check_not_exiting() -> None:
    """Raises CancelledError at exit, which ends a long task such as skipping through a file."""
    if _exiting.is_set():
        raise CancelledError


@atexit.register
def _stop_all() -> None:
    _exiting.set()
    pools = list(_pools)
    for pool in pools:
        pool.close()
    for pool in pools:
        pool.join()
