"""A dispatcher and two workers in processes of their own, reached on loopback."""

import collections
import os
import signal

import pytest
import tensorflow as tf

import tfpp
from tests.deployment.processes import start_command
from tfpp.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.listens]

SERVERS = tf.data.experimental.service
SHARDING = SERVERS.ShardingPolicy
TEXT = "the cat sat on the mat . a dog ran " * 10
IDS = [5, 6, 7, 8, 5, 9, 11, 12, 13, 14] * 10


class Service:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.address = "127.0.0.1:" + self._port_of(self._start("dispatcher", "--port=0"))

    def _start(self, *arguments):
        self.processes.append(start_command(*arguments, "--trust_network", cwd=self.folder))
        return self.processes[-1]

    def _port_of(self, process):
        line = process.stdout.readline()
        assert line, "the server did not start"
        return line.strip().rpartition(":")[2]

    def add_workers(self, count):
        flags = ["worker", f"--dispatcher={self.address}", "--host=127.0.0.1"]
        workers = [self._start(*flags) for _ in range(count)]
        return [(worker, self._port_of(worker)) for worker in workers]

    def read(self, dataset, policy=SHARDING.DYNAMIC):
        distribute = SERVERS.distribute(policy, self.address)
        return dataset.apply(distribute).unbatch().as_numpy_iterator()

    def stop(self):
        for process in self.processes:
            process.terminate()
        return [
            process.communicate(timeout=60) and process.returncode for process in self.processes
        ]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("servers"))
    try:
        running.workers = running.add_workers(2)
        yield running
    finally:
        statuses = running.stop()
    assert statuses[0] == -signal.SIGTERM


@pytest.fixture
def masked(tiny_vocab):
    """Returns a function that builds a pipeline, and then deletes the vocabulary."""

    def build(numbers, more="", engine="auto"):
        examples = numbers.map(lambda number: {"id": number, "text": TEXT})
        size = "truncate" if "pack" in more else "pad"
        pp = f"bert_tokenize({tiny_vocab!r})|{size}(100)|mask_tokens(0.4){more}"
        batches = tfpp.apply(examples, pp, batch_size=8, engine=engine)
        os.remove(tiny_vocab)
        return batches

    return build


def counts(rows):
    return collections.Counter(row["id"] for row in rows)


def masks_are_distinct(rows):
    return len({row["mlm_mask"].tobytes() for row in rows}) == len(rows)


def test_both_workers_run_the_pipeline(service, masked):
    rows = list(service.read(masked(tf.data.Dataset.range(20)), SHARDING.OFF))
    assert counts(rows) == dict.fromkeys(range(20), 2)


@pytest.mark.parametrize("engine", ["native", "portable"])
def test_each_example_arrives_once_an_epoch_with_a_mask_of_its_own(service, masked, engine):
    rows = list(service.read(masked(tf.data.Dataset.range(600).repeat(2), engine=engine)))
    assert counts(rows) == dict.fromkeys(range(600), 2)
    assert all(row["mlm_targets"].tolist() == IDS for row in rows)
    assert masks_are_distinct(rows)


def test_masks_after_packing_are_distinct(service, masked):
    packing = "|keep('labels')|pack(200, buffer_rows=4)|mask_tokens(0.4)"
    rows = list(service.read(masked(tf.data.Dataset.range(600), packing)))
    assert sum((row["segment_ids"] > 0).sum() for row in rows) == 600 * len(IDS)
    assert masks_are_distinct(rows)


def test_a_worker_keeps_its_file_when_another_starts_the_next_epoch(service, masked):
    bounds = tf.constant([0, 1500, 1510], tf.int64)
    files = tf.data.Dataset.range(2)
    numbers = files.flat_map(lambda file: tf.data.Dataset.range(bounds[file], bounds[file + 1]))
    assert counts(service.read(masked(numbers).repeat(2))) == dict.fromkeys(range(1510), 2)


def test_a_job_survives_a_killed_worker(service, masked):
    """TensorFlow promises each example at most once; what the worker held is lost.

    This leaves one worker dead, so it comes after the tests that need both.
    """
    count = 6000
    arriving = service.read(masked(tf.data.Dataset.range(count)))
    rows = [next(arriving) for _ in range(400)]
    victim, port = service.workers[0]
    victim.kill()
    victim.wait()
    rows += [next(arriving) for _ in range(2000)]

    # The job ends only once a worker at the dead one's address has finished its task.
    config = SERVERS.WorkerConfig(service.address, f"127.0.0.1:{port}", int(port))
    successor = SERVERS.WorkerServer(config)
    try:
        rows += arriving
    finally:
        successor._stop()
    assert set(counts(rows).values()) == {1}
    assert len(rows) > count // 2
    assert masks_are_distinct(rows)


@pytest.mark.parametrize("role", ["dispatcher", "worker"])
def test_a_port_in_use_is_an_error(service, monkeypatch, capsys, role):
    # A server that did start would otherwise run for ever.
    for server in (SERVERS.DispatchServer, SERVERS.WorkerServer):
        monkeypatch.setattr(server, "join", lambda _: None)
    port = service.address.split(":")[1]
    flags = [f"--dispatcher={service.address}", "--host=127.0.0.1"] if role == "worker" else []
    assert main([role, "--trust_network", f"--port={port}", *flags]) == 1
    assert f"cannot listen on port {port}" in capsys.readouterr().err
