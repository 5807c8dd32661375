"""Grain and seqio, from files to packed batches. Run by `benchmarks.loading`, without tfpp.

Arguments: the contender, the file, the SentencePiece model. Prints tokens a second.
"""

from __future__ import annotations

import os
import sys
import time
import unittest.mock
from collections.abc import Iterator
from typing import Any

import numpy as np

BATCH_SIZE, LENGTH = 8, 2048
SECONDS = 5
CORES = os.cpu_count() or 1


class Tokenize:
    """Records hold plain text, which spares Grain the parsing of tf.train.Example."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._processor: Any = None

    def __call__(self, text: bytes) -> dict[str, np.ndarray]:
        if self._processor is None:
            import sentencepiece

            self._processor = sentencepiece.SentencePieceProcessor(self._model)
        ids = self._processor.encode(text.decode(), add_eos=True)
        return {"targets": np.array(ids[:LENGTH], np.int32)}


def grain_batches(path: str, model: str, *, processes: bool) -> Iterator[np.ndarray]:
    import grain

    source = grain.MapDataset.source(grain.sources.ArrayRecordDataSource([path]))
    threads = grain.ReadOptions(0, 0) if processes else grain.ReadOptions(CORES, 256)
    examples = source.shuffle(seed=0).repeat().map(Tokenize(model)).to_iter_dataset(threads)
    rows = grain.experimental.FirstFitPackIterDataset(
        examples, length_struct={"targets": LENGTH}, num_packing_bins=4 * BATCH_SIZE
    )
    batches = rows.batch(BATCH_SIZE)
    if processes:
        batches = batches.mp_prefetch(grain.MultiprocessingOptions(CORES, 4))
    return (batch["targets_segment_ids"] for batch in batches)


def seqio_batches(path: str, model: str) -> Iterator[np.ndarray]:
    # seqio imports it for default arguments and annotations. Local files need none of it.
    sys.modules["tensorflow_datasets"] = unittest.mock.MagicMock()
    import seqio
    import tensorflow as tf

    source = seqio.TFExampleDataSource(
        {"train": path}, {"text": tf.io.FixedLenFeature([], tf.string)}
    )
    task = seqio.Task(
        "documents",
        source,
        {"targets": seqio.Feature(seqio.SentencePieceVocabulary(model))},
        [
            seqio.map_over_dataset(lambda example: {"targets": example["text"]}),
            lambda dataset, output_features: seqio.preprocessors.tokenize(
                dataset, output_features, copy_pretokenized=False, with_eos=True
            ),
        ],
    )
    examples = task.get_dataset({"targets": LENGTH}, "train", num_epochs=None, seed=0)
    rows = seqio.trim_and_pack_dataset(examples, {"targets": LENGTH})
    batches = rows.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    return (batch["targets_segment_ids"] for batch in batches)


def tokens_a_second(segment_ids: Iterator[np.ndarray]) -> float:
    for _ in range(16):
        next(segment_ids)
    tokens, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        tokens += int(np.count_nonzero(next(segment_ids)))
    return tokens / (time.perf_counter() - start)


def main(name: str, path: str, model: str) -> None:
    if name == "seqio":
        batches = seqio_batches(path, model)
    else:
        from absl import flags

        flags.FLAGS.mark_as_parsed()
        batches = grain_batches(path, model, processes=name == "grain_processes")
    print(tokens_a_second(batches))


if __name__ == "__main__":
    main(*sys.argv[1:])
