"""An output that appears under its name only once it is complete."""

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
from tfpp.data.formats.jsonl import JsonLinesReader
from tfpp.data.formats.tfrecord import TFRecordReader
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Field, Path
from tfpp.data.writing.writers import JsonLinesFile, TFRecordFile
from tfpp.signals import STOP_SIGNALS
from tfpp_registry import ConfigError

# Every shard is open at once, for writing and for reading back in order.
MAX_SHARDS = 1000

_Writer = Union[TFRecordFile, JsonLinesFile]
_WRITERS: dict[str, type[_Writer]] = {
    **dict.fromkeys(TFRecordReader.extensions, TFRecordFile),
    **dict.fromkeys(JsonLinesReader.extensions, JsonLinesFile),
}


class OutputFiles:
    """Where examples will go. Making one only checks that they can, before any work is done."""

    def __init__(self, path: str, *, shards: int = 1, overwrite: bool = False) -> None:
        self.path = os.path.expanduser(path)
        self.names = names.shard_names(self.path, shards)
        self._overwrite = overwrite
        self._writer = _WRITERS.get("jsonl" if self.is_standard_output else names.extension(path))
        if self._writer is None or path.lower().endswith(
            (".zst", ".zstd", ".gzip", ".zz", ".zlib", ".xz", ".bz2")
        ):
            raise ConfigError(
                f"the output {path} must end in .tfrecord or .jsonl, or in one of them and .gz."
            )
        if systems.is_remote(path):
            raise ConfigError(f"the output {path} must be a local path; copy the files afterwards.")
        if self.is_standard_output and shards > 1:
            raise ConfigError("standard output cannot be sharded; name a file with --output.")
        if shards > MAX_SHARDS:
            raise ConfigError(f"an output has at most {MAX_SHARDS} shards, not {shards}.")
        self._replaceable()

    @property
    def is_standard_output(self) -> bool:
        return self.path == names.STANDARD_STREAM

    def check_is_not_among(self, inputs: Sequence[str]) -> None:
        """An output that a glob takes for an input would grow with each run."""
        replaced = {os.path.realpath(path) for path in self._replaceable()}
        for path in inputs:
            if os.path.realpath(path) in replaced:
                raise ConfigError(
                    f"{path} is both an input and the output. Write to another folder, or narrow "
                    "the input."
                )

    @contextlib.contextmanager
    def writing(self, fields: Sequence[Field]) -> Iterator[Callable[[Mapping[Path, Column]], None]]:
        """Yields a function that writes a batch. Only leaving without an error keeps the files."""
        kind = self._writer
        assert kind is not None
        compress = self.path.lower().endswith(".gz")
        writers: list[_Writer] = []
        written = 0

        def write(columns: Mapping[Path, Column]) -> None:
            nonlocal written
            records = kind.records(fields, columns)
            with reporting_failure(self.path):
                for offset in range(min(len(writers), len(records))):
                    writers[(written + offset) % len(writers)].write(
                        records[offset :: len(writers)]
                    )
            written += len(records)

        with self._staging() as partial_files:
            try:
                with reporting_failure(self.path):
                    writers.extend(kind(path, fields, compress=compress) for path in partial_files)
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
        """Yields the paths to write to."""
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
        with _uninterrupted():
            for old in self._replaceable():
                if [old] != self.names:
                    os.remove(old)
            for path, name in zip(partial_files, self.names):
                os.replace(path, name)

    def _replaceable(self) -> list[str]:
        """Returns the files of an earlier output of this name, if they may be replaced."""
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
    """Writes a small file, which also appears only once it is complete."""
    with publishing(path) as partial_file, open(partial_file, "wb") as file:
        file.write(content)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back the signals that ask the process to stop. A mask would cover only this thread."""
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
    """A hidden folder beside `path`, whose files no glob for finished ones would match."""
    parent = os.path.dirname(path) or "."
    with reporting_failure(path):
        os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=".tfpp-", suffix=".partial", dir=parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
