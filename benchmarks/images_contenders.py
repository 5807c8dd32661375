"""Times one contender of benchmarks/images.py, and prints its rates and a checksum as JSON.

It runs as a script, with only the contender's own packages, so it imports nothing from its folder.
"""

from __future__ import annotations

import io
import itertools
import json
import pathlib
import pickle
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Callable

import numpy as np
from PIL import Image

# Each call gives the batches of one pass over the files.
Passes = Callable[[], Iterable[Any]]

_BATCH_SIZE = 64
_SIGLIP = "google/siglip-base-patch16-224"
_STRINGS = {
    "siglip": f"process_image('hf://{_SIGLIP}', outkey='image')",
    "train": "decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2,10)|value_range(-1, 1)",
    "eval": "decode|resize_small(256)|central_crop(224)|value_range(-1, 1)",
}


def _chunks(files: list[bytes]) -> Iterator[list[bytes]]:
    return (files[start : start + _BATCH_SIZE] for start in range(0, len(files), _BATCH_SIZE))


def _passes_of(endless: Iterator[Any], files: list[bytes]) -> Passes:
    """One iterator serves every pass, as in training, so its start-up is not timed."""
    return lambda: itertools.islice(endless, len(files) // _BATCH_SIZE)


def _opened(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file))


def with_tfpp(row: str, files: list[bytes]) -> Passes:
    import tensorflow as tf

    import tfpp

    examples = tf.data.Dataset.from_tensor_slices({"image": files}).repeat()
    batches = tfpp.apply(examples, _STRINGS[row], batch_size=_BATCH_SIZE, seed=0)
    return _passes_of((batch["image"] for batch in batches), files)


def with_decoder(row: str, files: list[bytes]) -> Passes:
    """Decodes as the row does, which for training is only a random box, and keeps one pixel."""
    import tensorflow as tf

    def decode(file: tf.Tensor) -> tf.Tensor:
        if row != "train":
            return tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE" * (row == "siglip"))
        corner, sides, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(file),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            use_image_if_no_bounding_boxes=True,
        )
        return tf.io.decode_and_crop_jpeg(file, tf.concat([corner[:2], sides[:2]], 0), 3)

    examples = tf.data.Dataset.from_tensor_slices(files).repeat()
    batches = examples.map(lambda file: decode(file)[0, 0]).batch(_BATCH_SIZE)
    return _passes_of(iter(batches), files)


def with_transformers(row: str, files: list[bytes]) -> Passes:
    from transformers import SiglipImageProcessorPil

    processor = SiglipImageProcessorPil.from_pretrained(_SIGLIP)
    return lambda: (
        processor(list(map(_opened, chunk)), return_tensors="np")["pixel_values"]
        for chunk in _chunks(files)
    )


def _torchvision_steps(row: str) -> Any:
    from torchvision.transforms import v2

    if row == "siglip":
        return v2.Resize([224, 224], v2.InterpolationMode.BICUBIC)
    crop = v2.RandomResizedCrop(224, (0.05, 1), antialias=False)
    return v2.Compose([crop, v2.RandomHorizontalFlip(), v2.RandAugment(2, 10, 11)])


def with_torchvision(row: str, files: list[bytes]) -> Passes:
    """Takes uint8 tensors in one thread, as a DataLoader's worker does. Its RandAugment differs."""
    import torch
    import torchvision

    torch.set_num_threads(1)
    steps = _torchvision_steps(row)
    tensors = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files]

    def batch(chunk: list[Any]) -> Any:
        images = [steps(torchvision.io.decode_jpeg(file)) for file in chunk]
        return torch.stack(images).float().div_(127.5).sub_(1)

    return lambda: map(batch, _chunks(tensors))


def with_grain(row: str, files: list[bytes]) -> Passes:
    """Grain has no image ops, so it maps Pillow's. For training, torchvision picks which."""
    import grain

    steps = _torchvision_steps(row) if row == "train" else lambda image: image.resize((224, 224))

    def normalized(batch: np.ndarray) -> np.ndarray:
        values = np.multiply(batch, 1 / 127.5, dtype=np.float32)
        return np.subtract(values, 1, out=values)

    images = grain.MapDataset.source(files).map(lambda file: np.asarray(steps(_opened(file))))
    batches = images.batch(_BATCH_SIZE).map(normalized)
    return lambda: batches.to_iter_dataset(grain.ReadOptions(0, 0))


_CONTENDERS = {
    "tfpp": with_tfpp,
    "0.2.0": with_tfpp,
    "decoder": with_decoder,
    "transformers": with_transformers,
    "torchvision": with_torchvision,
    "Grain": with_grain,
}


def main(row: str, contender: str, path: str, rounds: str) -> None:
    files = pickle.loads(pathlib.Path(path).read_bytes())
    passes, checksum, rates = _CONTENDERS[contender](row, files), 0, []
    # This pass also warms up.
    for batch in passes():
        checksum = zlib.crc32(np.asarray(batch).tobytes(), checksum)
    for _ in range(int(rounds)):
        start = time.process_time()
        for _ in passes():
            pass
        rates.append(len(files) / (time.process_time() - start))
    print(json.dumps([rates, checksum]))


if __name__ == "__main__":
    main(*sys.argv[1:])
