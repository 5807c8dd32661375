"""Small sources whose rows can be traced back to their examples."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

from tfpp.data.loading import feed
from tfpp.data.loading.config import read_input
from tfpp.data.loading.training import Stream


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    """So that a file of some kilobytes has enough pools for eight lanes."""
    monkeypatch.setattr(feed, "POOL_BYTES", 200)
    monkeypatch.setattr(feed, "_LEAST_BYTES_FOR_EACH_PLACE_IN_A_ROW", 0)


def documents(count, first=1):
    """Each token is its document's number times 100, plus its place."""
    rng = random.Random(first)
    numbers = range(first, first + count)
    return [{"labels": [n * 100 + i for i in range(rng.randint(1, 12))]} for n in numbers]


def stream(seed=0, **config):
    return Stream(read_input(config), seed)


def take(dataset, steps):
    return list(itertools.islice(dataset.as_numpy_iterator(), steps))


def joined(hosts):
    """Makes global batches of each host's list of batches."""
    assert len(set(map(len, hosts))) == 1
    return [tf.nest.map_structure(lambda *p: np.concatenate(p), *parts) for parts in zip(*hosts)]


def global_batches(batches, steps, hosts=1, start=None):
    return joined([take(batches.batches(i, hosts, start), steps) for i in range(hosts)])


def assert_same(batches, expected):
    assert len(batches) == len(expected)
    for batch, other in zip(batches, expected):
        tf.nest.map_structure(np.testing.assert_array_equal, batch, other)


def column(batches, key):
    return np.concatenate([batch[key] for batch in batches])
