"""What `benchmarks.loading` measures, each in a process of its own, with any release of tfpp.

The argument is a function's name and its arguments, as JSON. The result is printed as JSON.
"""

from __future__ import annotations

import itertools
import json
import os
import pathlib
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import tfpp

LATER_EPOCHS = 3
IMAGE_SECONDS = 8


def _batches(entry: str, config: dict[str, Any], **options: Any) -> Iterator[Any]:
    batches = getattr(tfpp, entry)(config, **options)
    return batches if entry == "iterate" else batches.as_numpy_iterator()


def _first_and_later(times: list[float]) -> list[float]:
    return [times[1] - times[0], (times[-1] - times[1]) / LATER_EPOCHS]


def tokenizer_alone(path: str, pp: str) -> list[float]:
    """Returns the seconds of a first epoch and of a later one, and the tokens in each."""
    lines = pathlib.Path(path).read_bytes().splitlines()
    texts = [json.loads(line)["text"].encode() for line in lines]
    tokenize = tfpp.get_preprocess_fn(pp, batched=True)
    batches = tf.data.Dataset.from_tensor_slices({"text": texts}).batch(256)
    counts = batches.map(
        lambda batch: tf.size(tokenize(batch)["labels"].values), num_parallel_calls=os.cpu_count()
    )
    iterator, steps = counts.repeat().as_numpy_iterator(), len(batches)
    times = [time.perf_counter()]
    for _ in range(1 + LATER_EPOCHS):
        tokens = sum(map(int, itertools.islice(iterator, steps)))
        times.append(time.perf_counter())
    return [*_first_and_later(times), tokens]


def epochs(entry: str, config: dict[str, Any], tokens: int) -> list[float]:
    """Returns the seconds of a first epoch and of a later one, taking each batch in Python."""
    batches = _batches(entry, config)
    times, taken = [time.perf_counter()], 0
    while len(times) <= 1 + LATER_EPOCHS:
        taken += int(np.count_nonzero(next(batches)["segment_ids"]))
        if taken >= tokens * len(times):
            times.append(time.perf_counter())
    return _first_and_later(times)


def _plain_crops(pattern: str, batch_size: int) -> Iterator[Any]:
    """big_vision's decode_jpeg_and_inception_crop, flip_lr and value_range, in plain tf.data."""
    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def crop(record: tf.Tensor) -> dict[str, tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(example["image"]),
            tf.zeros([0, 0, 4]),
            area_range=(0.05, 1.0),
            min_object_covered=0,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.image.decode_and_crop_jpeg(
            example["image"], tf.concat([start[:2], size[:2]], 0), 3
        )
        image = tf.saturate_cast(tf.image.resize(image, [224, 224]), tf.uint8)
        image = tf.cast(tf.image.random_flip_left_right(image), tf.float32)
        return {"image": image * (2 / 255) - 1, "label": example["label"]}

    files = tf.data.Dataset.list_files(pattern).repeat()
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE)
    crops = records.shuffle(1024).map(crop, tf.data.AUTOTUNE, deterministic=False)
    return crops.batch(batch_size, True).prefetch(2).as_numpy_iterator()


def images_a_second(entry: str, config: dict[str, Any]) -> list[float]:
    """Returns the rate by the clock and by processor time."""
    size = config["batch_size"]
    batches = (
        _plain_crops(config["data"]["files"], size) if entry == "plain" else _batches(entry, config)
    )
    for _ in range(12):
        next(batches)
    clock, processor, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - clock < IMAGE_SECONDS:
        count += len(next(batches)["image"])
    return [count / (time.perf_counter() - clock), count / (time.process_time() - processor)]


def _peak_kib() -> int:
    """Unlike ru_maxrss, this does not start at the parent's peak."""
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def peak_mib(entry: str, config: dict[str, Any], steps: int) -> float:
    """Above that of a process that has run one TensorFlow op."""
    next(iter(tf.data.Dataset.range(1).map(lambda number: number + 1)))
    before = _peak_kib()
    for _ in itertools.islice(_batches(entry, config), steps):
        pass
    return (_peak_kib() - before) / 1024


def position_after(config: dict[str, Any], steps: int) -> list[int]:
    return next(tfpp.iterate(config, start=steps - 1))["_position"][0].tolist()


def first_batch(config: dict[str, Any], start: Any) -> list[float]:
    """Returns the seconds to build, and then to the first batch."""
    begun = time.perf_counter()
    batches = tfpp.iterate(config, start=start)
    built = time.perf_counter()
    next(batches)
    return [built - begun, time.perf_counter() - built]


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments)), flush=True)
    os._exit(0)  # 0.2.0 may not end by itself.
