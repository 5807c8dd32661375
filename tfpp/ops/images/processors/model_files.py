"""Reads the files in which a model describes its image processor."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.ops.images.processors.classes import find_class_name, make_processor
from tfpp.ops.images.processors.processor import ImageProcessor, ImageSettings
from tfpp.tokenizers.sources import model_files
from tfpp_registry import ConfigError

_IMAGE_SETTINGS = "preprocessor_config.json"
_PROCESSOR_SETTINGS = "processor_config.json"
_MODEL_SETTINGS = "config.json"


class ImageModel(NamedTuple):
    """What a model's files say about images."""

    # The class of its image processor without the usual ending, as in "Siglip".
    class_name: str
    processor: ImageProcessor
    # The settings of the processor that joins images with text.
    chat_settings: ImageSettings


def read_image_model(model: str, overrides: ImageSettings | None = None) -> ImageModel:
    """Reads a folder or a hub model. A file holds the settings, unless it is the tokenizer's."""
    if not isinstance(model, str):
        raise ConfigError(f"model must be a folder, a file or 'hf://owner/name', not {model!r}.")
    if not isinstance(overrides, (Mapping, type(None))):
        raise ConfigError(f"the image settings must be a dict, not {overrides!r}.")
    known = (_IMAGE_SETTINGS, _PROCESSOR_SETTINGS, _MODEL_SETTINGS)
    path = model_files.local_path(model, lambda names, _: [name for name in names if name in known])
    is_folder = tf.io.gfile.isdir(path)
    folder = path if is_folder else os.path.dirname(path)
    is_tokenizer = re.match("tokenizer|vocab", os.path.basename(path))
    named = None if is_folder or is_tokenizer else model_files.read_file(path).json()
    names = model_files.list_folder(folder)

    def read(name: str) -> dict[str, Any]:
        return (
            model_files.read_file(os.path.join(folder, names[name])).json() if name in names else {}
        )

    chat_settings = read(_PROCESSOR_SETTINGS)
    # transformers 5 saves the image processor's settings inside the processor's.
    saved = chat_settings.get("image_processor") if named is None else named
    saved = read(_IMAGE_SETTINGS) if saved is None else saved.get("image_processor", saved)
    if not saved:
        raise ConfigError(f"{model} has no {_IMAGE_SETTINGS}, which says how to process images.")
    stated = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    if stated:
        class_name = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(stated))
    else:
        model_type = read(_MODEL_SETTINGS).get("model_type")
        class_name = find_class_name(model_type) or ""
        if not class_name:
            raise ConfigError(
                f"{model} states no image_processor_type, and its model_type, {model_type!r}, is "
                "not one whose image processor is supported."
            )
    chat_settings = {"processor_class": saved.get("processor_class"), **chat_settings}
    return ImageModel(class_name, make_processor(class_name, saved, overrides or {}), chat_settings)
