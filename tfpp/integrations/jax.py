"""Puts the loader's batches on JAX's devices."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from tfpp.data.entry_points import open_run
from tfpp.data.loading import position
from tfpp.data.loading.batch_iterator import BatchIterator, NumpyBatch, batch_fields
from tfpp.data.loading.config import read_input
from tfpp.data.schema.fields import Field, Path, flatten_features, nest_features
from tfpp.data.workers import Workers
from tfpp_registry import ConfigError


def iterate(
    config: Any,
    sharding: NamedSharding,
    *,
    seed: int = 0,
    start: Any = None,
    allow_changes: bool = False,
) -> DeviceBatches:
    """Returns an iterator over a config's batches, as dicts of global `jax.Array`s.

    The batches are those of `tfpp.iterate`, and are the same on any mesh. Every process of the run
    must call this. Each makes only the rows that its own devices hold, so processes that hold parts
    of one replica of the model make the same rows.

    Args:
        config: The `input` section of a config; see docs/pretrain.md.
        sharding: How a batch is divided among the devices. The first entry of its spec divides the
            rows. Any further entries divide the next axes, in the features that have them.
        seed: The seed of the order and of random ops.
        start: Where to resume. It may be an iterator's `position` or a batch's `_position`, from a
            run on any mesh, or the number of training steps already taken.
        allow_changes: Whether the weights, sources, batch size and ops may differ from those of the
            run that gave the position.

    Returns:
        An iterator that puts the next batch on the devices while you use the current one. Its
        `position` is a NumPy vector to save with a checkpoint. Call its `close()` when you are
        done, or use it in a `with` block.

    Example:
        >>> import jax
        >>> mesh = jax.make_mesh((jax.device_count(),), ("data",))
        >>> sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
        >>> pp = "bpe_tokenize('hf://openai-community/gpt2')|pad(16, 0)|keep('labels')"
        >>> config = dict(data="examples/sample.jsonl", pp=pp, batch_size=8)
        >>> with tfpp.jax.iterate(config, sharding, seed=0) as batches:
        ...     batch = next(batches)
        >>> isinstance(batch["labels"], jax.Array), batch["labels"].shape
        (True, (8, 16))
    """
    if not isinstance(sharding, NamedSharding):
        raise ConfigError(
            "sharding must be a jax.sharding.NamedSharding, such as "
            f"NamedSharding(mesh, PartitionSpec('data')), not {sharding!r}."
        )
    settings = read_input(config)
    size = settings.batch_size
    row_sharding = _fit_sharding(sharding, Field(("batch",), "int32", ()), size)
    slices = row_sharding.addressable_devices_indices_map((size,)).values()
    own_rows = np.unique(np.concatenate([np.arange(size)[rows] for rows in slices]))
    loader, first = open_run(settings, seed, start, allow_changes, size // len(own_rows))
    shardings = {f.path: _fit_sharding(sharding, f, size) for f in batch_fields(loader, first)}
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.int32(position.digest(first)))
        if len(np.unique(digests)) > 1:
            raise ConfigError(
                "the processes differ in their config, files, vocabularies, seed or start, so "
                "their rows would not make one batch. Give all the same, and name a hub model's "
                "commit, as in hf://owner/name@COMMIT."
            )
    return DeviceBatches(BatchIterator(loader, own_rows, first), shardings, own_rows, size)


def _fit_sharding(sharding: NamedSharding, field: Field, batch_size: int) -> NamedSharding:
    """Returns the sharding of one feature, without the entries for axes that it lacks."""
    if field.dtype == "string":
        raise ConfigError(f"{field.name!r} is text, which JAX cannot hold. Drop keep_strings.")
    # Each row of `_position` is a whole position, so only its rows are divided.
    rank = 1 if field.name == position.KEY else 1 + len(field.shape)
    fitted = sharding.update(spec=PartitionSpec(*tuple(sharding.spec)[:rank]))
    shape = (batch_size, *(length or 0 for length in field.shape))
    try:
        fitted.shard_shape(shape)
    except Exception:  # Its type differs between JAX's versions.
        raise ConfigError(
            f"{field.name!r} has the shape {list(shape)}, which {fitted.spec} cannot divide evenly "
            f"on the mesh {dict(sharding.mesh.shape)}. Change input.batch_size, a length or the "
            "spec."
        ) from None
    return fitted


class DeviceBatches(Iterator[NumpyBatch]):
    """The iterator that `iterate` returns. A thread puts the next batch on the devices in advance.

    Attributes:
        position: The position after the last batch, as a NumPy vector for a checkpoint.
        skipped: For each source, how many bad examples this process has skipped.
    """

    def __init__(
        self,
        batches: BatchIterator,
        shardings: dict[Path, NamedSharding],
        own_rows: np.ndarray,
        size: int,
    ) -> None:
        self.position, self.skipped = batches.position, batches.skipped
        self._fetch = lambda: _fetch_to_devices(batches, shardings, own_rows, size)
        self._thread = Workers(1)
        self._pending: Future[Any] | None = None
        # Neither this nor the thread's job refers to `self`, so a dropped iterator gets closed.
        self._close = weakref.finalize(self, _close, self._thread, batches)

    def __next__(self) -> NumpyBatch:
        if not self._close.alive:
            raise StopIteration
        pending = self._pending = self._pending or self._thread.submit(self._fetch)
        pending.exception()  # Ctrl-C during this wait leaves the batch for the next call.
        self._pending = None
        batch, self.position = pending.result()
        self._pending = self._thread.submit(self._fetch)
        return batch

    def close(self) -> None:
        """Stops the threads and closes the files."""
        self._close()
        self._pending = None

    def __enter__(self) -> DeviceBatches:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(thread: Workers, batches: BatchIterator) -> None:
    thread.close()
    batches.close()


def _fetch_to_devices(
    batches: BatchIterator, shardings: dict[Path, NamedSharding], own_rows: np.ndarray, size: int
) -> tuple[NumpyBatch, np.ndarray]:
    def put_on_devices(path: Path, rows: np.ndarray) -> jax.Array:
        rows = _narrow(rows, "/".join(path))

        def get_shard(index: Any) -> np.ndarray:
            # `index` is into the global batch, of which `rows` has only this process's rows.
            start, stop, _ = index[0].indices(size)
            first = int(np.searchsorted(own_rows, start))
            return rows[(slice(first, first + stop - start), *index[1:])]

        return jax.make_array_from_callback((size, *rows.shape[1:]), shardings[path], get_shard)

    features = flatten_features(next(batches)).items()
    return nest_features(
        (path, put_on_devices(path, rows)) for path, rows in features
    ), batches.position


def _narrow(values: np.ndarray, name: str) -> np.ndarray:
    """Casts 64-bit numbers as JAX would, but refuses an integer that JAX would silently wrap."""
    result = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    if values.dtype.kind in "iu" and result is not values and (result != values).any():
        raise ConfigError(
            f"{name!r} holds an integer that does not fit {result.dtype}, to which JAX narrows it. "
            "Drop the feature, or set jax_enable_x64."
        )
    return result
