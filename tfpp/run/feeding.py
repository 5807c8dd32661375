"""Runs built steps over batches that Python supplies, with the results that `apply` gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf

from tfpp.cores import usable_cores
from tfpp.graph.tensors import Features
from tfpp.plan.steps import Step
from tfpp.run.dataset_builder import DatasetBuilder
from tfpp_registry import ConfigError


class FedSteps:
    """The batches that steps make of other batches. `spec` describes them before any is made."""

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
        source = tf.data.Dataset.from_generator(self._guarded, output_signature=spec)
        stream = DatasetBuilder(source, batch_size, seed, host_index=0, holds="uneven batches")
        try:
            stream.run_all(steps, final_batches=True, drop_remainder=False)
        except tf.errors.InvalidArgumentError as error:
            # This is how tf.data refuses an element with nothing in it.
            if "Length for attr 'output_" not in error.message:
                raise
            raise ConfigError("the ops leave no features. Check those in keep or drop.") from None

        options = tf.data.Options()
        # `batches` may itself come from a dataset, which must not wait for the thread it is on.
        options.threading.private_threadpool_size = max(2, usable_cores())
        self._dataset = stream.batches().with_options(options)
        self.spec: Features = self._dataset.element_spec

    def __iter__(self) -> Iterator[Features]:
        yield from self._dataset
        if self._failure is not None:
            raise self._failure

    def _guarded(self) -> Iterator[Features]:
        # TensorFlow would bury the error in one of its own, with a traceback for a message.
        try:
            yield from self._batches
        except Exception as error:
            self._failure = error
