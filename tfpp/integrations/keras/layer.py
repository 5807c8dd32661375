"""A config string as a Keras layer, whose saved form holds the files that its ops read."""

from __future__ import annotations

import base64
import binascii
import traceback
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Features, row_count
from tfpp.integrations.keras.inference import for_inference
from tfpp.integrations.keras.selection import Selection, check_names, checked, select
from tfpp.plan.build import build_plan
from tfpp.plan.steps import SEED_KEY
from tfpp.run.function import function_of
from tfpp.tokenizers.sources import bundles
from tfpp_registry import ConfigError
from tfpp_registry.refusals import refuse, tolerating

# Of the config: the constructor's arguments, and a bundle in base64 as "files". Keras's own place
# for files is read only after the layers are connected, which needs the shapes that the ops give.
# Version 1 has the same fields, but may hold a string that is refused since.
_VERSION = 2
_EXPORTERS = ("keras.src.export", "tensorflow.python.saved_model.save")


@keras.saving.register_keras_serializable(package="tfpp")
class Preprocess(keras.layers.Layer):
    """Runs a config string on a batch: a dict of features, or only the feature `inkey`.

    It gives a dict of all features, or `outputs`: a key, a list of keys or a dict from names to
    keys. `names="keras_hub"` gives keras-hub's inputs. The layer's config, and so a `.keras` file,
    holds every file that the ops read.

    Random ops act as Keras' own random layers do: in `fit` and in a plain call, as in
    `dataset.map`, but not in `predict`, in `evaluate`, in an export or with `training=False`.
    """

    def __init__(
        self,
        pp: str | None,
        *,
        inkey: str = "text",
        outputs: Selection | None = None,
        names: str | None = None,
        engine: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_names(names)
        self.pp, self.inkey, self.names, self.engine = pp, inkey, names, engine
        self._selection = checked("outputs", outputs)
        with bundles.recording() as recorder:
            plan = build_plan(pp, engine=engine)
            self._in_training = self._in_inference = function_of(plan, batched=True)
            self._inference = for_inference(pp or "", plan)
            if any(step.is_random for step in plan.steps):
                plan = build_plan(self._inference.pp, engine=engine)
                self._in_inference = function_of(plan, batched=True)
        self._version = _VERSION
        self._recorder = recorder
        self._files: str | None = None
        # Keras would turn the inputs into its back end's tensors, and JAX has none for text.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self.built = True

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        training = not _is_exporting() if training is None else training
        result = self._run(_to_tensorflow(inputs), training)
        if keras.backend.backend() == "tensorflow" or not tf.executing_eagerly():
            return result
        return tf.nest.map_structure(_to_back_end, result)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        specs = keras.tree.map_structure(_tensorflow_spec, inputs)
        traced = tf.function(self._run, autograph=False).get_concrete_function(specs)
        return tf.nest.map_structure(_symbolic, traced.structured_outputs)

    def get_config(self) -> dict[str, Any]:
        if self._files is None:
            self._files = base64.b64encode(self._recorder.bundle()).decode()
        return {
            **super().get_config(),
            "version": self._version,
            "pp": self.pp,
            "inkey": self.inkey,
            "outputs": checked("outputs", self._selection),
            "names": self.names,
            "engine": self.engine,
            "files": self._files,
            # Keras prints the config when it cannot find the class, so the fix ends that error.
            "before_loading": "import tfpp.keras",
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Preprocess:
        arguments = {name: value for name, value in config.items() if name != "before_loading"}
        if (version := arguments.pop("version", None)) not in (1, _VERSION):
            raise ConfigError(
                f"this Preprocess layer has version {version!r}, and this tfpp reads up to "
                f"{_VERSION}. Upgrade tfpp."
            )
        try:
            bundle = base64.b64decode(arguments.pop("files", ""))
        except binascii.Error as error:
            raise ConfigError(f"the saved files are damaged: {error}") from None
        with bundles.reading_from(bundle), tolerating(version == 1):
            layer = cls(**arguments)
        layer._version = version
        return layer

    def _run(self, inputs: Any, training: bool = True) -> Any:
        if not isinstance(inputs, Mapping):
            # keras.Input(shape=(1,), dtype="string") is the usual way to declare one text.
            is_column = inputs.dtype == tf.string and inputs.shape[1:] == [1]
            inputs = {self.inkey: inputs[:, 0] if is_column else inputs}
        for key, feature in inputs.items():
            if any(part.shape.rank == 0 for part in tf.nest.flatten(feature)):
                raise ConfigError(
                    f"Preprocess takes a batch, but {key!r} is one value. "
                    "Put it in a list, or batch the dataset first."
                )
        with tolerating(self._version == 1):
            result = self._in_training(dict(inputs)) if training else self._infer(dict(inputs))
        return select(result, self._selection, self.names)

    def _infer(self, batch: Features) -> Features:
        if self._inference.unknown:
            refuse(
                f"{self._inference.unknown[0]} is random, and has no form for inference. Use a "
                "layer without it there, or call this one with training=True."
            )
        if not self._inference.picks or SEED_KEY in batch:
            return self._in_inference(batch)
        seeds = tf.zeros([row_count(tf.nest.flatten(batch)[0])], tf.int64)
        result = self._in_inference({**batch, SEED_KEY: seeds})
        return {key: feature for key, feature in result.items() if key != SEED_KEY}


def _is_exporting() -> bool:
    """Whether a model is traced for serving. Keras passes no `training` then, and has no flag."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith(_EXPORTERS) for name in modules)


def _to_tensorflow(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_tensorflow(item) for key, item in value.items()}
    if tf.is_tensor(value):
        return value
    if isinstance(value, (list, tuple)):
        try:
            return tf.convert_to_tensor(value)
        except ValueError:
            return tf.ragged.constant(value)
    try:
        return tf.convert_to_tensor(np.asarray(value))
    except TypeError as error:
        raise ConfigError(
            f"Preprocess cannot run inside a model compiled by {keras.backend.backend()}. "
            "Call it before the model, or in the dataset's map."
        ) from error


def _to_back_end(feature: Any) -> Any:
    """Text and ragged features stay TensorFlow's, since no other back end has them."""
    if isinstance(feature, tf.Tensor) and feature.dtype != tf.string:
        return keras.ops.convert_to_tensor(feature.numpy())
    return feature


def _tensorflow_spec(symbol: Any) -> tf.TypeSpec:
    kind = tf.RaggedTensorSpec if getattr(symbol, "ragged", False) else tf.TensorSpec
    return kind(symbol.shape, symbol.dtype)


def _symbolic(feature: Any) -> keras.KerasTensor:
    # Keras before 3.9 has no such argument.
    ragged = {"ragged": True} if isinstance(feature, tf.RaggedTensor) else {}
    return keras.KerasTensor(tuple(feature.shape), feature.dtype.name, **ragged)
