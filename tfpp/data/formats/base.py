"""What a format is: a reader that cuts a file into blocks of examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Union

from tfpp.data.columns import Columns
from tfpp.data.files import File
from tfpp.data.options import ReadOptions
from tfpp.data.schema import Object

# How much larger than its file compressed text is taken to be.
EXPANSION = 4

# The number of an example's line, row or record, and its Python values or why it has none.
Numbered = tuple[int, Union[dict[str, Any], Exception]]


class Cut(NamedTuple):
    """How a file is cut into blocks."""

    blocks: int = 1
    # How many blocks are best read in a row, because reaching one means decoding those before.
    run: int = 1


class Block:
    """Some consecutive examples of a file, as pairs of a number and a dict of Python values.

    An exception in place of the dict marks a bad example, which `on_error` may skip.
    """

    def __init__(self, examples: Iterable[Numbered] = ()) -> None:
        self._examples = list(examples)

    def examples(self) -> Iterable[Numbered]:
        return self._examples

    def _joined(self, blocks: Sequence[Any]) -> Block | None:
        """One block for several of this class, where that makes `_columns` faster."""
        return None

    def _types(self) -> Object | None:
        """The types that the file stores, if it does."""
        return None

    def _columns(self, types: Object) -> tuple[Columns, Sequence[int]] | None:
        """A faster way to the same columns and numbers. None leaves the block to `examples`."""
        return None


class Reader:
    """Reads one format. Register a subclass as "formats.NAME"; each source makes one instance."""

    # Without the dot, in lower case.
    extensions: ClassVar[tuple[str, ...]] = ()
    # What the examples' numbers count.
    unit: ClassVar[str] = "row"
    # Whether `blocks` takes a count of None, and then reads a pipe or a file in little memory.
    _streams: ClassVar[bool] = False

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        # The top-level fields that will be used, once they are known. Others need no decoding.
        self.fields: Sequence[str] | None = None

    def cut(self, file: File, block_bytes: int) -> Cut:
        """Cuts a file into blocks of about `block_bytes`, without a pass over it."""
        return Cut()

    def blocks(self, file: File, count: Any, first: int) -> Iterator[Block]:
        """Yields the file's blocks from number `first` up to `count`, empty ones included.

        The examples' numbers need to be right only when `first` is 0.
        """
        raise NotImplementedError


def cut_by_size(file: File, block_bytes: int, *, compressed: bool, in_order: bool = False) -> Cut:
    assert file.size is not None
    count = max(1, round(file.size * (EXPANSION if compressed else 1) / block_bytes))
    return Cut(count, count if compressed or in_order else 1) if file.size else Cut(0)
