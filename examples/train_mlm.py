"""Trains a tiny masked language model from a config, compiled with XLA.

python examples/train_mlm.py --config configs/bert_mlm.py:seq_len=32,batch_size=16
KERAS_BACKEND=jax python examples/train_mlm.py
"""

from __future__ import annotations

import json
import pathlib
from typing import Any

import keras
import ml_collections
import tensorflow as tf
from absl import app, flags
from ml_collections import config_flags

import tfpp.keras

SAMPLE = pathlib.Path(__file__).with_name("sample.jsonl")


class MaskedLanguageModel(keras.Model):
    """One attention layer, whose output layer shares the token embeddings."""

    def __init__(self, vocab_size: int, length: int, width: int = 32) -> None:
        super().__init__()
        self.tokens = keras.layers.Embedding(vocab_size, width)
        self.positions = self.add_weight(shape=(length, width), initializer="uniform")
        self.attention = keras.layers.MultiHeadAttention(num_heads=2, key_dim=width // 2)
        self.norm = keras.layers.LayerNormalization()

    def call(self, batch: dict[str, Any]) -> Any:
        x = self.tokens(batch["input_ids"]) + self.positions
        x += self.attention(x, x, attention_mask=batch["attention_mask"][:, None, :] > 0)
        return keras.ops.matmul(self.norm(x), keras.ops.transpose(self.tokens.embeddings))


def train(
    config: ml_collections.ConfigDict, texts: list[str], vocab_size: int, steps: int
) -> tuple[keras.Model, list[float]]:
    """Returns the model, and its mean loss in each fifth of the steps."""
    examples = tf.data.Dataset.from_tensor_slices({"text": texts})
    # Masks follow the position in the stream, so only an endless one has new masks in each epoch.
    batches = tfpp.apply(
        examples.shuffle(len(texts), seed=config.seed).repeat(),
        config.input.pp,
        batch_size=config.input.batch_size,
        drop_remainder=True,
        seed=config.seed,
    )
    keras.utils.set_random_seed(config.seed)
    model = MaskedLanguageModel(vocab_size, batches.element_spec["input_ids"].shape[1])
    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile(keras.optimizers.Adam(0.01), loss, jit_compile=True)
    # The weights keep the loss to the masked tokens.
    inputs = ["input_ids", "attention_mask"]
    batches = tfpp.keras.as_tuples(batches, inputs, "mlm_targets", "mlm_mask")
    # A step that has to create the variables is traced twice.
    model(next(batches.as_numpy_iterator())[0])
    model.optimizer.build(model.trainable_variables)
    history = model.fit(batches, epochs=5, steps_per_epoch=steps // 5, shuffle=False, verbose=2)
    return model, history.history["loss"]


def main(_: list[str]) -> None:
    lines = pathlib.Path(flags.FLAGS.input).read_text("utf-8-sig").split("\n")
    texts = [json.loads(line)["text"] for line in lines if line.strip()]
    train(flags.FLAGS.config, texts, flags.FLAGS.vocab_size, flags.FLAGS.steps)


if __name__ == "__main__":
    config_flags.DEFINE_config_file("config", "configs/bert_mlm.py:seq_len=32,batch_size=16")
    flags.DEFINE_string("input", str(SAMPLE), "A JSON Lines file with a `text` field.")
    flags.DEFINE_integer("vocab_size", 30522, "The size of the config's vocabulary.")
    flags.DEFINE_integer("steps", 100, "How many batches to train on.", lower_bound=5)
    app.run(main)
