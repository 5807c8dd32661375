"""Every row once, in as many full batches on each host."""

from __future__ import annotations

import functools
import operator
from typing import Any

import tensorflow as tf

from tfpp.data.bridge import plain
from tfpp.data.loading.config import read_input
from tfpp.data.loading.dealing import PLACES, Deal
from tfpp.data.loading.feed import Feed
from tfpp.data.loading.feeds import finished, open_feeds
from tfpp.graph.batches import size_of
from tfpp.graph.random import position_seeds
from tfpp.graph.tensors import Features

MASK_KEY = "_mask"


def load_eval(
    config: Any, *, seed: int = 0, host_index: int = 0, host_count: int = 1
) -> tf.data.Dataset:
    """Returns one host's share of every row of a config's `input`, once and in order.

    The last global batch is filled with rows of zeros, on which the bool `_mask` is false. Ops can
    change the number of rows, so each host runs them on everything, and all agree on the steps.
    """
    chosen, seed = read_input(config), operator.index(seed)
    places = chosen.rows_of_host(host_index, host_count)

    def share(batch: Features) -> Features:
        batch = {**batch, MASK_KEY: tf.ones([size_of(batch)], tf.bool)}
        return tf.nest.map_structure(lambda rows: _filled(rows, places), batch)

    with tf.init_scope(), tf.device("CPU"):
        feeds = open_feeds(chosen, is_training=False, reserved=MASK_KEY)
        seeds = position_seeds(seed, 0, tf.range(len(feeds), dtype=tf.int64))
        rows = functools.reduce(tf.data.Dataset.concatenate, map(_one_epoch, feeds, seeds))
        return finished(
            rows.unbatch().batch(chosen.batch_size).map(plain(share)), feeds, host_count
        )


def _one_epoch(feed: Feed, seed: tf.Tensor) -> tf.data.Dataset:
    deal = Deal.of(feed.blocks, feed.pool_bytes, batch_size=1, most_lanes=1, shuffle=False)
    pools = deal.pools_from(seed, 0, 0).take(deal.pools)
    return feed.rows(pools, PLACES).map(plain(lambda _, rows: rows))


def _filled(rows: tf.Tensor, places: range) -> tf.Tensor:
    ours = rows[places.start : places.stop]
    filler = tf.zeros([len(places) - tf.shape(ours)[0], *rows.shape[1:]], rows.dtype)
    return tf.ensure_shape(tf.concat([ours, filler], 0), [len(places), *rows.shape[1:]])
