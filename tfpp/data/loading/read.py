"""Files as a dataset of examples."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpp.data.formats.options import ReadOptions
from tfpp.data.loading.datasets import call_python, plain
from tfpp.data.schema import arrays, from_values
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.opening import Files, open_source
from tfpp.data.upgrades.read_checkpoints import read_numbers
from tfpp.graph.batches import size_of
from tfpp.graph.tensors import Features
from tfpp.run.batching import unbatch


def read(
    files: Files,
    fields: Sequence[str] | None = None,
    format: str | None = None,
    *,
    split: str | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    quotes: bool | None = None,
    header_line: int | None = None,
    columns: Sequence[str] | None = None,
    dtype: str | None = None,
    eos: int | bool | None = None,
    model: str | None = None,
) -> tf.data.Dataset:
    """Returns the examples of a file, a folder, a glob or a list of these, in file order.

    `split` takes a part of them, such as "[:1000]", or of a folder "train[:99%]".
    `fields` picks fields and may give them types, as in ["text", "label:int32"]. `format` overrides
    the files' extensions. `dtype`, `eos` and `model` are for token files (docs/token_files.md), and
    the other arguments for text and tables (docs/data.md).
    """
    options = ReadOptions(
        format, fields or (), encoding, delimiter, quotes, header_line, columns or ()
    )
    options = dataclasses.replace(options, dtype=dtype, eos=eos, model=model)
    with tf.init_scope():
        source, _ = open_source(files, options, split=split, index=False)
        blocks = Blocks(source)
        numbers, block_of = read_numbers(blocks)

    def read_block(number: np.ndarray) -> arrays.Arrays:
        block = block_of(int(number))
        size, *parts = (
            from_values.arrays([], source.types)
            if block >= len(blocks)
            else source.checked_arrays(blocks.read(block))
        )
        return [np.int64(size), *map(arrays.to_numpy, parts)]

    def batch(block: tf.Tensor) -> Features:
        parts = call_python(read_block, block, arrays.specs(source.fields))
        return arrays.to_features(source.fields, parts)

    # Stored checkpoints of an iterator rely on these stages, and on the numbers of the blocks.
    batches = tf.data.Dataset.range(numbers.start, numbers.stop, numbers.step).map(plain(batch))
    # A checkpoint cannot hold the ragged rows of a batch that has none.
    return unbatch(batches.filter(plain(lambda batch: size_of(batch) > 0)).prefetch(1))
