"""One source with its ops: from the blocks of a pool to its rows."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data import columns, layout
from tfpp.data.bridge import call_reader, plain
from tfpp.data.failures import DATA_ERRORS, failures
from tfpp.data.loading import in_graph
from tfpp.data.loading.bad_examples import BadExamples
from tfpp.data.loading.config import InputConfig, SourceConfig
from tfpp.data.loading.dealing import PLACES, Pool, shuffled
from tfpp.data.loading.pieces import call_traced, nothing
from tfpp.data.opening import known_facts, needs_of, open_source
from tfpp.graph import kernel
from tfpp.graph.batches import size_of, take_examples
from tfpp.graph.random import child_seeds
from tfpp.graph.tensors import Features
from tfpp.plan.build import build_plan
from tfpp.plan.identity import without_paths
from tfpp.run.block import run_block
from tfpp.tokenizers.bundles import recording
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError

POOL_BYTES = 2**20
# The rows of one pool, and of all the pools that a process holds.
_POOL_OUTPUT_BYTES = 2**23
_ALL_OUTPUT_BYTES = 2**29
_LEAST_POOL_ROWS = 16
# Packing wastes half a row of each pool. A token has about 4 bytes of text, so this is 32 rows.
_LEAST_BYTES_FOR_EACH_PLACE_IN_A_ROW = 128
# A pool that fails is read again.
_BLOCKS_IN_FLIGHT = 3 * PLACES * PLACES
_RECORDS = columns.Field(("records",), "string", ())
_PROBE_BYTES = 2**17
_PROBE_EXAMPLES = 256
_MOST_BAD_IN_PROBE = 1000
_MOST_POOLS_WITHOUT_ROWS = 256


class Feed:
    """Building one reads a little of the source, so that mistakes show at once."""

    def __init__(self, config: InputConfig, chosen: SourceConfig, *, shuffle: bool) -> None:
        self.name, self._config, self._shuffle = chosen.name, config, shuffle
        # A pure graph may run where there is no kernel.
        self._kernel_ops = None if config.pure or config.engine == "portable" else native.ops()
        with recording() as recorder:
            self._plan = build_plan(
                chosen.pp, engine=config.engine, facts=known_facts(chosen.files)
            )
        names, contents = recorder.seen()
        self.ops_text = without_paths(chosen.pp, names)
        self.vocabularies = [hashlib.sha256(content).hexdigest() for content in contents]
        needs = needs_of(self._plan, config.keeps_strings)
        self.source = open_source(chosen.files, chosen.options, needs)
        with self.source.explaining_missing_text():
            self._run_ops = tf.function(self._ops, autograph=False).get_concrete_function(
                self.source.spec, tf.TensorSpec([None], tf.int64)
            )
        self.row_spec = tf.nest.map_structure(
            lambda rows: tf.TensorSpec(rows.shape[1:], rows.dtype), self._run_ops.structured_outputs
        )
        self._rows_spec = tf.nest.map_structure(
            lambda row: tf.TensorSpec([None, *row.shape], row.dtype), self.row_spec
        )
        self.pool_bytes, self._gives_rows = self._probe()
        self.blocks = self.source.blocks(-(-self.pool_bytes // (PLACES if shuffle else 1)))
        self.bad = BadExamples(self.blocks, skip=config.on_error == "skip")
        if self.bad.skip:
            self.blocks.cursors.most_kept = _BLOCKS_IN_FLIGHT
        if config.pure and not in_graph.can_read(self.source):
            raise ConfigError(
                "input.pure=True reads only text in UTF-8 or TFRecord, not compressed. Convert "
                "the files first, as in `tfpp run --pp '' FILES -o out.tfrecord --shards 100`."
            )
        self._reader = in_graph.GraphReader(self.blocks) if config.pure else None
        # Records are parsed much faster in the graph than from Python.
        self._takes_records = self.source.parses_in_graph()

    @property
    def tokens(self) -> dict[str, Sequence[str]]:
        """The vocabulary of each feature that is known to hold ids."""
        tokenizers = {key: self._plan.known[key].tokenizer for key in self.row_spec}
        return {key: found.description.tokens for key, found in tokenizers.items() if found}

    @property
    def calls_python(self) -> bool:
        return self._reader is None

    def rows(self, pools: tf.data.Dataset, ahead: int) -> tf.data.Dataset:
        """Turns pools into their numbers and all their rows, working on `ahead` at a time.

        Only `ignore_errors` can catch an error, and it leaves no trace. So after each pool comes an
        echo, which does nothing and cannot fail. An echo that comes alone stands for a pool that
        failed, which is then done again with care.
        """

        def run(pool: Pool, is_echo: tf.Tensor, raw: Any) -> Any:
            def real() -> Features:
                batch = self._decode(raw)
                rows = call_traced(self._run_ops, batch, _seeds(pool.seed, size_of(batch)))
                return self._in_final_order(rows, pool.seed)

            return pool, is_echo, tf.cond(is_echo, lambda: nothing(self._rows_spec), real)

        def notice(latest: tf.Tensor, result: Any) -> Any:
            pool, is_echo, rows = result
            return pool.number, (pool, is_echo, is_echo & (pool.number != latest), rows)

        def settle(pool: Pool, is_echo: tf.Tensor, has_failed: tf.Tensor, rows: Features) -> Any:
            # Unlike any other way to skip it, take(0) spends no time on its input.
            again = self._rows_with_care(pool).take(tf.cast(has_failed, tf.int64))
            done = tf.data.Dataset.from_tensors((pool.number, rows))
            return done.take(tf.cast(~is_echo, tf.int64)).concatenate(again)

        doubled = pools.flat_map(plain(_with_echo))
        if self._reader is None:
            raw = doubled.map(plain(self._read_through_python))
        else:
            raw = doubled.flat_map(plain(self._read_in_graph))
        results = raw.map(plain(run), num_parallel_calls=2 * ahead, deterministic=True)
        noticed = results.ignore_errors().scan(tf.constant(-1, tf.int64), plain(notice))
        return noticed.flat_map(plain(settle))

    def check_gives_rows(self, *, searches_all: bool) -> None:
        """An endless stream of a source that gives nothing would spin."""
        if self._gives_rows:
            return
        per_pool = max(1, self.pool_bytes // self.blocks.block_bytes)
        most = None if searches_all else _MOST_POOLS_WITHOUT_ROWS * per_pool
        # Spread over the source, in case it is sorted by what the ops filter on.
        step = max(1, len(self.blocks) // (most or len(self.blocks)))
        for block in range(0, len(self.blocks), step):
            if self._count_rows(self._tensors(self._read(np.array([block]))), np.array([block])):
                return
            if self.bad.count >= _MOST_BAD_IN_PROBE:
                break
        where = "" if step == 1 else " of a sample from all over it"
        cause = (
            f" {self.bad.count:,} were skipped, such as {self.bad.first}" if self.bad.count else ""
        )
        raise ConfigError(f"the ops leave no example{where}.{cause or ' Check their filters.'}")

    def _ops(self, batch: Features, seeds: tf.Tensor) -> Features:
        if self._shuffle:
            # So that other examples share a packed row in each epoch.
            order = tf.math.top_k(child_seeds(seeds, 1), tf.size(seeds)).indices
            with kernel.using(self._kernel_ops):
                batch, seeds = take_examples(batch, order), tf.gather(seeds, order)
        rows = {
            path: feature
            for path, feature in columns.leaves(run_block(self._plan, batch, seeds)).items()
            if feature.dtype != tf.string or self._config.keeps_strings(path[0])
        }
        if not rows:
            raise ConfigError(
                "the ops leave only strings, which are dropped. Tokenize them, or set "
                "input.keep_strings=True."
            )
        return columns.nested((path, _static(path, feature)) for path, feature in rows.items())

    def _decode(self, raw: Any) -> Features:
        if self._reader is not None:
            return self._reader.decode(raw)
        if not self._takes_records:
            return raw
        with kernel.using(self._kernel_ops):
            return layout.parse(raw["records"], self.source.fields)

    def _in_final_order(self, rows: Features, seed: tf.Tensor) -> Features:
        if not self._shuffle:
            return rows
        return take_examples(rows, shuffled(child_seeds(seed, 0), size_of(rows)))

    def _read_through_python(self, pool: Pool, is_echo: tf.Tensor) -> Any:
        fields = [_RECORDS] if self._takes_records else self.source.fields
        read = self._read_records if self._takes_records else self._read
        empty = columns.arrays(fields, read(np.zeros(0, np.int64)))
        raw = tf.cond(
            is_echo,
            lambda: columns.tensors(fields, empty),
            lambda: call_reader(read, [pool.blocks], fields),
        )
        return pool, is_echo, raw

    def _read_in_graph(self, pool: Pool, is_echo: tf.Tensor) -> tf.data.Dataset:
        assert self._reader is not None
        real = self._reader.pool(pool.blocks).take(tf.cast(~is_echo, tf.int64))
        echo = tf.data.Dataset.from_tensors(nothing(real.element_spec))
        entries = real.concatenate(echo).take(1)
        # After an error the zip has ended, so that no part of a pool can pass for all of it.
        return tf.data.Dataset.zip(*map(tf.data.Dataset.from_tensors, [pool, is_echo]), entries)

    def _rows_with_care(self, pool: Pool) -> tf.data.Dataset:
        """One element: the pool's number and rows, less any skipped examples. Or an error."""

        def run_on_the_good(blocks: tf.Tensor) -> Features:
            batch = call_reader(self._read, [blocks], self.source.fields)
            parts = tf.nest.flatten(batch, expand_composites=True)
            kept = tf.numpy_function(
                self._good, [blocks, pool.seed, *parts], tf.int64, stateful=False
            )
            kept = tf.reshape(kept, [-1])
            seeds = tf.gather(_seeds(pool.seed, size_of(batch)), kept)
            return call_traced(self._run_ops, take_examples(batch, kept), seeds)

        if self._reader is None:
            rows = tf.data.Dataset.from_tensors(pool.blocks).map(plain(run_on_the_good))
        else:
            rows = self._reader.pool(pool.blocks).flat_map(
                plain(lambda e: self._blame(e, pool.seed))
            )
        return rows.map(plain(lambda rows: (pool.number, self._in_final_order(rows, pool.seed))))

    def _blame(self, entries: in_graph.Entries, seed: tf.Tensor) -> tf.data.Dataset:
        """Fails at the first bad example, with no Python."""
        reader = self._reader
        assert reader is not None
        count = tf.size(entries.data, tf.int64)
        seeds = _seeds(seed, count)

        def run(start: Any, end: tf.Tensor) -> Features:
            part = in_graph.Entries(*(column[start:end] for column in entries))
            return call_traced(self._run_ops, reader.decode(part), seeds[start:end])

        singles = tf.data.Dataset.range(count).map(plain(lambda i: (i, run(i, i + 1))))
        passed = singles.ignore_errors(log_warning=True).map(plain(lambda index, _: index))
        # The first index to be missing is that of the first example to fail.
        numbered = passed.concatenate(tf.data.Dataset.from_tensors(count)).enumerate()
        gaps = numbered.filter(plain(lambda place, index: place != index)).take(1)
        named = gaps.flat_map(plain(lambda place, _: reader.error(entries, place, self._rows_spec)))
        # If no example fails alone, the pool either works now or gives an error of its own.
        whole = tf.data.Dataset.from_tensors(count).map(plain(lambda end: run(0, end)))
        return named.concatenate(whole)

    def _read(self, blocks: np.ndarray) -> columns.Columns:
        contents = [self.blocks.content(block) for block in blocks.tolist()]
        if together := self.source.decode_together(contents):
            return together
        parts = [self.bad.read(*pair).columns for pair in zip(blocks.tolist(), contents)]
        return columns.join(parts or [self.source.no_columns()])

    def _read_records(self, blocks: np.ndarray) -> columns.Columns:
        contents: Any = map(self.blocks.content, blocks.tolist())
        records = [record for content in contents for record in getattr(content, "records", ())]
        if set(map(type, records)) - {bytes}:
            raise ValueError("a record is damaged; reading with care names it")
        return {_RECORDS.path: columns.Column(np.array(records, object), len(records), ())}

    def _good(self, blocks: np.ndarray, seed: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        """The ops have failed on a pool. Returns the examples on which they do not."""
        with tf.device("CPU"):
            flat = list(map(tf.constant, parts))
            batch = tf.nest.pack_sequence_as(self.source.spec, flat, expand_composites=True)
            seeds = _seeds(tf.constant(seed), size_of(batch))
            bad = self.bad.note_failures(blocks.tolist(), failures(self._run_ops, batch, seeds))
        return np.delete(np.arange(len(seeds)), bad)

    def _tensors(self, batch: columns.Columns) -> Features:
        return columns.tensors(self.source.fields, columns.arrays(self.source.fields, batch))

    def _count_rows(self, batch: Features, blocks: np.ndarray | None = None) -> int:
        """Leaves out the examples that fail. Given their blocks, it also reports them."""
        seeds = _seeds(tf.constant(0, tf.int64), size_of(batch))
        try:
            return int(size_of(self._run_ops(batch, seeds)))
        except DATA_ERRORS:
            failed: Any = failures(self._run_ops, batch, seeds)
        if blocks is not None:
            bad = self.bad.note_failures(blocks.tolist(), failed)
        else:
            bad = [index for index, _ in failed]
        kept = np.delete(np.arange(len(seeds)), bad)
        return int(size_of(self._run_ops(take_examples(batch, kept), tf.gather(seeds, kept))))

    def _probe(self) -> tuple[int, bool]:
        """Returns how much input makes a pool of a good size, and whether any row came out."""
        sample = self._sample()
        rows = self._count_rows(self._tensors(sample))
        specs = tf.nest.flatten(self.row_spec)
        row_bytes = sum(spec.shape.num_elements() * _item_bytes(spec.dtype) for spec in specs)
        longest = max(max([1, *spec.shape]) for spec in specs)
        most = max(POOL_BYTES, _LEAST_BYTES_FOR_EACH_PLACE_IN_A_ROW * longest)
        # Each source holds a pool in use and one in the making for each of its places.
        budget = _ALL_OUTPUT_BYTES // (2 * PLACES * len(self._config.sources))
        budget = max(min(budget, _POOL_OUTPUT_BYTES), _LEAST_POOL_ROWS * row_bytes)
        size = sum(map(_column_bytes, sample.values()))
        # The last row may be mostly padding.
        fitting = budget * size // ((rows - 1) * row_bytes) if rows > 1 and row_bytes else most
        return max(1, min(most, fitting)), rows > 0

    def _sample(self) -> columns.Columns:
        parts, count, size = [], 0, 0
        for chunk in self._first_chunks():
            taken = min(len(chunk.numbers), _PROBE_EXAMPLES - count)
            parts.append(columns.take(chunk.columns, np.arange(taken)))
            count, size = count + taken, size + sum(map(_column_bytes, parts[-1].values()))
            if count == _PROBE_EXAMPLES or size >= _PROBE_BYTES:
                break
        return columns.join(parts)

    def _first_chunks(self) -> Iterator[Any]:
        for file in range(len(self.source.files)):
            blocks = self.source.stream(file, _PROBE_BYTES)
            yield from map(self.source.decode, itertools.repeat(file), blocks)


def _with_echo(number: tf.Tensor, blocks: tf.Tensor, seed: tf.Tensor) -> tf.data.Dataset:
    twice = tf.data.Dataset.from_tensors(Pool(number, blocks, seed)).repeat(2)
    return tf.data.Dataset.zip(twice, tf.data.Dataset.from_tensor_slices([False, True]))


def _seeds(seed: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return child_seeds(seed, tf.range(1, count + 1, dtype=tf.int64))


def _static(path: columns.Path, feature: Any) -> tf.Tensor:
    if feature.shape.rank and feature.shape[1:].is_fully_defined():
        if isinstance(feature, tf.RaggedTensor):
            return feature.to_tensor(shape=[None, *feature.shape[1:]])
        if isinstance(feature, tf.Tensor):
            return feature
    raise ConfigError(
        f"{'/'.join(path)!r} has no fixed shape, which a batch needs. Give it one with pad(N) or "
        f"pack(N), or end the ops with drop({path[0]!r}) or keep(...)."
    )


def _item_bytes(dtype: tf.DType) -> int:
    return 0 if dtype == tf.string else dtype.size


def _column_bytes(column: columns.Column) -> int:
    """About what the values take in a file."""
    if column.values.dtype == object:
        return sum(map(len, column.values)) + len(column.values)
    return 3 * math.prod(column.values.shape)
