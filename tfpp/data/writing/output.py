"""The output files of `tfpp run`, which appear under their names only once all are complete."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Callable, Union

from tfpp.data.files import names, systems
from tfpp.data.files.publish import publishing, reporting_failure
from tfpp.data.formats.readers.jsonl import JsonLinesReader
from tfpp.data.formats.readers.tfrecord import TFRecordReader
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Field, Path
from tfpp.data.writing.writers import JsonLinesWriter, TFRecordWriter
from tfpp.signals import STOP_SIGNALS
from tfpp_registry import ConfigError

# Every shard is open at once, for writing and for reading back in order.
_MOST_SHARDS = 1000
_OTHER_COMPRESSIONS = (".zst", ".zstd", ".gzip", ".zz", ".zlib", ".xz", ".bz2")

_Writer = Union[TFRecordWriter, JsonLinesWriter]
_WRITERS: dict[str, type[_Writer]] = {
    **dict.fromkeys(TFRecordReader.extensions, TFRecordWriter),
    **dict.fromkeys(JsonLinesReader.extensions, JsonLinesWriter),
}


class OutputFiles:
    """Where examples will go. Making one only checks that they can, before any work is done.

    Args:
        path: The output's name, whose extension gives its format, or "-" for standard output.
        shards: The number of files. They take the examples in turn.
        overwrite: Whether an earlier output of this name may be replaced.

    Attributes:
        names: The paths of the files.
    """

    def __init__(self, path: str, *, shards: int = 1, overwrite: bool = False) -> None:
        self.path = os.path.expanduser(path)
        self.names = names.shard_names(self.path, shards)
        self._overwrite = overwrite
        extension = "jsonl" if self.is_standard_output else names.extension(path)
        if extension not in _WRITERS or path.lower().endswith(_OTHER_COMPRESSIONS):
            raise ConfigError(
                f"the output {path} must end in .tfrecord or .jsonl, or in one of them and .gz."
            )
        if systems.is_remote(path):
            raise ConfigError(f"the output {path} must be a local path; copy the files afterwards.")
        if self.is_standard_output and shards > 1:
            raise ConfigError("standard output cannot be sharded; name a file with --output.")
        if shards > _MOST_SHARDS:
            raise ConfigError(f"an output has at most {_MOST_SHARDS} shards, not {shards}.")
        self._writer_class = _WRITERS[extension]
        self._find_replaced_files()

    @property
    def is_standard_output(self) -> bool:
        return self.path == names.STANDARD_STREAM

    def check_is_not_among(self, inputs: Sequence[str]) -> None:
        """Fails if the output is an input too, as through a glob. It would grow with each run."""
        replaced = {os.path.realpath(path) for path in self._find_replaced_files()}
        for path in inputs:
            if os.path.realpath(path) in replaced:
                raise ConfigError(
                    f"{path} is both an input and the output. Write to another folder, or narrow "
                    "the input."
                )

    @contextlib.contextmanager
    def writing(self, fields: Sequence[Field]) -> Iterator[Callable[[Mapping[Path, Column]], None]]:
        """Yields a function that writes a batch. Only leaving without an error keeps the files."""
        compress = self.path.lower().endswith(".gz")
        writers: list[_Writer] = []
        written = 0

        def write(columns: Mapping[Path, Column]) -> None:
            nonlocal written
            records = self._writer_class.serialize(fields, columns)
            with reporting_failure(self.path):
                for offset in range(min(len(writers), len(records))):
                    writer = writers[(written + offset) % len(writers)]
                    writer.write(records[offset :: len(writers)])
            written += len(records)

        with self._staging() as partial_files:
            try:
                with reporting_failure(self.path):
                    for path in partial_files:
                        writers.append(self._writer_class(path, fields, compress=compress))
                yield write
                with reporting_failure(self.path):
                    while writers:
                        writers.pop().close()
            finally:
                for writer in writers:
                    with contextlib.suppress(OSError):
                        writer.close()

    @contextlib.contextmanager
    def _staging(self) -> Iterator[list[str]]:
        """Gives temporary paths to write to, and moves those files to their names at the end."""
        if self.is_standard_output:
            yield self.names
            return
        with _staging_folder(self.path) as folder:
            partial_files = [os.path.join(folder, f"{i}.partial") for i in range(len(self.names))]
            yield partial_files
            with reporting_failure(self.path):
                self._publish(partial_files)

    def _publish(self, partial_files: list[str]) -> None:
        for path in partial_files:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
        # Old shards go first, so that a crash leaves a set with gaps and never a mixed one.
        with _deferring_stop_signals():
            for old in self._find_replaced_files():
                if [old] != self.names:
                    os.remove(old)
            for path, name in zip(partial_files, self.names):
                os.replace(path, name)

    def _find_replaced_files(self) -> list[str]:
        """Returns the files of an earlier output of this name, or fails if they must stay."""
        if self.is_standard_output:
            return []
        earlier = [self.path] if os.path.lexists(self.path) else []
        earlier += names.existing_shards(self.path)
        for path in earlier:
            if os.path.exists(path) and not os.path.isfile(path):
                raise ConfigError(f"{path} exists and is not an ordinary file.")
            if not self._overwrite:
                raise ConfigError(f"{path} exists; pass --overwrite to replace it.")
        return earlier


def write_whole(path: str, content: bytes) -> None:
    """Writes a small file, which appears under its name only once it is complete."""
    with publishing(path) as partial_file, open(partial_file, "wb") as file:
        file.write(content)


@contextlib.contextmanager
def _deferring_stop_signals() -> Iterator[None]:
    """Replaces the signals' handlers for a while, since a signal mask covers only one thread."""
    is_main = threading.current_thread() is threading.main_thread()
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: held.append(number))
        for number in (STOP_SIGNALS if is_main else ())
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in held:
            signal.raise_signal(received)


@contextlib.contextmanager
def _staging_folder(path: str) -> Iterator[str]:
    """Makes a hidden folder next to `path`, so that no glob finds the unfinished files."""
    parent = os.path.dirname(path) or "."
    with reporting_failure(path):
        os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=".tfpp-", suffix=".partial", dir=parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
