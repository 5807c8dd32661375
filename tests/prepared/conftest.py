import pytest

from tests.cli.conftest import command, write  # noqa: F401
from tests.prepared.support import documents, write_lines
from tfpp.data.writing import job


@pytest.fixture
def corpus(tmp_path, tiny_vocab, monkeypatch):
    """Writes in.jsonl and vocab.txt, and makes blocks so small that there are about 25."""
    monkeypatch.setattr(job, "BLOCK_BYTES", 2**11)
    monkeypatch.setattr(job, "_BYTES_FOR_EACH_PLACE_IN_A_ROW", 1)
    examples = documents(800)
    write_lines(tmp_path / "in.jsonl", examples)
    return examples


@pytest.fixture
def prepare(command, corpus):  # noqa: F811
    def run(pp, *flags, output="out", inputs=("in.jsonl",), shards=4):
        count = ["--shards", shards] if shards else []
        return command("prepare", "--pp", pp, *inputs, "--output", output, *count, *flags)

    return run
