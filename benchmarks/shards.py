"""Measures WebDataset shards to batches of random crops, in images a second of processor time.

python -m benchmarks.shards --photos FOLDER

The shards hold the JPEGs of benchmarks/images.py. Each contender runs in a process of its own, and
reads the shards again in every epoch.
"""

from __future__ import annotations

import concurrent.futures
import io
import itertools
import math
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import webdataset
from absl import app, flags
from PIL import Image

from benchmarks.images import cut_images

FLOOR = 2
_BATCH_SIZE, _SHARDS, _SIDE = 64, 16, 224
_PEER = "webdataset with Pillow"


def with_tfpp(shards: str, antialias: bool) -> Iterator[Any]:
    import tfpp

    crop = f"decode_jpeg_and_inception_crop({_SIDE}, antialias={antialias})"
    pp = f"rename('jpg', 'image')|{crop}|flip_lr|value_range(-1, 1)|keep('image', 'cls')"
    # The window is smaller than the shards, which would otherwise stay in memory.
    data = {"files": shards, "window_mb": 16}
    return tfpp.iterate({"data": data, "pp": pp, "batch_size": _BATCH_SIZE})


def _crop(file: bytes) -> np.ndarray:
    """Crops and resizes in one call, which is Pillow's fastest way."""
    image = Image.open(io.BytesIO(file))
    width, height = image.size
    while True:
        area, ratio = width * height * random.uniform(0.05, 1), random.uniform(0.75, 1.33)
        across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if across <= width and down <= height:
            break
    left, top = random.uniform(0, width - across), random.uniform(0, height - down)
    box = left, top, left + across, top + down
    crop = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)
    is_flipped = random.random() < 0.5
    return np.asarray(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_flipped else crop)


def with_webdataset(shards: str) -> Iterator[Any]:
    samples = webdataset.WebDataset(shards, shardshuffle=_SHARDS).shuffle(300).repeat()
    pairs = samples.to_tuple("jpg", "cls").map_tuple(_crop, int)
    for images, labels in pairs.batched(_BATCH_SIZE):
        values = np.multiply(images, 1 / 127.5, dtype=np.float32)
        yield {"image": np.subtract(values, 1, out=values), "cls": labels}


def _rates(contender: str, shards: str, steps: int, rounds: int) -> list[float]:
    is_peer = contender == _PEER
    batches = with_webdataset(shards) if is_peer else with_tfpp(shards, contender != "tfpp")
    rates = []
    for _ in range(1 + rounds):
        start = time.process_time()
        for batch in itertools.islice(batches, steps):
            assert batch["image"].shape == (_BATCH_SIZE, _SIDE, _SIDE, 3)
        rates.append(steps * _BATCH_SIZE / (time.process_time() - start))
    return rates[1:]  # The first pass warms up.


def main(_: list[str]) -> None:
    steps, rounds = flags.FLAGS.batches, flags.FLAGS.rounds
    files = cut_images(flags.FLAGS.photos, _BATCH_SIZE * steps)
    print(f"{len(files):,} JPEGs of {statistics.mean(map(len, files)) / 1000:.0f} KB on average\n")
    print("| Contender | Images/s | Ratio |\n| --- | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        for shard in range(_SHARDS):
            with webdataset.TarWriter(f"{scratch}/{shard:02}.tar") as writer:
                for number in range(shard, len(files), _SHARDS):
                    writer.write({"__key__": str(number), "jpg": files[number], "cls": number})
        shards, medians = f"{scratch}/{{00..{_SHARDS - 1}}}.tar", {}
        for contender in (_PEER, "tfpp", "tfpp, antialiased as Pillow is"):
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as process:
                rates = process.submit(_rates, contender, shards, steps, rounds).result()
            medians[contender] = statistics.median(rates)
            ratio = medians[contender] / medians[_PEER]
            note = f", under its floor of {FLOOR}" if contender == "tfpp" and ratio < FLOOR else ""
            spread = f"{medians[contender]:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
            print(f"| {contender} | {spread} | {ratio:.2f}{note} |", flush=True)


if __name__ == "__main__":
    app.run(main)
