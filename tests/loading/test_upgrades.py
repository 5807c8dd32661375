"""What 0.2.0's `load` stored. That release wrote the fixtures; never remake them."""

import collections
import json
import tarfile

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.loading.support import assert_same, global_batches, take
from tests.reading.saving import save

FIXTURES = support.ROOT / "tests" / "fixtures" / "positions"
# By source, in the order of their names.
EXAMPLES = [range(10_000, 12_400), range(3000), range(20_000, 21_500)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Three sources of four lanes each, with the examples that each of 340 steps gave."""
    with tarfile.open(FIXTURES / "version1-lanes.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "run.json").read_text())


def assert_finishes_the_epoch(run, start, steps):
    # One batch makes it a position of this release, with which the long rows can be left out.
    (first,) = take(tfpp.iterate(run["config"], seed=5, start=start), 1)
    assert first["_position"][0, 1] == steps + 1
    config = {**run["config"], "pp": "pad(6)|keep('n', 'labels', '_epoch')", "batch_size": 500}
    rest = global_batches(config, 20, seed=5, start=first["_position"], allow_changes=True)
    later = [n for batch in rest for n in batch["n"][batch["_epoch"] == 0]]
    counts = collections.Counter([*np.ravel(run["seen"][:steps]), *first["n"], *later])
    for examples, lanes, pool in zip(EXAMPLES, run["lanes"], run["most_rows_in_a_pool"]):
        times = [counts[n] for n in examples]
        assert set(times) <= {1, 2}
        assert times.count(2) <= lanes * pool
    for examples in EXAMPLES[2:]:
        assert any(n in examples for b in rest for n in b["n"][b["_epoch"] == 1])
    assert_same(global_batches(config, 12, seed=5, start=rest[3]["_position"]), rest[4:16])


@pytest.mark.parametrize(
    "steps",
    [pytest.param(1, marks=pytest.mark.exhaustive), pytest.param(300, marks=pytest.mark.slow)],
)
def test_a_position_loses_nothing_of_its_epoch(run, steps):
    assert_finishes_the_epoch(run, run["positions"][str(steps)], steps)


@pytest.mark.slow
def test_the_checkpoints_of_two_hosts_become_a_position(run):
    start = tfpp.position_from_checkpoint(run["config"], ["host0", "host1"], seed=5, lanes=4)
    assert_finishes_the_epoch(run, start, run["checkpoint_step"])
    with pytest.raises(tfpp.ConfigError, match="all 8 rows"):
        tfpp.position_from_checkpoint(run["config"], "host0", seed=5, lanes=4)
    prefix = tf.train.Checkpoint(data=iter(tf.data.Dataset.range(3))).write("other")
    with pytest.raises(tfpp.ConfigError, match="holds no iterator"):
        tfpp.position_from_checkpoint(run["config"], prefix)


@pytest.mark.slow
def test_a_position_of_another_run_is_refused(run):
    start = run["positions"]["300"]
    with pytest.raises(tfpp.ConfigError, match="another seed"):
        tfpp.iterate(run["config"], seed=6, start=start)
    with pytest.raises(tfpp.ConfigError, match="all 8 rows"):
        tfpp.iterate(run["config"], seed=5, start=start[:4])
    run["config"]["data"]["plain"]["weight"] = 0.4
    with pytest.raises(tfpp.ConfigError, match="the weights or epochs differ"):
        tfpp.iterate(run["config"], seed=5, start=start)


def test_a_position_of_packed_rows_goes_on():
    stored = json.loads((FIXTURES / "version1.json").read_text())
    data = {
        "lines": {"files": str(FIXTURES / "lines.jsonl"), "weight": 2},
        "packed": {"files": str(FIXTURES / "lines.jsonl.gz"), "weight": 1},
    }
    pp = "pack(16, split=True)|mask_tokens(0.3, mask_id=7, vocab_size=9)"
    config = {"data": data, "pp": pp, "batch_size": 4}
    batches = take(tfpp.iterate(config, seed=5, start=stored["start"]), 40)
    assert batches[0]["_position"][0, 1] == stored["next"][0]["_position"][0][6]
    coming = {int(t) for batch in batches for t in batch["mlm_targets"].flat}
    assert {t for batch in stored["next"] for t in np.ravel(batch["mlm_targets"])} - coming <= {0}


@pytest.mark.slow
def test_parquet_that_is_now_cut_into_smaller_blocks(tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / "version1-parquet.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    run = json.loads((tmp_path / "run.json").read_text())
    iterator = iter(tfpp.read("a.parquet"))
    tf.train.Checkpoint(data=iterator).read("read")
    assert [int(example["n"]) for example in iterator] == list(range(run["read"], 600))
    batches = take(tfpp.iterate(run["config"], seed=5, start=run["position"]), 60)
    assert {*run["seen"], *(n for batch in batches for n in batch["n"])} == set(range(600))


@pytest.mark.slow
def test_chats_with_a_system_field_which_that_release_did_not_read(tmp_path):
    def make_chat(n):
        turns = [{"role": "user", "content": f"Q {n}"}, {"role": "assistant", "content": "A"}]
        return {"n": n, "system": "Be brief. " * 9, "messages": turns}

    path = save(tmp_path / "a.jsonl", [make_chat(n) for n in range(3000)])
    pp = "chat('hf://HuggingFaceTB/SmolLM2-135M-Instruct')|pad(2048)|keep('labels','n')"
    # 0.2.0 gave this position after three steps.
    digests = [-1910726643, 1057468217, -1160076758, -624239311, 1500017378]
    start = [[1, *digests, 3, row, 0, 9 + row] for row in range(4)]
    batch = next(tfpp.iterate({"data": path, "pp": pp, "batch_size": 4}, start=start))
    assert batch["_position"][0, 1] == 4
