"""`tfpp run --service`, on TensorFlow's own servers in this process."""

import socket

import pytest
import tensorflow as tf

from tfpp.run import service

pytestmark = pytest.mark.listens

EXAMPLES = [
    {"text": "the cat sat on a mat" + " ." * (n % 5), "meta": {"n": n, "rows": [[n], []]}}
    for n in range(2100)
]


@pytest.fixture(scope="module")
def address():
    servers = tf.data.experimental.service
    dispatcher = servers.DispatchServer()
    address = dispatcher.target.split("://")[1]
    config = servers.WorkerConfig(address, heartbeat_interval_ms=100)
    workers = [servers.WorkerServer(config) for _ in range(2)]
    yield address
    for server in [*workers, dispatcher]:
        server._stop()


@pytest.mark.parametrize("ops", ["mask_tokens", "mask_tokens|keep('labels')|pack(32)|mask_tokens"])
def test_workers_give_the_local_result(command, write, tiny_vocab, address, monkeypatch, ops):
    monkeypatch.setattr(service, "_JOB_BATCHES", 2)
    run = ["run", f"--pp=bert_tokenize('vocab.txt')|{ops}", "--seed=2", write("a.jsonl", EXAMPLES)]
    assert command(*run, "--service", address).examples == command(*run).examples


def test_batches_that_a_worker_loses_are_sent_again(command, write, address, monkeypatch):
    submit, sent = service.Remote._submit, []

    def losing_one_at_first(self, batches, arrivals):
        sent.append(list(batches))
        kept = {key: batch for key, batch in batches.items() if key != 0 or len(sent) > 1}
        submit(self, kept, arrivals)

    monkeypatch.setattr(service.Remote, "_submit", losing_one_at_first)
    monkeypatch.setattr(service, "_PATIENCE_SECONDS", (1, 60))
    result = command("run", "--pp=", write("a.jsonl", EXAMPLES), "--service", address)
    assert result.examples == EXAMPLES
    assert sent[1] == [0]
    assert "again" in result.err


def test_an_error_on_a_worker_is_one_message(command, write, tiny_vocab, address):
    pp = "--pp=bert_tokenize('vocab.txt')|pad(1, truncate=False)"
    error = command("run", pp, write("a.txt", "a dog"), "--service", address).error
    assert "`labels` has a sequence of 2 tokens" in error


def test_no_dispatcher(command, write):
    run = ["run", "--pp=", write("a.txt", "a"), "--service"]
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        assert "no dispatcher answers" in command(*run, f"127.0.0.1:{port}").error
    assert "HOST:PORT" in command(*run, "localhost").error
