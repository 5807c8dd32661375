"""transformers' image processors, as one table of the steps that they share.

Each resizes an image once or twice with one of Pillow's filters, perhaps crops its centre,
normalizes it, and lays it out. A row of `_CLASSES` gives a class's default settings, and the
function that turns its settings into those steps.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Features
from tfpp.op import check_choice, check_flags, check_int
from tfpp.ops.images.layouts import Layout, MergedPatches, PaddedPatches, Tiles, Whole
from tfpp.tokenizers.engines import native
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

Settings = Mapping[str, Any]


class Rule(enum.IntEnum):
    """How a new size follows from the old one. tfpp/kernel/images/sizes.h has the arithmetic."""

    FIXED = -1
    SHORTEST_EDGE = 0
    LONGEST_EDGE = 1
    WHOLE_TILES = 2
    WITHIN_PATCHES = 3
    WITHIN_AREAS = 4


class Resize(NamedTuple):
    rule: Rule
    numbers: tuple[int, ...]

    def new_sizes(self, sizes: tf.Tensor) -> tf.Tensor:
        """Maps heights and widths, which lie along the last axis."""
        if self.rule == Rule.FIXED:
            return tf.broadcast_to(self.numbers, tf.shape(sizes))
        new_sizes = native.ops().tfpp_new_sizes(sizes, self.numbers, rule=int(self.rule))
        return tf.reshape(new_sizes, tf.shape(sizes))


class Steps(NamedTuple):
    """What happens to an image's shape."""

    resizes: tuple[Resize, ...]
    crop: tuple[int, int] | None = None
    layout: Layout = Whole()

    def final_sizes(self, sizes: tf.Tensor) -> tf.Tensor:
        """Returns the sizes that images of the given heights and widths are laid out from."""
        for resize in [Resize(Rule.FIXED, self.crop)] if self.crop else self.resizes:
            sizes = resize.new_sizes(sizes)
        return sizes


@dataclasses.dataclass(frozen=True, eq=False)
class Processor:
    """One model's image processor."""

    steps: Steps
    resample: int
    # The normalized value of each byte in each channel, as float32 [256, 3].
    table: np.ndarray
    # This is all that `do_convert_rgb` changes about an image that is opened from its file.
    whitens_transparent_color: bool

    def features(self, image: tf.Tensor, channels_last: bool, pillow: int) -> Features:
        """Returns the model's inputs for one upright RGB image."""

        def resized(image: tf.Tensor, size: Any, crop: Any = None) -> tf.Tensor:
            crop = size if crop is None else crop
            result = native.ops().tfpp_resample(image, size, crop, self.resample, pillow)
            result.set_shape([*(crop if isinstance(crop, (list, tuple)) else [None, None]), 3])
            return result

        def cut(image: tf.Tensor, patch: Any, **order: Any) -> tf.Tensor:
            return native.ops().tfpp_patches(image, self.table, patch, **order)

        for resize in self.steps.resizes:
            is_fixed = resize.rule == Rule.FIXED
            size = resize.numbers if is_fixed else resize.new_sizes(tf.shape(image)[:2])
            image = resized(image, size, self.steps.crop)
        return self.steps.layout.features(image, cut, resized, channels_last)


def _size(settings: Settings, name: str, *forms: tuple[str, ...]) -> dict[str, int]:
    """Reads a setting that is a dict with the keys of one of `forms`. A number is the first."""
    size = settings[name]
    if isinstance(size, (list, tuple)) and len(size) == 2:
        size = dict(zip(_SIDES, size))
    if not isinstance(size, Mapping):
        size = dict.fromkeys(forms[0], size)
    for form in forms:
        if {key for key, value in size.items() if value is not None} == set(form):
            for key in form:
                check_int(f"the {key} of {name}", size[key], minimum=1)
            return {key: size[key] for key in form}
    wanted = ", or ".join(" and ".join(form) for form in forms)
    raise ConfigError(f"{name}={dict(size)} is not supported. It must give {wanted}.")


def _numbers(settings: Settings, *names: str) -> tuple[int, ...]:
    for name in names:
        check_int(name, settings[name], minimum=1)
    return tuple(settings[name] for name in names)


_SIDES, _SHORTEST, _LONGEST = ("height", "width"), ("shortest_edge",), ("longest_edge",)


def _resize_and_crop(settings: Settings, number_means: tuple[str, ...] = _SIDES) -> Steps:
    other_form = _SHORTEST if number_means == _SIDES else _SIDES
    size = tuple(_size(settings, "size", number_means, other_form).values())
    resize = Resize(Rule.FIXED if len(size) == 2 else Rule.SHORTEST_EDGE, size)
    if not settings["do_center_crop"]:
        return Steps((resize,))
    height, width = _size(settings, "crop_size", _SIDES).values()
    if height > size[0] or width > size[-1]:
        raise ConfigError("a crop_size that is larger than size is not supported.")
    return Steps((resize,), (height, width))


def _convnext(settings: Settings) -> Steps:
    (edge,) = _size(settings, "size", _SHORTEST).values()
    if edge >= 384:
        return Steps((Resize(Rule.FIXED, (edge, edge)),))
    share = settings["crop_pct"]
    if not isinstance(share, (int, float)) or not 0.01 <= share <= 1:
        raise ConfigError(f"crop_pct must be from 0.01 to 1, not {share!r}.")
    return Steps((Resize(Rule.SHORTEST_EDGE, (int(edge / share),)),), (edge, edge))


def _naflex(settings: Settings) -> Steps:
    numbers = _numbers(settings, "patch_size", "max_num_patches")
    return Steps((Resize(Rule.WITHIN_PATCHES, numbers),), layout=PaddedPatches(*numbers))


def _qwen(settings: Settings) -> Steps:
    layout = MergedPatches(*_numbers(settings, "patch_size", "merge_size", "temporal_patch_size"))
    size = settings["size"] if isinstance(settings["size"], Mapping) else {}
    # The two "edges" are areas, which the older settings override.
    edges = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
    areas = {name: settings[name] or size.get(edge) for name, edge in edges.items()}
    numbers = (layout.patch * layout.merge, *_numbers(areas, *edges))
    return Steps((Resize(Rule.WITHIN_AREAS, numbers),), layout=layout)


def _smolvlm(settings: Settings) -> Steps:
    (edge,) = _size(settings, "size", _LONGEST).values()
    (tile,) = _size(settings, "max_image_size", _LONGEST).values()
    if edge > 4096:
        raise ConfigError("a size whose longest_edge is above 4096 is not supported.")
    tiling = Resize(Rule.WHOLE_TILES, (tile,))
    second = tiling if settings["do_image_splitting"] else Resize(Rule.FIXED, (tile, tile))
    return Steps((Resize(Rule.LONGEST_EDGE, (edge,)), second), layout=Tiles(tile))


class _Class(NamedTuple):
    steps: Callable[[Settings], Steps]
    # The settings that it has beside those of every class, or has other defaults for.
    defaults: Settings
    # The values of `model_type` in a config.json that mean this class.
    model_types: tuple[str, ...]


_LANCZOS, _BILINEAR, _BICUBIC = 1, 2, 3
_EVERY_CLASS = {
    "resample": _BICUBIC,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
    "do_convert_rgb": True,
}
_NO_CONVERSION = {"do_convert_rgb": False}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_SQUARE = {"size": [224, 224], "do_center_crop": False, "crop_size": None}
_CROPPED = {"size": 224, "do_center_crop": True, "crop_size": 224}
_by_shortest_edge = functools.partial(_resize_and_crop, number_means=_SHORTEST)
_SMOLVLM = {"resample": _LANCZOS, "size": 1456, "max_image_size": 364, "do_image_splitting": True}
_QWEN = {"patch_size": 14, "merge_size": 2, "temporal_patch_size": 2}
_QWEN_AREAS = {
    "size": {"shortest_edge": 56 * 56, "longest_edge": 28 * 28 * 1280},
    "min_pixels": None,
    "max_pixels": None,
}

_CLASSES = {
    "ViT": _Class(_resize_and_crop, {**_SQUARE, **_NO_CONVERSION, "resample": _BILINEAR}, ("vit",)),
    "DeiT": _Class(_resize_and_crop, {**_CROPPED, **_NO_CONVERSION, "size": 256}, ("deit",)),
    "Siglip": _Class(_by_shortest_edge, _SQUARE, ("siglip",)),
    "Siglip2": _Class(
        _naflex,
        {**_NO_CONVERSION, "resample": _BILINEAR, "patch_size": 16, "max_num_patches": 256},
        ("siglip2",),
    ),
    "CLIP": _Class(_by_shortest_edge, {**_CROPPED, **_OPENAI}, ("clip",)),
    "Bit": _Class(_by_shortest_edge, {**_CROPPED, **_OPENAI}, ("bit", "dinov2")),
    "ConvNext": _Class(
        _convnext,
        {**_NO_CONVERSION, "size": 384, "crop_pct": 224 / 256},
        ("convnext", "convnextv2", "resnet"),
    ),
    "Gemma3": _Class(
        lambda settings: _resize_and_crop({**settings, "do_center_crop": False}),
        {"size": 224, "resample": _BILINEAR},
        ("gemma3",),
    ),
    "Qwen2VL": _Class(_qwen, {**_QWEN, **_QWEN_AREAS, **_OPENAI}, ("qwen2_vl", "qwen2_5_vl")),
    "Idefics3": _Class(_smolvlm, {**_SMOLVLM, "do_pad": True}, ("idefics3",)),
    "SmolVLM": _Class(_smolvlm, {**_SMOLVLM, "do_pad": True}, ("smolvlm",)),
}
# Settings that are supported only at one value, unless a class has them among its defaults.
_FIXED = {
    "do_resize": True,
    "do_center_crop": False,
    "do_pad": False,
    "do_pan_and_scan": False,
    "use_square_size": False,
}
# Settings that change nothing about the pixels of a file, given those above.
_WITHOUT_EFFECT = frozenset(
    """image_processor_type feature_extractor_type processor_class transformers_version
    _valid_processor_keys crop_size default_to_square data_format device
    disable_grouping return_tensors return_row_col_info image_seq_length video_sampling
    pan_and_scan_max_num_crops pan_and_scan_min_crop_size pan_and_scan_min_ratio_to_activate
    """.split()
)


def class_for_model_type(model_type: Any) -> str | None:
    return next((name for name, row in _CLASSES.items() if model_type in row.model_types), None)


def processor_for(class_name: str, saved: Settings, overrides: Settings) -> Processor:
    """Returns the processor of a class, as in "ViT", with a model's settings and a user's."""
    if class_name not in _CLASSES:
        raise ConfigError(
            f"{class_name}ImageProcessor is not supported. The supported processors are those of "
            f"{', '.join(_CLASSES)}."
        )
    row = _CLASSES[class_name]
    settings = {**_EVERY_CLASS, **row.defaults}
    # In transformers, a switch that was saved as null is off, whatever the class's default.
    saved = {k: False if k.startswith("do_") and v is None else v for k, v in saved.items()}
    for name, value in [*saved.items(), *overrides.items()]:
        if value is None:
            continue
        if name in settings:
            settings[name] = value
        elif name in overrides or (name not in _WITHOUT_EFFECT and _FIXED.get(name) != value):
            raise ConfigError(
                f"the setting {name}={value!r} of {class_name}ImageProcessor is not supported."
                + did_you_mean(name, settings)
            )
    if "crop_size" in overrides and not settings.get("do_center_crop"):
        raise ConfigError("crop_size has no effect unless do_center_crop is True too.")
    if "size" in overrides:
        settings.update({name: overrides.get(name) for name in ("min_pixels", "max_pixels")})
    check_flags(**{name: value for name, value in settings.items() if name.startswith("do_")})
    check_choice("resample", settings["resample"], tuple(range(6)))
    resample = int(settings["resample"])
    return Processor(row.steps(settings), resample, _table(settings), settings["do_convert_rgb"])


def _table(settings: Settings) -> np.ndarray:
    """Rescales in float64 and normalizes in float32, as transformers does."""

    def numbers(name: str, dtype: type) -> np.ndarray:
        try:
            return np.broadcast_to(np.array(settings[name], dtype), 3)
        except (TypeError, ValueError):
            raise ConfigError(f"{name} must be 1 or 3 numbers, not {settings[name]!r}.") from None

    scale = numbers("rescale_factor", np.float64) if settings["do_rescale"] else np.ones(3)
    table = (np.arange(256)[:, None] * scale).astype(np.float32)
    if not settings["do_normalize"]:
        return table
    deviation = numbers("image_std", np.float32)
    if not deviation.all():
        raise ConfigError("image_std must not be 0.")
    return (table - numbers("image_mean", np.float32)) / deviation
