"""Parses records that are tf.train.Example, as TFRecord and ArrayRecord files hold them.

A file that tfpp wrote states its features in its first record (see `record_layout`). Any other is
called foreign here, and its types are inferred from its values.
"""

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
from tfpp.data.formats.base import RecordReader
from tfpp.data.formats.helpers import record_layout
from tfpp.data.formats.options import ReadOptions
from tfpp.data.schema import arrays
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.columns import to_columns
from tfpp.data.schema.fields import Field, nest_features
from tfpp.data.schema.types import FeatureValues, ObjectType, list_fields, types_from_fields
from tfpp.graph import kernel
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError

_STORED_DTYPES = ("string", "int64", "float32")


class ExampleReader(RecordReader):
    """The base of the readers whose records are tf.train.Example.

    Attributes:
        layout: The features that tfpp stated in the files, or None if they are foreign. All the
            files of a source must agree in this.
    """

    unit = "record"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.layout: list[Field] | None = None
        self._has_feature_lists = False
        self._first_file: File | None = None
        self._lock = threading.Lock()

    def assume_layout(self, fields: list[Field]) -> None:
        """Sets the layout before any file has been read, for a source that knows it."""
        self.layout = fields

    def check_first_record(self, file: File, records: pa.LargeBinaryArray) -> None:
        """Reads the layout from a file's first record, and checks it against the other files'."""
        try:
            example = tf.train.SequenceExample.FromString(self.unframe(records[:1])[0])
        except (DecodeError, TypeError):
            return  # Reading its block reports it.
        fields = record_layout.stored_fields(example.context, file.label)
        with self._lock:
            self._has_feature_lists |= bool(example.feature_lists.feature_list)
            if self._first_file is None:
                self._first_file, self.layout = file, fields
        if fields != self.layout:
            raise ConfigError(
                f"{self._first_file.label} and {file.label} hold different features; read them "
                "separately."
            )

    def unframe(self, records: pa.LargeBinaryArray) -> list[Any]:
        """Returns each record's serialized example, or an exception if it is damaged."""
        return records.to_pylist()

    def stored_types(self) -> ObjectType | None:
        return None if self.layout is None else types_from_fields(self.layout)

    def parse_record(self, record: bytes) -> dict[str, Any] | Exception:
        (proto,) = self.unframe(pa.array([record], pa.large_binary()))
        return proto if isinstance(proto, Exception) else self._parse_proto(proto)

    def _parse_proto(self, proto: bytes) -> dict[str, Any] | Exception:
        if self.layout is None:
            return self._parse_foreign(proto)
        parsed = _parse_in_graph([proto], self.layout, use_kernel=False)
        if parsed is None:
            return ValueError("it lacks the features of the file's first record.")
        columns = to_columns(arrays.to_features(self.layout, parsed)).items()
        return nest_features(
            (path, column.lists(column.values.tolist())[0]) for path, column in columns
        )

    def parse_records(self, records: pa.LargeBinaryArray, types: ObjectType) -> Arrays | None:
        fields = list_fields(types)
        if "json" in types.values() or not self._can_parse_in_graph(fields):
            return None
        protos = self.unframe(records)
        if set(map(type, protos)) != {bytes}:
            return None
        if self.layout is None and types.has_new_field(_iter_feature_names(protos)):
            return None
        # The kernel reads only ids that are encoded as tfpp encodes them. TensorFlow reads any.
        return _parse_in_graph(protos, fields, use_kernel=True) or _parse_in_graph(
            protos, fields, use_kernel=False
        )

    def _can_parse_in_graph(self, fields: Sequence[Field]) -> bool:
        """Whether `record_layout.parse` gives these fields, with no conversion to check."""
        if self.layout is not None:
            return set(fields) <= set(self.layout)
        return not self._has_feature_lists and all(
            field.dtype in _STORED_DTYPES and field.shape in ((), (None,)) for field in fields
        )

    def _parse_foreign(self, record: bytes) -> dict[str, Any] | Exception:
        try:
            # An Example has the same bytes as a SequenceExample with only a context.
            example = tf.train.SequenceExample.FromString(record)
        except DecodeError:
            return ValueError("this is not a tf.train.Example.")
        context, lists = example.context.feature, example.feature_lists.feature_list
        features = _ForeignFeatures(
            (name, _feature_values(context[name])) for name in sorted(context)
        )
        features.update(
            (name, list(map(_feature_values, lists[name].feature))) for name in sorted(lists)
        )
        self._has_feature_lists |= bool(lists)
        return features


class _ForeignFeatures(dict):
    """The features of a record. As in tf.io.parse_example, a missing one has no values."""

    def __missing__(self, name: str) -> FeatureValues:
        return FeatureValues()


def _iter_feature_names(protos: list[bytes]) -> Iterator[str]:
    """Yields the names of the features. As a generator, it costs nothing unless it is read."""
    example = tf.train.Example()
    names: set[str] = set()
    with contextlib.suppress(DecodeError):  # Parsing them reports it.
        for proto in protos:
            example.ParseFromString(proto)
            names.update(example.features.feature)
    yield from names


def _feature_values(feature: tf.train.Feature) -> FeatureValues:
    return FeatureValues(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)


def _parse_in_graph(
    protos: list[bytes], fields: Sequence[Field], *, use_kernel: bool
) -> Arrays | None:
    """Returns None if any record does not have these fields."""
    try:
        with tf.init_scope(), tf.device("CPU"):
            return _trace_parser(tuple(fields), use_kernel)(tf.constant(protos))
    except tf.errors.InvalidArgumentError:
        return None


@functools.lru_cache(maxsize=256)
def _trace_parser(fields: Sequence[Field], use_kernel: bool) -> Any:
    def parse(protos: tf.Tensor) -> Arrays:
        with kernel.use_ops(native.ops() if use_kernel else None):
            return arrays.from_features(fields, record_layout.parse(protos, fields))

    return tf.function(parse, autograph=False).get_concrete_function(
        tf.TensorSpec([None], "string")
    )
