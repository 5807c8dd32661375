"""The config-string language: `op|op(args)|...`, with Python literals as arguments."""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from tfpp_registry.errors import ConfigError

MAX_LENGTH = 1_000_000
MAX_NESTING = 32

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_STRUCTURE = re.compile(r"""'''|\"\"\"|['"|()\[\]{}]""")
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")
# Spellings from JSON and YAML, for the hint in an error message.
_CONSTANTS = {"true": "True", "false": "False", "none": "None", "null": "None"}
_ASSIGNMENT = re.compile(r"(\w+)\s*=(?!=)\s*([^=\n]{1,40})")
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclasses.dataclass(frozen=True)
class Call:
    """One op of a config string: its name, its arguments, and the text that they were read from."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    text: str


def parse(config: str) -> list[Call]:
    """Parses a config string. Nothing in it is evaluated.

    >>> from tfpp_registry.language import parse
    >>> [(call.name, call.args) for call in parse("strfmt('a|b') | | pad(8)")]
    [('strfmt', ('a|b',)), ('pad', (8,))]
    """
    if not isinstance(config, str):
        raise ConfigError(
            f"A config is one string such as 'lower|pad(8)', not a {type(config).__name__}."
        )
    if len(config) > MAX_LENGTH:
        raise ConfigError(
            f"The config string has {len(config):,} characters; the limit is {MAX_LENGTH:,}. "
            "Put long lists in a file."
        )
    if stray := _NUL_OR_SURROGATE.search(config):
        raise _syntax_error(config, stray.start(), f"{stray.group()!a} must be escaped")
    return [
        _CallParser(config, start, end).parse()
        for start, end in _split_at_pipes(config)
        if config[start:end].strip()
    ]


def parse_one(text: str) -> Call:
    """Parses a single name or call, such as `tokenizers.sp('t5')`."""
    calls = parse(text)
    if len(calls) != 1:
        raise ConfigError(f"Expected one name or call, but {text!r} holds {len(calls)}.")
    return calls[0]


def _split_at_pipes(config: str) -> Iterator[tuple[int, int]]:
    """Yields the spans between the pipes that stand outside quotes and brackets."""
    start = position = 0
    opened: list[int] = []
    while match := _STRUCTURE.search(config, position):
        mark, position = match.group(), match.end()
        if mark[0] in "'\"":
            position = _end_of_quote(config, match.start(), mark)
        elif mark in _CLOSERS:
            opened.append(match.start())
            if len(opened) > MAX_NESTING:
                cause = f"brackets nest deeper than the limit of {MAX_NESTING}"
                raise _syntax_error(config, match.start(), cause)
        elif mark == "|":
            if opened:
                break
            yield start, match.start()
            start = position
        elif not opened or _CLOSERS[config[opened.pop()]] != mark:
            raise _syntax_error(config, match.start(), f"{mark!r} matches no open bracket")
    if opened:
        raise _syntax_error(config, opened[-1], f"{config[opened[-1]]!r} is never closed")
    yield start, len(config)


def _end_of_quote(config: str, start: int, quote: str) -> int:
    for match in re.compile(rf"(?s)\\.|{quote}").finditer(config, start + len(quote)):
        if match.group() == quote:
            return match.end()
    raise _syntax_error(config, start, "this quote is never closed")


class _CallParser:
    """Parses the text of one op. It knows the text's place in the config string, for errors."""

    def __init__(self, config: str, start: int, end: int) -> None:
        self._config = config
        self._text = config[start:end].strip()
        # Brackets let the op span lines. The opening one shifts every position by one.
        self._source = f"({self._text}\n)"
        self._origin = end - len(config[start:end].lstrip()) - 1

    def parse(self) -> Call:
        if assignment := _ASSIGNMENT.fullmatch(self._text):
            name, value = assignment.groups()
            constant = _CONSTANTS.get(value.lower())
            as_op = "" if constant else f"{name}({value}) or "
            cause = f"arguments go in brackets: write {as_op}some_op({name}={constant or value})"
            raise self._error(len(name) + 1, cause)
        try:
            node = ast.parse(self._source, mode="eval").body
        except SyntaxError as error:
            position = self._line_start(error.lineno or 1) + (error.offset or 1) - 1
            cause = error.msg.replace("Perhaps you forgot a comma?", "Is a ',' or '|' missing?")
            raise self._error(position, cause) from None
        except (RecursionError, MemoryError, ValueError):
            raise self._error(1, "this is too complex to be an op with literal arguments") from None
        if isinstance(node, ast.Tuple) and node.elts:
            raise self._comma_error(node.elts[0])
        if not isinstance(node, ast.Call):
            return Call(self._name(node), (), {}, self._text)
        name = self._name(node.func)
        kwargs = {}
        for keyword in node.keywords:
            if keyword.arg is None or keyword.arg in kwargs:
                raise self._error_at(keyword, f"name each argument of {name} once, as name=value")
            kwargs[keyword.arg] = self._literal(keyword.value, name)
        return Call(name, tuple(self._literal(arg, name) for arg in node.args), kwargs, self._text)

    def _name(self, node: ast.expr) -> str:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            raise self._error_at(node, "expected an op, written as name or name(arguments)")
        return ".".join([node.id, *reversed(parts)])

    def _literal(self, node: ast.expr, op: str) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, RecursionError, OverflowError):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and (constant := _CONSTANTS.get(part.id.lower())):
                    cause = f"the arguments of {op} are Python literals, so write {constant}"
                    raise self._error_at(part, f"{cause}, not {part.id}") from None
            cause = f"the arguments of {op} must be Python literals (text goes in quotes)"
            raise self._error_at(node, cause) from None

    def _comma_error(self, first: ast.expr) -> ConfigError:
        end = self._position(first.end_lineno or 1, first.end_col_offset or 0)
        return self._error(self._source.find(",", end), "ops are joined by '|', not by ','")

    def _line_start(self, line: int) -> int:
        starts = [0, *(match.end() for match in _LINE_END.finditer(self._source))]
        return starts[min(line, len(starts)) - 1]

    def _error_at(self, node: ast.expr | ast.keyword, cause: str) -> ConfigError:
        return self._error(self._position(node.lineno, node.col_offset), cause)

    def _position(self, line: int, column: int) -> int:
        start = self._line_start(line)
        # ast counts columns in bytes.
        return start + len(self._source[start:].encode()[:column].decode(errors="ignore"))

    def _error(self, position: int, cause: str) -> ConfigError:
        position = min(max(position, 1), len(self._text))
        return _syntax_error(self._config, self._origin + position, cause)


def _syntax_error(config: str, position: int, cause: str) -> ConfigError:
    start = max(position - 60, 0)
    excerpt = "".join(c if c.isprintable() else " " for c in config[start : position + 30])
    return ConfigError(
        f"Syntax error at character {position + 1} of the config string: {cause}\n"
        f"  {excerpt}\n  {' ' * (position - start)}^"
    )
