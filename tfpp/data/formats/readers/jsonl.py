"""JSON Lines.

pyarrow parses a block of ordinary lines much faster than Python does. But it cannot give a
value's own JSON text, or say what is wrong with a line, so Python's parser takes any block that
pyarrow does not plainly get right.
"""

from __future__ import annotations

import collections
import json
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.json

from tfpp.data.formats.base import join_records
from tfpp.data.formats.helpers.lines import LineReader, are_plain_text
from tfpp.data.schema import from_arrow
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.from_values import DuplicateField
from tfpp.data.schema.types import MessageType, ObjectType, Type, innermost
from tfpp_registry import Registry


@Registry.register("formats.jsonl")
class JsonLinesReader(LineReader):
    extensions: ClassVar[tuple[str, ...]] = ("jsonl", "ndjson")

    def parse_record(self, record: bytes) -> dict[str, Any] | Exception:
        line = self.decode_line(record)
        return line if isinstance(line, Exception) else _parse_line(line.rstrip("\r\n"))

    def parse_records(self, records: pa.LargeBinaryArray, types: ObjectType) -> Arrays | None:
        data, bounds = join_records(records)
        if len(data) >= 2**31 - 1 or not (_are_in_braces(data, bounds) and are_plain_text(records)):
            return None
        # With the null type, parsing fails if a field that the sample lacked has a value.
        absent = [(name, pa.null()) for name in sorted(types.absent_from_sample)]
        fields = [*_arrow_type(types), *absent]
        # pyarrow has one rule for unknown fields at every depth. Where they matter only at some
        # depths, it infers them, and `from_arrow` decides.
        must_see_unknown_fields = types.ignored is not None or _has_closed_object(types)
        rule = "error" if types.is_closed else "infer" if must_see_unknown_fields else "ignore"
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior=rule),
            )
        except (pa.ArrowException, UnicodeError):
            return None
        return from_arrow.to_arrays(table, types) if table.num_rows == len(records) else None


def _are_in_braces(data: pa.Buffer, bounds: np.ndarray) -> bool:
    """Whether each line starts with "{" and ends with "}".

    pyarrow would accept an object that spans lines. This check and the count of rows rule that out.
    """
    codes, lasts = np.frombuffer(data, np.uint8), bounds[1:] - 1
    for line_end in b"\n\r":
        lasts -= codes[lasts] == line_end
    return bool((codes[bounds[:-1]] == ord("{")).all() and (codes[lasts] == ord("}")).all())


def _has_closed_object(type_: Type) -> bool:
    item, _ = innermost(type_)
    return isinstance(item, ObjectType) and (
        item.is_closed or any(map(_has_closed_object, item.values()))
    )


def _arrow_type(type_: Type) -> Any:
    if isinstance(type_, dict):
        # The third field of a message, "extra", is not in the file.
        names = list(type_)[:2] if isinstance(type_, MessageType) else type_
        return pa.struct({name: _arrow_type(type_[name]) for name in names})
    if isinstance(type_, list):
        return pa.list_(_arrow_type(type_[0]))
    dtype = "null" if type_ == "json" else type_ or "string"
    # Numbers are parsed in the widest type, and checked as they are narrowed.
    if "float" in dtype:
        return pa.float64()
    return pa.int64() if "int" in dtype else pa.type_for_alias(dtype)


def _mark_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        counts = collections.Counter(name for name, _ in pairs)
        result.update((name, DuplicateField()) for name, count in counts.items() if count > 1)
    return result


_decode = json.JSONDecoder(object_pairs_hook=_mark_duplicates).decode


def _parse_line(line: str) -> dict[str, Any] | Exception:
    try:
        example = _decode(line)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg}, column {error.pos + 1})."
    except RecursionError:
        return ValueError("the JSON is nested too deeply.")
    except ValueError as error:
        return ValueError(str(error))
    else:
        if isinstance(example, dict):
            return example
        cause = "this is not an object."
    fix = "; for plain text, pass --format txt" if line.lstrip()[0] not in "[{" else ""
    return ValueError(f"{cause} JSON Lines has one JSON object on each line{fix}.")
