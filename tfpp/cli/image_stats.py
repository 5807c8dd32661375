"""Measures images for `tfpp stats`: their formats, sizes, failures to decode and value ranges.

One damaged file would end the pipeline, and the report should count such files. So each op that
first opens image files is given a filter before it, which tries each file and drops the examples
that fail.
"""

from __future__ import annotations

import collections
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Callable

import numpy as np
import tensorflow as tf

from tfpp.cli.image_view import format_value_range, has_pixels
from tfpp.cli.token_stats import find_percentile
from tfpp.data.failures import describe_error
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Path
from tfpp.graph.tensors import Features
from tfpp.op import Filter
from tfpp.op.building import KnownFacts
from tfpp.ops.images.headers import FORMATS, read_headers, to_files
from tfpp.ops.images.pillow_decoding import decode_as_pillow
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.run.steps import RunMode, run_steps
from tfpp.tokenizers.engines import native
from tfpp_registry.errors import missing_key

_DECODING_OPS = ("decode", "decode_jpeg_and_inception_crop")
_PERCENTILES = {"min": 0, "p1": 1, "p50": 50, "p99": 99, "max": 100}


class ImageStats:
    """Adds the filters to a plan. Run `self.plan`, and pass each resulting batch to `add`."""

    def __init__(self, plan: Plan) -> None:
        self._files: dict[str, _FileCounts] = {}
        # For each feature of the result: the least and greatest value, their sum and their number.
        self._ranges: dict[str, tuple[float, float, float, int]] = {}
        steps: list[Step] = []
        known = KnownFacts()
        for step in plan.steps:
            key = _find_file_key(step)
            if key is not None and key not in self._files and native.is_installed():
                steps.append(Step(self._make_filter(step, key), "stats", known=known))
            steps.append(step)
            known = step.known
        self.plan = plan.with_steps(steps) if self._files else plan

    @property
    def has_files(self) -> bool:
        return bool(self._files)

    def add(self, columns: Mapping[Path, Column]) -> None:
        """Records the pixel values in a batch of the result."""
        for path, column in columns.items():
            if has_pixels(column) and not path[-1].endswith("mask"):
                values, key = column.values, "/".join(path)
                low, high, total, count = self._ranges.get(key, (np.inf, -np.inf, 0, 0))
                self._ranges[key] = (
                    min(low, values.min()),
                    max(high, values.max()),
                    total + values.sum(dtype=np.float64),
                    count + values.size,
                )

    def format_sections(self) -> Iterator[tuple[str, list[tuple[str, str]]]]:
        """Yields the title of each section of the report, with its labels and values."""
        for key, files in self._files.items():
            yield f"{key}, as files", list(files.format_lines())
        for key, (low, high, total, count) in self._ranges.items():
            values = format_value_range(low, high, total / count)
            yield f"{key}, in the result", [("Values", values)]

    def _make_filter(self, step: Step, key: str) -> Filter:
        def run_op(file: tf.Tensor) -> object:
            return run_steps([step], {key: file}, RunMode())

        decode = run_op if step.name in _DECODING_OPS else decode_as_pillow
        traced = tf.function(decode, [tf.TensorSpec([], tf.string)], autograph=False)
        # In a chat, an empty file stands for no image.
        files = self._files[key] = _FileCounts(traced, skips_empty=step.name == "chat")

        def is_decodable(data: Features) -> tf.Tensor:
            if key not in data:
                raise missing_key(key, data)
            result = tf.numpy_function(files.add_example, [to_files(data[key])], tf.bool)
            return tf.ensure_shape(result, [])

        return Filter(is_decodable, reads=[key])


class _FileCounts:
    """Counts the image files of one feature. The dataset's threads all add to it."""

    def __init__(self, decode: Callable[[bytes], object], *, skips_empty: bool) -> None:
        self._decode, self._skips_empty = decode, skips_empty
        self._formats: collections.Counter[str] = collections.Counter()
        self._heights: collections.Counter[int] = collections.Counter()
        self._widths: collections.Counter[int] = collections.Counter()
        self._failures: collections.Counter[str] = collections.Counter()
        self._turned = 0
        self._lock = threading.Lock()

    def add_example(self, files: np.ndarray) -> bool:
        """Counts each of an example's files, and returns whether all of them can be decoded."""
        flat = np.ravel(np.array(files, object))
        results = [self._add_file(file) for file in flat if file or not self._skips_empty]
        return all(results)

    def _add_file(self, file: bytes) -> bool:
        header, failure = read_headers(tf.constant(file)), None
        try:
            self._decode(file)
        except tf.errors.InvalidArgumentError as error:
            failure = _summarize(describe_error(error))
        with self._lock:
            self._formats[FORMATS[header.format]] += 1
            if failure is not None:
                self._failures[failure] += 1
            else:
                height, width = header.upright_size.numpy().tolist()
                self._heights[height] += 1
                self._widths[width] += 1
                self._turned += int(header.orientation) > 1
        return failure is None

    def format_lines(self) -> Iterator[tuple[str, str]]:
        total, failed = sum(self._formats.values()), sum(self._failures.values())
        formats = [f"{count:,} {name}" for name, count in self._formats.most_common()]
        yield "Formats", ", ".join(formats) or "none"
        if self._heights:
            yield "Heights", _format_percentiles(self._heights)
            yield "Widths", _format_percentiles(self._widths)
        if self._turned:
            yield "Turned by EXIF", f"{self._turned:,} of {total:,}"
        note = ", whose examples the other figures leave out" if failed else ""
        yield "Failed to decode", f"{failed:,} of {total:,}{note}"
        for cause, count in self._failures.most_common(3):
            yield f"  {count:,}", cause


def _find_file_key(step: Step) -> str | None:
    """Returns the feature of image files that an op opens, if it opens any."""
    if step.name in (*_DECODING_OPS, "process_image"):
        return next(iter(step.op.reads or ()), None)
    if step.name == "chat":
        return next((facts.images.files for facts in step.op.facts.values() if facts.images), None)
    return None


def _format_percentiles(counts: collections.Counter[int]) -> str:
    return "  ".join(f"{name}={find_percentile(counts, at)}" for name, at in _PERCENTILES.items())


def _summarize(message: str) -> str:
    """Shortens a message to one sentence, with N for a size, so that like failures add up."""
    sentence = message.removeprefix("tfpp: ").partition(". ")[0].rstrip(".")
    # A number with commas is one of tfpp's own limits, and is the same for every file.
    return re.sub(r"\b\d{3,}\b(?!,)(?<!,\d{3})", "N", sentence)
