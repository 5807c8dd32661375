"""Lays out one example's features for the terminal, with each token above its id."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from tfpp.cli.image_view import PixelSummary, describe_file, has_pixels, summarize_pixels
from tfpp.cli.terminal import escape
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Path
from tfpp.op import Facts
from tfpp.op.building import KnownFacts
from tfpp.run.token_marks import unknown_id

STYLES = {"special": "bold cyan", "masked": "bold magenta", "unknown": "bold red", "padding": "dim"}
LOSS_MARK = "^"

_MAX_ROWS = 8
# A value that is repeated this often is printed once, as in 0×5.
_MIN_REPEATS = 4
# A string is cut to this many characters for each item that --limit allows.
_CHARACTERS_PER_ITEM = 6


class Cell(NamedTuple):
    """One value to print. A token id also has its token, and may have a kind from STYLES."""

    value: str
    token: str = ""
    kind: str = ""
    in_loss: bool = False


def make_cells(
    columns: Mapping[Path, Column],
    path: Path,
    known: KnownFacts,
    is_token: Mapping[str, np.ndarray],
    limit: int,
) -> list[Any]:
    """Returns one feature of each example as a Cell, nested lists of Cells, or a PixelSummary.

    Args:
        columns: All the features of a batch.
        path: The feature to make cells of.
        known: The facts about the batch's features.
        is_token: For each feature of tokens, a flat array that is false on padding.
        limit: The value of --limit.
    """
    column, key = columns[path], "/".join(path)
    if has_pixels(column) and (key not in is_token or not known[key].tokenizer):
        return summarize_pixels(column)
    if key not in is_token or column.values.dtype == object:
        return column.lists([Cell(_format_value(value, limit)) for value in column.values])

    ids, facts = column.values, known[key]
    kinds = _classify_tokens(ids, facts)
    kinds[~is_token[key]] = "padding"
    kinds[_read_mask(columns, facts.masked, ids)] = "masked"
    in_loss = _read_mask(columns, facts.loss, ids)
    tokens = facts.tokenizer.description.tokens if facts.tokenizer else ()
    cells = [
        Cell(str(id_), escape(tokens[id_]) if 0 <= id_ < len(tokens) else "", kind, counts)
        for id_, kind, counts in zip(ids.tolist(), kinds, in_loss.tolist())
    ]
    return column.lists(cells)


def _classify_tokens(ids: np.ndarray, facts: Facts) -> np.ndarray:
    kinds = np.full(len(ids), "", object)
    kinds[np.isin(ids, [*facts.special_ids, *facts.roles.values()])] = "special"
    if facts.roles.get("pad") not in facts.special_ids:
        # An ordinary token may serve as padding, and is still ordinary inside the text.
        kinds[ids == facts.roles.get("pad")] = ""
    kinds[ids == unknown_id(facts)] = "unknown"
    return kinds


def _read_mask(columns: Mapping[Path, Column], key: str | None, ids: np.ndarray) -> np.ndarray:
    """Returns a mask over the ids, which is all false if it is absent or of another shape."""
    mask = columns.get((key or "",))
    if mask is None or mask.values.shape != ids.shape:
        return np.zeros(ids.shape, bool)
    return mask.values != 0


def find_shape(cells: Any, rank: int) -> list[int | None]:
    """Returns the shape of nested lists, with None for an axis along which their lengths differ."""
    if isinstance(cells, PixelSummary):
        return list(cells.shape)
    shape, level = [], [cells]
    for _ in range(rank):
        lengths = set(map(len, level))
        shape.append(lengths.pop() if len(lengths) == 1 else None)
        level = list(itertools.chain.from_iterable(level))
    return shape


def render_lines(cells: Any, width: int, limit: int) -> Iterator[Text]:
    """Yields lines of at most `width` columns, showing about `limit` items of each sequence."""
    if isinstance(cells, PixelSummary):
        yield Text(cells.text)
    elif isinstance(cells, Cell):
        yield Text(cells.value)
    elif not cells or isinstance(cells[0], Cell):
        yield from _render_sequence(cells, width, limit)
    elif all(len(row) == 2 and isinstance(row[0], Cell) and not row[0].token for row in cells):
        # Pairs such as offsets read better on one line than as many rows.
        pairs = [Cell(f"({first.value}, {second.value})") for first, second in cells]
        yield from _render_sequence(pairs, width, limit)
    else:
        for index, row in enumerate(cells[:_MAX_ROWS]):
            for number, line in enumerate(render_lines(row, width - 4, limit // 2 + 1)):
                yield Text.assemble((f"[{index}] " if number == 0 else "    ", "dim"), line)
        if len(cells) > _MAX_ROWS:
            yield Text(f"… {len(cells) - _MAX_ROWS:,} more", "dim")


def _format_value(value: Any, limit: int) -> str:
    if not isinstance(value, bytes):
        return str(value)
    if description := describe_file(value):
        return f"<{description}>"
    max_length = limit * _CHARACTERS_PER_ITEM
    text = value.decode(errors="backslashreplace")
    rest = f" … {len(value):,} bytes in all" if len(text) > max_length else ""
    return f'"{escape(text[:max_length])}"{rest}'


def _abbreviate(cells: list[Cell], limit: int) -> list[tuple[Cell, int]]:
    """Returns the cells to print, each with how often it repeats, without a long middle."""
    runs: list[tuple[Cell, int]] = []
    for cell, repeats in itertools.groupby(cells):
        count = len(list(repeats))
        runs += [(cell, count)] if count >= _MIN_REPEATS else [(cell, 1)] * count
    if len(runs) > limit:
        # The end is kept, since it shows what truncation and padding did.
        head, tail = limit - limit // 4, len(runs) - limit // 4
        hidden = sum(count for _, count in runs[head:tail])
        runs[head:tail] = [(Cell(f"… {hidden:,} more …", kind="padding"), 1)]
    return runs


def _render_sequence(cells: list[Cell], width: int, limit: int) -> Iterator[Text]:
    """Yields groups of up to three lines: the tokens, their ids, and the marks of the loss."""
    if not cells:
        yield Text("empty", "dim")
    tokens, values, marks = Text(), Text(), Text()
    for cell, count in _abbreviate(cells, limit):
        value = cell.value if count == 1 else f"{cell.value}×{count}"
        size = max(cell_len(value), cell_len(cell.token)) + 1
        if values and values.cell_len + size > width:
            yield from _drop_blank_lines(tokens, values, marks)
            tokens, values, marks = Text(), Text(), Text()
        style = STYLES.get(cell.kind, "")
        tokens.append(cell.token, style).append(" " * (size - cell_len(cell.token)))
        values.append(value, style or ("green" if cell.token else ""))
        values.append(" " * (size - cell_len(value)))
        marks.append((LOSS_MARK * (size - 1) * cell.in_loss).ljust(size), "yellow")
    yield from _drop_blank_lines(tokens, values, marks)


def _drop_blank_lines(*lines: Text) -> Iterator[Text]:
    for line in lines:
        line.rstrip()
        if line:
            yield line
