"""Trains a tiny JAX language model, stops, and resumes on another number of simulated hosts.

python examples/train_lm.py --config configs/pretrain_mixture.py:seq_len=32,batch_size=12
"""

from __future__ import annotations

import pathlib
import tempfile
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import ml_collections
import numpy as np
from absl import app, flags
from ml_collections import config_flags

import tfpp

Arrays = dict[str, Any]
WIDTH = 8


def loss_of(weights: Arrays, batch: Arrays) -> Any:
    """Predicts each token from the one before it."""
    logits = weights["embedding"][batch["inputs"]] @ weights["output"]
    right = jnp.take_along_axis(jax.nn.log_softmax(logits), batch["targets"][..., None], -1)
    return -jnp.sum(right[..., 0] * batch["loss_mask"]) / jnp.sum(batch["loss_mask"])


@jax.jit
def train_step(weights: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda w, g: w - 3 * g, weights, gradients), loss


def train(
    config: ml_collections.ConfigDict, checkpoint: pathlib.Path, vocab: int, hosts: int, steps: int
) -> list[tuple[int, float]]:
    """Goes on from the checkpoint, if there is one. Returns each batch's checksum and loss."""
    if checkpoint.exists():
        weights = dict(np.load(checkpoint))
        start = weights.pop("position")
    else:
        embedding = jax.random.normal(jax.random.key(config.seed), (vocab, WIDTH))
        weights, start = {"embedding": embedding, "output": jnp.zeros((WIDTH, vocab))}, None
    # On real hosts each process makes one of these, with jax.process_index() and process_count().
    parts = [
        tfpp.load(config.input, seed=config.seed, host_index=index, host_count=hosts, start=start)
        for index in range(hosts)
    ]
    history = []
    for _, *local in zip(range(steps), *(part.as_numpy_iterator() for part in parts)):
        batch = jax.tree.map(lambda *rows: np.concatenate(rows), *local)
        weights, loss = train_step(weights, batch)
        history.append((zlib.crc32(batch["inputs"].tobytes()), float(loss)))
    np.savez(checkpoint, position=batch["_position"], **weights)
    return history


def main(_: list[str]) -> None:
    config, vocab, steps = flags.FLAGS.config, flags.FLAGS.vocab_size, flags.FLAGS.steps
    with tempfile.TemporaryDirectory() as folder:
        whole = train(config, pathlib.Path(folder, "whole.npz"), vocab, hosts=1, steps=2 * steps)
        checkpoint = pathlib.Path(folder, "stopped.npz")
        resumed = train(config, checkpoint, vocab, hosts=2, steps=steps)
        resumed += train(config, checkpoint, vocab, hosts=3, steps=steps)
    print("step  on 1 host       on 2 hosts, then on 3")
    for step, runs in enumerate(zip(whole, resumed), 1):
        print(f"{step:4}", *(f" {checksum:08x} {loss:6.3f}" for checksum, loss in runs))
    if whole != resumed:
        raise SystemExit("The runs differ.")
    print("The batches and the losses are the same.")


if __name__ == "__main__":
    config_flags.DEFINE_config_file(
        "config", "configs/pretrain_mixture.py:seq_len=32,batch_size=12"
    )
    flags.DEFINE_integer("vocab_size", 50257, "The size of the config's vocabulary.")
    flags.DEFINE_integer("steps", 10, "How many batches come before the stop.", lower_bound=1)
    app.run(main)
