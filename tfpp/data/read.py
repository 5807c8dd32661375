"""`tfpp.read`, which gives the examples of some files as a dataset, in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpp.data.formats.options import ReadOptions
from tfpp.data.loading.python_calls import call_python, no_autograph
from tfpp.data.schema import arrays, from_values
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.opening import Files, open_source
from tfpp.data.upgrades.read_checkpoints import number_blocks
from tfpp.graph.batches import get_batch_size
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
    """Returns the examples of some files as a dataset, unshuffled and unbatched.

    Pass the result to `tfpp.apply`, or map a preprocessing function over it. Its iterator can be
    saved with `tf.train.Checkpoint`. Python reads the files, so the dataset cannot run on the
    tf.data service. docs/data.md describes the formats, and docs/token_files.md the token files.

    Args:
        files: A file, a folder, a glob, or a list of these. They may be remote.
        fields: The fields to read, each with an optional type, as in `["text", "label:int32"]`.
            By default all are read, with the types that the first examples have.
        format: The name of the files' format, where their extensions do not tell it.
        split: A slice of the examples, such as `"[:1000]"`, or of a folder `"train[:99%]"`.
        encoding: The encoding of text files.
        delimiter: The character between the cells of a CSV or TSV file.
        quotes: Whether quotation marks in such a file enclose a cell, or are ordinary text.
        header_line: The number of its line with the column names, from 1.
        columns: The names of its columns, if it has no such line.
        dtype: The type of the ids in a token file that does not state it, such as `"uint16"`.
        eos: The id that ends each document of a token file, or False if it has no documents.
        model: The model whose ids a token file holds. It gives the special ids.

    Returns:
        A dataset with a dict of tensors for each example. An example that cannot be read is an
        error that names its file and line.

    Example:
        >>> examples = tfpp.read("examples/data/pairs.jsonl", fields=["premise", "label"])
        >>> next(examples.as_numpy_iterator())["label"]
        b'entailment'
    """
    options = ReadOptions(
        format=format,
        fields=fields or (),
        encoding=encoding,
        delimiter=delimiter,
        quotes=quotes,
        header_line=header_line,
        columns=columns or (),
        dtype=dtype,
        eos=eos,
        model=model,
    )
    with tf.init_scope():
        source, _ = open_source(files, options, split=split, index=False)
        blocks = Blocks(source)
        numbers, to_block = number_blocks(blocks)

    def read_block(number: np.ndarray) -> arrays.Arrays:
        block = to_block(int(number))
        if block < len(blocks):
            size, *parts = source.checked_arrays(blocks.read(block))
        else:
            size, *parts = from_values.to_arrays([], source.types)
        return [np.int64(size), *map(arrays.to_numpy, parts)]

    def batch(block: tf.Tensor) -> Features:
        parts = call_python(read_block, block, arrays.specs(source.fields))
        return arrays.to_features(source.fields, parts)

    # Stored checkpoints of an iterator rely on these stages, and on the numbers of the blocks.
    batches = tf.data.Dataset.range(numbers.start, numbers.stop, numbers.step).map(
        no_autograph(batch)
    )
    # A checkpoint cannot hold the ragged rows of a batch that has none.
    return unbatch(
        batches.filter(no_autograph(lambda batch: get_batch_size(batch) > 0)).prefetch(1)
    )
