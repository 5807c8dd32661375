"""Runs the steps of a plan on batches that Python supplies, with the results that `apply` gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf

from tfpp.cores import usable_cores
from tfpp.graph.tensors import Features
from tfpp.plan.steps import Step
from tfpp.run.dataset_builder import DatasetBuilder, Holds


class BatchRunner:
    """Iterates over the batches that some steps make of other batches.

    The ops are traced at once, so a mistake in them is raised here. The attribute `spec` then
    describes the results, before any batch has been read.

    Args:
        batches: The input batches, of any sizes.
        spec: The spec of each of their features.
        steps: The steps of a plan.
        batch_size: The number of rows in each result.
        seed: The seed for random ops.
    """

    def __init__(
        self,
        batches: Iterable[Features],
        spec: Features,
        steps: Sequence[Step],
        *,
        batch_size: int,
        seed: int,
    ) -> None:
        self._batches = batches
        self._failure: Exception | None = None
        source = tf.data.Dataset.from_generator(self._read_until_error, output_signature=spec)
        builder = DatasetBuilder(source, batch_size, seed, host_index=0, holds=Holds.UNEVEN_BATCHES)
        builder.add_steps(steps, final_batches=True, drop_remainder=False)

        options = tf.data.Options()
        # `batches` may itself come from a dataset, which must not wait for the thread it is on.
        options.threading.private_threadpool_size = max(2, usable_cores())
        self._dataset = builder.as_batches().with_options(options)
        self.spec: Features = self._dataset.element_spec

    def __iter__(self) -> Iterator[Features]:
        yield from self._dataset
        if self._failure is not None:
            raise self._failure

    def _read_until_error(self) -> Iterator[Features]:
        # TensorFlow would wrap the error in one of its own, so it is kept and raised afterwards.
        try:
            yield from self._batches
        except Exception as error:
            self._failure = error
