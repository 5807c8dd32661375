"""What `tfpp stats` reports about images: their formats and sizes, failures and value ranges."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Callable

import numpy as np
import tensorflow as tf

from tfpp.cli.image_view import holds_pixels, value_range
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Path
from tfpp.graph.tensors import Features
from tfpp.op import Filter
from tfpp.op.building import KnownFacts
from tfpp.ops.images.decoding import decode_as_pillow
from tfpp.ops.images.headers import FORMATS, file_bytes, read_headers
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.run.steps import Run, run_steps
from tfpp.tokenizers.engines import native
from tfpp_registry.errors import missing_key

_Rows = list[tuple[str, str]]
_DECODERS = ("decode", "decode_jpeg_and_inception_crop")
_PERCENTILES = {"min": 0, "p1": 1, "p50": 50, "p99": 99, "max": 100}


@dataclasses.dataclass
class _Files:
    """The files of one feature."""

    decode: Callable[[bytes], object]
    # Whether an empty file stands for no image, as it does in a chat.
    skips_empty: bool
    formats: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    sizes: collections.Counter[tuple[int, int]] = dataclasses.field(
        default_factory=collections.Counter
    )
    failures: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    turned: int = 0
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def all_decode(self, files: np.ndarray) -> bool:
        """Counts one example's files, and returns whether each can be decoded."""
        present = [
            file for file in np.ravel(np.array(files, object)) if file or not self.skips_empty
        ]
        results = list(map(self._decodes, present))
        return all(results)

    def _decodes(self, file: bytes) -> bool:
        header, failure = read_headers(tf.constant(file)), None
        try:
            self.decode(file)
        except tf.errors.InvalidArgumentError as error:
            failure = _cause(error)
        with self.lock:
            self.formats[FORMATS[header.format]] += 1
            if failure is not None:
                self.failures[failure] += 1
            else:
                self.sizes[tuple(header.upright_size.numpy().tolist())] += 1
                self.turned += int(header.orientation) > 1
        return failure is None

    def rows(self) -> Iterator[tuple[str, str]]:
        total, failed = sum(self.formats.values()), sum(self.failures.values())
        yield (
            "Formats",
            ", ".join(f"{n:,} {name}" for name, n in self.formats.most_common()) or "none",
        )
        if self.sizes:
            sizes, counts = np.array(list(self.sizes)), np.array(list(self.sizes.values()))
            yield from zip(("Heights", "Widths"), (_spread(side, counts) for side in sizes.T))
        if self.turned:
            yield "Turned by EXIF", f"{self.turned:,} of {total:,}"
        note = ", whose examples the other figures leave out" if failed else ""
        yield "Failed to decode", f"{failed:,} of {total:,}{note}"
        for cause, count in self.failures.most_common(3):
            yield f"  {count:,}", cause


class ImageSurvey:
    """Puts a filter before each op that first reads image files, which drops those that fail."""

    def __init__(self, plan: Plan) -> None:
        self._files: dict[str, _Files] = {}
        # For each feature of the result: the least and greatest value, their sum and their number.
        self._ranges: dict[str, tuple[float, float, float, int]] = {}
        steps: list[Step] = []
        for before, step in zip([KnownFacts(), *(each.known for each in plan.steps)], plan.steps):
            key = _files_read(step)
            if key is not None and key not in self._files and native.is_installed():
                steps.append(Step(self._filter(step, key), "stats", known=before))
            steps.append(step)
        self.plan = plan.with_steps(steps) if self._files else plan

    def _filter(self, step: Step, key: str) -> Filter:
        def as_the_op_does(file: tf.Tensor) -> object:
            return run_steps([step], {key: file}, Run())

        decode = as_the_op_does if step.name in _DECODERS else decode_as_pillow
        traced = tf.function(decode, [tf.TensorSpec([], tf.string)], autograph=False)
        self._files[key] = files = _Files(traced, skips_empty=step.name == "chat")

        def keeps(data: Features) -> tf.Tensor:
            if key not in data:
                raise missing_key(key, data)
            is_sound = tf.numpy_function(files.all_decode, [file_bytes(data[key])], tf.bool)
            return tf.ensure_shape(is_sound, [])

        return Filter(keeps, reads=[key])

    def add(self, columns: Mapping[Path, Column]) -> None:
        """Takes a batch of the result."""
        for path, column in columns.items():
            if holds_pixels(column) and not path[-1].endswith("mask"):
                values, key = column.values, "/".join(path)
                low, high, total, count = self._ranges.get(key, (np.inf, -np.inf, 0, 0))
                self._ranges[key] = (
                    min(low, values.min()),
                    max(high, values.max()),
                    total + values.sum(dtype=np.float64),
                    count + values.size,
                )

    def sections(self) -> Iterator[tuple[str, _Rows]]:
        """Yields titles, each with its rows."""
        for key, files in self._files.items():
            yield f"{key}, as files", list(files.rows())
        for key, (low, high, total, count) in self._ranges.items():
            yield f"{key}, in the result", [("Values", value_range(low, high, total / count))]

    @property
    def opens_files(self) -> bool:
        return bool(self._files)


def _files_read(step: Step) -> str | None:
    """Returns the feature of image files that an op opens."""
    if step.name in (*_DECODERS, "process_image") and step.op.reads:
        return next(iter(step.op.reads))
    tied = (facts.images.files for facts in step.op.facts.values() if facts.images)
    return next(tied, None) if step.name == "chat" else None


def _spread(values: np.ndarray, counts: np.ndarray) -> str:
    order = np.argsort(values)
    find = functools.partial(np.searchsorted, np.cumsum(counts[order]) * 100)
    found = {name: values[order[find(counts.sum() * p)]] for name, p in _PERCENTILES.items()}
    return "  ".join(f"{name}={value}" for name, value in found.items())


def _cause(error: tf.errors.OpError) -> str:
    """Returns the first sentence of an error, without the numbers that differ between files."""
    lines = [line for line in error.message.splitlines() if line.strip() and "[[{{" not in line]
    text = re.sub(r"\{\{.*?\}\} |assertion failed: \[|tfpp: |\]$", "", lines[-1].strip())
    return re.sub(r"\b\d{3,}\b(?!,)(?<!,\d{3})", "N", text.partition(". ")[0].rstrip("."))
