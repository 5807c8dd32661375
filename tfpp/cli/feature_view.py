"""Draws one example's features for a terminal, with each token above its id."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from tfpp.cli.image_view import Pixels, describe_file, holds_pixels, pixels_of
from tfpp.cli.terminal import printable
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Path
from tfpp.op.building import KnownFacts
from tfpp.run.token_marks import unknown_id

STYLES = {"special": "bold cyan", "masked": "bold magenta", "unknown": "bold red", "padding": "dim"}
LOSS_MARK = "^"

_MOST_ROWS = 8
_SHORTEST_RUN = 4
_CHARACTERS_PER_ITEM = 6


class Cell(NamedTuple):
    """One value, with its token if it is an id."""

    value: str
    token: str = ""
    kind: str = ""
    in_loss: bool = False


def cells_of(
    columns: Mapping[Path, Column],
    path: Path,
    known: KnownFacts,
    marks: Mapping[str, np.ndarray],
    limit: int,
) -> list[Any]:
    """Returns one feature of each example, as a cell, nested lists of cells or Pixels."""
    column, key = columns[path], "/".join(path)
    if holds_pixels(column) and (key not in marks or not known[key].tokenizer):
        return pixels_of(column)
    if key not in marks or column.values.dtype == object:
        return column.lists([Cell(_spelt(value, limit)) for value in column.values])

    facts, kinds = known[key], np.full(len(column.values), "", object)
    kinds[np.isin(column.values, [*facts.special_ids, *facts.roles.values()])] = "special"
    if facts.roles.get("pad") not in facts.special_ids:
        kinds[column.values == facts.roles.get("pad")] = ""
    kinds[column.values == unknown_id(facts)] = "unknown"
    kinds[~marks[key]] = "padding"
    mask = columns.get((facts.masked or "",))
    if mask is not None and mask.values.shape == kinds.shape:
        kinds[mask.values != 0] = "masked"
    loss = columns.get((facts.loss or "",))
    has_loss = loss is not None and loss.values.shape == kinds.shape
    in_loss = loss.values != 0 if loss is not None and has_loss else np.zeros(kinds.shape, bool)
    names = facts.tokenizer.description.tokens if facts.tokenizer else ()
    return column.lists(
        [
            Cell(str(id_), printable(names[id_]) if 0 <= id_ < len(names) else "", kind, counts)
            for id_, kind, counts in zip(column.values.tolist(), kinds, in_loss.tolist())
        ]
    )


def shape_of(cells: Any, rank: int) -> list[int | None]:
    """The lengths of nested lists, with None where those along an axis differ."""
    if isinstance(cells, Pixels):
        return list(cells.shape)
    shape, level = [], [cells]
    for _ in range(rank):
        lengths = set(map(len, level))
        shape.append(lengths.pop() if len(lengths) == 1 else None)
        level = list(itertools.chain.from_iterable(level))
    return shape


def draw(cells: Any, width: int, limit: int) -> Iterator[Text]:
    """Yields lines of at most `width` columns, showing about `limit` items of each sequence."""
    if isinstance(cells, Pixels):
        yield Text(cells.summary)
    elif isinstance(cells, Cell):
        yield Text(cells.value)
    elif not cells or isinstance(cells[0], Cell):
        yield from _sequence(cells, width, limit)
    elif all(len(row) == 2 and isinstance(row[0], Cell) and not row[0].token for row in cells):
        pairs = [Cell(f"({first.value}, {second.value})") for first, second in cells]
        yield from _sequence(pairs, width, limit)
    else:
        for index, row in enumerate(cells[:_MOST_ROWS]):
            for number, line in enumerate(draw(row, width - 4, limit // 2 + 1)):
                yield Text.assemble((f"[{index}] " if number == 0 else "    ", "dim"), line)
        if len(cells) > _MOST_ROWS:
            yield Text(f"… {len(cells) - _MOST_ROWS:,} more", "dim")


def _spelt(value: Any, limit: int) -> str:
    if not isinstance(value, bytes):
        return str(value)
    if description := describe_file(value):
        return f"<{description}>"
    most = limit * _CHARACTERS_PER_ITEM
    text = value.decode(errors="backslashreplace")
    rest = f" … {len(value):,} bytes in all" if len(text) > most else ""
    return f'"{printable(text[:most])}"{rest}'


def _sequence(cells: list[Cell], width: int, limit: int) -> Iterator[Text]:
    shown: list[tuple[Cell, int]] = []
    for cell, run in itertools.groupby(cells):
        count = len(list(run))
        shown += [(cell, count)] if count >= _SHORTEST_RUN else [(cell, 1)] * count
    if len(shown) > limit:
        # The end matters most: it shows what truncation and padding did.
        tail = len(shown) - limit // 4
        head = limit - limit // 4
        hidden = sum(count for _, count in shown[head:tail])
        shown[head:tail] = [(Cell(f"… {hidden:,} more …", kind="padding"), 1)]

    upper, lower, marks = Text(), Text(), Text()
    for cell, count in shown:
        value = cell.value if count == 1 else f"{cell.value}×{count}"
        size = max(cell_len(value), cell_len(cell.token)) + 1
        if lower and lower.cell_len + size > width:
            yield from _lines(upper, lower, marks)
            upper, lower, marks = Text(), Text(), Text()
        style = STYLES.get(cell.kind, "")
        upper.append(cell.token, style).append(" " * (size - cell_len(cell.token)))
        lower.append(value, style or ("green" if cell.token else ""))
        lower.append(" " * (size - cell_len(value)))
        marks.append((LOSS_MARK * (size - 1) * cell.in_loss).ljust(size), "yellow")
    yield from _lines(upper, lower, marks) if shown else [Text("empty", "dim")]


def _lines(*lines: Text) -> Iterator[Text]:
    for line in lines:
        line.rstrip()
        if line:
            yield line
