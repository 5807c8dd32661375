"""Plain text: each line that is not blank is an example, with the feature `text`."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfpp.data.formats.helpers.lines import LineReader, are_plain_text
from tfpp.data.schema import from_arrow
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.types import ObjectType
from tfpp_registry import Registry


@Registry.register("formats.txt")
class TextReader(LineReader):
    extensions = ("txt",)

    def parse_record(self, record: bytes) -> dict[str, Any] | Exception:
        text = self.decode_line(record)
        return text if isinstance(text, Exception) else {"text": text.rstrip("\r\n")}

    def parse_records(self, records: pa.LargeBinaryArray, types: ObjectType) -> Arrays | None:
        if not are_plain_text(records) or pc.any(pc.starts_with(records, "\ufeff")).as_py():
            return None
        texts = pc.ascii_rtrim(records.view(pa.large_string()), "\r\n")
        return from_arrow.to_arrays(pa.table({"text": texts}), types)
