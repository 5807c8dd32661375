"""Several hosts' input pipelines, on logical CPU devices."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.deployment.processes import run_python

PP = "mask_tokens(0.4, mask_id=1, vocab_size=200)"
HOSTS, DEVICES, GLOBAL_BATCH = 2, 4, 16


def host_dataset(context):
    examples = tf.data.Dataset.range(64).map(lambda n: {"id": n, "labels": tf.range(10, 110)})
    return tfpp.apply(
        examples.shard(context.num_input_pipelines, context.input_pipeline_id),
        PP,
        batch_size=context.get_per_replica_batch_size(GLOBAL_BATCH),
        drop_remainder=True,
        host_index=context.input_pipeline_id,
    )


def print_replicas_batches():
    """Devices can be split only before TensorFlow starts, so this runs in a process of its own."""
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * DEVICES
    )
    devices, steps = tf.config.list_logical_devices("CPU"), []
    for host in range(HOSTS):
        # A strategy within one process makes one pipeline, so each host gets its own strategy.
        strategy = tf.distribute.MirroredStrategy(devices[host::HOSTS])
        context = tf.distribute.InputContext(HOSTS, host, DEVICES)
        for batch in strategy.distribute_datasets_from_function(
            lambda _, c=context: host_dataset(c)
        ):
            parts = strategy.run(lambda replica: (replica["id"], replica["mlm_mask"]), (batch,))
            local = strategy.experimental_local_results(parts)
            steps.append([[part.numpy().tolist() for part in replica] for replica in local])
    print(json.dumps(steps))


@pytest.mark.slow
def test_replicas_get_their_own_examples_and_masks(tmp_path):
    steps = json.loads(run_python("-m", __name__, cwd=tmp_path))
    assert {len(step) for step in steps} == {DEVICES // HOSTS}
    ids, masks = (np.array([replica[i] for step in steps for replica in step]) for i in (0, 1))
    assert masks.shape == (16, GLOBAL_BATCH // DEVICES, 100)
    assert sorted(ids.ravel()) == list(range(64))
    assert len(np.unique(masks.reshape(64, 100), axis=0)) == 64


def test_seed_and_host_index_do_not_trade_places():
    examples = tf.data.Dataset.from_tensors({"labels": tf.range(10, 110)}).repeat(8)
    masks = set()
    for seed, host in itertools.product(range(2), range(2)):
        batches = tfpp.apply(
            examples, PP, batch_size=8, seed=seed, host_index=host, engine="native"
        )
        masks.update(row.tobytes() for row in next(batches.as_numpy_iterator())["mlm_mask"])
    assert len(masks) == 32


if __name__ == "__main__":
    print_replicas_batches()
