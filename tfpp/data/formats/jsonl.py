"""JSON Lines.

pyarrow parses the lines that hold nothing unusual. It cannot give a value's own JSON text or say
what is wrong with a line, so Python's parser takes the rest.
"""

from __future__ import annotations

import collections
import json
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.json

from tfpp.data.formats.base import end_to_end
from tfpp.data.formats.lines import LineReader, are_plain_text
from tfpp.data.schema import from_arrow
from tfpp.data.schema.arrays import Arrays
from tfpp.data.schema.from_values import Twice
from tfpp.data.schema.types import Message, Object, Type, innermost
from tfpp_registry import Registry


@Registry.register("formats.jsonl")
class JsonLinesReader(LineReader):
    extensions: ClassVar[tuple[str, ...]] = ("jsonl", "ndjson")

    def example(self, record: bytes) -> dict[str, Any] | Exception:
        line = self.text(record)
        return line if isinstance(line, Exception) else _parse(line.rstrip("\r\n"))

    def arrays(self, records: pa.LargeBinaryArray, types: Object) -> Arrays | None:
        data, bounds = end_to_end(records)
        if len(data) >= 2**31 - 1 or not (_are_in_braces(data, bounds) and are_plain_text(records)):
            return None
        fields = [*_arrow_type(types), *((name, pa.null()) for name in types.unseen)]
        # pyarrow has one rule for unknown fields at every depth.
        is_watched = types.passed_over is not None or _has_closed_object(types)
        rule = "error" if types.closed else "infer" if is_watched else "ignore"
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior=rule),
            )
        except (pa.ArrowException, UnicodeError):
            return None
        return from_arrow.arrays(table, types) if table.num_rows == len(records) else None


def _are_in_braces(data: pa.Buffer, bounds: np.ndarray) -> bool:
    """pyarrow would take an object that spans lines. Those cannot all start and end like one."""
    codes, lasts = np.frombuffer(data, np.uint8), bounds[1:] - 1
    for line_end in b"\n\r":
        lasts -= codes[lasts] == line_end
    return bool((codes[bounds[:-1]] == ord("{")).all() and (codes[lasts] == ord("}")).all())


def _has_closed_object(type_: Type) -> bool:
    item, _ = innermost(type_)
    return isinstance(item, Object) and (item.closed or any(map(_has_closed_object, item.values())))


def _arrow_type(type_: Type) -> Any:
    if isinstance(type_, dict):
        names = list(type_)[:2] if isinstance(type_, Message) else type_
        return pa.struct({name: _arrow_type(type_[name]) for name in names})
    if isinstance(type_, list):
        return pa.list_(_arrow_type(type_[0]))
    dtype = "null" if type_ == "json" else type_ or "string"
    return pa.type_for_alias(
        "float64" if "float" in dtype else "int64" if "int" in dtype else dtype
    )


def _marking_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        counts = collections.Counter(name for name, _ in pairs)
        result.update((name, Twice()) for name, count in counts.items() if count > 1)
    return result


_decode = json.JSONDecoder(object_pairs_hook=_marking_duplicates).decode


def _parse(line: str) -> dict[str, Any] | Exception:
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
