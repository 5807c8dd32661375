"""A config string as a Keras layer, whose saved form holds the files that its ops read."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpp.integrations.keras.selection import Selection, check_names, checked, select
from tfpp.run.function import get_preprocess_fn
from tfpp.tokenizers import bundles
from tfpp_registry import ConfigError
from tfpp_registry.refusals import tolerating

# Of the config: the constructor's arguments, and a bundle in base64 as "files". Keras's own place
# for files is read only after the layers are connected, which needs the shapes that the ops give.
_VERSION = 1


@keras.saving.register_keras_serializable(package="tfpp")
class Preprocess(keras.layers.Layer):
    """Runs a config string on a batch: a dict of features, or only the feature `inkey`.

    It gives a dict of all features, or `outputs`: a key, a list of keys or a dict from names to
    keys. `names="keras_hub"` gives keras-hub's inputs. The layer's config, and so a `.keras` file,
    holds every file that the ops read.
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
            self._preprocess = get_preprocess_fn(pp, batched=True, engine=engine)
        self._recorder = recorder
        self._files: str | None = None
        # Keras would turn the inputs into its back end's tensors, and JAX has none for text.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self.built = True

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any) -> Any:
        result = self._run(_to_tensorflow(inputs))
        if keras.backend.backend() == "tensorflow" or not tf.executing_eagerly():
            return result
        return tf.nest.map_structure(_to_back_end, result)

    def compute_output_spec(self, inputs: Any) -> Any:
        specs = keras.tree.map_structure(_tensorflow_spec, inputs)
        traced = tf.function(self._run, autograph=False).get_concrete_function(specs)
        return tf.nest.map_structure(_symbolic, traced.structured_outputs)

    def get_config(self) -> dict[str, Any]:
        if self._files is None:
            self._files = base64.b64encode(self._recorder.bundle()).decode()
        return {
            **super().get_config(),
            "version": _VERSION,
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
        if (version := arguments.pop("version", None)) != _VERSION:
            raise ConfigError(
                f"this Preprocess layer has version {version!r}, and this tfpp reads {_VERSION}. "
                "Upgrade tfpp."
            )
        try:
            bundle = base64.b64decode(arguments.pop("files", ""))
        except binascii.Error as error:
            raise ConfigError(f"the saved files are damaged: {error}") from None
        with bundles.reading_from(bundle), tolerating():
            return cls(**arguments)

    def _run(self, inputs: Any) -> Any:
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
        return select(self._preprocess(dict(inputs)), self._selection, self.names)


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
