"""Runs one source's ops on tables of examples, and deals with the examples on which they fail."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data.failures import run_on_good_examples
from tfpp.data.loading.bad_examples import BadExamples
from tfpp.data.loading.order import EPOCH, Order, add_seeds
from tfpp.data.loading.traced_ops import OpsOutput, TableFunction, TracedOps
from tfpp.data.schema import arrays
from tfpp.data.schema.fields import Field
from tfpp.data.sources.example_tables import FILE, NUMBER, ORIGIN, PLACE, take
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_stream import TokenStream
from tfpp_registry import ConfigError

# Under `finds_members`, this column of packed rows lists the ORIGIN of each example in the row.
MEMBERS = "members"

_PROBED_AT_ONCE = 256
_MOST_PROBED_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class SourcePipeline:
    """One source with its order and its ops.

    Attributes:
        number: Its index among the config's sources, which are sorted by name.
        name_digest: The digest of the name that it had when the run began.
        epochs: How often it is read, or None for ever.
    """

    name: str
    number: int
    name_digest: int
    source: Source
    ops: TracedOps
    order: Order
    bad_examples: BadExamples
    epochs: int | None

    def run(self, function: TableFunction, table: pa.Table) -> OpsOutput:
        """Runs one part of the ops. A bad example raises one of `failures.DATA_ERRORS`."""
        if function is (self.ops.first_half or self.ops.second_half):
            parts = self.source.arrays(table)  # The first part gets examples, which need parsing.
        else:
            parts = arrays.from_table(function.inputs, table)
        return function(parts, table, self.name_digest, self.number)

    def run_on_good(self, function: TableFunction, table: pa.Table) -> tuple[OpsOutput, np.ndarray]:
        """Like `run`, but skips each bad example, or else fails with its file and line.

        Returns:
            The output for the good examples, and their indices in the table.
        """
        counted = 0

        def on_failure(row: int, cause: str) -> None:
            nonlocal counted
            self.bad_examples.add(table, row, cause)
            self.bad_examples.check_rate(function, examples=row + 1 - counted, bad=1)
            counted = row + 1

        run = functools.partial(self._run_on_rows, function, table)
        output, causes = run_on_good_examples(run, len(table), on_failure)
        self.bad_examples.check_rate(function, examples=len(table) - counted, bad=0)
        if output.left_out and table[EPOCH][0].as_py() == 0:
            examples = len(table) if function is self.ops.first_half else 0
            self.bad_examples.log_filtered(output.left_out, examples)
        return output, np.delete(np.arange(len(table)), list(causes))

    def make_rows(self, function: TableFunction, table: pa.Table) -> pa.Table:
        """Runs a part of the first half, and returns its rows with their origins and seeds."""
        output, good = self.run_on_good(function, table)
        rows = arrays.to_table(function.fields, output.arrays)
        seeds, epochs = arrays.to_numpy(output.seeds), table[EPOCH].to_numpy()
        if output.owners is None:
            members = None
            if output.members:
                splits, indices = map(arrays.to_numpy, output.members)
                members = list_members(table, splits, good[indices])
            return mark_as_packed(rows, seeds, epochs[0], members)
        owners = good[arrays.to_numpy(output.owners)]
        for name in (*ORIGIN, MEMBERS):
            if name in table.column_names:
                rows = rows.append_column(name, table[name].take(owners))
        return add_seeds(rows, seeds, epochs[owners])

    def check_gives_rows(self) -> None:
        """Tries the first half on the source's start, so that a filter of everything fails now."""
        function = self.ops.first_half
        if function is None or isinstance(self.order.index, TokenStream):
            return
        probed_bytes, first_error = 0, None
        for block in self.source.first_tables():
            for start in range(0, len(block), _PROBED_AT_ONCE):
                table = block.slice(start, _PROBED_AT_ONCE)
                table = add_seeds(table, np.arange(len(table)) + probed_bytes + start, 0)
                run = functools.partial(self._run_on_rows, function, table)
                output, causes = run_on_good_examples(run, len(table))
                if len(causes) == _PROBED_AT_ONCE and not self.bad_examples.are_skipped:
                    raise self.source.error(table, 0, causes[0])
                if int(output.arrays[0]):
                    return
                if causes and not first_error:
                    first_error = self.source.error(table, *min(causes.items()))
            probed_bytes += block.nbytes
            if probed_bytes > _MOST_PROBED_BYTES:
                return
        if first_error and not self.bad_examples.are_skipped:
            raise first_error
        raise ConfigError(f"the ops leave no example. {first_error or 'Check their filters.'}")

    def _run_on_rows(self, function: TableFunction, table: pa.Table, rows: np.ndarray) -> OpsOutput:
        return self.run(function, take(table, rows))


def mark_as_packed(
    rows: pa.Table, seeds: np.ndarray, epoch: Any, members: pa.Array | None
) -> pa.Table:
    """Adds the loader's columns to packed rows. They have no single origin, so their FILE is -1."""
    no_origin = pa.array(np.full(len(rows), -1))
    rows = rows.append_column(FILE, no_origin)
    rows = rows.append_column(PLACE, pa.array(seeds.view(np.int64)))
    rows = rows.append_column(NUMBER, no_origin)
    if members is not None:
        rows = rows.append_column(MEMBERS, members)
    return add_seeds(rows, seeds, epoch)


def list_members(examples: pa.Table, splits: np.ndarray, indices: np.ndarray) -> pa.Array:
    """Makes the MEMBERS column, from the ragged indices of each row's examples."""
    origins = arrays.as_one_array(examples.select(ORIGIN).take(indices).to_struct_array())
    return pa.LargeListArray.from_arrays(pa.array(splits, pa.int64()), origins)


def row_bytes(fields: list[Field]) -> int:
    """Returns the size of one row's numeric features of fixed shape."""
    fixed = (field for field in fields if field.dtype != "string" and None not in field.shape)
    return sum(field.size * field.numpy_dtype.itemsize for field in fixed)
