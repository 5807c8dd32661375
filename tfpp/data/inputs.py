"""Any number of input files, as a stream of batches whose errors name the file and the line."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Callable, NamedTuple

import tensorflow as tf

from tfpp.data import paths, tfrecords
from tfpp.data.columns import Field
from tfpp.data.schema import MisfitError, Schema, Type, example_spec
from tfpp.data.tables import TableOptions, column_name, read_table
from tfpp.data.text_files import InputFile, Numbered, read_jsonl, read_txt
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

# Types are learnt from the first examples, and so is the size of a batch that is quick to hand on.
_SAMPLE_EXAMPLES = 1000
_SAMPLE_BYTES = 2**24
_BATCH_EXAMPLES = 1024
_BATCH_BYTES = 2**20

Batch = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    encoding: str = "utf-8"
    # The fields to read, each with its type or None. Empty reads them all.
    fields: Mapping[str, Type] = dataclasses.field(default_factory=dict)
    table: TableOptions = dataclasses.field(default_factory=TableOptions)
    # Names that the pipeline may read, which help to find a table's header.
    expected: frozenset[str] = frozenset({"text"})


class _Example(NamedTuple):
    file: InputFile
    number: int
    fields: dict[str, Any]


def batch_spec(example: Mapping[str, Any]) -> Batch:
    """Returns the specs of a batch of such examples, with every varying axis ragged."""

    def batched(spec: Any) -> tf.TypeSpec:
        kind = tf.RaggedTensorSpec if spec.shape.rank else tf.TensorSpec
        return kind([None, *spec.shape], spec.dtype)

    return tf.nest.map_structure(batched, dict(example))


class Inputs(contextlib.ExitStack):
    """Files to be read once. Entering reads enough of them to set `spec`, that of a batch."""

    def __init__(
        self, patterns: Sequence[str], options: ReadOptions, warn: Callable[[str], None]
    ) -> None:
        super().__init__()
        try:
            "".encode(options.encoding)
        except LookupError:
            raise ConfigError(f"there is no text encoding {options.encoding!r}.") from None
        self._options, self._warn = options, warn
        self._files = [
            InputFile(path)
            for pattern in patterns
            for path in ([pattern] if pattern == paths.STANDARD_STREAM else paths.expand(pattern))
        ]
        self._formats = {file: self._format(file) for file in self._files}
        self.spec: Batch = {}
        self._batches: Iterator[Batch] = iter(())

    def __enter__(self) -> Inputs:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def __iter__(self) -> Iterator[Batch]:
        return self._batches

    @property
    def bytes_read(self) -> int:
        return sum(file.bytes_read for file in self._files)

    def total_bytes(self) -> int | None:
        """What `bytes_read` will reach, where the files tell."""
        if "tfrecord" in self._formats.values():
            return None
        if not all(os.path.isfile(file.path) for file in self._files):
            return None
        return sum(os.path.getsize(file.path) for file in self._files)

    def _format(self, file: InputFile) -> str:
        is_standard_input = file.path == paths.STANDARD_STREAM
        format_ = self._options.format or ("jsonl" if is_standard_input else None)
        format_ = format_ or paths.format_of(file.path)
        if format_ is None:
            raise ConfigError(
                f"the name {file.path} does not tell its format. Pass --format with txt, jsonl, "
                "csv, tsv or tfrecord; save a spreadsheet as CSV first."
            )
        return format_

    def _start(self) -> None:
        record_files = [file for file in self._files if self._formats[file] == "tfrecord"]
        for file in record_files:
            self._make_seekable(file)
        fields = tfrecords.shared_fields([file.path for file in record_files])
        if fields and record_files != self._files:
            raise ConfigError("TFRecords that tfpp wrote cannot be mixed with other formats.")
        if fields:
            self._start_stored(fields)
            return
        examples = itertools.chain.from_iterable(map(self._examples, self._files))
        sample = next(self._chunks(examples, _SAMPLE_EXAMPLES, _SAMPLE_BYTES), None)
        if sample is None:
            others = " or in the other files" if len(self._files) > 1 else ""
            raise ConfigError(f"there are no examples in {self._files[0].label}{others}.")
        schema = Schema(self._options.fields)
        self._locating_misfits(sample, schema.learn)
        self.spec = batch_spec(example_spec(schema.types))
        rest = self._chunks(examples, _BATCH_EXAMPLES, _BATCH_BYTES)
        self._batches = (self._batch(schema, chunk) for chunk in itertools.chain([sample], rest))

    def _make_seekable(self, file: InputFile) -> None:
        """TensorFlow's record reader, which verifies the checksums, cannot read a pipe."""
        if paths.is_remote(file.path) or os.path.isfile(file.path):
            return
        copy = self.enter_context(tempfile.NamedTemporaryFile(suffix=".tfrecord"))  # noqa: SIM115
        with file.opened() as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        file.path = copy.name

    def _start_stored(self, fields: list[Field]) -> None:
        names = {field.path[0] for field in fields}
        for name, type_ in self._options.fields.items():
            if name not in names:
                raise missing_key(name, names)
            if type_ is not None:
                raise ConfigError(f"these records store the dtype of {name!r}; use the op `cast`.")
        fields = [field for field in fields if field.path[0] in (self._options.fields or names)]
        dataset = tfrecords.read_batches([file.path for file in self._files], fields)
        self.spec, self._batches = dataset.element_spec, self._stored_batches(dataset)

    def _stored_batches(self, dataset: tf.data.Dataset) -> Iterator[Batch]:
        try:
            yield from dataset
        except tf.errors.DataLossError:
            # TensorFlow does not say which file it was, and the slower reader does.
            for file in self._files:
                for _ in tfrecords.read_lists(file.path, file.label):
                    pass
            raise

    def _examples(self, file: InputFile) -> Iterator[_Example]:
        options, format_ = self._options, self._formats[file]
        numbered: Iterable[Numbered]
        if format_ == "tfrecord":
            numbered = enumerate(self._with_scalars(file), 1)
        elif format_ in ("csv", "tsv"):
            delimiter = "," if format_ == "csv" else "\t"
            wanted = {*options.expected, *map(column_name, options.fields)}
            numbered = read_table(
                file, options.encoding, delimiter, options.table, wanted, self._warn
            )
        else:
            numbered = (read_txt if format_ == "txt" else read_jsonl)(file, options.encoding)
        return (_Example(file, number, fields) for number, fields in numbered)

    def _with_scalars(self, file: InputFile) -> Iterator[dict[str, Any]]:
        """In a record all is lists. One that has had a single value throughout is a scalar."""
        declared = self._options.fields
        lists = {name for name, type_ in declared.items() if isinstance(type_, list)}
        first = next(file for file in self._files if self._formats[file] == "tfrecord")
        for record in itertools.islice(tfrecords.read_lists(first.path, first.label), 100):
            lists.update(k for k, v in record.items() if len(v) != 1 and not declared.get(k))
        for record in tfrecords.read_lists(file.path, file.label):
            yield {k: v[0] if len(v) == 1 and k not in lists else v for k, v in record.items()}

    def _chunks(
        self, examples: Iterator[_Example], most_examples: int, most_bytes: int
    ) -> Iterator[list[_Example]]:
        chunk: list[_Example] = []
        size = 0
        for example in examples:
            chunk.append(example)
            for value in example.fields.values():
                size += len(value) if isinstance(value, (str, bytes, list)) else 1
            if len(chunk) == most_examples or size >= most_bytes:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def _batch(self, schema: Schema, chunk: list[_Example]) -> Batch:
        try:
            return schema.batch([example.fields for example in chunk])
        except MisfitError:
            self._locating_misfits(chunk, lambda fields: schema.batch([fields]))
            raise

    def _locating_misfits(
        self, examples: list[_Example], visit: Callable[[dict[str, Any]], object]
    ) -> None:
        for file, number, fields in examples:
            try:
                visit(fields)
            except MisfitError as error:
                unit = "record" if self._formats[file] == "tfrecord" else "line"
                raise file.error(number, error, unit) from None
