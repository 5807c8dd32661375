"""Measures image pipelines, in images for each second of processor time.

python -m benchmarks.images --photos FOLDER [--release PYTHON] [--peers FOLDER] [--rows siglip]

It cuts JPEGs of about ImageNet's size from the large photographs in --photos. --release is a Python
that has tfpp 0.2.0, and --peers is a search path that has torchvision and Grain. A contender whose
packages are missing is left out. Each runs in a process of its own, from files in memory to float32
batches.
"""

from __future__ import annotations

import io
import json
import os
import pathlib
import pickle
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

import numpy as np
from absl import app, flags
from PIL import Image

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of large JPEGs.", required=True)
_RELEASE = flags.DEFINE_string("release", None, "A Python interpreter that has tfpp 0.2.0.")
_PEERS = flags.DEFINE_string("peers", "", "A PYTHONPATH that has torchvision and Grain.")
_BATCHES = flags.DEFINE_integer("batches", 16, "How many batches of 64 to cut.", lower_bound=1)
_ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed passes over the images.", lower_bound=1)


class ImageRow(NamedTuple):
    # The contender that the floor is a ratio to, and those that are only shown.
    against: str
    floor: float
    others: tuple[str, ...]


ROWS = {
    "siglip": ImageRow("transformers", 2.5, ("torchvision", "Grain", "decoder")),
    "train": ImageRow("0.2.0", 2, ("torchvision", "Grain", "decoder")),
    "eval": ImageRow("0.2.0", 1.4, ("decoder",)),
}
_ROWS = flags.DEFINE_list("rows", list(ROWS), "The rows to measure.")


def cut_images(folder: str, count: int) -> list[bytes]:
    """Returns random parts of the photographs, at 500 by 375 or near it, and a fifth upright."""
    photos = [
        Image.open(path).convert("RGB") for path in sorted(pathlib.Path(folder).glob("*.jpg"))
    ]
    rng, files = np.random.default_rng(0), []
    for index in range(count):
        photo, size = photos[index % len(photos)], np.array([500, rng.choice([333, 375, 375, 400])])
        size = size[::-1] if rng.random() < 0.2 else size
        sides = size * rng.uniform(1, min(photo.size / size))
        corner = rng.uniform(0, photo.size - sides)
        part = photo.resize(tuple(size), Image.Resampling.BOX, (*corner, *(corner + sides)))
        file = io.BytesIO()
        part.save(file, "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def measure(row: str, contender: str, files: pathlib.Path) -> tuple[float, int] | None:
    """Returns a contender's median rate, and a checksum of its batches."""
    python = _RELEASE.value if contender == "0.2.0" else sys.executable
    if python is None:
        return None
    paths = {"0.2.0": "", "torchvision": _PEERS.value, "Grain": _PEERS.value}
    environment = dict(
        os.environ, **({"PYTHONPATH": paths[contender]} if contender in paths else {})
    )
    script = pathlib.Path(__file__).with_name("images_contenders.py")
    command = [python, "-P", str(script), row, contender, str(files), str(_ROUNDS.value)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if "ModuleNotFoundError" in finished.stderr and contender in paths:
        return None
    if finished.returncode:
        sys.exit(f"{finished.stderr}\n{contender} failed on {row}.")
    rates, checksum = json.loads(finished.stdout.splitlines()[-1])
    return statistics.median(rates), checksum


def main(_: list[str]) -> None:
    files = cut_images(_PHOTOS.value, 64 * _BATCHES.value)
    print(f"{len(files):,} JPEGs of {statistics.mean(map(len, files)) / 1000:.0f} KB on average\n")
    print("| Row | Contender | Images/s | tfpp's ratio | Same pixels |")
    print("| --- | --- | --: | --: | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        path = pathlib.Path(scratch, "files")
        path.write_bytes(pickle.dumps(files))
        for name in _ROWS.value:
            row, ours = ROWS[name], measure(name, "tfpp", path)
            assert ours is not None
            print(f"| {name} | tfpp | {ours[0]:,.0f} | | |", flush=True)
            for contender in (row.against, *row.others):
                if (theirs := measure(name, contender, path)) is None:
                    continue
                ratio, same = ours[0] / theirs[0], "yes" if theirs[1] == ours[1] else "no"
                same = same if contender == row.against else ""
                is_low = contender == row.against and ratio < row.floor
                note = f", under its floor of {row.floor}" if is_low else ""
                print(
                    f"| | {contender} | {theirs[0]:,.0f} | {ratio:.2f}{note} | {same} |", flush=True
                )


if __name__ == "__main__":
    app.run(main)
