"""JSON Lines. Where pyarrow is installed, it reads the blocks that hold nothing unusual."""

from __future__ import annotations

import collections
import functools
import importlib.util
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from tfpp.data.columns import Columns
from tfpp.data.formats.base import Numbered
from tfpp.data.formats.lines import LineReader, Lines
from tfpp.data.schema import Message, Object, Type, innermost
from tfpp.data.values import Twice
from tfpp_registry import Registry

# A larger block may hold a line that is over the limit.
_MOST_FAST_BYTES = 2**26


class _Objects(Lines):
    def examples(self) -> Iterator[Numbered]:
        for number, line in self.lines():
            if isinstance(line, Exception):
                yield number, line
            elif line and not line.isspace():
                yield number, _parse(line)

    def _joined(self, blocks: Sequence[Any]) -> Lines:
        # A file's last line may have no end.
        parts = [b.data if b.data[-1:] in b"\n" else b.data + b"\n" for b in blocks]
        return _Objects(b"".join(parts), 0, self._encoding)

    def _columns(self, types: Object) -> tuple[Columns, Sequence[int]] | None:
        is_suitable = 0 < len(self.data) < _MOST_FAST_BYTES and not self.lone_crs
        if not (is_suitable and _has_arrow() and _suits_arrow(types, types.closed)):
            return None
        import pyarrow as pa
        import pyarrow.json

        from tfpp.data import arrow

        try:
            # Older versions of pyarrow do not look for bytes that are not UTF-8.
            offsets = pa.py_buffer(struct.pack("=2i", 0, len(self.data)))
            pa.StringArray.from_buffers(1, offsets, pa.py_buffer(self.data)).validate(full=True)
            table = pyarrow.json.read_json(
                pa.BufferReader(self.data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(self.data) + 1),
                pyarrow.json.ParseOptions(
                    explicit_schema=pa.schema(
                        [*_arrow_type(types), *((name, pa.null()) for name in types.unseen)]
                    ),
                    unexpected_field_behavior="error" if types.closed else "ignore",
                ),
            )
        except (pa.ArrowException, UnicodeError):
            return None
        # pyarrow would also take two objects on a line, or one on several.
        columns = arrow.columns(table, types) if table.num_rows == self.count else None
        return columns and (columns, range(self.before + 1, self.before + 1 + self.count))  # type: ignore[return-value]


@Registry.register("formats.jsonl")
class JsonLinesReader(LineReader):
    extensions = ("jsonl", "ndjson", "json")
    _block = _Objects


@functools.cache
def _has_arrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def _suits_arrow(type_: Type, closed: bool) -> bool:
    """pyarrow has one rule for unknown fields at every depth."""
    item, _ = innermost(type_)
    if not isinstance(item, Object):
        return item != "json"
    is_alike = item.closed == closed and not isinstance(item, Message)
    return is_alike and all(_suits_arrow(child, closed) for child in item.values())


def _arrow_type(type_: Type) -> Any:
    import pyarrow as pa

    if isinstance(type_, dict):
        return pa.struct({name: _arrow_type(item) for name, item in type_.items()})
    if isinstance(type_, list):
        return pa.list_(_arrow_type(type_[0]))
    dtype = type_ or "string"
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
    fixes = {"[": "; `jq -c '.[]'` converts an array", "{": ""}
    fix = fixes.get(line.lstrip()[0], "; for plain text, pass --format txt")
    return ValueError(f"{cause} JSON Lines has one JSON object on each line{fix}.")
