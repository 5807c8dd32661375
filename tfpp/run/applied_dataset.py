"""The dataset that `apply` returns.

`apply` batches examples early, for speed, but should behave as `map` followed by `batch` does. Left
to tf.data, `ignore_errors` would drop whole batches, and the number of examples would be unknown.
This dataset therefore remembers how to build variants of itself, and uses them in those cases.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

import tensorflow as tf

from tfpp.run.stored_stages import fall_back_to_layout_1

_Transform = Callable[[tf.data.Dataset], tf.data.Dataset]


@dataclasses.dataclass(frozen=True)
class Variants:
    """Functions that build variants of a dataset. Each is None if the dataset itself will do."""

    # This leaves out each example that fails. Its argument says whether to log the errors.
    without_failures: Callable[[bool], tf.data.Dataset] | None = None
    # This has the dataset stages that a checkpoint of 0.1.0 names.
    layout_1: Callable[[], tf.data.Dataset] | None = None
    # This states its number of examples, which tf.data loses track of in unbatching.
    with_cardinality: Callable[[], tf.data.Dataset] | None = None

    def then(self, transform: _Transform) -> Variants:
        """Returns the variants of the dataset that `transform` makes."""

        def extend(build: Callable[..., tf.data.Dataset] | None) -> Any:
            return None if build is None else lambda *args: transform(build(*args))

        return Variants(*map(extend, (self.without_failures, self.layout_1, self.with_cardinality)))


class AppliedDataset(tf.data.Dataset):
    """Wraps a dataset, without adding a stage to it."""

    def __init__(self, dataset: tf.data.Dataset, variants: Variants) -> None:
        self._dataset, self._variants = dataset, variants
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def cardinality(self) -> tf.Tensor:
        build = self._variants.with_cardinality
        return (build() if build else self._dataset).cardinality()

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> tf.data.Dataset:
        """Leaves out each example that fails, and not the whole batch that it is in."""
        if self._variants.without_failures is None:
            return self._dataset.ignore_errors(log_warning, name)
        dataset = self._variants.without_failures(log_warning).ignore_errors(log_warning, name)
        layout_1 = self._variants.layout_1 or (lambda: self._dataset)
        variants = Variants(layout_1=lambda: layout_1().ignore_errors(log_warning, name))
        return AppliedDataset(dataset, variants)

    def __iter__(self) -> Any:
        iterator = iter(self._dataset)
        if self._variants.layout_1 is not None and tf.executing_eagerly():
            fall_back_to_layout_1(iterator, self._variants.layout_1)
        return iterator

    def _then(self, transform: _Transform) -> AppliedDataset:
        return AppliedDataset(transform(self._dataset), self._variants.then(transform))

    # These transformations of tf.data.Dataset keep the variants. Any other gives a plain dataset.

    def batch(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.batch(*args, **kwargs))

    def cache(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.cache(*args, **kwargs))

    def enumerate(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.enumerate(*args, **kwargs))

    def filter(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.filter(*args, **kwargs))

    def map(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.map(*args, **kwargs))

    def padded_batch(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.padded_batch(*args, **kwargs))

    def prefetch(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.prefetch(*args, **kwargs))

    def ragged_batch(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.ragged_batch(*args, **kwargs))

    def rebatch(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.rebatch(*args, **kwargs))

    def repeat(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.repeat(*args, **kwargs))

    def shard(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.shard(*args, **kwargs))

    def shuffle(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.shuffle(*args, **kwargs))

    def skip(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.skip(*args, **kwargs))

    def take(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.take(*args, **kwargs))

    def unbatch(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.unbatch(*args, **kwargs))

    def with_options(self, *args: Any, **kwargs: Any) -> AppliedDataset:
        return self._then(lambda dataset: dataset.with_options(*args, **kwargs))
