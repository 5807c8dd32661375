"""Writes Megatron's pair of files. `formats/helpers/tokens/headers.py` describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import IO

import numpy as np

from tfpp.data.formats.helpers.tokens.headers import (
    MEGATRON_DTYPES,
    MEGATRON_HEADER,
    MEGATRON_MAGIC,
)
from tfpp.data.formats.readers.token_ids import KEY
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Field, Path
from tfpp.op import Facts
from tfpp.op.facts import is_hidden
from tfpp_registry import ConfigError

# Megatron's own tools store a smaller vocabulary as uint16.
_LEAST_WIDE_VOCABULARY = 65_500


def choose_dtype(fields: Sequence[Field], facts: Facts) -> str:
    """Returns the type of the stored ids. Fails unless the ops leave nothing else to store."""
    if facts.segments is not None:
        raise ConfigError(
            "Megatron's files hold documents, and cannot mark padding or packed rows. Remove pad "
            "and pack from the ops, and pack as you load."
        )
    first = fields[0]
    if len(fields) > 1 or first.name != KEY or "int" not in first.dtype or len(first.shape) != 1:
        found = ", ".join(field.name for field in fields if not is_hidden(field.name))
        raise ConfigError(
            f"Megatron's files hold only one list of ids for each example, but the ops leave "
            f"{found}. Put the ids in {KEY!r}, and end the ops with keep({KEY!r})."
        )
    if facts.tokenizer is None:
        return "int32"
    size = max([len(facts.tokenizer.description.tokens), *facts.roles.values()])
    return "uint16" if size < _LEAST_WIDE_VOCABULARY else "int32"


class MegatronWriter:
    """Writes each example as a document of one sequence. The index is written after `close`."""

    def __init__(self, path: str, dtype: str) -> None:
        self._dtype, self._lengths = np.dtype(dtype), [np.zeros(0, np.int64)]
        self._file = open(path, "wb")  # noqa: SIM115

    @staticmethod
    def serialize(fields: Sequence[Field], columns: Mapping[Path, Column]) -> Column:
        return columns[(KEY,)]

    def write(self, records: Column) -> None:
        ids = records.values
        for extreme in map(int, (ids.min(initial=0), ids.max(initial=0))):
            if not 0 <= extreme <= np.iinfo(self._dtype).max:
                raise ConfigError(
                    f"the ops give the id {extreme:,}, which Megatron's files of {self._dtype} "
                    "cannot hold. Choose another --output_format."
                )
        self._file.write(ids.astype(self._dtype).data)
        self._lengths.append(np.diff(records.bounds(1)))

    def close(self) -> None:
        self._file.close()

    def write_index(self, output: IO[bytes]) -> None:
        """Writes the header, the sequences' lengths and offsets, and the documents' starts."""
        lengths = np.concatenate(self._lengths)
        (code,) = (code for code, name in MEGATRON_DTYPES.items() if name == self._dtype.name)
        output.write(MEGATRON_HEADER.pack(MEGATRON_MAGIC, 1, code, len(lengths), len(lengths) + 1))
        output.write(lengths.astype("<i4").data)
        output.write(((np.cumsum(lengths) - lengths) * self._dtype.itemsize).astype("<i8").data)
        output.write(np.arange(len(lengths) + 1, dtype="<i8").data)
