"""The public functions that turn a config's `input` section into batches."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.loading import position
from tfpp.data.loading.config import InputConfig, read_input
from tfpp.data.loading.datasets import as_dataset
from tfpp.data.loading.engine import Batches
from tfpp.data.loading.loader import Loader, check_make_batches, open_sources
from tfpp.data.loading.position import Position
from tfpp.data.upgrades import positions as old_positions
from tfpp_registry import ConfigError


def iterate(
    config: Any,
    *,
    seed: int = 0,
    host_index: int = 0,
    host_count: int = 1,
    start: Any = None,
    allow_changes: bool = False,
) -> Batches:
    """Returns an iterator over one host's share of a config's shuffled batches.

    The hosts' parts, joined in order, are the same global batch for any `host_count`.

    Args:
        config: The `input` section of a config; see docs/pretrain.md.
        seed: The seed of the order and of random ops.
        host_index: Which part of each global batch this host takes, from 0.
        host_count: The number of parts. It must divide the batch size.
        start: Where to go on: any rows of the `_position` of the last batch that was used, or the
            number of steps already taken.
        allow_changes: Whether the weights, sources, batch size and ops may differ from those of
            the run that gave the position.

    Returns:
        An iterator over dicts of NumPy arrays. It has `close()`, and works in a `with`.

    Example:
        >>> config = dict(data="train/*.jsonl", pp="...|pad(128)", batch_size=256)
        >>> with tfpp.iterate(config, seed=0) as batches:
        ...     batch = next(batches)
        >>> rest = tfpp.iterate(config, seed=0, start=batch["_position"])
    """
    chosen = read_input(config)
    places = chosen.rows_of_host(host_index, host_count)
    loader, first = started(chosen, seed, start, allow_changes, host_count)
    return Batches(loader, places, first)


def load(
    config: Any,
    *,
    seed: int = 0,
    host_index: int = 0,
    host_count: int = 1,
    start: Any = None,
    allow_changes: bool = False,
) -> tf.data.Dataset:
    """Returns the batches of `iterate` as a dataset. It takes the same arguments.

    `tf.train.Checkpoint` can save its iterator, and restore it on any number of hosts.
    """
    chosen = read_input(config)
    places = chosen.rows_of_host(host_index, host_count)
    loader, first = started(chosen, seed, start, allow_changes, host_count)
    return as_dataset(loader, places, first, allow_changes=allow_changes)


def load_eval(
    config: Any,
    *,
    seed: int = 0,
    host_index: int = 0,
    host_count: int = 1,
    batch_size: int | None = None,
) -> tf.data.Dataset:
    """Returns one host's share of every row of a config's `input`, once and in order.

    The sources of a mixture come in turn, whatever their weights and epochs. All hosts get equally
    many full batches. Filler rows hold zeros, and the bool `_mask` is false on them.

    Args:
        config: The `input` section of a config, or one of big_vision's evaluators.
        seed: The seed of random ops.
        host_index: Which part of each global batch this host takes, from 0.
        host_count: The number of parts. It must divide the batch size.
        batch_size: That of all hosts together, in place of the config's. Evaluators often lack one.
    """
    chosen = read_input(config, batch_size)
    places = chosen.rows_of_host(host_index, host_count)
    sources = [dataclasses.replace(source, weights=None, epochs=1) for source in chosen.sources]
    chosen = dataclasses.replace(chosen, sources=sources, shuffle=False, in_turn=True)
    loader, first = started(chosen, seed, None, False, host_count)
    return as_dataset(loader, places, first)


def started(
    config: InputConfig,
    seed: int,
    start: Any,
    allow_changes: bool,
    host_count: int = 1,
    *,
    finds_members: bool = False,
) -> tuple[Loader, Position]:
    """Opens a config's sources, and finds the position that `start` stands for."""
    if tf.is_tensor(start) or isinstance(start, np.ndarray) or hasattr(start, "sharding"):
        start = start if start.ndim else np.asarray(start).item()
    is_step = isinstance(start, numbers.Integral) and not isinstance(start, bool)
    if is_step and (start < 0 or (allow_changes and start)):
        raise ConfigError(
            f"start={start} must be the number of steps taken with this same config. To go on with "
            f"changes, pass the {position.KEY!r} that the earlier config gave."
        )
    rows = None if start is None or is_step else position.rows_of(start)
    opened = open_sources(config, finds_members=finds_members)
    check_make_batches(config, opened)
    stored = None
    if rows is not None:
        is_old = rows[0, 0] == old_positions.VERSION
        stored = (
            old_positions.upgraded(rows, config, opened, seed) if is_old else Position.decode(rows)
        )
    loader = Loader(config, opened, seed, stored, old_positions.unfinished_epoch)
    loader.warn_of_repeated_reading(host_count)
    if stored is not None:
        return loader, loader.continued(stored, allow_changes=allow_changes)
    first = loader.first_position
    return loader, loader.position_at(int(start), first) if start else first
