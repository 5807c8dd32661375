"""The Keras layer that runs a config string. Saved models name this module and its class."""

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
from tfpp.integrations.keras.inference import remove_augmentation
from tfpp.integrations.keras.selection import Selection, check_names, normalize_selection, select
from tfpp.plan.build import build_plan
from tfpp.plan.steps import SEED_KEY
from tfpp.run.function import make_function
from tfpp.tokenizers.sources import bundles
from tfpp_registry import ConfigError
from tfpp_registry.refusals import refuse, tolerating

# The version of the layer's saved config, which holds the constructor's arguments and, as "files",
# a bundle of the ops' files in base64. Keras has its own place for a layer's files, but reads it
# only after the layers are connected, and connecting them needs the shapes that the ops give.
# Version 1 has the same entries, but its config string may be one that tfpp now refuses.
_VERSION = 2
# The modules that trace a model to export it.
_EXPORTERS = ("keras.src.export", "tensorflow.python.saved_model.save")


@keras.saving.register_keras_serializable(package="tfpp")
class Preprocess(keras.layers.Layer):
    """A Keras layer that runs a config string on a batch.

    The layer's config holds every file that the ops read. So a saved `.keras` model loads without
    the vocabulary files or the hub, once `tfpp.keras` is imported. The ops must keep the number of
    examples; for one such as `pack`, use `tfpp.apply` on the dataset.

    Random ops act as Keras' own random layers do. They are random in `fit` and in a plain call, as
    in `dataset.map`. They do not augment in `predict`, in `evaluate`, in an export, or with
    `training=False`.

    Args:
        pp: The config string.
        inkey: The feature's name if the layer is called on one tensor and not on a dict.
        outputs: What to return. One key gives that tensor, a list of keys gives a dict of them, and
            a dict from new names to keys gives a renamed dict. By default it is all features.
        names: With "keras_hub", the outputs get the names of keras-hub's inputs, such as
            `token_ids` and `padding_mask`.
        engine: "native" for tfpp's kernel, "portable" for only TensorFlow's own ops, or "auto". An
            export of a portable layer loads without tfpp.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Example:
        >>> pp = "encode('hf://google-bert/bert-base-uncased', 6)"
        >>> layer = tfpp.keras.Preprocess(pp, outputs="input_ids")
        >>> layer(["Hello!", "The cat sat."]).numpy().tolist()
        [[101, 7592, 999, 102, 0, 0], [101, 1996, 4937, 2938, 1012, 102]]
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
        self._selection = normalize_selection("outputs", outputs)
        with bundles.recording() as recorder:
            plan = build_plan(pp, engine=engine)
            self._training_fn = self._inference_fn = make_function(plan, batched=True)
            self._inference = remove_augmentation(pp or "", plan)
            if any(step.is_random for step in plan.steps):
                plan = build_plan(self._inference.pp, engine=engine)
                self._inference_fn = make_function(plan, batched=True)
        self._version = _VERSION
        self._recorder = recorder
        self._files: str | None = None
        # Keras would turn the inputs into its back end's tensors, and JAX has none for text. These
        # private switches are the ones that Keras' own TextVectorization sets.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self.built = True

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Runs the ops on a batch.

        Args:
            inputs: A dict of features, or only the feature `inkey`. Each is a tensor, an array or a
                list, with the examples along its first axis.
            training: Whether random ops augment. By default they do, except in an export.

        Returns:
            The features that `outputs` selects.
        """
        training = not _is_exporting() if training is None else training
        result = self._run(_to_tensorflow(inputs), training)
        if keras.backend.backend() == "tensorflow" or not tf.executing_eagerly():
            return result
        return tf.nest.map_structure(_to_back_end, result)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        """Returns the shapes and dtypes of the outputs. Keras calls this as it builds a model.

        Args:
            inputs: The inputs, as symbolic `keras.KerasTensor`s.
            training: Has no effect, since the outputs have the same shapes either way.
        """
        specs = keras.tree.map_structure(_to_tensorflow_spec, inputs)
        traced = tf.function(self._run, autograph=False).get_concrete_function(specs)
        return tf.nest.map_structure(_to_keras_tensor, traced.structured_outputs)

    def get_config(self) -> dict[str, Any]:
        """Returns the layer's arguments and the files that its ops read, for Keras to save."""
        if self._files is None:
            self._files = base64.b64encode(self._recorder.bundle()).decode()
        return {
            **super().get_config(),
            "version": self._version,
            "pp": self.pp,
            "inkey": self.inkey,
            "outputs": normalize_selection("outputs", self._selection),
            "names": self.names,
            "engine": self.engine,
            "files": self._files,
            # Keras prints the config when it cannot find the class, so the fix ends that error.
            "before_loading": "import tfpp.keras",
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Preprocess:
        """Rebuilds a saved layer. Its ops read only the files that were saved with it.

        Args:
            config: What `get_config` returned, in this or an earlier release of tfpp.
        """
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
            result = self._training_fn(dict(inputs)) if training else self._infer(dict(inputs))
        return select(result, self._selection, self.names)

    def _infer(self, batch: Features) -> Features:
        if self._inference.unsupported:
            refuse(
                f"{self._inference.unsupported[0]} is random, and has no form for inference. Use a "
                "layer without it there, or call this one with training=True."
            )
        if not self._inference.needs_seed or SEED_KEY in batch:
            return self._inference_fn(batch)
        seeds = tf.zeros([row_count(tf.nest.flatten(batch)[0])], tf.int64)
        result = self._inference_fn({**batch, SEED_KEY: seeds})
        return {key: feature for key, feature in result.items() if key != SEED_KEY}


def _is_exporting() -> bool:
    """Whether the layer is being traced for an export.

    Keras then passes no `training`, just as in a plain call, and has no flag for an export. Only
    the call stack tells the two apart.
    """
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


def _to_tensorflow_spec(symbol: Any) -> tf.TypeSpec:
    kind = tf.RaggedTensorSpec if getattr(symbol, "ragged", False) else tf.TensorSpec
    return kind(symbol.shape, symbol.dtype)


def _to_keras_tensor(feature: Any) -> keras.KerasTensor:
    # Keras before 3.9 has no such argument.
    ragged = {"ragged": True} if isinstance(feature, tf.RaggedTensor) else {}
    return keras.KerasTensor(tuple(feature.shape), feature.dtype.name, **ragged)
