"""Converts version 1 of `_position` to today's.

In version 1, each row of the global batch had its own vector. It held the version, five digests,
the next step, the row's index in the batch, and then two numbers for each source: the pool and the
row in it that came after the last one which this row of the batch took.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.formats.options import OPTION_NAMES
from tfpp.data.loading.config import InputConfig, weight_at
from tfpp.data.loading.loader import make_first_position
from tfpp.data.loading.opening import OpenedSource
from tfpp.data.loading.order import UnfinishedEpoch
from tfpp.data.loading.position import KEY, Cursor, Position, digest
from tfpp.data.loading.tracks import BlockRuns
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.source import Source
from tfpp.data.upgrades import lanes
from tfpp.graph.random import position_seeds
from tfpp.plan.identity import replace_paths
from tfpp_registry import ConfigError
from tfpp_registry.language import parse

VERSION = 1
# The columns of a position. The first five are the digests.
FILES, OPS, VOCABULARIES, WEIGHTS, SIZES, STEP, ROW, CURSORS = range(1, 9)


class SourceDivision(NamedTuple):
    """How 0.2.0 cut one source into blocks and pools, and divided those among lanes."""

    pool_bytes: int
    blocks: Blocks
    layout: lanes.LaneLayout


def upgrade_position(
    rows: np.ndarray,
    config: InputConfig,
    opened: Mapping[int, OpenedSource],
    seed: int,
    most_lanes: int = 8,
) -> Position:
    """Returns the position that resumes with the pools which the lanes had not finished.

    Args:
        rows: All the rows of one global batch's position.
        config, opened, seed: Those of the run that gave it.
        most_lanes: That run's `input.lanes`. It is needed only if the rows' digests are 0, as in
            some checkpoints. Otherwise it is found from them.
    """
    sources = list(opened.values())
    divisions = find_divisions(rows, config, sources, seed, most_lanes)
    changed = _find_changed_digests(rows, sources)
    fresh = make_first_position(config, opened, seed)
    states = list(fresh.sources)
    seeds = position_seeds(seed, 0, tf.range(len(sources), dtype=tf.int64)).numpy()
    for index, (number, (_, blocks, layout)) in enumerate(zip(opened, divisions)):
        pools = rows[:, CURSORS + 2 * index].reshape(layout.lanes, -1).max(1)
        # A lane that had raced into a later epoch has finished its part of this one.
        epoch = int(pools.min()) // layout.pools
        pools_done = np.minimum(pools - epoch * layout.pools, layout.pools).tolist()
        seed_ints = seeds[index : index + 1].astype("<i8").view("<i4").tolist()
        sizes = blocks.block_bytes, len(blocks), *layout
        # A digest of 0 matches no config, so the loader reports that change as for any position.
        states[number] = states[number]._replace(
            ops=0 if OPS in changed else states[number].ops,
            vocabularies=0 if VOCABULARIES in changed else states[number].vocabularies,
            cursor=Cursor(epoch),
            inherited=(epoch, *sizes, int(config.shuffle), *seed_ints, *pools_done),
        )
    mixture = 0 if WEIGHTS in changed else fresh.mixture
    return fresh._replace(step=int(rows[0, STEP]), mixture=mixture, commits=(), sources=states)


def find_unfinished_epoch(source: Source, inherited: Sequence[int]) -> UnfinishedEpoch:
    """Decodes the `SourceState.inherited` that `upgrade_position` made."""
    epoch, block_bytes, block_count, *layout, shuffle, seed_low, seed_high = inherited[:9]
    blocks = Blocks(source, block_bytes, legacy_cuts=True)
    if len(blocks) != block_count:  # Parquet was cut by the size of the columns in use.
        raise ConfigError(
            "the ops must read the same fields until the epoch that tfpp 0.2.0 began has ended."
        )
    seed = (seed_high << 32) + seed_low % 2**32 if shuffle else None
    left = lanes.LaneLayout(*layout).find_unfinished_blocks(blocks, epoch, seed, inherited[9:])
    starts_run = np.isin(left, lanes.find_run_starts(blocks)) | (np.diff(left, prepend=-2) > 1)
    firsts = np.flatnonzero(starts_run)
    runs = BlockRuns(blocks, left[firsts], np.diff(firsts, append=len(left)))
    return UnfinishedEpoch(epoch, runs)


def find_divisions(
    rows: np.ndarray,
    config: InputConfig,
    sources: Sequence[OpenedSource],
    seed: int,
    most_lanes: int,
) -> list[SourceDivision]:
    """Finds how the run that gave a position divided each source, or fails if it is another run."""
    if not np.array_equal(rows[:, ROW], np.arange(config.batch_size)) or np.ptp(rows[:, STEP]):
        raise ConfigError(
            f"start is a position of tfpp 0.2.0, so it must hold all {config.batch_size} rows of "
            f"one global batch: join every host's {KEY!r} of the same step, in order."
        )
    changed = _find_changed_digests(rows, sources)
    if FILES not in changed and rows.shape[1] == CURSORS + 2 * len(sources):
        if not _has_digests(rows):
            return next(_list_possible_divisions(sources, config, [most_lanes]))
        for divisions in _list_possible_divisions(sources, config, range(1, config.batch_size + 1)):
            if rows[0, SIZES] == _digest_sizes(divisions, config, seed):
                return divisions
    if FILES in changed:
        difference = "other files"
    else:
        difference = "other ops" if OPS in changed else "another seed, batch_size or shuffle"
    raise ConfigError(
        f"start is a position of tfpp 0.2.0, from a run with {difference}. Go on with that run's "
        f"config for one batch, whose {KEY!r} then allows changes."
    )


def _list_possible_divisions(
    sources: Sequence[OpenedSource], config: InputConfig, lane_settings: Iterable[int]
) -> Iterator[list[SourceDivision]]:
    # The size of a pool depends on the fields that were read. Optional fields that a source lacks
    # were not, except `tools` for some chat templates. Nor did `chat` read a field `system` then.
    for ignored, read_anyway in itertools.product([(), ("system",)], [(), ("tools",)]):
        cuts = []
        for one in sources:
            present = {*(one.source.sampled_names or one.source.types), *read_anyway}
            unread = {*ignored, *(set(one.source.types) - present)}
            pool_bytes = lanes.find_pool_bytes(one, len(sources), unread)
            block_bytes = -(-pool_bytes // (lanes.BLOCKS_IN_A_POOL if config.shuffle else 1))
            cuts.append((pool_bytes, Blocks(one.source, block_bytes, legacy_cuts=True)))
        for most_lanes in lane_settings:
            settings = config.batch_size, most_lanes, config.shuffle
            yield [
                SourceDivision(size, blocks, lanes.lay_out_lanes(blocks, size, *settings))
                for size, blocks in cuts
            ]


def _digest_sizes(divisions: Sequence[SourceDivision], config: InputConfig, seed: int) -> int:
    sizes = [
        (pool_bytes, len(blocks), len(lanes.find_run_starts(blocks)), layout.lanes, layout.pools)
        for pool_bytes, blocks, layout in divisions
    ]
    return digest((seed % 2**64, config.batch_size, config.shuffle, sizes))


def _has_digests(rows: np.ndarray) -> bool:
    return bool(rows[0, FILES:STEP].any())


def _find_changed_digests(rows: np.ndarray, sources: Sequence[OpenedSource]) -> set[int]:
    """Returns the columns whose digests differ from what 0.2.0 would compute for these sources."""
    if not _has_digests(rows):
        return set()
    files = [(one.source.digest(), sorted(set(one.source.formats))) for one in sources]
    options = [[getattr(one.source.options, name) for name in OPTION_NAMES[1:]] for one in sources]
    ops, vocabularies = [], []
    for one in sources:
        paths, contents = one.identified.recorder.seen()
        calls = [
            (call.name, call.args, sorted(call.kwargs.items())) for call in parse(one.config.pp)
        ]
        ops.append(replace_paths(repr(calls), paths))
        vocabularies.append([hashlib.sha256(content).hexdigest() for content in contents])
    weights = [weight_at(one.config, 0) for one in sources]
    shares = [f"{weight / sum(weights):.12g}" for weight in weights]
    described = {FILES: (files, options), OPS: ops, VOCABULARIES: vocabularies, WEIGHTS: shares}
    return {column for column, value in described.items() if rows[0, column] != digest(value)}
