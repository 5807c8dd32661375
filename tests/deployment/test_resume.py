"""Every config continues from an iterator checkpoint, in a new process, with the same batches."""

import json

import pytest
import tensorflow as tf

from tests import support
from tests.config_cases import BY_NAME
from tests.deployment import resuming
from tests.deployment.processes import run_python

# test_portable.py shows for every model that the portable engine has no state to lose.
RUNS = [*((name, "native") for name in BY_NAME), ("clip_text", "portable")]
RUNS.remove(("pretrain_mixture", "native"))  # It has the ops of gpt2_packed.


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """For each checkpoint: the first batches, those after it, and those of the new process."""
    folder, jobs, first, later = tmp_path_factory.mktemp("checkpoints"), {}, {}, {}
    for name, engine in RUNS:
        key = f"{name}-{engine}"
        jobs[key] = name, BY_NAME[name].config().input.pp, engine
        iterator = resuming.iterator_of(*jobs[key])
        first[key] = resuming.next_batches(iterator)
        next(iterator)
        tf.train.Checkpoint(iterator=iterator).write(str(folder / key))
        later[key] = resuming.next_batches(iterator)
    resumed = json.loads(run_python("-m", resuming.__name__, json.dumps(jobs), cwd=folder))
    return {key: (first[key], later[key], resumed[key]) for key in jobs}


def test_every_config_is_enrolled():
    assert {path.stem for path in (support.ROOT / "configs").glob("[!_]*.py")} == set(BY_NAME)
    mixture, packed = (BY_NAME[name].config() for name in ("pretrain_mixture", "gpt2_packed"))
    assert mixture.input.pp == packed.input.pp


@pytest.mark.parametrize(("name", "engine"), RUNS)
def test_resumed_batches_are_the_same(batches, name, engine):
    first, later, resumed = batches[f"{name}-{engine}"]
    assert resumed == later != first
    assert later == batches[f"{name}-native"][1]
