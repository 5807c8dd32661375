"""What training and evaluation share: opening every source, and finishing the dataset."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfpp.data import columns
from tfpp.data.bridge import plain
from tfpp.data.loading.config import InputConfig
from tfpp.data.loading.feed import Feed
from tfpp.data.loading.pieces import failing
from tfpp_registry import ConfigError

# Threads that wait for a file or for Python's lock, beside one for each core.
_WAITING_THREADS = 4
_LEAST_SHARE_OF_SAME_IDS = 0.9
_NO_PYTHON = (
    "these files are read by Python, which a worker of the tf.data service does not have. Set "
    "input.pure=True, and convert any format but plain text or TFRecord first."
)


def open_feeds(config: InputConfig, *, is_training: bool, reserved: str) -> list[Feed]:
    feeds = []
    for source in config.sources:
        try:
            feeds.append(Feed(config, source, shuffle=is_training and config.shuffle))
            feeds[-1].check_gives_rows(searches_all=not is_training)
        except ConfigError as error:
            if not source.name:
                raise
            raise ConfigError(f"the source {source.name!r}: {error}") from error
    first = _described(feeds[0])
    for feed in feeds[1:]:
        if (other := _described(feed)) != first:
            raise ConfigError(
                f"the sources must give the same features, but only {feeds[0].name!r} gives "
                f"{sorted(first - other)} and only {feed.name!r} gives {sorted(other - first)}. "
                "End the ops with keep(...), or give a source ops of its own."
            )
    _check_vocabularies(feeds)
    if reserved in feeds[0].row_spec:
        raise ConfigError(
            f"the ops give a feature {reserved!r}, which is tfpp's; drop or rename it."
        )
    return feeds


def _described(feed: Feed) -> set[str]:
    specs = columns.leaves(feed.row_spec).items()
    return {f"{'/'.join(path)}: {spec.dtype.name}{spec.shape.as_list()}" for path, spec in specs}


def _check_vocabularies(feeds: Sequence[Feed]) -> None:
    first: dict[str, tuple[str, Sequence[str]]] = {}
    for feed in feeds:
        for key, tokens in feed.tokens.items():
            name, theirs = first.setdefault(key, (feed.name, tokens))
            if theirs is tokens:
                continue
            # A model's versions differ in a few added or reserved tokens.
            same = list(map(operator.eq, tokens, theirs))
            if sum(same) < _LEAST_SHARE_OF_SAME_IDS * len(same):
                raise ConfigError(
                    f"the sources {name!r} and {feed.name!r} give {key!r} in different "
                    "vocabularies, so an id would mean two tokens. Tokenize both with one model."
                )


class Skipped(Mapping):
    """For each source, how many different examples this process has skipped so far."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._counters = {feed.name or "data": feed.bad for feed in feeds}

    def __getitem__(self, name: str) -> int:
        return self._counters[name].count

    def __iter__(self) -> Iterator[str]:
        return iter(self._counters)

    def __len__(self) -> int:
        return len(self._counters)

    def __repr__(self) -> str:
        return repr(dict(self))


def finished(batches: tf.data.Dataset, feeds: Sequence[Feed], host_count: int) -> tf.data.Dataset:
    # A service that shards dynamically gives this one element, and so the whole stream, to one
    # worker. Sharing out the datasets inside would lose and repeat examples.
    once = tf.data.Dataset.from_tensors(0)
    if any(feed.calls_python for feed in feeds):
        refusal = failing([_NO_PYTHON], once.element_spec)
        once = once.map(plain(_call_python)).ignore_errors().concatenate(refusal).take(1)
    dataset = once.flat_map(plain(lambda _: batches)).prefetch(2)

    options = tf.data.Options()
    policies = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policies.DATA if host_count == 1 else policies.OFF
    )
    # Looking for a bad example runs the ops from Python, which must not wait for its own thread.
    options.threading.private_threadpool_size = (os.cpu_count() or 1) + _WAITING_THREADS
    dataset = dataset.with_options(options)
    dataset.skipped = Skipped(feeds)
    return dataset


def _call_python(zero: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.numpy_function(np.int32, [zero], tf.int32, stateful=False), [])
