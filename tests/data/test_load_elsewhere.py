"""`load` on real workers of the tf.data service, and in the shipped configs and example."""

import runpy

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.config_cases import CONFIG_CASES
from tests.data.loading import assert_same, take
from tests.data.saving import save
from tests.deployment.test_service import SERVERS, SHARDING, service  # noqa: F401


@pytest.mark.slow
def test_on_the_service(service, tmp_path, tiny_vocab):  # noqa: F811
    saved = [{"text": "the cat sat . " * (1 + n % 5)} for n in range(200)]
    data = {kind: save(tmp_path / f"a.{kind}", saved) for kind in ("txt", "tfrecord")}
    config = {"data": data, "pp": f"bert_tokenize({tiny_vocab!r})|pack(32)", "batch_size": 8}
    distribute = SERVERS.distribute(SHARDING.DYNAMIC, service.address)
    served = take(tfpp.load({**config, "pure": True}).apply(distribute), 40)
    local = tfpp.load(config)
    assert_same(served, take(local, 40))
    with pytest.raises(tf.errors.OpError, match=r"Set input\.pure=True"):
        take(local.apply(distribute), 1)


def test_each_config_names_its_sample():
    for case in CONFIG_CASES:
        assert case.config().input.data == f"examples/{case.sample}"


@pytest.mark.slow
def test_the_example_resumes_on_other_hosts(tmp_path, monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.chdir(support.ROOT)
    train = runpy.run_path("examples/train_lm.py")["train"]
    arg = f"model={support.gpt2()},seq_len=8,batch_size=6"
    config = runpy.run_path("configs/pretrain_mixture.py")["get_config"](arg)
    whole = train(config, tmp_path / "whole.npz", 50257, hosts=1, steps=8)
    parts = [train(config, tmp_path / "parts.npz", 50257, hosts, steps=4) for hosts in (2, 1)]
    assert parts[0] + parts[1] == whole
    assert whole[-1][1] < whole[0][1]
