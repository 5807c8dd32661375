"""The public functions that turn a config's `input` section into batches."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.loading import position
from tfpp.data.loading.batch_checks import check_rows_fit_batches
from tfpp.data.loading.batch_iterator import BatchIterator
from tfpp.data.loading.config import InputConfig, read_input
from tfpp.data.loading.datasets import as_dataset
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.opening import open_sources
from tfpp.data.loading.position import Position
from tfpp.data.upgrades import positions as old_positions
from tfpp_registry import ConfigError


def iterate(
    config: Any,
    *,
    seed: int = 0,
    host_index: int | None = None,
    host_count: int = 1,
    start: Any = None,
    allow_changes: bool = False,
) -> BatchIterator:
    """Returns an iterator over one host's share of a config's shuffled batches.

    The hosts' parts, joined in order, are the same global batch for any `host_count`. Each batch
    has a feature `_position`, from which a later run can resume. If the config sets `epochs`, the
    stream ends, and the bool feature `_mask` is false on the filler rows of the last batch.

    Args:
        config: The `input` section of a config, as a dict or a `ConfigDict`. docs/input.md lists
            its keys.
        seed: The seed of the order and of random ops.
        host_index: Which part of each global batch this host takes, from 0. It is required if
            there are several.
        host_count: The number of parts. It must divide the batch size.
        start: Where to resume: any rows of the `_position` of the last batch that was used, or
            the number of training steps already taken.
        allow_changes: Whether the weights, sources, batch size and ops may differ from those of
            the run that gave the position.

    Returns:
        An iterator over dicts of NumPy arrays. It has `close()`, and works in a `with`. Its
        attribute `skipped` counts each source's bad examples under `on_error="skip"`.

    Raises:
        ConfigError: The config has a mistake, or `start` is from a run with another config. A bad
            example raises it from `next`, with the example's file and line.

    Example:
        >>> config = dict(
        ...     data="examples/data/captions.jsonl",
        ...     pp="bert_tokenize('hf://google-bert/bert-base-uncased')|pad(16)",
        ...     batch_size=4,
        ... )
        >>> with tfpp.iterate(config, seed=0) as batches:
        ...     first, second = next(batches), next(batches)
        >>> first["labels"].shape
        (4, 16)
        >>> with tfpp.iterate(config, seed=0, start=first["_position"]) as resumed:
        ...     next(resumed)["labels"].tolist() == second["labels"].tolist()
        True
    """
    input_config = read_input(config)
    host_rows = input_config.host_rows(host_index, host_count)
    loader, first = open_run(input_config, seed, start, allow_changes, host_count)
    return BatchIterator(loader, host_rows, first)


def load(
    config: Any,
    *,
    seed: int = 0,
    host_index: int | None = None,
    host_count: int = 1,
    start: Any = None,
    allow_changes: bool = False,
) -> tf.data.Dataset:
    """Returns the batches of `tfpp.iterate` as a `tf.data.Dataset`.

    `tf.train.Checkpoint` can save the dataset's iterator, and restore it on any number of hosts.
    Python makes the batches, so the dataset cannot run on the tf.data service. Where a trainer
    takes NumPy arrays, `tfpp.iterate` is faster.

    Args:
        config: The `input` section of a config, as a dict or a `ConfigDict`.
        seed: The seed of the order and of random ops.
        host_index: Which part of each global batch this host takes, from 0. It is required if
            there are several.
        host_count: The number of parts. It must divide the batch size.
        start: Where to resume: any rows of the `_position` of the last batch that was used, or
            the number of training steps already taken.
        allow_changes: Whether the weights, sources, batch size and ops may differ from those of
            the run that gave the position or the checkpoint.

    Returns:
        A dataset of dicts of tensors with static shapes. Its attribute `skipped` counts each
        source's bad examples under `on_error="skip"`.

    Example:
        >>> config = dict(
        ...     data="examples/data/captions.jsonl",
        ...     pp="bert_tokenize('hf://google-bert/bert-base-uncased')|pad(16)",
        ...     batch_size=4,
        ... )
        >>> tfpp.load(config, host_index=1, host_count=2).element_spec["labels"]
        TensorSpec(shape=(2, 16), dtype=tf.int32, name=None)
    """
    input_config = read_input(config)
    host_rows = input_config.host_rows(host_index, host_count)
    loader, first = open_run(input_config, seed, start, allow_changes, host_count)
    return as_dataset(loader, host_rows, first, allow_changes=allow_changes)


def load_eval(
    config: Any,
    *,
    seed: int = 0,
    host_index: int | None = None,
    host_count: int = 1,
    batch_size: int | None = None,
) -> tf.data.Dataset:
    """Returns one host's share of every row of a config's `input`, once and in order.

    The sources of a mixture come one after another, whatever their weights and epochs. All hosts
    get equally many full batches, so the last may end in filler rows, which hold zeros.

    Args:
        config: The `input` section of a config, or one of big_vision's evaluators.
        seed: The seed of random ops.
        host_index: Which part of each global batch this host takes, from 0. It is required if
            there are several.
        host_count: The number of parts. It must divide the batch size.
        batch_size: The rows of all hosts together, in place of the config's own. big_vision's
            evaluators often lack one.

    Returns:
        A dataset of dicts of tensors. The bool feature `_mask` is false on filler rows.

    Example:
        >>> config = dict(
        ...     data=dict(files="examples/data/captions.jsonl", split="[:5]"),
        ...     pp="bert_tokenize('hf://google-bert/bert-base-uncased')|pad(16)",
        ...     batch_size=3,
        ... )
        >>> [batch["_mask"].numpy().tolist() for batch in tfpp.load_eval(config)]
        [[True, True, True], [True, True, False]]
    """
    input_config = read_input(config, batch_size)
    host_rows = input_config.host_rows(host_index, host_count)
    sources = [dataclasses.replace(one, weights=None, epochs=1) for one in input_config.sources]
    input_config = dataclasses.replace(
        input_config, sources=sources, shuffle=False, is_evaluation=True
    )
    loader, first = open_run(input_config, seed, None, False, host_count)
    return as_dataset(loader, host_rows, first)


def open_run(
    config: InputConfig,
    seed: int,
    start: Any,
    allow_changes: bool,
    host_count: int = 1,
    *,
    finds_members: bool = False,
) -> tuple[Loader, Position]:
    """Opens a config's sources. Returns their loader, and the position that `start` stands for.

    `finds_members` makes each packed row record which examples it holds. The other arguments are
    those of `iterate`.
    """
    if tf.is_tensor(start) or isinstance(start, np.ndarray) or hasattr(start, "sharding"):
        start = start if start.ndim else np.asarray(start).item()
    is_step = isinstance(start, numbers.Integral) and not isinstance(start, bool)
    if is_step and (start < 0 or (allow_changes and start)):
        raise ConfigError(
            f"start={start} must be the number of steps taken with this same config. To go on with "
            f"changes, pass the {position.KEY!r} that the earlier config gave."
        )
    rows = None if start is None or is_step else position.as_matrix(start)
    opened = open_sources(config, finds_members=finds_members)
    check_rows_fit_batches(config, opened)
    if rows is None:
        stored = None
    elif rows[0, 0] == old_positions.VERSION:
        stored = old_positions.upgrade_position(rows, config, opened, seed)
    else:
        stored = Position.decode(rows)
    loader = Loader(config, opened, seed, stored, old_positions.find_unfinished_epoch)
    loader.warn_of_repeated_reading(host_count)
    if stored is not None:
        return loader, loader.resume(stored, allow_changes=allow_changes)
    return loader, loader.position_after(int(start)) if start else loader.first_position
