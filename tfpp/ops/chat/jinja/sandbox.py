"""Jinja's sandbox, set up as transformers sets it up, and made to report to a `TemplateRun`.

Jinja lets a sandbox intercept calls and some operators. Filters and tests are wrapped, and the
syntax tree is rewritten to reach the rest. All threads share one environment, so each run travels
among the template's variables.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Callable

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tfpp.ops.chat.jinja import limits, tracing
from tfpp.ops.chat.jinja.run import TemplateRun
from tfpp.ops.chat.jinja.tracing import GENERATION, NO_MESSAGE, TextSpan

_RUN = "tfpp run"  # A template cannot spell a name with a space in it.
# These filters and tests never look into a string, unless they go through it as through a list.
_OPAQUE_FILTERS = frozenset(
    "attr d default first items last list map reject rejectattr reverse select selectattr".split()
)
_OPAQUE_TESTS = frozenset(
    "boolean callable defined false float integer iterable mapping none number sameas sequence "
    "string true undefined".split()
)


class TemplateRefusal(jinja2.TemplateError):
    """The template called `raise_exception`."""


@functools.lru_cache(maxsize=32)
def load(source: str) -> tuple[jinja2.Template, nodes.Template]:
    """Returns a template for `generate`, and its syntax tree as it was written.

    Jinja is slow to compile a long template, and each source of a mixture loads the same one.
    """
    sandbox = _get_sandbox()
    tree = _HookInserter().visit(sandbox.parse(source))
    tree.set_lineno(1)
    tree.set_environment(sandbox)
    return sandbox.from_string(tree), sandbox.parse(source)


def generate(
    template: jinja2.Template, variables: Mapping[str, Any], run: TemplateRun
) -> Iterator[str]:
    """Yields the template's output bit by bit, while `run` follows its progress."""
    return template.generate({**variables, _RUN: run})


def _get_run(context: Context) -> TemplateRun:
    return context.parent[_RUN]


class _GenerationTag(Extension):
    """transformers' {% generation %} block, with which a template marks its own answers."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body, lineno=line)

    def _mark(self, caller: Callable[[], str]) -> str:
        text = caller()
        spans = [*tracing.get_spans(text), TextSpan(0, len(text), NO_MESSAGE, GENERATION)]
        return tracing.trace(text, spans, tracing.get_observer(text))


def _call_hook(name: str, *values: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(values[0], f"tfpp {name}", list(values[1:]), [], None, None)


class _HookInserter(NodeTransformer):
    """Adds calls of `_HOOKS` where the sandbox has no say: loops, `~`, `in` and literals."""

    def visit_For(self, node: nodes.For) -> list[nodes.Node]:
        self.generic_visit(node)
        loop, target = nodes.Const(id(node)), node.target
        item = nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else loop
        node.body.insert(0, nodes.ExprStmt(_call_hook("enter", loop, item)))
        return [node, nodes.ExprStmt(_call_hook("leave", loop))]

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _call_hook("concat", *node.nodes)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if node.ops[0].op in ("in", "notin") and not isinstance(node.expr, nodes.Const):
            node.expr = _call_hook("search", node.expr)
        return node

    def visit_List(self, node: Any) -> nodes.Node:
        self.generic_visit(node)
        is_read = getattr(node, "ctx", "load") == "load"
        return _call_hook("literal", node) if is_read and node.find(nodes.Name) else node

    visit_Tuple = visit_Dict = visit_List


def _concat(parts: Iterable[str]) -> str:
    kept, size = [], 0
    for text in parts:
        size += len(text) + 1
        limits.check_size(size)
        kept.append(text)
    return tracing.join(kept)


# Each is called with the run, and then with the values that `_HookInserter` gives it.
_HOOKS: dict[str, Callable[..., Any]] = {
    "enter": TemplateRun.enter_loop,
    "leave": TemplateRun.leave_loop,
    "search": TemplateRun.note_search_term,
    "concat": lambda run, *values: _concat(map(run.to_text, values)),
    "literal": lambda run, value: limits.check_value(value),
}


def _pass_run(function: Callable[..., Any]) -> Any:
    """Makes a filter of a function whose first argument is the run."""
    return jinja2.pass_context(lambda context, *values: function(_get_run(context), *values))


def _wrap_filter(name: str, function: Any, *, is_opaque: bool) -> Any:
    """Routes a filter or a test through the run."""
    # Some filters ask Jinja to pass them one of its objects first.
    wanted = getattr(getattr(function, "jinja_pass_arg", None), "name", None)

    @jinja2.pass_context
    def wrapper(context: Context, /, *arguments: Any, **keywords: Any) -> Any:
        run, call = _get_run(context), function
        run.time_limit.tick()
        if wanted:
            choices = {
                "context": context,
                "eval_context": context.eval_ctx,
                "environment": context.environment,
            }
            call = functools.partial(function, choices[wanted])
        if is_opaque:
            return limits.check_value(call(*arguments, **keywords))
        return run.call_filter(name, call, arguments, keywords)

    return wrapper


def _to_string(run: TemplateRun, value: Any) -> str:
    return value if isinstance(value, str) else run.to_text(value)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, transformers' neither escapes HTML nor sorts the keys."""
    if isinstance(value, tracing.UnprintableParts):
        raise TypeError("it writes the parts of a message as JSON")
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: Any) -> None:
    raise TemplateRefusal(tracing.untrace(str(message)))


class _UnprintableNamespace(Namespace):
    def __repr__(self) -> str:
        # Its size is not measured, since any statement may add to it.
        raise jinja2.TemplateError("it prints a namespace, which has no limit of size")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])
    concat = staticmethod(_concat)

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
            finalize=_pass_run(TemplateRun.to_text),
            optimized=False,
        )
        # A chat must give the same ids each time.
        del self.filters["random"], self.globals["lipsum"]
        self.globals.update(raise_exception=_raise_exception, namespace=_UnprintableNamespace)
        self.filters["tojson"] = _to_json
        for name, function in self.filters.items():
            self.filters[name] = _wrap_filter(name, function, is_opaque=name in _OPAQUE_FILTERS)
        for name, function in self.tests.items():
            self.tests[name] = _wrap_filter(name, function, is_opaque=name in _OPAQUE_TESTS)
        self.filters["string"] = _pass_run(_to_string)
        for name, hook in _HOOKS.items():
            self.filters[f"tfpp {name}"] = _pass_run(hook)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = _get_run(context)
        run.time_limit.tick()
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        owner = getattr(method, "__self__", None)
        call = functools.partial(super().call, context, function)
        if not isinstance(owner, (str, bytes, int)):
            if isinstance(owner, LoopContext):  # `loop.changed` compares its arguments.
                run.trace_roughly(method.__name__, None, args)
            return limits.check_value(call(*args, **kwargs))
        # Jinja adds these to calls in loops and blocks.
        keywords = {k: v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars")}
        return run.call_method(method.__name__, owner, args, keywords, call)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        return _get_run(context).call_operator(operator, left, right, self.binop_table[operator])


_get_sandbox = functools.cache(_Sandbox)
