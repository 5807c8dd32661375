"""The dataset that `apply` returns, which builds itself anew where batching first would show."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

import tensorflow as tf

from tfpp.run.stored_stages import restoring_either

# Transformations of one dataset, whose results are Applied again.
_CHAINED = (
    "batch cache enumerate filter map padded_batch prefetch ragged_batch rebatch repeat shard "
    "shuffle skip take unbatch with_options"
).split()


@dataclasses.dataclass(frozen=True)
class Forms:
    """Other ways to build the same dataset, where they differ from it."""

    # With each failing example left out, and logged or not.
    skipping: Callable[[bool], tf.data.Dataset] | None = None
    # With the stages that a checkpoint of layout 1 names.
    earlier: Callable[[], tf.data.Dataset] | None = None
    # With the number of examples stated, which tf.data loses by unbatching.
    counted: Callable[[], tf.data.Dataset] | None = None

    def then(self, transform: Callable[[tf.data.Dataset], tf.data.Dataset]) -> Forms:
        def chained(form: Any) -> Any:
            return form and (lambda *arguments: transform(form(*arguments)))

        return Forms(*map(chained, (self.skipping, self.earlier, self.counted)))


class Applied(tf.data.Dataset):
    def __init__(self, dataset: tf.data.Dataset, forms: Forms) -> None:
        self._dataset, self._forms = dataset, forms
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def cardinality(self) -> tf.Tensor:
        return (self._forms.counted() if self._forms.counted else self._dataset).cardinality()

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> tf.data.Dataset:
        """Leaves out each example that fails, and not the batch that it is in."""

        def plain(dataset: tf.data.Dataset) -> tf.data.Dataset:
            return dataset.ignore_errors(log_warning, name)

        if self._forms.skipping is None:
            return plain(self._dataset)
        earlier = self._forms.earlier or (lambda: self._dataset)
        skipping = plain(self._forms.skipping(log_warning))
        return Applied(skipping, Forms(earlier=lambda: plain(earlier())))

    def __iter__(self) -> Any:
        iterator, earlier = iter(self._dataset), self._forms.earlier
        if earlier is not None and tf.executing_eagerly():
            restoring_either(iterator, earlier)
        return iterator


def _chained(name: str) -> Callable[..., Applied]:
    def method(self: Applied, *args: Any, **kwargs: Any) -> Applied:
        def transform(dataset: tf.data.Dataset) -> tf.data.Dataset:
            return getattr(dataset, name)(*args, **kwargs)

        return Applied(transform(self._dataset), self._forms.then(transform))

    method.__doc__ = getattr(tf.data.Dataset, name).__doc__
    return method


for _name in _CHAINED:
    setattr(Applied, _name, _chained(_name))
