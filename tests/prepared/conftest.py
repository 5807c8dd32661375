import pytest

from tests.cli.conftest import command, write  # noqa: F401
from tests.loading.support import reuse_traces
from tests.prepared.support import documents, write_lines
from tfpp.data.writing import job

_block_ops = reuse_traces(job.BlockOps)


@pytest.fixture
def corpus(tmp_path, tiny_vocab, monkeypatch):
    """Writes in.jsonl and vocab.txt, and makes blocks so small that there are about 25."""
    monkeypatch.setattr(job, "BLOCK_BYTES", 2**11)
    monkeypatch.setattr(job, "_BYTES_FOR_EACH_TOKEN_IN_A_ROW", 1)
    monkeypatch.setattr(job, "BlockOps", _block_ops)
    examples = documents(800)
    write_lines(tmp_path / "in.jsonl", examples)
    return examples


@pytest.fixture
def prepare(command, corpus):  # noqa: F811
    def run(pp, *flags, output="out", inputs=("in.jsonl",), shards=4):
        count = ["--shards", shards] if shards else []
        return command("prepare", "--pp", pp, *inputs, "--output", output, *count, *flags)

    return run
