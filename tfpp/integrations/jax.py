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

from tfpp.data.entry_points import started
from tfpp.data.loading import position
from tfpp.data.loading.config import read_input
from tfpp.data.loading.engine import Batch, Batches, batch_fields
from tfpp.data.schema.fields import Field, Path, leaves, nested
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
    """Returns an iterator over the global batches of `tfpp.iterate`, as dicts of `jax.Array`.

    Every process must call it. Each makes only the rows that its devices hold, so processes that
    hold parts of one replica of the model make the same rows.

    Args:
        config: The `input` section of a config.
        sharding: How a batch is divided among the devices. Its spec's first entry is for the rows.
            Any others are for the next axes of the features that have those.
        seed: The seed of the order and of random ops.
        start: The iterator's `position` or a batch's `_position`, from a run on any mesh; or the
            number of steps already taken.
        allow_changes: As for `tfpp.iterate`.

    Returns:
        An iterator that keeps one batch ahead on the devices. It has `close()`, and works in a
        `with`.

    Example:
        >>> mesh = jax.make_mesh((8, 4), ("data", "model"))
        >>> sharding = jax.NamedSharding(mesh, jax.P("data"))
        >>> for batch in tfpp.jax.iterate(config.input, sharding, seed=0):
        ...     state = train_step(state, batch)
    """
    if not isinstance(sharding, NamedSharding):
        raise ConfigError(
            "sharding must be a jax.sharding.NamedSharding, such as "
            f"NamedSharding(mesh, PartitionSpec('data')), not {sharding!r}."
        )
    chosen = read_input(config)
    size = chosen.batch_size
    parts = _sharding_of(Field(("batch",), "int32", ()), sharding, size)
    slices = parts.addressable_devices_indices_map((size,)).values()
    places = np.unique(np.concatenate([np.arange(size)[rows] for rows in slices]))
    loader, first = started(chosen, seed, start, allow_changes, size // len(places))
    shardings = {f.path: _sharding_of(f, sharding, size) for f in batch_fields(loader, first)}
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.int32(position.digest(first)))
        if len(np.unique(digests)) > 1:
            raise ConfigError(
                "the processes differ in their config, files, vocabularies, seed or start, so "
                "their rows would not make one batch. Give all the same, and name a hub model's "
                "commit, as in hf://owner/name@COMMIT."
            )
    return DeviceBatches(Batches(loader, places, first), shardings, places, size)


def _sharding_of(field: Field, sharding: NamedSharding, batch_size: int) -> NamedSharding:
    if field.dtype == "string":
        raise ConfigError(f"{field.name!r} is text, which JAX cannot hold. Drop keep_strings.")
    # A position is of use only whole.
    rank = 1 if field.name == position.KEY else 1 + len(field.shape)
    own = sharding.update(spec=PartitionSpec(*tuple(sharding.spec)[:rank]))
    shape = (batch_size, *(length or 0 for length in field.shape))
    try:
        own.shard_shape(shape)
    except Exception:  # Its type differs between JAX's versions.
        raise ConfigError(
            f"{field.name!r} has the shape {list(shape)}, which {own.spec} cannot divide evenly on "
            f"the mesh {dict(sharding.mesh.shape)}. Change input.batch_size, a length or the spec."
        ) from None
    return own


class DeviceBatches(Iterator[Batch]):
    """An iterator over global batches.

    Attributes:
        position: The position after the last batch, as a NumPy vector for a checkpoint.
        skipped: For each source, how many bad examples this process has skipped.
    """

    def __init__(
        self, batches: Batches, shardings: dict[Path, NamedSharding], places: np.ndarray, size: int
    ) -> None:
        self.position, self.skipped = batches.position, batches.skipped
        self._fetch = lambda: _next_on_devices(batches, shardings, places, size)
        self._thread = Workers(1)
        self._coming: Future[Any] | None = None
        # The thread's job must not refer to this object, or that would never be collected.
        self._close = weakref.finalize(self, _close, self._thread, batches)

    def __next__(self) -> Batch:
        if not self._close.alive:
            raise StopIteration
        coming = self._coming = self._coming or self._thread.submit(self._fetch)
        coming.exception()  # Ctrl-C during this wait leaves the batch for the next call.
        self._coming = None
        batch, self.position = coming.result()
        self._coming = self._thread.submit(self._fetch)
        return batch

    def close(self) -> None:
        self._close()
        self._coming = None

    def __enter__(self) -> DeviceBatches:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(thread: Workers, batches: Batches) -> None:
    thread.close()
    batches.close()


def _next_on_devices(
    batches: Batches, shardings: dict[Path, NamedSharding], places: np.ndarray, size: int
) -> tuple[Batch, np.ndarray]:
    def on_devices(path: Path, rows: np.ndarray) -> jax.Array:
        rows = _narrowed(rows, "/".join(path))

        def part(index: Any) -> np.ndarray:
            start, stop, _ = index[0].indices(size)
            first = int(np.searchsorted(places, start))
            return rows[(slice(first, first + stop - start), *index[1:])]

        return jax.make_array_from_callback((size, *rows.shape[1:]), shardings[path], part)

    features = leaves(next(batches)).items()
    return nested((path, on_devices(path, rows)) for path, rows in features), batches.position


def _narrowed(values: np.ndarray, name: str) -> np.ndarray:
    """By default JAX has no 64-bit numbers, and would silently wrap an integer that needs them."""
    result = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    if values.dtype.kind in "iu" and result is not values and (result != values).any():
        raise ConfigError(
            f"{name!r} holds an integer that does not fit {result.dtype}, to which JAX narrows it. "
            "Drop the feature, or set jax_enable_x64."
        )
    return result
