"""Blocks of serialized tf.train.Example, as TFRecord and ArrayRecord files hold them."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpp.data import layout
from tfpp.data.columns import Columns, Field, columns_of, nested
from tfpp.data.files import File
from tfpp.data.formats.base import Block, Numbered, Reader
from tfpp.data.options import ReadOptions
from tfpp.data.schema import Object, Values, fields_in, types_of
from tfpp_registry import ConfigError

_STORED_DTYPES = ("string", "int64", "float32")


class ExampleReader(Reader):
    """Knows the layout that all of a source's files share."""

    unit = "record"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        # What tfpp stored in the files that it wrote; None for another program's.
        self.layout: list[Field] | None = None
        self.has_feature_lists = False
        self._first_file: File | None = None
        self._lock = threading.Lock()

    def check_first_record(self, file: File, record: bytes | Exception) -> None:
        try:
            example = tf.train.SequenceExample.FromString(record)
        except (DecodeError, TypeError):
            return  # Reading its block reports it.
        fields = layout.stored_fields(example.context, file.label)
        with self._lock:
            self.has_feature_lists |= bool(example.feature_lists.feature_list)
            if self._first_file is None:
                self._first_file, self.layout = file, fields
        if fields != self.layout:
            raise ConfigError(
                f"{self._first_file.label} and {file.label} hold different features; read them "
                "separately."
            )

    def parses_in_graph(self, fields: Sequence[Field]) -> bool:
        """Whether `layout.parse` gives these fields, with no conversion that needs a check."""
        if self.layout is not None:
            return set(fields) <= set(self.layout)
        return not self.has_feature_lists and all(
            field.dtype in _STORED_DTYPES and field.shape in ((), (None,)) for field in fields
        )


class Records(Block):
    def __init__(
        self, reader: ExampleReader, records: Sequence[bytes | Exception], before: int
    ) -> None:
        self._reader, self.records, self._before = reader, records, before

    def examples(self) -> Iterator[Numbered]:
        fields = self._reader.layout
        whole = fields and self._parse(self.records, fields)
        if fields and whole:
            yield from enumerate(_rows(whole), self._before + 1)
            return
        for number, record in enumerate(self.records, self._before + 1):
            if isinstance(record, Exception):
                yield number, record
            elif fields is None:
                yield number, self._foreign(record)
            elif columns := self._parse([record], fields):
                yield number, _rows(columns)[0]
            else:
                yield number, ValueError("it lacks the features of the file's first record.")

    def _types(self) -> Object | None:
        return None if self._reader.layout is None else types_of(self._reader.layout)

    def _columns(self, types: Object) -> tuple[Columns, Sequence[int]] | None:
        fields = fields_in(types)
        if "json" in types.values() or not self._reader.parses_in_graph(fields):
            return None
        columns = self._parse(self.records, fields)
        numbers = range(self._before + 1, self._before + 1 + len(self.records))
        return None if columns is None else (columns, numbers)

    def _parse(self, records: Sequence[Any], fields: Sequence[Field]) -> Columns | None:
        if set(map(type, records)) != {bytes}:
            return None
        try:
            with tf.init_scope(), tf.device("CPU"):
                return columns_of(layout.parse(tf.constant(records), fields))
        except tf.errors.InvalidArgumentError:
            return None

    def _foreign(self, record: bytes) -> dict[str, Any] | Exception:
        try:
            # An Example has the same bytes as a SequenceExample with only a context.
            example = tf.train.SequenceExample.FromString(record)
        except DecodeError:
            return ValueError("this is not a tf.train.Example.")
        context, lists = example.context.feature, example.feature_lists.feature_list
        features = _Features((name, _values(context[name])) for name in sorted(context))
        features.update((name, list(map(_values, lists[name].feature))) for name in sorted(lists))
        self._reader.has_feature_lists |= bool(lists)
        return features


class _Features(dict):
    """As for tf.io.parse_example, a feature that a record lacks has no values."""

    def __missing__(self, name: str) -> Values:
        return Values()


def _values(feature: tf.train.Feature) -> Values:
    return Values(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)


def _rows(columns: Columns) -> list[dict[str, Any]]:
    by_field = [column.lists(column.values.tolist()) for column in columns.values()]
    return [nested(zip(columns, values)) for values in zip(*by_field)]
