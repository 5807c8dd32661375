"""The Arrow tables in which examples are held and shuffled until the ops run.

A table has one row for each example. It has either a RECORD column of unparsed records, or a column
for each field, as `schema.arrays` names them. Its ORIGIN columns say where each example came from.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpp.data.formats.base import join_records, split_records
from tfpp.data.schema.arrays import as_one_array

RECORD = "record"
# In a table of fields: why the example could not be read, or null.
ERROR = "error"
# The index of the file, and a number that tells the example from the others in that file.
FILE, PLACE = "file", "place"
# The number of its line, row or record. If that is not known yet, this is 0, or minus the number of
# blocks into which the file was cut. `Source.numbers` then finds it.
NUMBER = "number"
ORIGIN = (FILE, PLACE, NUMBER)

_LONG_RECORD_BYTES = 1024


class Examples(NamedTuple):
    """Examples that can be taken in any order.

    Attributes:
        count: How many there are.
        content_bytes: Their size.
        take: Returns a table of the examples at some indices.
    """

    count: int  # type: ignore[assignment]
    content_bytes: int
    take: Callable[[np.ndarray], pa.Table]


def gather(tables: Sequence[pa.Table], size: int) -> Examples:
    """Makes one set of examples from several tables, whose `content_bytes` add up to `size`.

    Long records stay in their own tables, because copying a window of them would take a fifth as
    long as tokenizing it.
    """
    tables = [table for table in tables if len(table)]
    count = sum(map(len, tables))
    if not count or RECORD not in tables[0].column_names or size < count * _LONG_RECORD_BYTES:
        return Examples(count, size, concatenate(tables or [pa.table({})]).take)
    origins = concatenate([table.select(ORIGIN) for table in tables])
    buffers, bounds = zip(*(join_records(as_one_array(table[RECORD])) for table in tables))
    views = [memoryview(buffer) for buffer in buffers]
    sizes = np.concatenate([np.diff(offsets) for offsets in bounds])
    starts = np.concatenate([offsets[:-1] for offsets in bounds])
    blocks = np.repeat(np.arange(len(tables)), list(map(len, tables)))

    def take(rows: np.ndarray) -> pa.Table:
        places = (part[rows].tolist() for part in (blocks, starts, sizes))
        data = b"".join([views[block][at : at + length] for block, at, length in zip(*places)])
        records = split_records(data, np.concatenate([[0], np.cumsum(sizes[rows])]))
        return origins.take(rows).add_column(0, RECORD, records)

    return Examples(count, size, take)


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """Returns the rows of several tables in one piece, which `take` needs in order to be fast."""
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Returns some rows, given by ascending indices, without a copy if they are consecutive."""
    is_range = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return table.slice(rows[0], len(rows)) if is_range else table.take(rows)


def content_bytes(table: pa.Table) -> int:
    """Returns the size of a table's examples.

    The order of examples depends on it, so it leaves out whatever could differ between Arrow's
    versions.
    """
    size = 0
    for name in sorted(set(table.column_names) - {ERROR, *ORIGIN}):
        column = as_one_array(table[name])
        while pa.types.is_nested(column.type):
            column = column.flatten()
        if pa.types.is_large_binary(column.type):
            size += len(column) + (pc.sum(pc.binary_length(column)).as_py() or 0)
        else:
            size += len(column) * -(-column.type.bit_width // 8)
    return size
