"""Trains a tiny JAX language model. Run it again with the same --workdir, and it goes on.

python examples/train_lm.py --workdir /tmp/lm --steps 10
python examples/train_lm.py --workdir /tmp/lm --steps 20

For several processes, give each the same --coordinator and --processes, and its own --process. A
run may go on with other processes, or another --model_parts, and still gets the same batches.
"""

from __future__ import annotations

import os
from typing import Any

import jax
import jax.numpy as jnp
import ml_collections
import numpy as np
import orbax.checkpoint as ocp
from absl import app, flags
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import config_flags

import tfpp.jax

Arrays = dict[str, Any]
WIDTH = 8
STEPS_BETWEEN_CHECKPOINTS = 5


def loss_of(weights: Arrays, batch: Arrays) -> Any:
    """Predicts each token from the one before it."""
    logits = weights["embedding"][batch["inputs"]] @ weights["output"]
    right = jnp.take_along_axis(jax.nn.log_softmax(logits), batch["targets"][..., None], -1)
    return -jnp.sum(right[..., 0] * batch["loss_mask"]) / jnp.sum(batch["loss_mask"])


def train_step(weights: Arrays, batch: Arrays) -> tuple[Arrays, Any, Any]:
    """Also returns a checksum of the batch, which shows that two runs had the same one."""
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    ids = batch["inputs"].astype(jnp.uint32).reshape(-1)
    checksum = jnp.sum(ids * jnp.arange(1, ids.size + 1, dtype=jnp.uint32))
    return jax.tree.map(lambda w, g: w - 3 * g, weights, gradients), loss, checksum


def train(
    config: ml_collections.ConfigDict, mesh: Mesh, workdir: str, vocab: int, steps: int
) -> None:
    everywhere = NamedSharding(mesh, PartitionSpec())
    embedding = np.random.default_rng(config.seed).standard_normal((vocab, WIDTH), np.float32)
    weights = {"embedding": embedding, "output": np.zeros((WIDTH, vocab), np.float32)}
    weights, start = jax.jit(lambda same: same, out_shardings=everywhere)(weights), None

    with ocp.CheckpointManager(os.path.abspath(workdir)) as checkpoints:
        done = checkpoints.latest_step() or 0
        if done:
            parts = {"weights": ocp.args.StandardRestore(weights), "data": ocp.args.JsonRestore()}
            restored = checkpoints.restore(done, args=ocp.args.Composite(**parts))
            weights, start = restored["weights"], restored["data"]["position"]

        # The rows are divided along "data". The devices along "model" get the same ones.
        rows = NamedSharding(mesh, PartitionSpec("data"))
        step_on_mesh = jax.jit(train_step, out_shardings=everywhere)
        with tfpp.jax.iterate(config.input, rows, seed=config.seed, start=start) as batches:
            for step, batch in zip(range(done + 1, steps + 1), batches):
                weights, loss, checksum = step_on_mesh(weights, batch)
                print(f"step {step}: batch {int(checksum):08x}, loss {loss:.3f}", flush=True)
                if step % STEPS_BETWEEN_CHECKPOINTS == 0 or step == steps:
                    data = ocp.args.JsonSave({"position": batches.position.tolist()})
                    saved = ocp.args.Composite(weights=ocp.args.StandardSave(weights), data=data)
                    checkpoints.save(step, args=saved)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    if given.coordinator:
        jax.distributed.initialize(
            given.coordinator,
            given.processes,
            given.process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=given.coordinator,
        )
    mesh = Mesh(np.reshape(jax.devices(), (-1, given.model_parts)), ("data", "model"))
    train(given.config, mesh, given.workdir, given.vocab_size, given.steps)


if __name__ == "__main__":
    config_flags.DEFINE_config_file(
        "config", "configs/pretrain_mixture.py:seq_len=32,batch_size=12"
    )
    flags.DEFINE_string("workdir", None, "The folder of the checkpoints.", required=True)
    flags.DEFINE_integer("steps", 20, "The step at which to stop.", lower_bound=1)
    flags.DEFINE_integer("vocab_size", 50257, "The size of the config's vocabulary.")
    flags.DEFINE_integer("model_parts", 1, "How many devices share the same rows.", lower_bound=1)
    flags.DEFINE_string("coordinator", None, "The HOST:PORT of process 0.")
    flags.DEFINE_integer("processes", 1, "The number of processes.")
    flags.DEFINE_integer("process", 0, "Which of them this is.")
    app.run(main)
