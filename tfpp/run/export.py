"""`export`, which writes a config string as a SavedModel."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfpp.graph.tensors import Features
from tfpp.run.function import get_preprocess_fn
from tfpp_registry import ConfigError

_PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})


def export(
    pp: str | None,
    path: str | os.PathLike[str],
    signature: Mapping[str, tf.TypeSpec],
    *,
    engine: str = "auto",
) -> None:
    """Writes the ops of a config string as a SavedModel, which holds their vocabularies.

    The loaded model can be called with a batch, like `get_preprocess_fn(pp, batched=True)`. Its
    `serving_default` signature takes and gives only dense tensors, so a ragged feature "labels"
    becomes "labels_values" and "labels_row_splits". The names of its inputs are restricted, so
    "image/id" becomes "image_id", and "_seed" becomes "seed".

    Args:
        pp: The config string. Its ops must keep the number of examples, and call no Python.
        path: The folder to write.
        signature: The spec of each input feature, with a leading batch axis.
        engine: With "native", a process must `import tfpp` before it loads the model. With
            "portable" it needs only TensorFlow, which suits TensorFlow Serving. "auto" is native
            if the kernel is installed and the string has a tokenizer.

    >>> import tensorflow as tf
    >>> pp = "bert_tokenize('hf://google-bert/bert-base-uncased')|pad(3)"
    >>> tfpp.export(pp, "exported", {"text": tf.TensorSpec([None], tf.string)})
    >>> model = tf.saved_model.load("exported")
    >>> model({"text": tf.constant(["A cat"])})["labels"].numpy().tolist()
    [[1037, 4937, 0]]
    """
    specs = _check_signature(signature)
    preprocess = get_preprocess_fn(pp, batched=True, engine=engine)
    call = tf.function(lambda features: preprocess(features), [specs], autograph=False)
    _refuse_python(call.get_concrete_function().graph)
    inputs = _to_dict((_input_name(name), part) for name, part in _flatten_to_dense(specs, ""))

    def serve(tensors: Features) -> Features:
        features = {key: _assemble(key, spec, tensors) for key, spec in specs.items()}
        return _to_dict(_flatten_to_dense(call(features), ""))

    named = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in inputs.items()}
    serving = tf.function(serve, [named], autograph=False).get_concrete_function()
    module = tf.Module()
    module.__call__ = call
    tf.saved_model.save(module, os.fspath(path), signatures={"serving_default": serving})


def _check_signature(signature: Any) -> dict[str, tf.TypeSpec]:
    example = "{'text': tf.TensorSpec([None], tf.string)}"
    if not isinstance(signature, Mapping) or not signature:
        raise ConfigError(f"signature must be a dict such as {example}, not {signature!r}.")
    specs = dict(signature)
    for key, spec in signature.items():
        if isinstance(spec, Mapping):
            specs[key] = _check_signature(spec)
        elif not isinstance(spec, (tf.TensorSpec, tf.RaggedTensorSpec)) or not spec.shape.rank:
            raise ConfigError(
                f"signature[{key!r}] must be a spec with a leading batch axis, as in {example}, "
                f"not {spec!r}."
            )
    return specs


def _refuse_python(graph: tf.Graph) -> None:
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    if any(node.op in _PYTHON_OPS for body in bodies for node in body):
        raise ConfigError(
            "an op calls Python through tf.py_function or tf.numpy_function, which a SavedModel "
            "cannot hold. Write it with TensorFlow's ops; for chat, leave out render='python'."
        )


def _input_name(name: str) -> str:
    """A signature's inputs are graph nodes and Python arguments, whose names are restricted."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    return name if name[:1].isalpha() else f"input_{name}"


def _to_dict(named_parts: Iterable[tuple[str, Any]]) -> Features:
    """Like `dict`, but a name may not repeat."""
    parts: Features = {}
    for name, part in named_parts:
        if name in parts:
            raise ConfigError(f"two tensors of the signature would be named {name!r}; rename one.")
        parts[name] = part
    return parts


def _flatten_to_dense(features: Features, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of each dense tensor, or spec, that the features consist of."""
    for key, feature in features.items():
        if isinstance(feature, Mapping):
            yield from _flatten_to_dense(dict(feature), f"{prefix}{key}/")
        else:
            parts = tf.nest.flatten(feature, expand_composites=True)
            yield from zip(_part_names(prefix + key, feature), parts)


def _part_names(key: str, feature: Any) -> list[str]:
    if isinstance(feature, tf.SparseTensor):
        return [f"{key}_indices", f"{key}_values", f"{key}_dense_shape"]
    if not isinstance(feature, (tf.RaggedTensor, tf.RaggedTensorSpec)):
        return [key]
    inner = [f"{key}_row_splits_{axis}" for axis in range(1, feature.ragged_rank)]
    return [f"{key}_values", f"{key}_row_splits", *inner]


def _assemble(key: str, spec: tf.TypeSpec, tensors: Features) -> Any:
    """Rebuilds one feature from the dense tensors that the serving signature takes."""
    if isinstance(spec, Mapping):
        return {name: _assemble(f"{key}/{name}", part, tensors) for name, part in spec.items()}
    parts = [tensors[_input_name(name)] for name in _part_names(key, spec)]
    if isinstance(spec, tf.RaggedTensorSpec):
        # The splits come from a client, so they are checked before any op trusts them.
        checked = tf.RaggedTensor.from_nested_row_splits(parts[0], parts[1:], validate=True)
        parts = tf.nest.flatten(checked, expand_composites=True)
    return tf.nest.pack_sequence_as(spec, parts, expand_composites=True)
