"""Which source gives each row, against plain Python that goes one row at a time."""

import math
import random

import numpy as np
import pytest

import tfpp
from tests.loading import reference
from tfpp.data.loading import mixture

WEIGHTS = [[0.6, 0.3, 0.1], [0, 1, 0, 1, 0], [0.998, 0.002], [0.1] * 10]


class NumberStream:
    """A stream of the numbers below `size`, whose cursor is the next number."""

    def __init__(self, size, knows_size=True):
        self.cursor, self.size, self.knows_size = 0, size, knows_size

    def available(self, count):
        return min(count, self.size - self.cursor)

    def take(self, count):
        start = self.cursor
        return list(range(start, start + self.skip(count)))

    def skip(self, count):
        count = self.available(count)
        self.cursor += count
        return count

    def remaining(self):
        return self.size - self.cursor if self.knows_size or self.size == math.inf else None

    def has_random_access(self):
        return self.knows_size


def make_mixer(streams, stages, is_sequential=False):
    first_rows, weights = zip(*stages)
    schedule = mixture.WeightSchedule(first_rows, np.array(weights, float), is_sequential)
    return mixture.Mixer(streams, schedule, 0, [False] * len(streams))


def random_mixture(rng):
    """Returns the sizes of a few unequal sources, and stages of weights."""
    sizes = [rng.choice([0, 1, 7, 60, 200, math.inf]) for _ in range(rng.randint(1, 5))]
    stages = [
        (first, [rng.choice([0.1, 1, 1, 2.5, 30]) for _ in sizes])
        for first in [0, *sorted(rng.sample(range(1, 300), rng.randint(0, 3)))]
    ]
    # Some sources pause, while one that cannot run out has a weight.
    for _, weights in stages if math.inf in sizes else ():
        paused = rng.randrange(len(sizes))
        weights[paused] *= paused == sizes.index(math.inf)
    return sizes, stages


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("start", [0, 2**40])
def test_rows_go_to_the_source_that_owns_their_fraction(weights, start):
    expected = [reference.source_of(row, weights) for row in range(start, start + 300)]
    found = mixture.choose_sources(np.arange(start, start + 300), np.array(weights))
    assert found.tolist() == expected
    for rows in (0, 1, 77, 300):
        counts = mixture.count_rows_by_source(start, start + rows, np.array(weights))
        assert counts.tolist() == [expected[:rows].count(n) for n in range(len(weights))]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_shares_hold_over_any_2000_rows_and_over_a_trillion(weights):
    shares = np.divide(weights, sum(weights))
    sources = mixture.choose_sources(np.arange(50_000), np.array(weights))
    counts = np.cumsum(sources[:, None] == np.arange(len(weights)), 0)
    assert np.abs((counts[2000:] - counts[:-2000]) / 2000 - shares).max() < 0.005
    totals = mixture.count_rows_by_source(0, 10**12, np.array(weights))
    assert totals.sum() == 10**12
    assert np.abs(totals - shares * 10**12).max() < 50


@pytest.mark.parametrize("seed", range(25))
def test_draws_and_skips_of_any_size_follow_the_schedule_as_sources_run_out(seed):
    rng = random.Random(seed)
    sizes, stages = random_mixture(rng)
    expected = reference.mixture(sizes, stages, 400)
    mixer = make_mixer([NumberStream(size, rng.random() < 0.7) for size in sizes], stages)
    row = 0
    while row < 400:
        stop = min(400, row + rng.choice([1, 8, 100]))
        if rng.random() < 0.4:
            mixer.skip_to(stop, stride=8)
        else:
            draw = mixer.draw(stop - row)
            assert draw.sources.tolist() == expected[row:stop]
            for source, numbers in enumerate(draw.ranges):
                given = expected[:row].count(source), expected[:stop].count(source)
                assert numbers == list(range(*given))
        assert mixer.row == min(stop, len(expected))
        cursors = [stream.cursor for stream in mixer.streams]
        assert cursors == [expected[:stop].count(source) for source in range(len(sizes))]
        row = stop


def test_in_evaluation_the_sources_come_one_after_another():
    streams = [NumberStream(size) for size in (3, 0, 2)]
    mixer = make_mixer(streams, [(0, [1, 1, 1])], is_sequential=True)
    assert mixer.draw(10).sources.tolist() == [0, 0, 0, 2, 2]


def test_a_gap_before_a_later_source_begins_is_an_error():
    mixer = make_mixer([NumberStream(5), NumberStream(5)], [(0, [1, 0]), (9, [0, 1])])
    with pytest.raises(tfpp.ConfigError, match="after 5 rows, every source that has a weight"):
        mixer.draw(10)
