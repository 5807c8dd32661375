"""The picture that `tfpp show -o` saves: a row for each example, and a column for each op."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.cli.image_view import describe_file, holds_pixels, values_of
from tfpp.cli.plots import saved
from tfpp.cli.terminal import printable
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Path
from tfpp.op.building import KnownFacts
from tfpp.run.function import get_preprocess_fn
from tfpp_registry import ConfigError

_MOST_TILES = 36
_TEXT_WIDTH = 32


class Panel(NamedTuple):
    """One example after one op."""

    # By feature: its images, each [height, width, 3] from 0 to 1.
    images: Mapping[str, list[np.ndarray]]
    caption: str


def panels_of(
    columns: Mapping[Path, Column], known: KnownFacts, marks: Mapping[str, np.ndarray]
) -> list[Panel]:
    """Returns a panel for each example of a batch. `marks` tells tokens from padding."""
    result = []
    for example in range(next(iter(columns.values())).size):
        arrays = {"/".join(path): values_of(column, example) for path, column in columns.items()}
        images, texts = {}, []
        for (key, (values, shape)), column in zip(arrays.items(), columns.values()):
            if values.dtype == object:
                files = [file for file in values if describe_file(file)]
                images[key] = [image for file in files for image in _decoded(file)]
                if not files and not key.endswith(("role", "extra", "path")):
                    texts += [value.decode(errors="replace") for value in values]
            elif holds_pixels(column) and None not in shape and not key.endswith("mask"):
                images[key] = _pictures(values.reshape([size or 0 for size in shape]), key, arrays)
        tokenizer = known[known.token_key].tokenizer
        if (
            tokenizer
            and known.token_key in marks
            and columns[known.token_key,].values.dtype != object
        ):
            ids, _ = arrays[known.token_key]
            texts = [tokenizer.to_str(ids[ids >= 0].tolist(), stop_at_eos=False)]
        result.append(Panel({k: v for k, v in images.items() if v}, " ".join(texts)))
    return result


def _decoded(file: bytes) -> list[np.ndarray]:
    """Shows a file as it is stored, so that the picture tells which op turns it upright."""
    try:
        return [get_preprocess_fn("decode")({"image": file})["image"].numpy() / 255]
    except tf.errors.InvalidArgumentError:
        return []


def _pictures(
    values: np.ndarray, key: str, arrays: Mapping[str, tuple[np.ndarray, object]]
) -> list[np.ndarray]:
    """Turns a feature in any layout that the ops make back into images."""
    if values.ndim >= 3 and values.shape[-1] not in (1, 3, 4):
        values = np.moveaxis(values, -3, -1)
    if values.ndim >= 3 and values.shape[-1] in (1, 3, 4):
        images = list(values.reshape(-1, *values.shape[-3:]))
        # Images that are all zeros pad a list.
        images = [image for image in images if image.any() or len(images) == 1]
    else:
        images = _from_patches(values, key, {name: pair[0] for name, pair in arrays.items()})
    low, high = _black_and_white(values)
    scaled = [
        (image[..., :3].astype(np.float32) - low) / (high - low) for image in images[:_MOST_TILES]
    ]
    return [np.broadcast_to(image, (*image.shape[:2], 3)) for image in scaled]


def _black_and_white(values: np.ndarray) -> tuple[float, float]:
    """Returns the usual range that the values lie in, or else their own."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    usual = [(0, 255)] if values.dtype == np.uint8 else [(0, 1), (-1, 1), (0, 255)]
    fitting = (ends for ends in usual if ends[0] - 1e-3 <= low and high <= ends[1] + 1e-3)
    return next(fitting, (low, high))


def _from_patches(values: np.ndarray, key: str, flat: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    values, parent = (
        np.moveaxis(values, -1, 0).reshape(values.shape[-1], -1).T,
        key[: -len("patches")],
    )
    size = values.shape[1]
    if "image_grid_thw" in flat and (side := math.isqrt(size // 6)) ** 2 * 6 == size:
        # Qwen2-VL has squares of 2 by 2 patches, each of 3 channels and 2 equal frames.
        grids = flat["image_grid_thw"].reshape(-1, 3)[:, 1:]
        parts = np.split(values, np.cumsum(grids.prod(1)))
        return [
            part.reshape(rows // 2, columns // 2, 2, 2, 3, 2, side, side)[..., 0, :, :]
            .transpose(0, 2, 5, 1, 3, 6, 4)
            .reshape(rows * side, columns * side, 3)
            for part, (rows, columns) in zip(parts, grids)
            if rows and rows % 2 == columns % 2 == 0
        ]
    if (side := math.isqrt(size // 3)) ** 2 * 3 != size:
        return []
    if "spatial_shapes" in flat:
        grids = flat["spatial_shapes"].reshape(-1, 2)
    elif f"{parent}yidx" in flat and f"{parent}xidx" in flat:
        grids = np.array([[flat[parent + name].max() + 1 for name in ("yidx", "xidx")]])
    else:
        return []
    return [
        part[: rows * columns]
        .reshape(rows, columns, side, side, 3)
        .swapaxes(1, 2)
        .reshape(rows * side, columns * side, 3)
        for part, (rows, columns) in zip(np.split(values, len(grids)), grids)
        if 0 < rows * columns <= len(part)
    ]


def _montage(images: Sequence[np.ndarray]) -> np.ndarray:
    """Lays several images out in a square on white."""
    across = math.ceil(math.sqrt(len(images)))
    gap = max(max(image.shape) for image in images) // 20 * (len(images) > 1)
    height, width = (max(image.shape[axis] for image in images) + gap for axis in (0, 1))
    sheet = np.ones((height * math.ceil(len(images) / across) - gap, width * across - gap, 3))
    for index, image in enumerate(images):
        top, left = index // across * height, index % across * width
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet.clip(0, 1)


def _changed(panel: Panel, before: Panel | None) -> list[str]:
    """Returns the features whose images are new."""
    old = before.images if before else {}
    return [
        key
        for key, images in panel.images.items()
        if len(images) != len(old.get(key, ())) or not all(map(np.array_equal, images, old[key]))
    ]


def draw(stages: Sequence[tuple[str, Sequence[Panel]]], path: str) -> bytes:
    """Returns the content of the picture's file. `stages` has each op's text and panels."""
    from matplotlib.figure import Figure

    # Each column shows the feature that was written last, from the first op that has an image.
    columns, key = [], ""
    before: list[Panel] = []
    for title, panels in stages:
        pairs = zip(panels, [*before, *[None] * len(panels)])
        key = next((name for pair in pairs for name in _changed(*pair)), key)
        if any(key in panel.images for panel in panels):
            columns.append((title, key, panels))
        before = list(panels)
    if not columns:
        raise ConfigError("no feature holds an image, so there is nothing to draw. Leave -o out.")

    rows = max(len(panels) for *_, panels in columns)
    spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.06, "hspace": 0.3}
    figure = Figure(figsize=(2.3 * len(columns), 2.9 * rows))
    grid = figure.subplots(rows, len(columns), squeeze=False, gridspec_kw=spacing)
    for cells, (title, key, panels) in zip(grid.T, columns):
        cells[0].set_title(_wrapped(title, 26), fontsize=9, weight="bold", parse_math=False)
        for cell in cells:
            cell.set(xticks=[], yticks=[], frame_on=False, box_aspect=1, adjustable="datalim")
        for cell, panel in zip(cells, panels):
            label = _wrapped(panel.caption, _TEXT_WIDTH)
            if images := panel.images.get(key):
                cell.imshow(_montage(images))
                size = "{} × {}".format(*images[0].shape)
                label = f"{key}: {size if len(images) == 1 else f'{len(images)} images'}\n{label}"
            cell.set_xlabel(label, fontsize=8, parse_math=False)
    return saved(figure, path, dpi=80, bbox_inches="tight")


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(" ".join(text.split())), width, max_lines=3, placeholder=" …")
