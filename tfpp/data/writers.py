"""The output formats. Each turns a batch into records, and writes records to one file."""

from __future__ import annotations

import gzip
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
import tensorflow as tf

from tfpp.data import layout, wire
from tfpp.data.columns import Column, Field, Path, nested
from tfpp.data.paths import STANDARD_STREAM
from tfpp_registry import ConfigError

# On token ids, higher levels take several times as long and save little.
_GZIP_LEVEL = 1
# JSON allows these raw, but terminals act on them and some readers end a line at them.
_TO_ESCAPE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class TFRecordFile:
    def __init__(self, path: str, fields: Sequence[Field], *, compress: bool) -> None:
        self._first_entries: tuple[bytes, ...] = (layout.layout_entry(fields),)
        options = tf.io.TFRecordOptions("GZIP" if compress else "", compression_level=_GZIP_LEVEL)
        self._writer = tf.io.TFRecordWriter(os.fsencode(path), options)

    @staticmethod
    def records(fields: Sequence[Field], columns: Mapping[Path, Column]) -> list[Any]:
        return layout.entries(fields, columns)

    def write(self, records: list[Any]) -> None:
        for entries in records:
            self._writer.write(wire.example(entries + self._first_entries))
            self._first_entries = ()

    def close(self) -> None:
        self._writer.close()


class JsonLinesFile:
    def __init__(self, path: str, fields: Sequence[Field], *, compress: bool) -> None:
        self._file: IO[str] = sys.stdout
        if compress:
            self._file = gzip.open(path, "wt", _GZIP_LEVEL, encoding="utf-8")  # noqa: SIM115
        elif path != STANDARD_STREAM:
            self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115

    @staticmethod
    def records(fields: Sequence[Field], columns: Mapping[Path, Column]) -> list[Any]:
        paths = [field.path for field in fields]
        by_field = [columns[f.path].lists(_plain(f, columns[f.path].values)) for f in fields]
        encode = json.JSONEncoder(ensure_ascii=False).encode
        lines = (encode(nested(zip(paths, values))) + "\n" for values in zip(*by_field))
        return [_TO_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", line) for line in lines]

    def write(self, records: list[Any]) -> None:
        self._file.write("".join(records))

    def close(self) -> None:
        if self._file is sys.stdout:
            self._file.flush()
        else:
            self._file.close()


def _plain(field: Field, values: np.ndarray) -> list[Any]:
    if field.dtype in ("float32", "float16", "bfloat16"):
        # Through its shortest spelling, 0.1 stays 0.1 and does not become 0.10000000149011612.
        return values.astype(np.float32).astype(str).astype(float).tolist()
    if field.dtype != "string":
        return values.tolist()
    try:
        return [value.decode() for value in values.tolist()]
    except UnicodeDecodeError:
        raise ConfigError(
            f"{field.name!r} holds bytes that are not UTF-8, which JSON cannot hold. "
            "Drop the feature, or write a .tfrecord file."
        ) from None
