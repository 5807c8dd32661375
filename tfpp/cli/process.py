"""Manages the process around a command: its signals, the import of TensorFlow, and its exit."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Generator, Iterable
from types import ModuleType
from typing import Any, TypeVar

from tfpp.signals import STOP_SIGNALS

_Item = TypeVar("_Item")


class Stopped(KeyboardInterrupt):
    """Raised on a signal such as SIGTERM, so that `with` blocks can remove their partial files."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def set_up() -> None:
    """Sets up a process that exists only to run the command."""

    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    for number in STOP_SIGNALS:
        # nohup, and a shell's background jobs, ignore some on purpose.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # The hub client draws a bar even for files that it already has.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def finish(status: int) -> int:
    """Returns the exit status, or ends the process at once if Python's own exit would go wrong."""
    if status - 128 in STOP_SIGNALS:
        # A shell script stops too only if the command dies of the signal itself.
        signal.signal(status - 128, signal.SIG_DFL)
        signal.raise_signal(status - 128)
    try:
        sys.stdout.flush()
    except OSError:
        os._exit(status)  # Python would try again, and print a traceback.
    if any(thread.name.startswith("tfpp-") for thread in threading.enumerate()):
        os._exit(status)  # That thread waits in TensorFlow, and Python would abort or hang.
    return status


def import_tensorflow_quietly() -> ModuleType:
    """Imports TensorFlow and tfpp's ops without their logs, unless TF_CPP_MIN_LOG_LEVEL is 0."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        _import_ops()
        return sys.modules["tensorflow"]
    # Some lines are written from C++ before it reads that variable.
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        _import_ops()
        sys.modules["tensorflow"].config.list_logical_devices()
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
    sys.modules["tensorflow"].get_logger().setLevel("ERROR")
    return sys.modules["tensorflow"]


def _import_ops() -> None:
    """Imports TensorFlow as fast as it can be done, since that is most of a short command."""
    if "tensorflow" not in sys.modules:
        # TensorFlow imports these if they are installed, though no command uses them. None in
        # sys.modules makes them look absent. A config may still import them afterwards.
        unused = [name for name in ("keras.src.optimizers", "jax") if name not in sys.modules]
        sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
        gc.disable()  # The import makes very many objects, and almost no garbage.
        try:
            importlib.import_module("tensorflow")
        finally:
            gc.freeze()
            gc.enable()
            for name in unused:
                del sys.modules[name]
    importlib.import_module("tfpp._interface")


def iterate_interruptibly(items: Iterable[_Item]) -> Generator[_Item, None, None]:
    """Iterates in another thread, since Python handles no signal while it waits in TensorFlow.

    Pass a dataset, not its iterator. Freeing a tf.data iterator waits for its input, which may
    never come from an open pipe, so only that other thread may hold the iterator.
    """
    messages: queue.Queue[tuple[str, Any]] = queue.Queue(maxsize=2)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                messages.put(("item", item))
                if abandoned.is_set():
                    return
            messages.put(("end", None))
        except Exception as error:
            messages.put(("error", error))
            traceback.clear_frames(error.__traceback__)  # They hold the iterator.

    thread = threading.Thread(target=produce, name="tfpp-pipeline", daemon=True)
    thread.start()
    try:
        while (message := messages.get())[0] == "item":
            yield message[1]
        if message[0] == "error":
            raise message[1]
    finally:
        abandoned.set()
        with contextlib.suppress(queue.Empty):
            messages.get_nowait()  # The thread may be waiting for room in the queue.
        thread.join(timeout=1)
