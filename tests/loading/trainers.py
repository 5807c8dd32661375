"""One process of a run under TensorFlow's or Keras' own distribution. Prints what it trained on.

Arguments: the trainer, the file of examples, the number of this process, and the ports of all.
"""

import json
import os
import sys


def tensorflow(config, process, ports):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    task = {"type": "worker", "index": process}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    import tensorflow as tf

    import tfpp

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
    if len(ports) > 1:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    else:
        strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(4)])

    def steps(count, start):
        def batches(context):
            hosts = {
                "host_index": context.input_pipeline_id,
                "host_count": context.num_input_pipelines,
            }
            own = tfpp.load(config, start=start, **hosts)
            return own.rebatch(context.get_per_replica_batch_size(config["batch_size"]), True)

        iterator = iter(strategy.distribute_datasets_from_function(batches))
        step = tf.function(lambda: strategy.run(lambda batch: batch, (next(iterator),)))
        taken = [step() for _ in range(count)]
        position = strategy.experimental_local_results(taken[-1]["_position"])[0]
        return [strategy.gather(batch["n"], 0).numpy().tolist() for batch in taken], position

    first, position = steps(3, None)
    return first + steps(2, position)[0]


def keras_on_jax(config, process, ports):
    os.environ["KERAS_BACKEND"] = "jax"
    import jax

    address = f"127.0.0.1:{ports[0]}"
    jax.distributed.initialize(
        address,
        len(ports),
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    import keras

    import tfpp.keras

    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
    config = {**config, "pp": "onehot(40, key='n', key_result='x', multi=False)"}
    batches = tfpp.load(config, host_index=jax.process_index(), host_count=jax.process_count())
    model = keras.Sequential([keras.Input([40]), keras.layers.Dense(1, None, False, "zeros")])
    # Each example that is trained on adds 1 to the weight of its own number.
    model.compile(keras.optimizers.SGD(8.0), lambda _, y: -y[:, 0])
    model.fit(tfpp.keras.as_tuples(batches, "x", "n"), steps_per_epoch=5, shuffle=False, verbose=0)
    return model.layers[0].kernel.value.addressable_data(0)[:, 0].tolist()


if __name__ == "__main__":
    trainer, path, process, *ports = sys.argv[1:]
    result = globals()[trainer]({"data": path, "batch_size": 8}, int(process), ports)
    print(json.dumps(result), flush=True)
