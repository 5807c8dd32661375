"""`load` in the shipped configs and example."""

import runpy

import pytest

from tests import support
from tests.config_cases import CONFIG_CASES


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
