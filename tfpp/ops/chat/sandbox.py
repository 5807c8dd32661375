"""Jinja's sandbox, set up as transformers sets it up, with limits and with traced strings."""

from __future__ import annotations

import contextvars
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tfpp.ops.chat import limits, traced
from tfpp.ops.chat.traced import GENERATION, NO_MESSAGE, Span, report, spans_of

# Filters and tests that never look into a string, unless they go through it as through a list.
_BLIND = set(
    "attr d default first items last list map reject rejectattr reverse select selectattr "
    "boolean callable defined false float integer iterable mapping none number sameas sequence "
    "string true undefined".split()
)
_FILTERS_THAT_LOOK = {"float"}  # unlike the test of that name
_SIZES = ("length", "count")


@dataclass
class Rendering:
    """The state of one run of a template."""

    clock: limits.Clock
    protected: re.Pattern[str] | None = None  # the tokens that stay text in a chat's strings
    messages: Sequence[Any] = ()
    # The outermost loop over messages, and where it is.
    loop: int | None = None
    turn: int = NO_MESSAGE
    # The origin that each blurred string was given, and those of all that went into it.
    merged: list[tuple[Any, set[Any]]] = field(default_factory=list)

    @functools.cached_property
    def numbers(self) -> Mapping[int, int]:
        return {id(message): number for number, message in enumerate(self.messages)}


current: contextvars.ContextVar[Rendering] = contextvars.ContextVar("rendering")


class _GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body, lineno=line)

    def _mark(self, caller: Callable[[], str]) -> str:
        text = caller()
        return traced.traced(text, [*spans_of(text), Span(0, len(text), NO_MESSAGE, GENERATION)])


def _hook(name: str, *values: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(values[0], f"tfpp {name}", list(values[1:]), [], None, None)


class _AddHooks(NodeTransformer):
    """Reaches what the sandbox itself does not: loops, `~`, `in` and nested literals."""

    def visit_For(self, node: nodes.For) -> list[nodes.Node]:
        self.generic_visit(node)
        loop, target = nodes.Const(id(node)), node.target
        item = nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else loop
        node.body.insert(0, nodes.ExprStmt(_hook("enter", loop, item)))
        return [node, nodes.ExprStmt(_hook("leave", loop))]

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _hook("concat", *node.nodes)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if node.ops[0].op in ("in", "notin") and not isinstance(node.expr, nodes.Const):
            node.expr = _hook("needle", node.expr)
        return node

    def visit_List(self, node: Any) -> nodes.Node:
        self.generic_visit(node)
        is_read = getattr(node, "ctx", "load") == "load"
        return _hook("bounded", node) if is_read and node.find(nodes.Name) else node

    visit_Tuple = visit_Dict = visit_List


# These take the context only so that Jinja does not run them while it compiles.
@jinja2.pass_context
def _enter(_: Any, loop: int, item: Any) -> None:
    rendering = current.get()
    rendering.clock.tick()
    if rendering.loop in (None, loop) and id(item) in rendering.numbers:
        rendering.loop, rendering.turn = loop, rendering.numbers[id(item)]


@jinja2.pass_context
def _leave(_: Any, loop: int) -> None:
    rendering = current.get()
    if rendering.loop == loop:
        rendering.loop, rendering.turn = None, NO_MESSAGE


def _needle(value: Any) -> Any:
    if spans_of(value):
        report("looking for it in another value", value)
    return value


class _Namespace(Namespace):
    def __repr__(self) -> str:
        # Its size is not measured, since any statement may add to it.
        raise jinja2.TemplateError("it prints a namespace, which has no limit of size")


def _concat(parts: Iterable[str]) -> str:
    kept, size = [], 0
    for text in parts:
        size += len(text) + 1
        limits.check_size(size)
        kept.append(text)
    return traced.join(kept)


def _as_text(value: Any) -> str:
    if type(value) in (str, traced.Traced):
        return value
    text = limits.bounded(traced.plain(str(value)))
    return (
        traced.traced(text, spans_of(value)) if spans_of(value) else _blur("printing", text, value)
    )


def _blur(operation: str, result: Any, inputs: Any) -> Any:
    """Traces the result of an operation that loses track: all of it counts as the chat's."""
    texts = list(traced.strings_in(inputs))
    theirs = [text for text in texts if spans_of(text)]
    if not theirs:
        return result
    report(operation, theirs[0])
    if not isinstance(result, str) or spans_of(result):
        return result
    origin = spans_of(theirs[0])[0]
    rendering = current.get()
    rendering.merged.append((origin[2:], {span[2:] for text in theirs for span in spans_of(text)}))
    protected = rendering.protected
    if protected is None or not protected.search(result):
        return traced.like(result, origin)
    in_chat = sum(
        len(protected.findall(text, span.start, span.end))
        for text in theirs
        for span in spans_of(text)
        if span.field != GENERATION
    )
    if in_chat == sum(len(protected.findall(text)) for text in texts):
        return traced.like(result, origin)
    if in_chat:
        raise jinja2.TemplateError(
            f"{operation} mixes its special tokens with those in a message. Remove them from the "
            "message, or pass parse_special=True"
        )
    edges = [0, *(at for match in protected.finditer(result) for at in match.span()), len(result)]
    pairs = zip(edges[::2], edges[1::2])
    return traced.traced(result, [origin._replace(start=a, end=b) for a, b in pairs if a < b])


def _call_method(
    name: str, text: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], call: Any
) -> Any:
    """Returns `call(*arguments)`, where `call` is a method of `text` or a filter that acts so."""
    if name == "join" and arguments:
        arguments = [list(arguments[0]), *arguments[1:]]
    everything = [*arguments, *keywords.values()]
    limits.check_call(name, text, everything)
    result = limits.bounded(call(*arguments, **keywords))
    if not any(map(spans_of, traced.strings_in([text, everything]))):
        return result
    if type(text) in (str, traced.Traced) and not keywords:
        followed = traced.follow(name, text, arguments, result)
        if followed is not None or not isinstance(result, (str, list, tuple)):
            report(name, text, arguments)
            return result if followed is None else followed
    if isinstance(result, (list, tuple)):
        return type(result)(_blur(name, item, [text, everything]) for item in result)
    return _blur(name, result, [text, everything])


class _Size(int):
    """The length of a chat's text while it is observed. Only its being zero goes unreported."""


def _reporting_size(name: str) -> Any:
    def method(size: int, *others: Any) -> Any:
        if name[2:-2] not in ("eq", "ne", "lt", "le", "gt", "ge") or others != (0,):
            report("taking its length", size)
        return getattr(int, name)(size, *others)

    return method


for _name in "eq ne lt le gt ge hash str repr neg sub rsub floordiv rfloordiv truediv".split():
    setattr(_Size, f"__{_name}__", _reporting_size(f"__{_name}__"))


def _watched(name: str, function: Any, *, is_blind: bool) -> Any:
    """Wraps a filter or a test."""
    first = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        current.get().clock.tick()
        if is_blind:
            return limits.bounded(function(*arguments, **keywords))
        subject, *others = arguments[first:]
        if name in _SIZES:
            return (
                _Size(len(subject)) if spans_of(subject) and traced.observer.get() else len(subject)
            )
        if name == "join":
            items = [_as_text(item) for item in subject] if not keywords else list(subject)
            if not keywords and len(others) < 2:
                separator = _as_text(others[0] if others else "")
                return _call_method(name, separator, [items], {}, separator.join)
            subject, arguments = items, (*arguments[:first], items, *others)
        elif name in ("trim", "replace") and isinstance(subject, str):
            call = functools.partial(function, *arguments[: first + 1])
            others[:2] = map(_as_text, others[:2]) if name == "replace" else others[:2]
            return _call_method(name.replace("trim", "strip"), subject, others, keywords, call)
        else:
            limits.check_call(name, subject, [*others, *keywords.values()])
        result = limits.bounded(function(*arguments, **keywords))
        return _blur(name, result, [subject, others, keywords])

    return watched


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    if isinstance(value, traced.PartList):
        raise TypeError("it writes the parts of a message as JSON")
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Refusal(jinja2.TemplateError):
    """The template's own `raise_exception`."""


def _raise_exception(message: Any) -> None:
    raise Refusal(traced.plain(str(message)))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])
    concat = staticmethod(_concat)

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
            finalize=_as_text,
            optimized=False,
        )
        # A chat must give the same ids each time.
        del self.filters["random"], self.globals["lipsum"]
        self.globals.update(raise_exception=_raise_exception, namespace=_Namespace)
        self.filters["tojson"] = _to_json
        for name, function in self.filters.items():
            is_blind = name in _BLIND and name not in _FILTERS_THAT_LOOK
            self.filters[name] = _watched(name, function, is_blind=is_blind)
        for name, function in self.tests.items():
            self.tests[name] = _watched(name, function, is_blind=name in _BLIND)
        self.filters["string"] = lambda value: value if isinstance(value, str) else _as_text(value)
        self.filters["tfpp concat"] = lambda *values: _concat(map(_as_text, values))
        for hook in (_enter, _leave, _needle, limits.bounded):
            self.filters[f"tfpp {hook.__name__.lstrip('_')}"] = hook

    def call(__self, __context: Any, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        current.get().clock.tick()
        method = getattr(__obj, "__wrapped__", __obj)  # as the sandbox wraps `format`
        owner = getattr(method, "__self__", None)
        call = functools.partial(super().call, __context, __obj)
        if not isinstance(owner, (str, bytes, int)):
            if isinstance(owner, LoopContext):
                _blur(method.__name__, None, args)
            return limits.bounded(call(*args, **kwargs))
        # Jinja adds these to calls in loops and blocks.
        keywords = {k: v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars")}
        return _call_method(method.__name__, owner, args, keywords, call)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        current.get().clock.tick()
        if operator == "+" and {type(left), type(right)} <= {str, traced.Traced}:
            limits.check_size(len(left) + len(right))
            is_plain = type(left) is type(right) is str
            return left + right if is_plain else traced.join([left, right])
        if isinstance(left, _Size) or isinstance(right, _Size):
            report("taking its length", left)
        limits.check_operator(operator, left, right)
        result = limits.bounded(super().call_binop(context, operator, left, right))
        return _blur(operator, result, [left, right]) if isinstance(result, str) else result


_sandbox = functools.cache(_Sandbox)


def parse(source: str) -> nodes.Template:
    return _sandbox().parse(source)


def load(source: str) -> jinja2.Template:
    """Compiles a template. It and its rendering need `current` set: Jinja folds constants."""
    tree = _AddHooks().visit(parse(source))
    tree.set_lineno(1)
    tree.set_environment(_sandbox())
    return _sandbox().from_string(tree)
