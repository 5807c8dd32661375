"""The picture that `tfpp show -o` saves: a row for each example, and a column for each op."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.cli import plots
from tfpp.cli.image_view import describe_file, has_pixels, slice_example
from tfpp.cli.terminal import escape
from tfpp.data.schema.columns import Column
from tfpp.data.schema.fields import Path
from tfpp.op.building import KnownFacts
from tfpp.run.function import get_preprocess_fn
from tfpp_registry import ConfigError

_MAX_TILES = 36
_TITLE_WIDTH = 26
_CAPTION_WIDTH = 32


class Panel(NamedTuple):
    """What is drawn of one example after one op."""

    # The images of each feature, as [height, width, 3] with values from 0 to 1.
    images: Mapping[str, list[np.ndarray]]
    caption: str


def make_panels(
    columns: Mapping[Path, Column], known: KnownFacts, is_token: Mapping[str, np.ndarray]
) -> list[Panel]:
    """Returns a panel for each example of a batch. `is_token` has the features of tokens."""
    size = next(iter(columns.values())).size
    return [_make_panel(columns, example, known, is_token) for example in range(size)]


def _make_panel(
    columns: Mapping[Path, Column],
    example: int,
    known: KnownFacts,
    is_token: Mapping[str, np.ndarray],
) -> Panel:
    features = {"/".join(path): slice_example(col, example)[0] for path, col in columns.items()}
    images, texts = {}, []
    for path, column in columns.items():
        key, (values, shape) = "/".join(path), slice_example(column, example)
        if values.dtype == object:
            files = [value for value in values if describe_file(value)]
            images[key] = [image for image in map(_decode, files) if image is not None]
            if not files and not key.endswith(("role", "extra", "path")):
                texts += [value.decode(errors="replace") for value in values]
        elif has_pixels(column) and None not in shape and not key.endswith("mask"):
            images[key] = _to_images(values.reshape([size or 0 for size in shape]), key, features)

    # Once there are tokens, the caption is their text, since that is what the model will see.
    tokenizer = known[known.token_key].tokenizer
    if tokenizer and known.token_key in is_token and features[known.token_key].dtype != object:
        ids = features[known.token_key]
        texts = [tokenizer.to_str(ids[ids >= 0].tolist(), stop_at_eos=False)]
    return Panel({key: found for key, found in images.items() if found}, " ".join(texts))


def _decode(file: bytes) -> np.ndarray | None:
    """Decodes a file without turning it upright, so that the picture shows which op does that."""
    try:
        return get_preprocess_fn("decode")({"image": file})["image"].numpy() / 255
    except tf.errors.InvalidArgumentError:
        return None


def _to_images(
    values: np.ndarray, key: str, features: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Turns a feature back into images, from any layout that the ops make."""
    if values.ndim >= 3 and values.shape[-1] not in (1, 3, 4):
        values = np.moveaxis(values, -3, -1)  # The channels may come first.
    if values.ndim >= 3 and values.shape[-1] in (1, 3, 4):
        images = list(values.reshape(-1, *values.shape[-3:]))
        # In a list, images that are all zeros are padding.
        images = [image for image in images if image.any() or len(images) == 1]
    else:
        patches = values.reshape(-1, values.shape[-1])
        images = _join_qwen_patches(patches, features) or _join_patches(patches, key, features)
    black, white = _guess_value_range(values)
    scaled = [
        (image[..., :3].astype(np.float32) - black) / (white - black)
        for image in images[:_MAX_TILES]
    ]
    return [np.broadcast_to(image, (*image.shape[:2], 3)) for image in scaled]


def _guess_value_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the first common range of pixel values that holds these, or else their own range."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    for black, white in [(0, 255)] if values.dtype == np.uint8 else [(0, 1), (-1, 1), (0, 255)]:
        if black - 1e-3 <= low and high <= white + 1e-3:
            return black, white
    return low, high


def _join_qwen_patches(patches: np.ndarray, features: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Undoes Qwen2-VL's layout: squares of 2 by 2 patches, each with 3 channels of 2 frames."""
    side = math.isqrt(patches.shape[1] // 6)
    if "image_grid_thw" not in features or side**2 * 6 != patches.shape[1]:
        return []
    grids = features["image_grid_thw"].reshape(-1, 3)[:, 1:]
    images = []
    for part, (rows, columns) in zip(np.split(patches, np.cumsum(grids.prod(1))), grids):
        if rows and rows % 2 == columns % 2 == 0:
            squares = part.reshape(rows // 2, columns // 2, 2, 2, 3, 2, side, side)
            first_frame = squares[..., 0, :, :].transpose(0, 2, 5, 1, 3, 6, 4)
            images.append(first_frame.reshape(rows * side, columns * side, 3))
    return images


def _join_patches(
    patches: np.ndarray, key: str, features: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Undoes the layout of SigLIP 2 and of `patchify`, which have their patches row by row."""
    side, prefix = math.isqrt(patches.shape[1] // 3), key.removesuffix("patches")
    if side**2 * 3 != patches.shape[1]:
        return []
    if "spatial_shapes" in features:
        grids = features["spatial_shapes"].reshape(-1, 2)
    elif f"{prefix}yidx" in features and f"{prefix}xidx" in features:
        grids = np.array([[features[prefix + name].max() + 1 for name in ("yidx", "xidx")]])
    else:
        return []
    images = []
    for part, (rows, columns) in zip(np.split(patches, len(grids)), grids):
        if 0 < rows * columns <= len(part):
            grid = part[: rows * columns].reshape(rows, columns, side, side, 3)
            images.append(grid.swapaxes(1, 2).reshape(rows * side, columns * side, 3))
    return images


def _tile(images: Sequence[np.ndarray]) -> np.ndarray:
    """Lays several images out in a square on white."""
    across = math.ceil(math.sqrt(len(images)))
    gap = max(max(image.shape) for image in images) // 20 * (len(images) > 1)
    height, width = (max(image.shape[axis] for image in images) + gap for axis in (0, 1))
    sheet = np.ones((height * math.ceil(len(images) / across) - gap, width * across - gap, 3))
    for index, image in enumerate(images):
        top, left = index // across * height, index % across * width
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet.clip(0, 1)


def _find_changed_key(panels: Sequence[Panel], before: Sequence[Panel]) -> str | None:
    """Returns the first feature whose images an op added or changed, in any example."""
    for index, panel in enumerate(panels):
        for key, images in panel.images.items():
            old = before[index].images.get(key, []) if index < len(before) else []
            if len(images) != len(old) or not all(map(np.array_equal, images, old)):
                return key
    return None


def draw(stages: Sequence[tuple[str, Sequence[Panel]]], path: str) -> bytes:
    """Returns the bytes of the picture for `path`. `stages` has each op's text and its panels."""
    from matplotlib.figure import Figure

    # Each column shows the feature that changed last. Ops before the first image get no column.
    columns, key = [], ""
    before: Sequence[Panel] = []
    for title, panels in stages:
        key = _find_changed_key(panels, before) or key
        if any(key in panel.images for panel in panels):
            columns.append((title, key, panels))
        before = panels
    if not columns:
        raise ConfigError("no feature holds an image, so there is nothing to draw. Leave -o out.")

    rows = max(len(panels) for *_, panels in columns)
    spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.06, "hspace": 0.3}
    figure = Figure(figsize=(2.3 * len(columns), 2.9 * rows))
    grid = figure.subplots(rows, len(columns), squeeze=False, gridspec_kw=spacing)
    for cells, (title, key, panels) in zip(grid.T, columns):
        cells[0].set_title(_wrap(title, _TITLE_WIDTH), fontsize=9, weight="bold", parse_math=False)
        for cell in cells:
            cell.set(xticks=[], yticks=[], frame_on=False, box_aspect=1, adjustable="datalim")
        for cell, panel in zip(cells, panels):
            label = _wrap(panel.caption, _CAPTION_WIDTH)
            if images := panel.images.get(key):
                cell.imshow(_tile(images))
                size = "{} × {}".format(*images[0].shape)
                label = f"{key}: {size if len(images) == 1 else f'{len(images)} images'}\n{label}"
            cell.set_xlabel(label, fontsize=8, parse_math=False)
    return plots.render(figure, path, dpi=80, bbox_inches="tight")


def _wrap(text: str, width: int) -> str:
    return textwrap.fill(escape(" ".join(text.split())), width, max_lines=3, placeholder=" …")
