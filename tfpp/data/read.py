"""Files as a dataset of examples."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpp.data.bridge import call_reader, plain
from tfpp.data.opening import open_source
from tfpp.data.options import ReadOptions
from tfpp.data.source import PathLike
from tfpp.graph.batches import size_of
from tfpp.run.batching import unbatch


def read(
    files: PathLike | Sequence[PathLike],
    fields: Sequence[str] | None = None,
    format: str | None = None,
    *,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    quotes: bool | None = None,
    header_line: int | None = None,
    columns: Sequence[str] | None = None,
) -> tf.data.Dataset:
    """Returns the examples of a file, a glob or a list of these, in file order.

    `fields` picks fields and may give them types, as in ["text", "label:int32"]. `format` overrides
    the files' extensions. The other arguments are for text and tables; see docs/data.md.
    """
    options = ReadOptions(
        format, fields or (), encoding, delimiter, quotes, header_line, columns or ()
    )
    with tf.init_scope():
        source = open_source(files, options)
        blocks = source.blocks()

    def batch(block: tf.Tensor) -> object:
        return call_reader(lambda i: blocks.read_strictly(i).columns, [block], source.fields)

    batches = tf.data.Dataset.range(len(blocks)).map(plain(batch))
    # A checkpoint cannot hold the ragged rows of a batch that has none.
    return unbatch(batches.filter(plain(lambda batch: size_of(batch) > 0)).prefetch(1))
