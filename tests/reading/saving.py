"""Writes examples in each format, with the format's own library."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
import zstandard
from array_record.python.array_record_module import ArrayRecordWriter

_COMPRESS = {
    "gz": gzip.compress,
    "zst": zstandard.compress,
    "zz": zlib.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
}


def serialized(example):
    record = tf.train.Example()
    for name, value in example.items():
        feature = record.features.feature[name]
        for item in value if isinstance(value, list) else [value]:
            item = item.encode() if isinstance(item, str) else item
            kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
            getattr(feature, kinds[type(item)]).value.append(item)
    return record.SerializeToString()


def save(path, examples, group=7):
    """The name gives the format. `group` is the size of Parquet's and ArrayRecord's groups."""
    _, kind, *compression = path.name.split(".")
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(examples), path, row_group_size=group)
    elif kind in ("tfrecord", "array_record"):
        is_plain = kind == "tfrecord"
        options = "" if is_plain else f"group_size:{group}"
        writer = (tf.io.TFRecordWriter if is_plain else ArrayRecordWriter)(str(path), options)
        for example in examples:
            writer.write(example if isinstance(example, bytes) else serialized(example))
        writer.close()
    elif kind == "json":
        path.write_bytes(json.dumps(examples, indent=2, ensure_ascii=False).encode())
    elif kind == "csv":
        table = csv.DictWriter(text := io.StringIO(), list(examples[0]))
        table.writeheader()
        table.writerows(examples)
        path.write_bytes(text.getvalue().encode())
    else:
        lines = (e["text"] if kind == "txt" else json.dumps(e) for e in examples)
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    for name in compression:
        path.write_bytes(_COMPRESS[name](path.read_bytes()))
    return str(path)
