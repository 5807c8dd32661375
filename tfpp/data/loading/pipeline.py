"""One source with its order and its ops: from a table of examples to a table of rows."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.failures import without_failures
from tfpp.data.loading.bad_examples import BadExamples
from tfpp.data.loading.halves import Halves, Result, TableOps
from tfpp.data.loading.order import EPOCH, Order, with_seeds
from tfpp.data.schema import arrays
from tfpp.data.schema.fields import Field
from tfpp.data.sources.example_tables import FILE, NUMBER, ORIGIN, PLACE, take
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_stream import TokenStream
from tfpp_registry import ConfigError

# A column of packed rows, if it is asked for: the ORIGIN of each example in the row.
MEMBERS = "members"

_PROBED_AT_ONCE = 256
_MOST_PROBED_BYTES = 2**26


class Made(NamedTuple):
    """What ops made of a table's good examples, and the indices of those in the table."""

    result: Result
    good: np.ndarray


@dataclasses.dataclass
class SourcePipeline:
    """Runs one source's ops on tables, and deals with the examples on which they fail."""

    name: str
    # Its place among the sorted names.
    number: int
    # The hash of the name that it had when the run began, and that mixed with the run's seed.
    name_key: int
    key: int
    source: Source
    halves: Halves
    order: Order
    bad: BadExamples
    window_bytes: int
    shuffle: bool
    epochs: int | None

    def run(self, ops: TableOps, table: pa.Table) -> Made:
        """Leaves out the bad examples, or fails at the first."""
        judged = 0

        def note(row: int, cause: str) -> None:
            nonlocal judged
            self.bad.note(table, row, cause)
            self.bad.judge(ops, row + 1 - judged, 1)
            judged = row + 1

        result, causes = without_failures(
            lambda rows: self.call(ops, take(table, rows)), len(table), note
        )
        self.bad.judge(ops, len(table) - judged, 0)
        if result.left_out and table[EPOCH][0].as_py() == 0:
            self.bad.note_filtered(result.left_out, len(table) * (ops is self.halves.first))
        return Made(result, np.delete(np.arange(len(table)), list(causes)))

    def call(self, ops: TableOps, table: pa.Table) -> Result:
        takes_examples = ops is (self.halves.first or self.halves.second)
        parts = (
            self.source.arrays(table) if takes_examples else arrays.from_table(ops.inputs, table)
        )
        return ops(parts, table, self.name_key, self.number)

    def rows(self, ops: TableOps, table: pa.Table) -> pa.Table:
        """Returns the rows that some of the first half makes of a table."""
        result, good = self.run(ops, table)
        rows = arrays.to_table(ops.fields, result.arrays)
        seeds, epochs = arrays.to_numpy(result.seeds), table[EPOCH].to_numpy()
        if result.owners is None:
            members = result.members and list(map(arrays.to_numpy, result.members))
            origins = members and member_lists(table, members[0], good[members[1]])
            return as_packed(rows, seeds, epochs[0], origins)
        owners = good[arrays.to_numpy(result.owners)]
        for name in (name for name in (*ORIGIN, MEMBERS) if name in table.column_names):
            rows = rows.append_column(name, table[name].take(owners))
        return with_seeds(rows, seeds, epochs[owners])

    def check_gives_rows(self) -> None:
        """Tries the first half on the source's start, so that a filter of everything fails now."""
        if isinstance(self.order.index, TokenStream):
            return
        first, size, cause = self.halves.first, 0, ""
        for whole in self.source.first_tables() if first else ():
            assert first is not None
            for start in range(0, len(whole), _PROBED_AT_ONCE):
                table = whole.slice(start, _PROBED_AT_ONCE)
                table = with_seeds(table, np.arange(len(table)) + size + start, 0)
                result, causes = without_failures(
                    lambda rows, table=table: self.call(first, table.take(rows)),  # type: ignore[misc]
                    len(table),
                )
                if len(causes) == _PROBED_AT_ONCE and not self.bad.skip:
                    raise self.source.error(table, 0, causes[0])
                if int(result.arrays[0]):
                    return
                cause = cause or next(
                    (str(self.source.error(table, *c)) for c in causes.items()), ""
                )
            size += whole.nbytes
            if size > _MOST_PROBED_BYTES:
                return
        if first:
            raise ConfigError(f"the ops leave no example. {cause or 'Check their filters.'}")


def as_packed(rows: pa.Table, seeds: np.ndarray, epoch: Any, members: pa.Array | None) -> pa.Table:
    """Gives the columns of an origin to rows that have no single one."""
    for name, values in ((FILE, np.full(len(rows), -1)), (PLACE, seeds.view(np.int64))):
        rows = rows.append_column(name, pa.array(values))
    rows = rows.append_column(NUMBER, rows[FILE])
    return with_seeds(
        rows if members is None else rows.append_column(MEMBERS, members), seeds, epoch
    )


def member_lists(examples: pa.Table, splits: np.ndarray, indices: np.ndarray) -> pa.Array:
    origins = arrays.whole(examples.select(ORIGIN).take(indices).to_struct_array())
    return pa.LargeListArray.from_arrays(pa.array(splits, pa.int64()), origins)


def row_bytes(fields: list[Field]) -> int:
    """The size of a row's numbers, as far as their shapes are fixed."""
    fixed = (field for field in fields if field.dtype != "string" and None not in field.shape)
    return sum(field.size * field.numpy_dtype.itemsize for field in fixed)
