"""The order of a source's blocks and examples, with no ops, against plain Python."""

import contextlib
import itertools
import random

import numpy as np
import pytest

from tests.loading import reference
from tests.loading.support import numbered, small_sizes, unequal_files  # noqa: F401
from tests.reading.saving import save
from tfpp.data.formats.options import ReadOptions
from tfpp.data.loading.order import Order
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.tracks import Tracks
from tfpp.data.schema import arrays
from tfpp.data.sources.opening import open_source
from tfpp.data.workers import Workers

SEED = 11


def make_tracks(run_sizes, count, seed):
    sizes = np.array(run_sizes)
    return Tracks(np.cumsum(sizes) - sizes, sizes, count, seed)


def read_windows(files, window_bytes, epochs, cursor=None, shuffle=True):
    """Returns each window with the numbers of its examples, in their order."""
    source, index = open_source(files, ReadOptions(fields=["n:int64"]))
    order, found = Order(source, index, SEED, window_bytes, shuffle=shuffle), []
    with contextlib.closing(Workers(1)) as threads:
        for window in order.windows(cursor or Cursor(), epochs, threads):
            window.note_progress(window.count)
            _, numbers = source.arrays(window.read(np.arange(window.count)))
            found.append((window, arrays.to_numpy(numbers).tolist()))
    return found


@pytest.mark.parametrize("seed", range(20))
def test_tracks_read_each_block_once_and_each_run_from_its_start(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 1, 2, 9, 80]) for _ in range(rng.randint(1, 30))]
    ends, count = list(itertools.accumulate(sizes)), rng.choice([1, 3, 8, 1024])
    runs = [list(range(end - size, end)) for end, size in zip(ends, sizes)]
    expected = reference.tracks(reference.shuffled(runs, seed, 2), count)
    tracks, read = make_tracks(sizes, count, (seed, 2)), []
    moments = sorted({0, ends[-1], *rng.choices(range(ends[-1]), k=6)})
    for start, end in zip(moments, moments[1:]):
        read += tracks.blocks_between(start, end).tolist()
        assert sorted(read) == sorted(reference.blocks_read_by(end, expected))
    assert sorted(read) == list(range(ends[-1]))
    for run in runs:
        assert [block for block in read if block in run] == run


def test_every_window_has_its_share_of_each_long_file():
    sizes = [4000, 800, 800, 16_000, 400]
    tracks, files = make_tracks(sizes, 64, (SEED, 0)), np.repeat(range(5), sizes)
    for window in range(20):
        blocks = tracks.blocks_between(1100 * window, 1100 * (window + 1))
        assert np.abs(np.bincount(files[blocks]) - np.divide(sizes, 20)).max() <= 1


def test_every_window_of_a_sorted_file_has_blocks_from_all_over_it():
    tracks = make_tracks([1] * 102_400, 1024, (SEED, 0))
    for window in (0, 1, 50, 99):
        blocks = tracks.blocks_between(1024 * window, 1024 * (window + 1))
        # Each tenth of the file should give 102 blocks, with a standard deviation of 10.
        assert np.abs(np.bincount(blocks // 10_240) - 102.4).max() < 40


@pytest.mark.parametrize("kind", ["jsonl.gz", "parquet", "array_record"])
def test_a_source_that_fits_in_a_window_is_permuted_whole(tmp_path, kind):
    windows = read_windows(unequal_files(tmp_path, kind, numbered(300)), 2**20, epochs=2)
    expected = [reference.shuffled(range(300), SEED, epoch, 0) for epoch in range(2)]
    assert [numbers for _, numbers in windows] == expected


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.gz", "csv", "parquet", "tfrecord"])
def test_windows_divide_each_epoch_and_can_be_made_again_from_a_cursor(tmp_path, kind):
    # Long examples come first, so that the files' bytes say little about their counts.
    saved = [{"n": n, "text": f"{n**9:0{200 if n < 40 else 3}}"} for n in range(400)]
    files = unequal_files(tmp_path, kind, saved)
    windows = read_windows(files, 4000, epochs=2)
    epochs = [[numbers for w, numbers in windows if w.epoch == epoch] for epoch in range(2)]
    for epoch in epochs:
        assert len(epoch) > 2
        assert sorted(itertools.chain(*epoch)) == list(range(400))
    assert list(map(set, epochs[0])) != list(map(set, epochs[1]))
    for window, numbers in windows:
        assert numbers == reference.shuffled(sorted(numbers), SEED, window.epoch, window.start)
    again = read_windows(files, 4000, epochs=2, cursor=windows[-2][0].cursor_at(0))
    assert [numbers for _, numbers in again] == epochs[1][-2:]


def test_a_window_ends_early_if_its_files_expand_more_than_expected(tmp_path):
    # Each file expands about twenty times, and is taken to expand four times.
    saved = [{"n": n, "text": "x" * 400} for n in range(1200)]
    files = [save(tmp_path / f"{at:04}.jsonl.gz", saved[at : at + 5]) for at in range(0, 1200, 5)]
    windows = read_windows(files, 40_000, epochs=1, shuffle=False)
    assert [n for _, numbers in windows for n in numbers] == list(range(1200))
    assert max(window.content_bytes for window, _ in windows) < 2 * 40_000
