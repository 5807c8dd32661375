"""Runs a config string on a few examples in each way that ops see them."""

import tensorflow as tf

import tfpp
from tests.support import plain


def dataset_of(**columns):
    """A dataset with one example for each entry of the columns. Lists may vary in length."""

    def stacked(column):
        is_lists = isinstance(column, list) and any(isinstance(item, list) for item in column)
        return tf.ragged.constant(column, ragged_rank=1) if is_lists else column

    examples = tf.data.Dataset.from_tensor_slices({k: stacked(v) for k, v in columns.items()})
    return examples.map(lambda example: example)


def batched(pp, dataset, batch_size=1000, **options):
    """The columns that `apply` gives."""
    batches = list(map(plain, tfpp.apply(dataset, pp, batch_size=batch_size, **options)))
    return {key: [row for batch in batches for row in batch[key]] for key in batches[0]}


def results(pp, **columns):
    """The resulting columns, which must be the same eagerly, under `map` and under `apply`."""
    dataset, preprocess = dataset_of(**columns), tfpp.get_preprocess_fn(pp)
    eager = [plain(preprocess(example)) for example in dataset]
    assert list(map(plain, dataset.map(preprocess))) == eager
    by_key = {key: [example[key] for example in eager] for key in eager[0]}
    assert batched(pp, dataset) == by_key
    return by_key
