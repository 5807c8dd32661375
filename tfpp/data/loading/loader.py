"""All the sources of a config, opened and checked, and the position at which a run starts."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.data.formats.options import OPTION_NAMES
from tfpp.data.loading import position, resuming
from tfpp.data.loading.bad_examples import BadExamples
from tfpp.data.loading.config import InputConfig, SourceConfig, weight_at
from tfpp.data.loading.halves import Halves
from tfpp.data.loading.mixture import ENDLESS, Mixer, Schedule
from tfpp.data.loading.order import Order, Runs
from tfpp.data.loading.pipeline import SourcePipeline
from tfpp.data.loading.position import Position, SourceState, digest
from tfpp.data.loading.randomness import hashed
from tfpp.data.loading.stream import streams
from tfpp.data.schema.fields import Field
from tfpp.data.sources import example_tables
from tfpp.data.sources.index import Index
from tfpp.data.sources.opening import known_facts, needs_of, open_source
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_files import token_files_of
from tfpp.data.sources.token_stream import TokenStream
from tfpp.plan.identity import IdentifiedPlan, build_identified, without_paths
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean
from tfpp_registry.registry import temporary_ops

MASK_KEY = "_mask"
WINDOW_BYTES = 2**28
_LEAST_WINDOW_BYTES = 2**22
# In the files' order nothing is gained by a large window.
_UNSHUFFLED_WINDOW_BYTES = 2**23
_FEW_PLACES = 7.5
_MANY_HOSTS = 4
_LEAST_SHARE_OF_SAME_IDS = 0.9

# From a source and its `inherited` numbers to the epoch that 0.2.0 began, and what is left of it.
Unfinished = Callable[[Source, Sequence[int]], tuple[int, Runs]]


class Opened(NamedTuple):
    """A source with its ops, before its order is chosen."""

    config: SourceConfig
    source: Source
    index: Index | TokenStream | None  # type: ignore[assignment]
    ops: IdentifiedPlan
    halves: Halves


@contextlib.contextmanager
def _naming(chosen: SourceConfig) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        if not chosen.name:
            raise
        raise ConfigError(f"the source {chosen.name!r}: {error}") from error


def open_sources(config: InputConfig, *, finds_members: bool = False) -> dict[int, Opened]:
    """Opens the sources that ever have a weight, by their places. Like ones share their ops."""
    plans: dict[Any, IdentifiedPlan] = {}
    traced: dict[Any, Halves] = {}
    opened = {}
    for number, chosen in enumerate(config.sources):
        if chosen.weights is not None and not any(weight for _, weight in chosen.weights):
            continue
        with _naming(chosen), tf.init_scope(), tf.device("CPU"):
            facts = known_facts(chosen.files, chosen.options)
            ops_key = chosen.pp, *chosen.ops.values(), facts and (facts.token_key, *facts.items())
            if ops_key not in plans:
                with temporary_ops(**chosen.ops):
                    plans[ops_key] = build_identified(chosen.pp, engine=config.engine, facts=facts)
            plan = plans[ops_key].plan
            needs = needs_of(plan, config.keeps_strings)
            source, index = open_source(
                chosen.files, chosen.options, needs, split=chosen.split, index=chosen.index
            )
            key = ops_key, tuple(source.fields)
            with source.explaining_missing_text():
                traced[key] = traced.get(key) or Halves(
                    plan, source.fields, config.keeps_strings, finds_members=finds_members
                )
            cuts_tokens = traced[key].only_cuts and chosen.index is not False
            access = TokenStream(source) if cuts_tokens and token_files_of(source) else index
        opened[number] = Opened(chosen, source, access, plans[ops_key], traced[key])
    return opened


def check_make_batches(config: InputConfig, opened: Mapping[int, Opened]) -> None:
    """Fails unless the sources give rows of fixed shapes that can share a batch."""
    for one in opened.values():
        with _naming(one.config):
            _check_fits_a_batch(one.halves)
    _check_alike(list(opened.values()), config)


class Loader:
    """Everything that decides the global batches of a config and a seed.

    Args:
        config: The `input` section.
        opened: Its sources.
        seed: The seed of the order and of random ops.
        stored: A position that the run will go on from, whose sources keep their orders.
        unfinished: Reads what such a position has inherited from 0.2.0.

    Attributes:
        fields: The features of a batch.
        is_finite: Whether the stream ends, and so has a `_mask`.
        first_position: That of step 0.
    """

    def __init__(
        self,
        config: InputConfig,
        opened: Mapping[int, Opened],
        seed: int,
        stored: Position | None = None,
        unfinished: Unfinished | None = None,
    ) -> None:
        self.config, self.schedule = config, _schedule(config, opened)
        self.fields: list[Field] = next(iter(opened.values())).halves.second.fields
        self.pipelines: list[SourcePipeline] = []
        fresh = first_position(config, opened, seed, self.schedule)
        states, names = list(fresh.sources), [state.name for state in fresh.sources]
        for number, one in opened.items():
            state = states[number]
            found = stored and resuming.stored_state(stored, state, names)
            if found and found.files == state.files:
                window = state.window_kib if one.config.window_mb else found.window_kib
                state = states[number] = state._replace(
                    first_name=found.first_name, window_kib=window, inherited=found.inherited
                )
            with _naming(one.config):
                is_inherited = (
                    found and state.inherited and found.cursor.epoch <= state.inherited[0]
                )
                left = (
                    unfinished(one.source, state.inherited) if unfinished and is_inherited else None
                )
                pipeline = pipeline_of(config, number, one, seed, state, left)
                pipeline.check_gives_rows()
            _warn_of_few_places(pipeline)
            self.pipelines.append(pipeline)
        self.first_position = fresh._replace(sources=states)
        last = zip(self.pipelines, self.schedule.weights[-1])
        self.is_finite = all(pipeline.epochs for pipeline, weight in last if weight)

    def continued(self, stored: Position, *, allow_changes: bool) -> Position:
        names = [source.label for source in self.config.sources]
        return resuming.continued(stored, self.first_position, names, allow_changes=allow_changes)

    def position_at(self, step: int, start: Position) -> Position:
        """Returns the position after `step` steps, given an earlier one."""
        with self.mixing(start) as mixer:
            mixer.skip_to(step * self.config.batch_size, self.config.batch_size)
            sources = list(start.sources)
            for pipeline, stream, end in zip(self.pipelines, mixer.streams, mixer.ended_at):
                cursor = stream.cursor._replace(has_ended=int(end != ENDLESS))
                sources[pipeline.number] = sources[pipeline.number]._replace(cursor=cursor)
        return start._replace(step=step, sources=sources)

    @contextlib.contextmanager
    def mixing(self, start: Position) -> Iterator[Mixer]:
        """Gives the global stream from a position on, with threads that end with the block."""
        cursors = [start.sources[pipeline.number].cursor for pipeline in self.pipelines]
        ended = [bool(cursor.has_ended) for cursor in cursors]
        with streams(self.pipelines, cursors) as running:
            yield Mixer(running, self.schedule, start.step * self.config.batch_size, ended)

    def warn_of_repeated_reading(self, host_count: int) -> None:
        for pipeline in self.pipelines if host_count >= _MANY_HOSTS else ():
            names = [step.name for step in pipeline.halves.plan.steps]
            has_images = any(name.startswith(("decode", "process_image")) for name in names)
            if (
                has_images
                and not pipeline.order.index
                and pipeline.order.content_bytes > WINDOW_BYTES
            ):
                pipeline.source.options.warn(
                    f"each of the {host_count} hosts reads all of {pipeline.source.label}, though "
                    "it decodes only its own images. Make an index with `tfpp index`, and name it "
                    "in the source's index=."
                )


def first_position(
    config: InputConfig, opened: Mapping[int, Opened], seed: int, schedule: Schedule | None = None
) -> Position:
    schedule = schedule or _schedule(config, opened)
    shares = schedule.weights / schedule.weights.sum(1, keepdims=True)
    states = [SourceState(digest(s.label), digest(s.label)) for s in config.sources]
    for (number, one), share in zip(opened.items(), shares.max(0)):
        states[number] = _described(states[number], one, _window_bytes(config, one.config, share))
    steps = [row // config.batch_size for row in schedule.first_rows]
    epochs = [one.config.epochs for one in opened.values()]
    mixture = digest((steps, [f"{share:.12g}" for share in shares.flat], epochs))
    commits = sorted({commit for one in opened.values() for commit in one.ops.commits})
    order = digest((operator.index(seed) % 2**64, config.shuffle))
    return Position(0, order, mixture, config.batch_size, commits, states)


def _window_bytes(config: InputConfig, chosen: SourceConfig, share: float) -> int:
    """A source with half of the rows or more has a full window. Others have a power of two less."""
    if chosen.window_mb:
        return max(1, round(chosen.window_mb * 1024)) << 10
    if not config.shuffle:
        return _UNSHUFFLED_WINDOW_BYTES
    halvings = max(0, math.ceil(-math.log2(2 * share) - 1e-9))
    return max(WINDOW_BYTES >> halvings, _LEAST_WINDOW_BYTES)


def pipeline_of(
    config: InputConfig,
    number: int,
    opened: Opened,
    seed: int,
    state: SourceState,
    unfinished: tuple[int, Runs] | None = None,
) -> SourcePipeline:
    chosen, source, index, _, halves = opened
    name_key, window = state.first_name, state.window_kib << 10
    key, shuffle = int(hashed(operator.index(seed), name_key)[0]), config.shuffle
    holds = halves.first is not None
    order = Order(
        source, index, key, window, shuffle=shuffle, holds_index=holds, unfinished=unfinished
    )
    bad = BadExamples(source, skip=config.on_error == "skip" or chosen.skips_errors)
    return SourcePipeline(
        chosen.label,
        number,
        name_key,
        key,
        source,
        halves,
        order,
        bad,
        window,
        shuffle,
        chosen.epochs,
    )


def _described(state: SourceState, opened: Opened, window: int) -> SourceState:
    source, ops = opened.source, opened.ops
    # Which fields are read has no bearing on the order.
    options = [getattr(source.options, name) for name in OPTION_NAMES[2:]]
    rows = [part and (part.start, part.stop) for part in source.rows]
    access = "tokens" if isinstance(opened.index, TokenStream) else opened.index is not None
    files = source.digest(), sorted(set(source.formats)), options, rows, access
    first_half = [
        without_paths(text, ops.recorder.seen()[0]) for text in opened.halves.deciding_rows
    ]
    # A shuffle group ends after so many bytes of the fields that are read.
    first_half += [field.name for field in source.fields]
    return state._replace(
        files=digest(files) or 1,
        ops=digest((ops.calls, source.options.fields)),
        vocabularies=digest(ops.vocabularies),
        first_half=digest(first_half),
        window_kib=window >> 10,
    )


def _schedule(config: InputConfig, opened: Mapping[int, Opened]) -> Schedule:
    given = [one.config.weights for one in opened.values()]
    if given[0] is None:
        by_size = (
            len(given) > 1 and not config.in_turn and all(o.config.epochs for o in opened.values())
        )
        weights = [_size(one) if by_size else 1 for one in opened.values()]
        return Schedule([0], np.array([weights], float), config.in_turn)
    steps = sorted({step for weights in given for step, _ in weights or ()})
    table = [[weight_at(one.config, step) for one in opened.values()] for step in steps]
    return Schedule([step * config.batch_size for step in steps], np.array(table, float))


def _size(opened: Opened) -> float:
    """A weight with which all sources run out together: about the rows in all of its epochs."""
    source, index, epochs = opened.source, opened.index, opened.config.epochs or 1
    order = Order(source, index, 0, WINDOW_BYTES, shuffle=False)
    if opened.halves.packs:
        return epochs * max(order.content_bytes, 1)
    if count := index.count if index else source.count(WINDOW_BYTES):
        return epochs * count
    first = next(source.first_tables())
    return epochs * order.content_bytes * len(first) / max(example_tables.content_bytes(first), 1)


def _check_fits_a_batch(halves: Halves) -> None:
    for field in halves.second.fields:
        if None in field.shape:
            raise ConfigError(
                f"{field.name!r} has no fixed shape, which a batch needs. Give it one with pad(N) "
                f"or pack(N), or end the ops with drop({field.path[0]!r}) or keep(...)."
            )
        if field.name in (position.KEY, MASK_KEY):
            raise ConfigError(
                f"the ops give a feature {field.name!r}, which is tfpp's; drop or rename it."
            )
    for step in (step for step in halves.plan.steps if step.op.spans_batch):
        raise ConfigError(
            f"{step.text} depends on the other examples of a batch, and so on the number of hosts. "
            "Give it a fixed length."
        )


def _check_alike(opened: Sequence[Opened], config: InputConfig) -> None:
    def described(one: Opened) -> set[str]:
        return {f"{f.name}: {f.dtype}{list(f.shape)}" for f in one.halves.second.fields}

    first = opened[0]
    vocabularies: dict[str, tuple[str, Sequence[str]]] = {}
    for one in opened:
        names = first.config.name, one.config.name
        if (theirs := described(first)) != (ours := described(one)):
            raise ConfigError(
                f"the sources must give the same features, but only {names[0]!r} gives "
                f"{sorted(theirs - ours)} and only {names[1]!r} gives {sorted(ours - theirs)}. "
                "End the ops with keep(...), or give a source ops of its own."
            )
        for key in {field.path[0] for field in one.halves.second.fields}:
            if tokenizer := one.halves.plan.known[key].tokenizer:
                tokens = tokenizer.description.tokens
                name, others = vocabularies.setdefault(key, (one.config.name, tokens))
                # A model's versions differ in a few added or reserved tokens.
                same = [True] if others is tokens else list(map(operator.eq, tokens, others))
                if sum(same) < _LEAST_SHARE_OF_SAME_IDS * len(same):
                    raise ConfigError(
                        f"the sources {name!r} and {names[1]!r} give {key!r} in different "
                        "vocabularies, so an id would mean two tokens. Tokenize both with one "
                        "model."
                    )
    given = {field.path[0] for field in first.halves.second.fields}
    for name in () if isinstance(config.keep_strings, bool) else set(config.keep_strings) - given:
        known = {*given, *first.source.first_names}
        raise ConfigError(
            f"input.keep_strings names {name!r}, which the ops do not leave."
            + did_you_mean(name, known - {name})
        )


def _warn_of_few_places(pipeline: SourcePipeline) -> None:
    order = pipeline.order
    if pipeline.shuffle and not order.is_one_window and order.places < _FEW_PLACES:
        pipeline.source.options.warn(
            f"{pipeline.source.label} is larger than its window of "
            f"{pipeline.window_bytes / 2**20:g}"
            f" MB, and can be read at only {round(order.places)} of its places at a time, so its "
            "examples come nearly in the files' order. Split it into 64 files or more, raise the "
            "source's window_mb, or turn it into a folder with `tfpp prepare`."
        )
