"""What the two server commands refuse before they open a port."""

import pytest
import tensorflow as tf

from tfpp.cli.main import main


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    for name in ("DispatchServer", "WorkerServer"):
        monkeypatch.setattr(tf.data.experimental.service, name, None)
    monkeypatch.setattr("socket.create_server", None)


@pytest.mark.parametrize("command", [["dispatcher"], ["worker", "--dispatcher=127.0.0.1:1"]])
def test_a_server_starts_only_on_a_trusted_network(command, capsys):
    assert main(command) == 1
    assert "no authentication" in (error := capsys.readouterr().err) and "--trust_network" in error


@pytest.mark.parametrize("flags", [[], ["--dispatcher=localhost"]])
def test_a_worker_needs_an_address(flags, capsys):
    assert main(["worker", "--trust_network", *flags]) == 1
    assert "--dispatcher HOST:PORT" in capsys.readouterr().err
