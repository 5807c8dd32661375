"""What a position records of its run's config, so that a run that resumes notices any change.

A digest must be the same in every process, Python version and later release. It must not depend on
where files lie, or on how the config is spelt.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tfpp.data.formats.options import OPTION_NAMES
from tfpp.data.loading.config import InputConfig
from tfpp.data.loading.mixture import WeightSchedule
from tfpp.data.loading.opening import OpenedSource
from tfpp.data.loading.position import Position, SourceState, digest
from tfpp.data.sources.token_stream import TokenStream


def describe_run(
    config: InputConfig,
    opened: Mapping[int, OpenedSource],
    seed: int,
    schedule: WeightSchedule,
    window_bytes: Mapping[int, int],
) -> Position:
    """Returns the position at step 0. Sources are keyed by their index in `config.sources`."""
    states = [SourceState(digest(one.label), digest(one.label)) for one in config.sources]
    for number, source in opened.items():
        states[number] = _describe_source(states[number], source, window_bytes[number])
    steps = [row // config.batch_size for row in schedule.first_rows]
    shares = [f"{share:.12g}" for share in schedule.shares.flat]
    mixture = digest((steps, shares, [one.config.epochs for one in opened.values()]))
    commits = sorted({commit for one in opened.values() for commit in one.identified.commits})
    order = digest((operator.index(seed) % 2**64, config.shuffle))
    return Position(0, order, mixture, config.batch_size, commits, states)


def _describe_source(state: SourceState, opened: OpenedSource, window_bytes: int) -> SourceState:
    source, identified = opened.source, opened.identified
    # The first two are `format`, which `source.formats` covers, and `fields`, which has no bearing
    # on the order.
    options = [getattr(source.options, name) for name in OPTION_NAMES[2:]]
    slices = [rows and (rows.start, rows.stop) for rows in source.rows]
    access = "tokens" if isinstance(opened.index, TokenStream) else opened.index is not None
    files = source.digest(), sorted(set(source.formats)), options, slices, access
    filters = [describe_function(function) for function in opened.config.filters]
    # The fields count, since a shuffle group ends after so many bytes of those that are read.
    field_names = [field.name for field in source.fields]
    return state._replace(
        files=digest(files) or 1,  # 0 stands for a source that has never been opened.
        ops=digest((identified.calls, source.options.fields, *filters)),
        vocabularies=digest(identified.vocabularies),
        first_half=digest([*opened.calls[: opened.ops.first_half_end], *field_names, *filters]),
        window_kib=window_bytes >> 10,
    )


def describe_function(function: Callable[..., Any]) -> list[Any]:
    """Describes a function by its syntax, and by the numbers and strings that its names hold.

    Bytecode would differ between Python versions. The functions that it calls are not followed,
    and a function whose source is not known is described only by its defaults.
    """
    if isinstance(function, functools.partial):
        arguments = [function.args, sorted(function.keywords.items())]
        return [*describe_function(function.func), _plain_part(arguments)]
    if not inspect.isfunction(function):
        return []
    code = function.__code__
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    variables = {**function.__globals__, **dict(zip(code.co_freevars, cells))}
    description = [_plain_part([function.__defaults__, function.__kwdefaults__])]
    try:
        module = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # Such as a notebook's cell with commands that are not Python.
        return description
    for node in ast.walk(module):
        if _is_definition(node, code.co_name, code.co_firstlineno):
            description += _describe_syntax(node, variables)
    return description


def _describe_syntax(definition: ast.AST, variables: Mapping[str, Any]) -> list[Any]:
    """`ast.dump` would also list the empty fields that later versions of Python add."""
    nodes = list(ast.walk(definition))
    local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local_names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    description = []
    for node in nodes:
        words = [getattr(node, field, None) for field in ("id", "attr", "arg")]
        if isinstance(node, ast.Constant):
            words.append(node.value)
        elif isinstance(node, ast.Name) and node.id not in local_names:
            words.append(_plain_part(variables.get(node.id)))
        description.append((type(node).__name__, *words))
    return description


def _is_definition(node: ast.AST, name: str, line: int) -> bool:
    """Several lambdas on one line cannot be told apart, so each of them counts."""
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (name, line) == (node.name, first_line)
    return isinstance(node, ast.Lambda) and (name, line) == ("<lambda>", node.lineno)


def _plain_part(value: Any) -> Any:
    """Keeps numbers and strings. Other objects have no repr that is the same in every process."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (list, tuple)):
        return [_plain_part(item) for item in value]
    return value if type(value) in (bool, int, float, str, bytes) else None
