"""Seeds and permutations, against plain Python."""

import collections

import numpy as np
import pytest

from tests.loading import reference
from tfpp.data.loading import permutations
from tfpp.data.loading.permutations import hash_ints, permutation


def test_the_hash_is_splitmix64():
    # The generator's first outputs for the seed 1234567, as its published test vector has them.
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    states = [(1234567 + n * reference.GOLDEN) % 2**64 for n in range(3)]
    assert hash_ints(np.array(states, np.uint64)).tolist() == published
    assert [reference.splitmix64(state) for state in states] == published


def test_numbers_and_arrays_of_any_sign_are_mixed_in_order():
    values = [0, 1, -1, 2**63 - 1, -(2**63)]
    expected = [reference.mix(-7, 2**64 + 5, value) for value in values]
    assert hash_ints(-7, 2**64 + 5, np.array(values)).tolist() == expected


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_a_small_permutation_sorts_by_hashed_keys(count):
    found = permutation(count, 5, 3)(np.arange(count))
    assert found.tolist() == reference.shuffled(range(count), 5, 3)


@pytest.mark.parametrize("count", [2**22 + 1, 2**24, 2**24 + 1, 10**12])
def test_a_large_permutation_is_a_feistel_network(count):
    indices = [*range(100), *range(count - 100, count)]
    expected = [reference.large_permutation_at(index, count, 5, 3) for index in indices]
    assert permutation(count, 5, 3)(np.array(indices)).tolist() == expected


def test_the_feistel_network_gives_each_number_once(monkeypatch):
    monkeypatch.setattr(permutations, "_MOST_SORTED", 0)
    for count in (2, 5, 1000, 4097, 70_000):
        assert (np.sort(permutation(count, 1)(np.arange(count))) == np.arange(count)).all()


def test_neighbours_in_a_large_permutation_are_independent():
    tenths = permutation(10**12, 7)(np.arange(100_000)) // 10**11
    # Each of the 100 pairs should come 1,000 times, with a standard deviation of 32.
    assert np.abs(np.bincount(10 * tenths[:-1] + tenths[1:]) - 1000).max() < 130


def test_every_order_of_three_is_equally_likely():
    orders = collections.Counter(tuple(permutation(3, seed)(np.arange(3))) for seed in range(1200))
    assert len(orders) == 6
    assert all(150 < count < 250 for count in orders.values())
