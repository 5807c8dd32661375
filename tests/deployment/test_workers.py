"""The README's job on two real worker processes, which reach each other on loopback."""

import base64
import json
import socket
import subprocess
import sys

import pytest

from tests import support
from tests.deployment.processes import ENVIRONMENT


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
@pytest.mark.listens
def test_each_document_arrives_once(tmp_path):
    texts = support.corpus("documents") if support.SHARED.exists() else ["The cat sat."] * 400
    lines = [b"%d %s" % (n, base64.urlsafe_b64encode(t.encode())) for n, t in enumerate(texts)]
    files = [tmp_path / f"{index}.txt" for index in range(4)]
    for index, path in enumerate(files):
        path.write_bytes(b"\n".join(lines[index::4]))
    pp = f"bert_tokenize({support.bert()!r})|truncate(126)|add_cls|add_sep|pad(128)|mask_tokens"
    cluster = {"worker": [free_address(), free_address()]}

    def start(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [sys.executable, "-m", "tests.deployment.worker", pp, *map(str, files)]
        return subprocess.Popen(command, env={**ENVIRONMENT, "TF_CONFIG": config}, stdout=-1)

    workers = [start(0), start(1)]
    try:
        first, second = (json.loads(worker.communicate(timeout=300)[0]) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert first and second
    assert sorted(first + second) == list(range(len(texts)))
