"""Chooses between graph ops and the kernel's faster ops on rows of int32s.

A function that is written in graph ops may have a kernel version, which gives the same bytes.
The decorator `fast_path` ties the two together. The kernel version runs if the plan allows the
kernel and the arguments are of a form that it takes. Everywhere else, the graph ops run.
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

# The kinds of part that a row is built from: one value, the row's items in the first or the
# second source, and a value repeated for each of those items. Stored graphs hold these numbers.
VALUE, FIRST, SECOND, VALUE_FOR_FIRST, VALUE_FOR_SECOND = range(5)
# The part that copies the items of the first source.
ITEMS = (FIRST, 0)
# What the op TfppPackRows writes for each token. Stored graphs hold these too.
TOKENS, SEGMENT_IDS, POSITIONS, NEXT_TOKEN_MASK = range(4)

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The plan decides whether the kernel may be used. An op's function lies between the plan and this
# module, and takes only the feature dict, so the decision cannot be an argument. It is kept apart
# from the op's context because dataset stages and file readers, which are not ops, set it too.
_ops: contextvars.ContextVar[Any] = contextvars.ContextVar("tfpp_kernel", default=None)


@contextlib.contextmanager
def use_ops(ops: Any) -> Iterator[None]:
    """Sets what `ops` returns inside the block: the loaded kernel, or None for graph ops only."""
    token = _ops.set(ops)
    try:
        yield
    finally:
        _ops.reset(token)


def ops() -> Any:
    """Returns the kernel's ops, or None where they are not allowed."""
    return _ops.get()


def fast_path(
    in_kernel: Callable[..., Any], **accepts: Callable[[Any], bool]
) -> Callable[[_Function], _Function]:
    """Decorates a function that is written in graph ops, to give it a kernel version.

    Args:
        in_kernel: The kernel version, which takes the same arguments and gives the same result.
        **accepts: For some arguments, by name, a test of whether `in_kernel` can take the value.
            `graph/rows.py` has examples.
    """

    def decorate(in_graph: _Function) -> _Function:
        signature = inspect.signature(in_graph)

        @functools.wraps(in_graph)
        def choose(*args: Any, **kwargs: Any) -> Any:
            if ops() is not None:
                given = signature.bind(*args, **kwargs).arguments
                if all(test(given[name]) for name, test in accepts.items()):
                    return in_kernel(*args, **kwargs)
            return in_graph(*args, **kwargs)

        return cast(_Function, choose)

    return decorate


def is_dense(*ranks: int) -> Callable[[Any], bool]:
    """Returns a test for a dense int32 tensor of one of these ranks."""
    return lambda value: (
        isinstance(value, tf.Tensor) and is_ids(value) and value.shape.rank in ranks
    )


def is_ids(value: Any) -> bool:
    """Returns whether a value is an int32 tensor of any shape, dense or ragged."""
    if is_ragged(value):
        return value.dtype == tf.int32 and value.row_splits.dtype == tf.int64
    return isinstance(value, tf.Tensor) and value.dtype == tf.int32


def is_rows(value: Any) -> bool:
    """Returns whether a value is a ragged matrix of int32s."""
    return is_ragged(value) and is_ids(value) and value.shape.as_list()[1:] == [None]


def is_number(value: Any) -> bool:
    """Returns whether a value is a Python int that fits an int32."""
    return type(value) is int and -(2**31) <= value < 2**31


class Spans(NamedTuple):
    """Rows that need not be adjacent: row i is `values[starts[i]:ends[i]]`, with int64 bounds."""

    values: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor

    @classmethod
    def of(cls, rows: tf.RaggedTensor) -> Spans:
        return cls(rows.values, rows.row_splits[:-1], rows.row_splits[1:])


def build_rows(
    sources: Sequence[Spans],
    parts: Sequence[tuple[int, int]],
    width: int | tf.Tensor | None = None,
    filler: int = 0,
    side: str = "right",
) -> Tensor:
    """Builds every row from the same sequence of parts, in one call of the kernel.

    For example, the parts `[(VALUE, 101), ITEMS]` put the id 101 before the items of each row.

    Args:
        sources: One or two sets of rows, which the parts copy from.
        parts: Pairs of a kind, such as VALUE or FIRST, and the value for the kinds that take one.
        width: The length to which rows are truncated and padded. With None they are ragged.
        filler: The value that pads.
        side: The side that is padded, "left" or "right".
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


def drop_column(matrix: tf.Tensor, first: int) -> tf.Tensor:
    """Drops the first column of a matrix if `first` is 1, and the last column if it is 0."""
    if packing := _find_packing_call(matrix):
        result = packing(drops_first=bool(first), drops_last=not first)
    else:
        result = ops().tfpp_shorten_rows(matrix, drops_first=bool(first))
    return _set_shape_one_shorter(result, matrix)


def next_token_mask(segments: tf.Tensor) -> tf.Tensor:
    """Returns 1 for each token whose next token is in the same segment, and else 0.

    The result has no entry for the last token of a row.
    """
    packing = _find_packing_call(segments)
    if packing and packing.keywords["content"] == SEGMENT_IDS:
        result = packing(content=NEXT_TOKEN_MASK, drops_last=True)
    else:
        result = ops().tfpp_next_token_mask(segments)
    return _set_shape_one_shorter(result, segments)


def _find_packing_call(matrix: tf.Tensor) -> functools.partial[tf.Tensor] | None:
    """Returns the call of TfppPackRows that made `matrix`, or None if another op made it.

    Calling it again with other attributes writes a derived feature straight from the stream of
    tokens. TensorFlow then never computes `matrix`, unless something else reads it.
    """
    if not tf.is_symbolic_tensor(matrix) or matrix.op.type != "TfppPackRows":
        return None
    op = matrix.op
    if op.get_attr("drops_first") or op.get_attr("drops_last"):
        return None
    attributes = {name: op.get_attr(name) for name in ("length", "filler", "content")}
    return functools.partial(ops().tfpp_pack_rows, *op.inputs, **attributes)


def _set_shape_one_shorter(result: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    count, width = matrix.shape
    result.set_shape([count, width and width - 1])
    return result
