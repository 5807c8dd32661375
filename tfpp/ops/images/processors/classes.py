"""The supported classes of transformers' image processors, and what their settings mean.

A row of `_CLASSES` gives a class's default settings, and the function that turns its settings into
a `Geometry`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import numpy as np

from tfpp.op import check_choice, check_flags, check_int
from tfpp.ops.images.processors.layouts import (
    MergedPatches,
    PaddedPatches,
    Tiles,
)
from tfpp.ops.images.processors.processor import (
    Geometry,
    ImageProcessor,
    ImageSettings,
    ResizeRule,
    ResizeStep,
)
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean


def _read_size(settings: ImageSettings, name: str, *forms: tuple[str, ...]) -> dict[str, int]:
    """Reads a size, which must be a dict with the keys of one of `forms`.

    A pair means a height and a width, and a number fills all the keys of the first form.
    """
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


def _read_numbers(settings: ImageSettings, *names: str) -> tuple[int, ...]:
    for name in names:
        check_int(name, settings[name], minimum=1)
    return tuple(settings[name] for name in names)


_SIDES, _SHORTEST, _LONGEST = ("height", "width"), ("shortest_edge",), ("longest_edge",)


def _basic_geometry(settings: ImageSettings, number_means: tuple[str, ...] = _SIDES) -> Geometry:
    """Resizes, and perhaps crops. `number_means` is the form of a size that is one number."""
    other_form = _SHORTEST if number_means == _SIDES else _SIDES
    size = tuple(_read_size(settings, "size", number_means, other_form).values())
    resize = ResizeStep(ResizeRule.FIXED if len(size) == 2 else ResizeRule.SHORTEST_EDGE, size)
    if not settings["do_center_crop"]:
        return Geometry((resize,))
    height, width = _read_size(settings, "crop_size", _SIDES).values()
    if height > size[0] or width > size[-1]:
        raise ConfigError("a crop_size that is larger than size is not supported.")
    return Geometry((resize,), (height, width))


def _convnext_geometry(settings: ImageSettings) -> Geometry:
    (edge,) = _read_size(settings, "size", _SHORTEST).values()
    if edge >= 384:
        return Geometry((ResizeStep(ResizeRule.FIXED, (edge, edge)),))
    share = settings["crop_pct"]
    if not isinstance(share, (int, float)) or not 0.01 <= share <= 1:
        raise ConfigError(f"crop_pct must be from 0.01 to 1, not {share!r}.")
    return Geometry((ResizeStep(ResizeRule.SHORTEST_EDGE, (int(edge / share),)),), (edge, edge))


def _naflex_geometry(settings: ImageSettings) -> Geometry:
    numbers = _read_numbers(settings, "patch_size", "max_num_patches")
    return Geometry(
        (ResizeStep(ResizeRule.WITHIN_PATCHES, numbers),), layout=PaddedPatches(*numbers)
    )


def _qwen_geometry(settings: ImageSettings) -> Geometry:
    layout = MergedPatches(
        *_read_numbers(settings, "patch_size", "merge_size", "temporal_patch_size")
    )
    size = settings["size"] if isinstance(settings["size"], Mapping) else {}
    # The two "edges" are areas, which the older settings override.
    edges = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
    areas = {name: settings[name] or size.get(edge) for name, edge in edges.items()}
    numbers = (layout.patch * layout.merge, *_read_numbers(areas, *edges))
    return Geometry((ResizeStep(ResizeRule.WITHIN_AREAS, numbers),), layout=layout)


def _smolvlm_geometry(settings: ImageSettings) -> Geometry:
    (edge,) = _read_size(settings, "size", _LONGEST).values()
    (tile,) = _read_size(settings, "max_image_size", _LONGEST).values()
    if edge > 4096:
        raise ConfigError("a size whose longest_edge is above 4096 is not supported.")
    tiling = ResizeStep(ResizeRule.WHOLE_TILES, (tile,))
    second = (
        tiling if settings["do_image_splitting"] else ResizeStep(ResizeRule.FIXED, (tile, tile))
    )
    return Geometry((ResizeStep(ResizeRule.LONGEST_EDGE, (edge,)), second), layout=Tiles(tile))


class _ProcessorClass(NamedTuple):
    make_geometry: Callable[[ImageSettings], Geometry]
    # Its own settings, and those of `_EVERY_CLASS` for which it has another default.
    defaults: ImageSettings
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
_shortest_edge_geometry = functools.partial(_basic_geometry, number_means=_SHORTEST)
_SMOLVLM = {"resample": _LANCZOS, "size": 1456, "max_image_size": 364, "do_image_splitting": True}
_QWEN = {"patch_size": 14, "merge_size": 2, "temporal_patch_size": 2}
_QWEN_AREAS = {
    "size": {"shortest_edge": 56 * 56, "longest_edge": 28 * 28 * 1280},
    "min_pixels": None,
    "max_pixels": None,
}

_CLASSES = {
    "ViT": _ProcessorClass(
        _basic_geometry, {**_SQUARE, **_NO_CONVERSION, "resample": _BILINEAR}, ("vit",)
    ),
    "DeiT": _ProcessorClass(
        _basic_geometry, {**_CROPPED, **_NO_CONVERSION, "size": 256}, ("deit",)
    ),
    "Siglip": _ProcessorClass(_shortest_edge_geometry, _SQUARE, ("siglip",)),
    "Siglip2": _ProcessorClass(
        _naflex_geometry,
        {**_NO_CONVERSION, "resample": _BILINEAR, "patch_size": 16, "max_num_patches": 256},
        ("siglip2",),
    ),
    "CLIP": _ProcessorClass(_shortest_edge_geometry, {**_CROPPED, **_OPENAI}, ("clip",)),
    "Bit": _ProcessorClass(_shortest_edge_geometry, {**_CROPPED, **_OPENAI}, ("bit", "dinov2")),
    "ConvNext": _ProcessorClass(
        _convnext_geometry,
        {**_NO_CONVERSION, "size": 384, "crop_pct": 224 / 256},
        ("convnext", "convnextv2", "resnet"),
    ),
    "Gemma3": _ProcessorClass(
        lambda settings: _basic_geometry({**settings, "do_center_crop": False}),
        {"size": 224, "resample": _BILINEAR},
        ("gemma3",),
    ),
    "Qwen2VL": _ProcessorClass(
        _qwen_geometry, {**_QWEN, **_QWEN_AREAS, **_OPENAI}, ("qwen2_vl", "qwen2_5_vl")
    ),
    "Idefics3": _ProcessorClass(_smolvlm_geometry, {**_SMOLVLM, "do_pad": True}, ("idefics3",)),
    "SmolVLM": _ProcessorClass(_smolvlm_geometry, {**_SMOLVLM, "do_pad": True}, ("smolvlm",)),
}
# Settings that are supported only at one value, unless a class has them among its defaults.
_ONLY_VALUES = {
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


def find_class_name(model_type: Any) -> str | None:
    return next((name for name, row in _CLASSES.items() if model_type in row.model_types), None)


def make_processor(
    class_name: str, saved: ImageSettings, overrides: ImageSettings
) -> ImageProcessor:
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
        elif name in overrides or (name not in _WITHOUT_EFFECT and _ONLY_VALUES.get(name) != value):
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
    return ImageProcessor(
        row.make_geometry(settings), resample, _make_table(settings), settings["do_convert_rgb"]
    )


def _make_table(settings: ImageSettings) -> np.ndarray:
    """Returns the normalized value of each byte in each channel.

    It rescales in float64 and normalizes in float32, as transformers does.
    """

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
