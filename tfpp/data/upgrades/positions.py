"""Version 1 of `_position`.

Each row of the global batch had its own: the version, five digests, the next step, the row's place
in the batch, and for each source the pool and the row after the last one that this place took.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.formats.options import OPTION_NAMES
from tfpp.data.loading.config import InputConfig, weight_at
from tfpp.data.loading.loader import Opened, first_position
from tfpp.data.loading.order import Runs
from tfpp.data.loading.position import KEY, Cursor, Position, digest
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.source import Source
from tfpp.data.upgrades.lanes import PLACES, Deal, pool_bytes, run_starts
from tfpp.graph.random import position_seeds
from tfpp.plan.identity import without_paths
from tfpp_registry import ConfigError
from tfpp_registry.language import parse

VERSION = 1
FILES, OPS, VOCABULARIES, WEIGHTS, SIZES, STEP, PLACE, CURSORS = range(1, 9)

# For each source: the bytes of a pool, its blocks, and how they were dealt.
_Dealt = list[tuple[int, Blocks, Deal]]


def upgraded(
    rows: np.ndarray,
    config: InputConfig,
    opened: Mapping[int, Opened],
    seed: int,
    lanes: int | None = None,
) -> Position:
    """Returns the position that goes on with the pools which the lanes had not finished.

    `lanes` is 0.2.0's setting. It is only for rows whose digests are not known, and so are 0.
    """
    sources, is_described = list(opened.values()), rows[0, FILES:STEP].any()
    if not np.array_equal(rows[:, PLACE], np.arange(config.batch_size)) or np.ptp(rows[:, STEP]):
        raise ConfigError(
            f"start is a position of tfpp 0.2.0, so it must hold all {config.batch_size} rows of "
            f"one global batch: join every host's {KEY!r} of the same step, in order."
        )
    expected = _digests(sources)
    differs = {at for at in expected if is_described and rows[0, at] != expected[at]}
    matching = (
        dealt
        for dealt in _deals(
            sources, config, range(1, config.batch_size + 1) if is_described else [lanes]
        )
        if not is_described or rows[0, SIZES] == _sizes_digest(dealt, config, seed)
    )
    is_alike = FILES not in differs and rows.shape[1] == CURSORS + 2 * len(sources)
    dealt = next(matching, None) if is_alike else None
    if dealt is None:
        subject = (
            "other files"
            if FILES in differs
            else "other ops"
            if OPS in differs
            else "another seed, batch_size or shuffle"
        )
        raise ConfigError(
            f"start is a position of tfpp 0.2.0, from a run with {subject}. Go on with that run's "
            f"config for one batch, whose {KEY!r} then allows changes."
        )
    fresh = first_position(config, opened, seed)
    states = list(fresh.sources)
    seeds = position_seeds(seed, 0, tf.range(len(sources), dtype=tf.int64)).numpy()
    for at, (number, (_, blocks, deal)) in enumerate(zip(opened, dealt)):
        pools = rows[:, CURSORS + 2 * at].reshape(deal.lanes, -1).max(1)
        # A lane that had raced into a later epoch has finished its part of this one.
        epoch = int(pools.min()) // deal.pools
        done = np.minimum(pools - epoch * deal.pools, deal.pools).tolist()
        halves = seeds[at : at + 1].astype("<i8").view("<i4").tolist()
        inherited = (
            epoch,
            blocks.block_bytes,
            len(blocks),
            *deal,
            int(config.shuffle),
            *halves,
            *done,
        )
        states[number] = states[number]._replace(
            ops=0 if OPS in differs else states[number].ops,
            vocabularies=0 if VOCABULARIES in differs else states[number].vocabularies,
            cursor=Cursor(epoch),
            inherited=inherited,
        )
    mixture = 0 if WEIGHTS in differs else fresh.mixture
    return fresh._replace(step=int(rows[0, STEP]), mixture=mixture, commits=(), sources=states)


def unfinished_epoch(source: Source, inherited: Sequence[int]) -> tuple[int, Runs]:
    """Returns the number of the epoch that 0.2.0 began, and the blocks that are left of it."""
    epoch, block_bytes, count, lanes, pools, tracks, shuffle, low, high, *done = inherited
    blocks, seed = Blocks(source, block_bytes, as_formerly=True), (high << 32) + low % 2**32
    if len(blocks) != count:  # Parquet was cut by the size of the columns in use.
        raise ConfigError(
            "the ops must read the same fields until the epoch that tfpp 0.2.0 began has ended."
        )
    left = Deal(lanes, pools, tracks).unfinished(blocks, epoch, seed if shuffle else None, done)
    is_first = np.isin(left, run_starts(blocks)) | (np.diff(left, prepend=-2) > 1)
    firsts = np.flatnonzero(is_first)
    return epoch, Runs(blocks, left[firsts], np.diff(firsts, append=len(left)))


def _deals(sources: Sequence[Opened], config: InputConfig, lanes: Any) -> Iterator[_Dealt]:
    """Yields the ways in which the sources may have been dealt."""
    # Optional fields that a source lacks were not read, except `tools` for some chat templates.
    for read_anyway in ((), ("tools",)):
        cut = []
        for one in sources:
            known = {*one.source.first_names, *read_anyway}
            absent = set(one.source.types) - known if one.source.first_names else ()
            size = pool_bytes(one, len(sources), absent)
            block_bytes = -(-size // (PLACES if config.shuffle else 1))
            cut.append((size, Blocks(one.source, block_bytes, as_formerly=True)))
        for most in lanes:
            yield [(n, b, Deal.of(b, n, config.batch_size, most, config.shuffle)) for n, b in cut]


def _sizes_digest(dealt: _Dealt, config: InputConfig, seed: int) -> int:
    cuts = [(n, len(b), len(run_starts(b)), deal.lanes, deal.pools) for n, b, deal in dealt]
    return digest((seed % 2**64, config.batch_size, config.shuffle, cuts))


def _digests(sources: Sequence[Opened]) -> dict[int, int]:
    files = [(one.source.digest(), sorted(set(one.source.formats))) for one in sources]
    options = [[getattr(one.source.options, name) for name in OPTION_NAMES[1:]] for one in sources]
    ops, vocabularies = [], []
    for one in sources:
        names, contents = one.ops.recorder.seen()
        calls = [
            (call.name, call.args, sorted(call.kwargs.items())) for call in parse(one.config.pp)
        ]
        ops.append(without_paths(repr(calls), names))
        vocabularies.append([hashlib.sha256(content).hexdigest() for content in contents])
    weights = [weight_at(one.config, 0) for one in sources]
    shares = [f"{weight / sum(weights):.12g}" for weight in weights]
    described = {FILES: (files, options), OPS: ops, VOCABULARIES: vocabularies, WEIGHTS: shares}
    return {at: digest(description) for at, description in described.items()}
