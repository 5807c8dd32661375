"""What test_keras.py runs in a process whose Keras uses JAX. Takes a folder for its files."""

import os
import runpy
import sys

import jax
import keras
import numpy as np
import pytest

import tfpp
from tests import support

assert keras.backend.backend() == "jax"
assert "tfpp.keras" not in sys.modules
folder = support.ROOT / sys.argv[1]
vocabulary = support.write_tiny_vocab(folder)
texts = ["the cat sat on the mats .", "a dog ran .", "the cats ran on a mat"]

train = runpy.run_path(str(support.ROOT / "examples/train_mlm.py"))["train"]
get_config = runpy.run_path(str(support.ROOT / "configs/bert_mlm.py"))["get_config"]
config = get_config(f"model={vocabulary},seq_len=12,batch_size=8")
_, losses = train(config, texts, len(support.TINY_TOKENS), steps=150)
assert losses[-1] < losses[0] / 2, losses

layer = tfpp.keras.Preprocess(f"encode({vocabulary!r}, 5)", outputs="input_ids")
expected = [[2, 5, 6, 10, 3], [2, 12, 3, 0, 0]]
for batch in (["the cats", "a"], np.array(["the cats", "a"]), {"text": ["the cats", "a"]}):
    assert isinstance(layer(batch), jax.Array) and layer(batch).tolist() == expected
mapped = support.texts_dataset(["the cats", "a"]).batch(2).map(layer)
assert support.plain(next(iter(mapped))) == expected
assert layer(keras.Input((), dtype="string")).shape == (None, 5)

ids = keras.Input((5,), dtype="int32")
model = keras.Model(ids, keras.layers.Embedding(15, 2)(ids))
scores = model.predict(mapped, verbose=0)


@keras.saving.register_keras_serializable()
class Classifier(keras.Model):
    def __init__(self, preprocess, body, **kwargs):
        super().__init__(**kwargs)
        self.preprocess, self.body = preprocess, body

    def call(self, ids):
        return self.body(ids)

    def get_config(self):
        return {"preprocess": self.preprocess, "body": self.body}

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


Classifier(layer, model).save(folder / "model.keras")
os.remove(vocabulary)
loaded = keras.saving.load_model(folder / "model.keras", safe_mode=True)
np.testing.assert_array_equal(loaded(loaded.preprocess(["the cats", "a"])), scores)

with pytest.raises(tfpp.ConfigError, match="inside a model compiled by jax"):
    jax.jit(tfpp.keras.Preprocess("pad(4)", inkey="labels"))(np.ones((2, 2), np.int32))
print("done")
