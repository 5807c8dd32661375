"""Small sources whose rows can be traced back to their examples."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tfpp.data.loading import order, stream


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """So that a file of some kilobytes has many blocks, groups and chunks."""
    monkeypatch.setattr(order, "_LEAST_BLOCK_BYTES", 300)
    monkeypatch.setattr(order, "_BYTES_FOR_EACH_SEQUENTIAL_TRACK", 2**12)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(stream, "MOST_GROUP_BYTES", 6000)


def documents(count, first=1, longest=12):
    """Each token is its document's number times 100, plus its place."""
    rng = random.Random(first)
    numbers = range(first, first + count)
    return [{"labels": [n * 100 + i for i in range(rng.randint(1, longest))]} for n in numbers]


def numbered(count, first=0):
    return [{"n": n} for n in range(first, first + count)]


def take(batches, steps=None):
    if isinstance(batches, tf.data.Dataset):
        batches = batches.as_numpy_iterator()
    return list(itertools.islice(batches, steps))


def joined(hosts):
    """Makes global batches of each host's list of batches."""
    assert len(set(map(len, hosts))) == 1
    return [tf.nest.map_structure(lambda *p: np.concatenate(p), *parts) for parts in zip(*hosts)]


def global_batches(config, steps=None, hosts=1, **options):
    parts = (tfpp.iterate(config, host_index=i, host_count=hosts, **options) for i in range(hosts))
    return joined([take(part, steps) for part in parts])


def assert_same(batches, expected):
    assert len(batches) == len(expected)
    for batch, other in zip(batches, expected):
        tf.nest.map_structure(np.testing.assert_array_equal, batch, other)


def column(batches, key):
    """One feature of all the rows that are not filler."""
    return np.concatenate([batch[key][batch.get("_mask", slice(None))] for batch in batches])


def tokens(batches, key="labels"):
    """The tokens of packed rows, without their padding."""
    return column(batches, key)[column(batches, "segment_ids") > 0].tolist()


def all_tokens(examples):
    return [token for example in examples for token in example["labels"]]
