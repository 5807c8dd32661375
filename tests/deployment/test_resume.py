"""Every config continues from an iterator checkpoint, in a new process, with the same batches."""

import json

import pytest
import tensorflow as tf

from tests import support
from tests.config_cases import BY_NAME
from tests.deployment import resuming
from tests.deployment.processes import run_python

# Between them these have each kind of dataset stage. test_portable.py shows for every model that
# the portable engine has no state to lose.
USUAL = ["bert_mlm", "extractive_qa", "chat_sft", "t5_span_corruption", "clip_text"]
OTHERS = [name for name in BY_NAME if name not in USUAL]


def test_every_config_is_enrolled():
    assert {path.stem for path in (support.ROOT / "configs").glob("[!_]*.py")} == set(BY_NAME)


@pytest.mark.slow
@pytest.mark.parametrize("names", [USUAL, pytest.param(OTHERS, marks=pytest.mark.exhaustive)])
def test_resumed_batches_are_the_same(names, tmp_path):
    runs = [(name, "native") for name in names]
    runs += [(name, "portable") for name in names if name == "clip_text"]
    jobs, later = {}, {}
    for name, engine in runs:
        key = f"{name}-{engine}"
        pp = BY_NAME[name].config().input.pp
        if name == "image_chat":
            # Its pixels take 57 MB a row, and `process_image` has no state to restore.
            pp = pp.partition("|process_image")[0]
        jobs[key] = name, pp, engine
        iterator = resuming.iterator_of(*jobs[key])
        first = resuming.digest_of_next(iterator)
        next(iterator)
        tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / key))
        later[key] = resuming.digest_of_next(iterator)
        assert first != later[key] == later[f"{name}-native"], key
    assert json.loads(run_python("-m", resuming.__name__, json.dumps(jobs), cwd=tmp_path)) == later
