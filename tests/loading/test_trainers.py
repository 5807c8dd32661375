"""The recipes for JAX, TensorFlow's strategies and Keras, on real processes."""

import contextlib
import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

import tfpp
from tests import support
from tests.config_cases import CONFIG_CASES
from tests.deployment.processes import ENVIRONMENT
from tests.loading.support import assert_same, global_batches, numbered, take
from tests.reading.saving import save
from tests.reading.test_remote import free_ports
from tfpp.cli.pipeline_flags import read_config


@contextlib.contextmanager
def running(commands, devices=1):
    environment = {**ENVIRONMENT, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    options = {"cwd": support.ROOT, "env": environment, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, *map(str, c)], **options) for c in commands]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def outputs(processes):
    printed = [process.communicate(timeout=500)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


@pytest.mark.slow
def test_each_config_names_its_sample():
    for case in CONFIG_CASES:
        assert case.config().input.data == f"examples/{case.sample}"


def test_jax_gets_the_same_batches_and_keeps_the_position_of_the_last(tmp_path):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    sharding = jax.NamedSharding(mesh, jax.P("data"))
    config = {"data": save(tmp_path / "a.jsonl", numbered(50)), "batch_size": 8, "epochs": 2}
    expected = global_batches(config)
    with tfpp.jax.iterate(config, sharding) as batches:
        first = take(batches, 3)
        assert first[0]["n"].sharding == sharding
    for start in (batches.position, first[2]["_position"], 3):
        assert_same(first + take(tfpp.jax.iterate(config, sharding, start=start)), expected)
    config["data"] = save(tmp_path / "b.jsonl", [{"n": 2**31, "text": "a"}])
    with pytest.raises(tfpp.ConfigError, match="'n' holds an integer that does not fit int32"):
        next(tfpp.jax.iterate(config, sharding))
    with pytest.raises(tfpp.ConfigError, match="'text' is text"):
        tfpp.jax.iterate({**config, "keep_strings": True}, sharding)


@pytest.mark.slow
@pytest.mark.listens
def test_the_example_survives_a_kill_and_goes_on_with_another_mesh(tmp_path):
    arg = f"model={support.gpt2()},seq_len=8,batch_size=8"
    config = read_config(f"{support.ROOT}/configs/pretrain_mixture.py:{arg}")
    with contextlib.chdir(support.ROOT):
        inputs = [batch["inputs"] for batch in global_batches(config["section"], 600)]
    checksums = [int((ids.ravel() * np.arange(1, 65)).sum()) for ids in inputs]

    def commands(steps, model_parts):
        flags = f"--steps={steps} --model_parts={model_parts} --processes=2 --workdir={tmp_path}"
        flags += f" --coordinator=127.0.0.1:{free_ports(1)[0]}"
        flags += f" --config=configs/pretrain_mixture.py:{arg}"
        return [["examples/train_lm.py", *flags.split(), f"--process={i}"] for i in range(2)]

    def steps_in(text):
        found = re.findall(r"step (\d+): batch (\w+), loss (\S+)", text)
        assert [int(batch, 16) for _, batch, _ in found] == [
            checksums[int(s) - 1] for s, *_ in found
        ]
        return {int(step): float(loss) for step, _, loss in found}

    # Four devices have two rows each. Saving step 10 waits until step 5 has been saved.
    with running(commands(600, 1), devices=2) as processes:
        lines = iter(processes[0].stdout.readline, "")
        before = steps_in("".join(line for line, _ in zip(lines, range(14))))
    saved = max(int(path.name) for path in tmp_path.iterdir() if path.name.isdigit())
    assert len(before) > saved - 5 >= 0
    # Now all four devices hold parts of one replica, so both processes need every row.
    with running(commands(saved + 6, 4), devices=2) as processes:
        one, other = map(steps_in, outputs(processes))
    assert one == other
    assert list(one) == list(range(saved + 1, saved + 7))
    for step in one.keys() & before.keys():
        assert one[step] == pytest.approx(before[step], abs=0.002)


@pytest.mark.slow
@pytest.mark.listens
@pytest.mark.parametrize("workers", [1, 2])
def test_a_tensorflow_strategy_takes_one_global_batch_a_step_and_resumes(tmp_path, workers):
    path, ports = save(tmp_path / "a.jsonl", numbered(40)), free_ports(workers)
    expected = [batch["n"].tolist() for batch in global_batches({"data": path, "batch_size": 8}, 5)]
    commands = [
        ["-m", "tests.loading.trainers", "tensorflow", path, i, *ports] for i in range(workers)
    ]
    with running(commands) as processes:
        assert [json.loads(text) for text in outputs(processes)] == [expected] * workers


@pytest.mark.slow
@pytest.mark.listens
def test_keras_on_two_processes_trains_on_each_example_once(tmp_path):
    path, ports = save(tmp_path / "a.jsonl", numbered(40)), free_ports(2)
    commands = [["-m", "tests.loading.trainers", "keras_on_jax", path, i, *ports] for i in range(2)]
    with running(commands, devices=2) as processes:
        for text in outputs(processes):
            assert json.loads(text.splitlines()[-1]) == pytest.approx([1] * 40)
