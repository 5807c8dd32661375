"""What a user says about how to read files. Each option is also a flag of the command."""

from __future__ import annotations

import dataclasses
import logging
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from tfpp_registry import ConfigError

_ID_DTYPES = ("uint8", "uint16", "int16", "uint32", "int32", "uint64", "int64")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """None leaves an option to the file."""

    format: str | None = None
    # Such as "text" or "label:int64". Empty reads them all.
    fields: Sequence[str] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    quotes: bool | None = None
    header_line: int | None = None
    # The names of the columns of a table that has no header.
    columns: Sequence[str] = ()
    # For token files: the type of their ids, the id that ends a document or False if none does,
    # and the model whose ids they are.
    dtype: Any = None
    eos: Any = None
    model: Any = None
    # What that model says, filled in as the source is opened.
    vocabulary_size: int | None = None
    model_eos: int | None = None
    # For a TFDS folder: the top-level features whose images stay encoded. None stands for all.
    skip_decode: Sequence[str] | None = None
    # The columns that folders such as lang=en/ give each file, by its absolute path.
    partitions: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    # Names that the pipeline may read, which help to find a table's header.
    expected: frozenset[str] = frozenset({"text"})
    warn: Callable[[str], None] = logging.getLogger("tfpp").warning

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ConfigError(f"there is no text encoding {self.encoding!r}.") from None
        for name in ("fields", "columns"):
            names = getattr(self, name) or ()
            names = names.split(",") if isinstance(names, str) else names
            object.__setattr__(self, name, tuple(names))
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ConfigError(
                f"--delimiter must be one character or 'tab', not {self.delimiter!r}."
            )
        self._normalize_token_options()

    def _normalize_token_options(self) -> None:
        if self.dtype is not None:
            name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
            if name not in _ID_DTYPES:
                raise ConfigError(f"dtype must be one of {', '.join(_ID_DTYPES)}, not {name!r}.")
            object.__setattr__(self, "dtype", name)
        if self.eos is not None and self.eos is not False:
            is_id = isinstance(self.eos, numbers.Integral) and self.eos is not True
            if not is_id or not 0 <= self.eos < 2**31:
                raise ConfigError(f"eos must be a token's id, or False, not {self.eos!r}.")
            object.__setattr__(self, "eos", int(self.eos))
        if self.model is not None:
            if not isinstance(self.model, (str, os.PathLike)):
                raise ConfigError(f"model must be a path or 'hf://owner/name', not {self.model!r}.")
            object.__setattr__(self, "model", os.fspath(self.model))


# Stored positions and prepared folders hold the values of exactly these.
OPTION_NAMES = ("format", "fields", "encoding", "delimiter", "quotes", "header_line", "columns")
TOKEN_OPTION_NAMES = ("dtype", "eos", "model")
ALL_OPTION_NAMES = (*OPTION_NAMES, *TOKEN_OPTION_NAMES)
