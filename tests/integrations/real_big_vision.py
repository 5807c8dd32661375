"""Imports big_vision from the checkout that BIG_VISION names, without reaching any network.

Its modules need jax, flax, einops and tensorstore. Its randaug needs tensorflow-addons' files.
"""

import contextlib
import importlib
import importlib.util
import os
import pathlib
import sys
import types
from unittest import mock

import tensorflow as tf

CHECKOUT = os.environ.get("BIG_VISION")


@contextlib.contextmanager
def importable():
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(sys, "path", [*sys.path, CHECKOUT]))
        # The real tensorflow_datasets contacts a cloud service, as does any gs:// path.
        sys.modules["tensorflow_datasets"] = mock.MagicMock()
        for gfile in {tf.io.gfile, importlib.import_module("tensorflow.io.gfile")}:
            for name in ("GFile", "exists", "glob", "isdir", "listdir"):
                local = _only_local(getattr(gfile, name))
                stack.enter_context(mock.patch.object(gfile, name, local))
        _revive_addons()
        try:
            yield
        finally:
            for name in list(sys.modules):
                if name.startswith(("big_vision", "tensorflow_addons", "tensorflow_datasets")):
                    del sys.modules[name]


def _only_local(function):
    def guarded(path, *args, **kwargs):
        if "://" in str(path):
            raise RuntimeError(f"{path} is remote")
        return function(path, *args, **kwargs)

    return guarded


def _revive_addons():
    """The package no longer imports, but its two modules of geometry do."""
    root = pathlib.Path(importlib.util.find_spec("tensorflow_addons").origin).parent
    for name in ("", ".image", ".utils", ".utils.types"):
        module = types.ModuleType(f"tensorflow_addons{name}")
        sys.modules[module.__name__] = module
        module.__path__ = [str(root.joinpath(*name.split(".")))]
    module.TensorLike = object
    image = sys.modules["tensorflow_addons.image"]
    transforms = importlib.import_module("tensorflow_addons.image.transform_ops")
    image.rotate, image.transform = transforms.rotate, transforms.transform
    image.translate = importlib.import_module("tensorflow_addons.image.translate_ops").translate
