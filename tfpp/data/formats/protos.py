"""Records that are serialized tf.train.Example, as TFRecord and ArrayRecord files hold them."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpp.data.files.file import File
from tfpp.data.formats import record_layout
from tfpp.data.formats.base import RecordReader
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.columns import columns_of
from tfpp.data.schema.fields import Field, nested
from tfpp.data.schema.types import Object, Values, fields_in, types_of
from tfpp.graph import kernel
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError

_STORED_DTYPES = ("string", "int64", "float32")


class ExampleReader(RecordReader):
    """Knows the layout that all of a source's files share."""

    unit = "record"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        # What tfpp stored in the files that it wrote; None for another program's.
        self.layout: list[Field] | None = None
        self.has_feature_lists = False
        self._first_file: File | None = None
        self._lock = threading.Lock()

    def check_first_record(self, file: File, records: pa.LargeBinaryArray) -> None:
        try:
            example = tf.train.SequenceExample.FromString(self.unframed(records[:1])[0])
        except (DecodeError, TypeError):
            return  # Reading its block reports it.
        fields = record_layout.stored_fields(example.context, file.label)
        with self._lock:
            self.has_feature_lists |= bool(example.feature_lists.feature_list)
            if self._first_file is None:
                self._first_file, self.layout = file, fields
        if fields != self.layout:
            raise ConfigError(
                f"{self._first_file.label} and {file.label} hold different features; read them "
                "separately."
            )

    def unframed(self, records: pa.LargeBinaryArray) -> list[Any]:
        """Returns each record's serialized example, or why it has none."""
        return records.to_pylist()

    def stored_types(self) -> Object | None:
        return None if self.layout is None else types_of(self.layout)

    def example(self, record: bytes) -> dict[str, Any] | Exception:
        (proto,) = self.unframed(pa.array([record], pa.large_binary()))
        if isinstance(proto, Exception):
            return proto
        if self.layout is None:
            return self._foreign(proto)
        parsed = _parse([proto], self.layout, fused=False)
        if parsed is None:
            return ValueError("it lacks the features of the file's first record.")
        columns = columns_of(arrays.to_features(self.layout, parsed)).items()
        return nested((path, column.lists(column.values.tolist())[0]) for path, column in columns)

    def arrays(self, records: pa.LargeBinaryArray, types: Object) -> Arrays | None:
        fields = fields_in(types)
        if "json" in types.values() or not self._parses_in_graph(fields):
            return None
        protos = self.unframed(records)
        if set(map(type, protos)) != {bytes}:
            return None
        if self.layout is None and types.is_any_new(_names_in(protos)):
            return None
        # The kernel reads only ids that are encoded as tfpp encodes them.
        return _parse(protos, fields, fused=True) or _parse(protos, fields, fused=False)

    def _parses_in_graph(self, fields: Sequence[Field]) -> bool:
        """Whether `layout.parse` gives these fields, with no conversion that needs a check."""
        if self.layout is not None:
            return set(fields) <= set(self.layout)
        return not self.has_feature_lists and all(
            field.dtype in _STORED_DTYPES and field.shape in ((), (None,)) for field in fields
        )

    def _foreign(self, record: bytes) -> dict[str, Any] | Exception:
        try:
            # An Example has the same bytes as a SequenceExample with only a context.
            example = tf.train.SequenceExample.FromString(record)
        except DecodeError:
            return ValueError("this is not a tf.train.Example.")
        context, lists = example.context.feature, example.feature_lists.feature_list
        features = _Features((name, _values(context[name])) for name in sorted(context))
        features.update((name, list(map(_values, lists[name].feature))) for name in sorted(lists))
        self.has_feature_lists |= bool(lists)
        return features


class _Features(dict):
    """As for tf.io.parse_example, a feature that a record lacks has no values."""

    def __missing__(self, name: str) -> Values:
        return Values()


def _names_in(protos: list[bytes]) -> Iterator[str]:
    example = tf.train.Example()
    names: set[str] = set()
    with contextlib.suppress(DecodeError):  # Parsing them reports it.
        for proto in protos:
            example.ParseFromString(proto)
            names.update(example.features.feature)
    yield from names


def _values(feature: tf.train.Feature) -> Values:
    return Values(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)


def _parse(protos: list[bytes], fields: Sequence[Field], *, fused: bool) -> Arrays | None:
    try:
        with tf.init_scope(), tf.device("CPU"):
            return _parser(tuple(fields), fused)(tf.constant(protos))
    except tf.errors.InvalidArgumentError:
        return None


@functools.lru_cache(maxsize=256)
def _parser(fields: Sequence[Field], fused: bool) -> Any:
    def parse(protos: tf.Tensor) -> Arrays:
        with kernel.using(native.ops() if fused else None):
            return arrays.from_features(fields, record_layout.parse(protos, fields))

    return tf.function(parse, autograph=False).get_concrete_function(
        tf.TensorSpec([None], "string")
    )
