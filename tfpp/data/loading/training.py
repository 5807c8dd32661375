"""Endless shuffled batches that are the same on any number of hosts."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.bridge import plain
from tfpp.data.loading import position
from tfpp.data.loading.config import InputConfig, read_input
from tfpp.data.loading.dealing import PLACES, Deal, sources_of
from tfpp.data.loading.feed import Feed
from tfpp.data.loading.feeds import finished, open_feeds
from tfpp.data.options import OPTION_NAMES
from tfpp.graph.batches import size_of
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features

_ROWS_SCHEDULED_AT_ONCE = 4096


def load(
    config: Any, *, seed: int = 0, host_index: int = 0, host_count: int = 1, start: Any = None
) -> tf.data.Dataset:
    """Returns one host's share of endless batches, from the `input` section of a config.

    The hosts' parts, joined in order, are the same global batch for any `host_count` that divides
    `batch_size`. Pass the `_position` of a global batch as `start` to continue with the next one.
    See docs/pretrain.md.
    """
    chosen = read_input(config)
    chosen.rows_of_host(host_index, host_count)
    with tf.init_scope(), tf.device("CPU"):
        return Stream(chosen, operator.index(seed)).batches(host_index, host_count, start)


class Stream:
    """The global batches of a config and a seed."""

    def __init__(self, config: InputConfig, seed: int) -> None:
        self._config = config
        self.feeds = open_feeds(config, is_training=True, reserved=position.KEY)
        self.deals = [_deal(feed, config) for feed in self.feeds]
        self._header = position.header(_descriptions(config, seed, self.feeds, self.deals))
        seeds = position_seeds(seed, 0, tf.range(len(self.feeds), dtype=tf.int64))
        self._openers = list(map(_lane_opener, self.feeds, self.deals, itertools.count(), seeds))

    def batches(self, host_index: int, host_count: int, start: Any) -> tf.data.Dataset:
        config = self._config
        places = config.rows_of_host(host_index, host_count)
        step, cursors = position.read(start, self._header, config.batch_size, len(self.feeds))
        # For each source and each place in the batch, its lane among those that this host runs.
        lane_table = np.full([len(self.feeds), config.batch_size], -1, np.int64)
        lanes: list[tf.data.Dataset] = []
        for source, (deal, open_lane) in enumerate(zip(self.deals, self._openers)):
            width = config.batch_size // deal.lanes
            for lane in range(places.start // width, (places.stop - 1) // width + 1):
                owned = slice(lane * width, (lane + 1) * width)
                lane_table[source, owned] = len(lanes)
                latest = max(cursors[owned, source].tolist())
                lanes.append(open_lane(tf.constant([lane, *latest], tf.int64)))
        rows = _mixed(lanes, lane_table, [source.share for source in config.sources], places, step)
        ours = cursors[places.start : places.stop]
        batches = _with_positions(rows, self._header, places, step, ours)
        dataset = finished(batches, self.feeds, host_count)
        # The lanes call Python, and TensorFlow drops such callbacks with the functions traced here.
        dataset._stream = self
        return dataset


def _deal(feed: Feed, config: InputConfig) -> Deal:
    deal = Deal.of(
        feed.blocks,
        feed.pool_bytes,
        batch_size=config.batch_size,
        most_lanes=config.lanes,
        shuffle=config.shuffle,
    )
    feed.blocks.cursors.most_waiting = 2 * max(PLACES, deal.lanes * deal.tracks)
    return deal


def _descriptions(
    config: InputConfig, seed: int, feeds: Sequence[Feed], deals: Sequence[Deal]
) -> list[Any]:
    """What decides the stream, for each of position.SUBJECTS."""
    options = [[getattr(feed.source.options, name) for name in OPTION_NAMES[1:]] for feed in feeds]
    cuts = [
        (feed.pool_bytes, len(feed.blocks), len(deal.run_starts), deal.lanes, deal.pools)
        for feed, deal in zip(feeds, deals)
    ]
    return [
        ([(feed.source.digest(), sorted(set(feed.source.formats))) for feed in feeds], options),
        [feed.ops_text for feed in feeds],
        [feed.vocabularies for feed in feeds],
        [f"{source.share:.12g}" for source in config.sources],
        (seed % 2**64, config.batch_size, config.shuffle, cuts),
    ]


def _lane_opener(feed: Feed, deal: Deal, source: int, seed: tf.Tensor) -> Any:
    """Returns a function from a lane, a pool and a row to the rows from there, with cursors."""
    # A source with few lanes works on several pools of each at once.
    ahead = -(-PLACES // deal.lanes)

    def with_cursors(number: tf.Tensor, rows: Features) -> tuple[Features, tf.Tensor]:
        after = tf.range(1, size_of(rows) + 1)
        same = tf.zeros_like(after)
        return rows, tf.cast(tf.stack([same + source, same + number, after], 1), tf.int32)

    def open_lane(start: tf.Tensor) -> tf.data.Dataset:
        lane, pool, row = tf.unstack(start)
        pools = feed.rows(deal.pools_from(seed, lane, pool), ahead)
        return pools.map(plain(with_cursors)).unbatch().skip(row)

    # One trace serves every lane. Left to the first call, five sources would warn of retracing.
    traced = tf.function(open_lane, autograph=False)
    return traced.get_concrete_function(tf.TensorSpec([3], tf.int64))


def _mixed(
    lanes: list[tf.data.Dataset],
    lane_table: np.ndarray,
    shares: Sequence[float],
    places: range,
    first_step: int,
) -> tf.data.Dataset:
    """Returns the host's rows. Its lanes also make rows for other hosts, which it discards."""
    batch_size = lane_table.shape[1]
    steps = max(1, _ROWS_SCHEDULED_AT_ONCE // batch_size)

    def schedule(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = tf.range(step * batch_size, (step + steps) * batch_size)
        place = rows % batch_size
        sources = tf.cast(sources_of(rows, shares), tf.int64)
        lane = tf.gather(lane_table.reshape(-1), sources * batch_size + place)
        is_ours = (place >= places.start) & (place < places.stop)
        return tf.boolean_mask(lane, lane >= 0), tf.boolean_mask(is_ours, lane >= 0)

    def column(index: int) -> tf.data.Dataset:
        chunks = tf.data.Dataset.range(first_step, tf.int64.max, steps)
        return chunks.map(plain(lambda step: schedule(step)[index])).unbatch()

    rows = lanes[0]
    if len(lanes) > 1:
        rows = tf.data.Dataset.choose_from_datasets(lanes, column(0))
    if (np.delete(lane_table, places, axis=1) < 0).all():
        return rows.batch(len(places), drop_remainder=True)
    ours = tf.data.Dataset.zip(rows, column(1)).filter(plain(lambda _, is_ours: is_ours))
    return ours.batch(len(places), drop_remainder=True).map(plain(lambda batch, _: batch))


def _with_positions(
    batches: tf.data.Dataset, header: np.ndarray, places: range, step: int, cursors: np.ndarray
) -> tf.data.Dataset:
    count, sources, _ = cursors.shape

    def advance(state: Any, batch: Any) -> Any:
        (step, cursors), (features, latest) = state, batch
        is_source = latest[:, None, :1] == np.arange(sources, dtype=np.int32)[:, None]
        step, cursors = step + 1, tf.where(is_source, latest[:, None, 1:], cursors)
        parts = [
            np.tile(header, [count, 1]),
            tf.fill([count, 1], step),
            np.array(places, np.int32)[:, None],
            tf.reshape(cursors, [count, 2 * sources]),
        ]
        return (step, cursors), {**features, position.KEY: tf.concat(parts, 1)}

    return batches.scan((tf.constant(step), tf.constant(cursors)), plain(advance))
