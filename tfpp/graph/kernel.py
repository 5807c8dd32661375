"""Chooses between graph ops and the kernel's ops on rows of int32s.

A function written in graph ops may have a twin that gives the same bytes through the kernel. The
rule is in `twin`: the twin runs if the plan allows the kernel and the arguments have the forms that
the kernel takes. The graph ops serve everywhere else.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple, TypeVar, cast

import tensorflow as tf

from tfpp.graph.tensors import Tensor, is_ragged, ragged

# The kinds of part that `frame` makes rows of. Stored graphs hold these numbers.
VALUE, FIRST, SECOND, VALUE_FOR_FIRST, VALUE_FOR_SECOND = range(5)
ITEMS = (FIRST, 0)
# What the op TfppPackRows writes for each token. Stored graphs hold these too.
TOKENS, SEGMENT_IDS, POSITIONS, NEXT_TOKEN_MASK = range(4)

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ops: contextvars.ContextVar[Any] = contextvars.ContextVar("tfpp_kernel", default=None)


@contextlib.contextmanager
def using(ops: Any) -> Iterator[None]:
    """`ops` is the loaded library, or None for graph ops alone."""
    token = _ops.set(ops)
    try:
        yield
    finally:
        _ops.reset(token)


def ops() -> Any:
    """Returns the kernel's ops for a twin to call, or None where they are not allowed."""
    return _ops.get()


def twin(
    in_kernel: Callable[..., Any], **forms: Callable[[Any], bool]
) -> Callable[[_Function], _Function]:
    """Decorates a function of graph ops with its twin, which takes the same arguments.

    Args:
        in_kernel: The twin.
        **forms: For some arguments, by name, a test of whether the twin can take the value.

    Example:
        @kernel.twin(_pad_in_kernel, rows=kernel.is_rows, value=kernel.is_number)
        def _pad(rows, value): ...
    """

    def decorate(in_graph: _Function) -> _Function:
        signature = inspect.signature(in_graph)

        @functools.wraps(in_graph)
        def choose(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            fits = ops() is not None and all(form(given[name]) for name, form in forms.items())
            return (in_kernel if fits else in_graph)(*args, **kwargs)

        return cast(_Function, choose)

    return decorate


def is_dense(*ranks: int) -> Callable[[Any], bool]:
    """Returns a test for a dense int32 tensor of one of these ranks."""
    return lambda value: (
        isinstance(value, tf.Tensor) and is_ids(value) and value.shape.rank in ranks
    )


def is_ids(value: Any) -> bool:
    """Whether a value is an int32 tensor of any shape, dense or ragged."""
    if is_ragged(value):
        return value.dtype == tf.int32 and value.row_splits.dtype == tf.int64
    return isinstance(value, tf.Tensor) and value.dtype == tf.int32


def is_rows(value: Any) -> bool:
    """Whether a value is a ragged matrix of int32s."""
    return is_ragged(value) and is_ids(value) and value.shape.as_list()[1:] == [None]


def is_number(value: Any) -> bool:
    """Whether a value is a Python int that an int32 holds."""
    return type(value) is int and -(2**31) <= value < 2**31


class Spans(NamedTuple):
    """A span of `values` for each row, by int64 bounds."""

    values: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor

    @classmethod
    def of(cls, rows: tf.RaggedTensor) -> Spans:
        return cls(rows.values, rows.row_splits[:-1], rows.row_splits[1:])


def frame(
    sources: Sequence[Spans],
    parts: Sequence[tuple[int, int]],
    width: int | tf.Tensor | None = None,
    filler: int = 0,
    side: str = "right",
) -> Tensor:
    """Makes each row of the same parts: pairs of a kind, and a value for the kinds that take one.

    With a `width` the rows are cut and padded to it, and else they are ragged.
    """
    first = sources[0]
    values, splits = ops().tfpp_frame(
        *first,
        *sources[-1],
        tf.constant(parts, tf.int32),
        -1 if width is None else width,
        filler=filler,
        pads_left=side == "left",
    )
    count, item = first.starts.shape[0], first.values.shape[1:]
    if width is not None:
        values.set_shape([count, width if isinstance(width, int) else None, *item])
        return values
    values.set_shape([None, *item])
    splits.set_shape([None if count is None else count + 1])
    return ragged(values, splits)


def shortened(matrix: tf.Tensor, first: int) -> tf.Tensor:
    """Drops the first column of a matrix, or with `first` of 0 the last."""
    if packing := _packing_of(matrix):
        result = packing(drops_first=bool(first), drops_last=not first)
    else:
        result = ops().tfpp_shorten_rows(matrix, drops_first=bool(first))
    return _one_shorter(result, matrix)


def next_token_mask(segments: tf.Tensor) -> tf.Tensor:
    """For each token but a row's last, 1 if the next one is in the same segment, and else 0."""
    packing = _packing_of(segments)
    if packing and packing.keywords["content"] == SEGMENT_IDS:
        result = packing(content=NEXT_TOKEN_MASK, drops_last=True)
    else:
        result = ops().tfpp_next_token_mask(segments)
    return _one_shorter(result, segments)


def _packing_of(matrix: tf.Tensor) -> functools.partial[tf.Tensor] | None:
    """Returns the call that laid out these packed rows, if they come straight from one.

    Called again with other attributes, it writes a feature directly from the stream of tokens. The
    rows themselves are then never made, unless something else reads them.
    """
    if not tf.is_symbolic_tensor(matrix) or matrix.op.type != "TfppPackRows":
        return None
    op = matrix.op
    if op.get_attr("drops_first") or op.get_attr("drops_last"):
        return None
    attributes = {name: op.get_attr(name) for name in ("length", "filler", "content")}
    return functools.partial(ops().tfpp_pack_rows, *op.inputs, **attributes)


def _one_shorter(result: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    count, width = matrix.shape
    result.set_shape([count, width and width - 1])
    return result
