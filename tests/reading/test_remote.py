"""A real S3 server on loopback, behind a proxy that counts requests and breaks some."""

import collections
import contextlib
import http.client
import http.server
import os
import pathlib
import shutil
import socket
import subprocess
import threading
import time

import pyarrow.fs
import pytest

import tfpp
from tests.cli.conftest import command  # noqa: F401
from tests.loading.support import assert_same, column, global_batches, take
from tests.reading.saving import save
from tfpp.data.files import file as file_module
from tfpp.data.files import systems

pytestmark = [pytest.mark.slow, pytest.mark.listens]
SAVED = [{"n": n, "text": f"{n * 7919 % 10007:x}" * 250} for n in range(12_000)]


class Proxy(http.server.ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.port, self.lock = port, threading.Lock()
        self.reset()

    def reset(self, fault=lambda number: None):
        """`fault` takes the number of a GET, and returns None, "status" or "cut"."""
        self.counts, self.fault = collections.Counter(), fault

    def handle_error(self, *_):
        pass


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        proxy = self.server
        with proxy.lock:
            proxy.counts[self.command] += 1
            fault = proxy.fault(proxy.counts["GET"]) if "Range" in self.headers else None
            proxy.counts[fault] += 1
        body = self.body()
        server = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
        server.request(self.command, self.path, body, dict(self.headers))
        answer = server.getresponse()
        data = b"" if fault == "status" else answer.read()
        self.send_response(503 if fault == "status" else answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        size = answer.getheader("Content-Length", 0) if self.command == "HEAD" else len(data)
        self.send_header("Content-Length", size)
        self.end_headers()
        self.close_connection = fault == "cut"
        with proxy.lock:
            proxy.counts["bytes"] += len(data)
        self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)
        server.close()

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # It goes on as it came, with its framing.
        parts, size = [], 1
        while size:
            parts.append(self.rfile.readline())
            size = int(parts[-1].split(b";")[0], 16)
            parts.append(self.rfile.read(size + 2))
        return b"".join(parts)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if shutil.which("weed") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs SeaweedFS's weed")
    folder, names = tmp_path_factory.mktemp("s3"), ("master", "volume", "filer", "s3")
    options = [f"-{name}.port{kind}" for name in names for kind in ("", ".grpc")]
    ports = dict(zip(options, free_ports(len(options))))
    flags = "-s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3.port.iceberg=0"
    flags += " -master.volumeSizeLimitMB=64 -master.raftHashicorp -volume.minFreeSpace=0"
    arguments = ["weed", "server", f"-dir={folder}", *flags.split()]
    arguments += [f"{name}={port}" for name, port in ports.items()]
    with (
        pytest.MonkeyPatch.context() as patch,
        open(folder / "log", "w") as log,
        Proxy(ports["-s3.port"]) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{proxy.server_port}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # The server takes its one account from these too.
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        systems._arrow_system.cache_clear()
        server = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
        try:
            wait_for(proxy.port, server)
            settings = {"endpoint_override": endpoint, "region": "us-east-1"}
            pyarrow.fs.S3FileSystem(**settings, allow_bucket_creation=True).create_dir("corpus")
            yield proxy
        finally:
            server.kill()
            server.wait()
            proxy.shutdown()


def wait_for(port, server):
    for _ in range(600):
        assert server.poll() is None
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    pytest.fail("the S3 server did not start")


def upload(path, name):
    system, inside = systems.resolve(f"s3://corpus/{name}")
    with system.open_output_stream(inside, compression=None) as stream:
        stream.write(pathlib.Path(path).read_bytes())


def test_remote_files_give_the_batches_of_local_ones(s3, tmp_path, monkeypatch, command):  # noqa: F811
    """One test, since each process that ran a part would start a server of its own."""
    for kind in ("jsonl", "jsonl.gz", "parquet", "tfrecord"):
        local = save(tmp_path / f"a.{kind}", SAVED, group=1000)
        upload(local, f"{kind}/deep/a.{kind}")
        source = {"window_mb": 20 if kind == "parquet" else 2, "fields": ["n", "text"]}
        config = {"batch_size": 100, "epochs": 1, "keep_strings": True}
        expected = global_batches({**config, "data": {**source, "files": local}})
        config["data"] = {**source, "files": f"s3://corpus/{kind}/**/*.{kind}"}
        batches = tfpp.iterate(config)
        s3.reset()
        assert_same(take(batches), expected)
        assert s3.counts["bytes"] < 1.2 * os.path.getsize(local), kind
        # A request for each of about 180 blocks, and none to open the file again.
        assert s3.counts["GET"] < 400 and s3.counts["HEAD"] <= 2, (kind, s3.counts)

    monkeypatch.setattr(file_module, "_SECONDS_BEFORE_RETRIES", (0, 0, 0, 0))
    s3.reset(lambda number: {3: "status", 11: "cut"}.get(number % 40))
    assert_same(global_batches(config), expected)
    assert s3.counts["status"] > 3 and s3.counts["cut"] > 3

    # In an outage the cause comes first. Afterwards the run goes on, and has lost nothing.
    s3.reset()
    monkeypatch.setattr(file_module, "_SECONDS_BEFORE_RETRIES", ())
    batches = tfpp.iterate(config)
    found = [next(batches)]
    s3.reset(lambda number: "cut")
    with pytest.raises(OSError, match=r"^cannot read s3://corpus/tfrecord/deep/a\.tfrecord: "):
        for batch in batches:
            found.append(batch)
    s3.reset()
    assert_same(found + take(batches), expected)

    files = config["data"]["files"]
    assert command("index", files, "-o", "s3://corpus/a.index").status == 0
    config["data"] = {"files": files, "index": "s3://corpus/a.index"}
    batches = tfpp.iterate(config, host_index=3, host_count=50)
    s3.reset()
    assert len(column(take(batches), "n")) == 240
    # The index itself is 16 bytes for each example.
    assert s3.counts["bytes"] < 1.2 * os.path.getsize(local) / 50 + 2 * 16 * len(SAVED)
