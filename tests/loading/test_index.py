"""`tfpp index`, what an indexed source reads, and `tfpp locate`."""

import json
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.cli.conftest import command, write  # noqa: F401
from tests.loading.support import (
    assert_same,
    column,
    documents,
    global_batches,
    numbered,
    small_sizes,  # noqa: F401
    take,
)
from tests.reading.saving import save
from tfpp.data.files.file import File
from tfpp.data.loading import loader
from tfpp.data.sources import index

FIXTURES = support.ROOT / "tests" / "fixtures" / "positions"


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], File.read

    def counting_read(file, start, size):
        data = read(file, start, size)
        sizes.append(len(data) * (not file.path.endswith(".index")))
        return data

    monkeypatch.setattr(File, "read", counting_read)
    return sizes


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "held"), [("jsonl", 2**20), ("tfrecord", 0)])
def test_a_host_reads_only_its_own_examples(command, tmp_path, monkeypatch, bytes_read, kind, held):  # noqa: F811
    monkeypatch.setattr(index, "_MOST_HELD_BYTES", held)
    saved = [{"n": n, "text": "a" * (100 + n % 1000)} for n in range(4000)]
    parts = [saved[:10], [], saved[10:]]
    files = [save(tmp_path / f"{i}.{kind}", part) for i, part in enumerate(parts)]
    assert "Indexed 4,000 examples in 3 files" in command("index", *files, "-o", "a.index").err
    config = {"data": {"files": files, "index": "a.index", "window_mb": 0.01}, "batch_size": 80}
    config["epochs"] = 1
    batches = tfpp.iterate(config, host_index=1, host_count=8)
    bytes_read.clear()
    own = column(take(batches), "n")
    assert len(own) == 500
    assert sum(bytes_read) < sum(len(saved[n]["text"]) + 60 for n in own)
    everyone = global_batches(config, hosts=2)
    assert sorted(column(everyone, "n")) == list(range(4000))
    assert np.concatenate([batch["n"][10:20] for batch in everyone]).tolist() == own.tolist()
    # Neighbours in the order are no closer in the file than chance has them.
    assert 1280 < np.abs(np.diff(column(everyone, "n"))).mean() < 1390
    config["data"]["split"] = "[5:1%]"
    assert sorted(column(global_batches(config), "n")) == list(range(5, 40))


def test_an_index_of_lines_as_people_save_them(command, write):  # noqa: F811
    write("a.txt", "\ufeffone\r\n\r\n \ntwo  \rthree\n\n\u3000\nlast")
    command("index", "a.txt", "-o", "a.index")
    config = {"data": {"files": "a.txt", "index": "a.index"}, "batch_size": 4, "keep_strings": True}
    assert column(take(tfpp.load_eval(config)), "text").tolist() == [
        b"one",
        b"two  ",
        b"three",
        b"last",
    ]
    assert "--overwrite" in command("index", "a.txt", "-o", "a.index").error
    assert "both an input" in command("index", "a.txt", "-o", "a.txt", "--overwrite").error


def test_a_stale_index_is_refused(command, tmp_path):  # noqa: F811
    path = pathlib.Path(save(tmp_path / "a.txt", [{"text": f"line {n}"} for n in range(9000)]))
    command("index", "a.txt", "-o", "a.index")
    config = {
        "data": {"files": "a.txt", "index": "a.index"},
        "batch_size": 9000,
        "keep_strings": True,
    }
    # The size and the samples stay, but a line end moves.
    path.write_bytes(path.read_bytes().replace(b"2000\nl", b"200\n0l"))
    with pytest.raises(tfpp.ConfigError, match="does not match the index"):
        next(tfpp.iterate(config))
    path.write_text("other\n")
    with pytest.raises(tfpp.ConfigError, match="has changed since that was made"):
        tfpp.iterate(config)
    compressed = save(tmp_path / "b.jsonl.gz", numbered(3))
    assert "tfpp prepare --pp ''" in command("index", compressed, "-o", "b.index").error
    assert not pathlib.Path("b.index").exists()
    assert command("prepare", "--pp", "", compressed, "-o", "b").status == 0
    assert sorted(next(tfpp.iterate({"data": "b", "batch_size": 3}))["n"]) == [0, 1, 2]


@pytest.mark.slow
def test_many_hosts_are_told_of_the_index(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(loader, "WINDOW_BYTES", 1000)
    image = tf.io.encode_png(np.zeros((4, 4, 3), np.uint8)).numpy()
    config = {"data": save(tmp_path / "a.tfrecord", [{"image": image}] * 50), "batch_size": 8}
    config["pp"] = "decode|resize(2)"
    for hosts, warnings in [(2, 0), (8, 1)]:
        tfpp.iterate(config, host_index=0, host_count=hosts)
        assert caplog.text.count("tfpp index") == warnings


STORED = {
    "data": {
        "indexed": {"files": "lines.jsonl", "index": "lines.index", "weight": [(0, 2), (9, 1)]},
        "streamed": {"files": ["lines.jsonl", "lines.jsonl.gz"], "window_mb": 0.004, "weight": 1},
    },
    "pp": "pack(16, split=True)|mask_tokens(0.3, mask_id=7, vocab_size=9)",
    "batch_size": 4,
}


def test_a_stored_index_and_position_give_the_same_batches(tmp_path, monkeypatch):
    """The first release with these formats wrote the fixtures. Never remake them."""
    monkeypatch.undo()
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "moved"))
    stored = json.loads(pathlib.Path("version2.json").read_text())
    batches = global_batches(STORED, 200, seed=5, start=stored["start"])
    assert [support.plain(batches[step]) for step in (0, 1, 199)] == stored["later"]
    assert_same(global_batches(STORED, 1, seed=5, start=7), batches[:1])


def test_a_stored_checkpoint_of_load_gives_the_same_batches(tmp_path, monkeypatch):
    """0.3.0 wrote it on TensorFlow 2.18, at the step of the stored position. Never remake it."""
    monkeypatch.undo()
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "moved"))
    shutil.unpack_archive("version2-checkpoint.zip")
    iterator = iter(tfpp.load(STORED, seed=5))
    tf.train.Checkpoint(iterator=iterator).read("checkpoint").assert_consumed()
    stored = json.loads(pathlib.Path("version2.json").read_text())
    assert [support.plain(next(iterator)) for _ in range(2)] == stored["later"][:2]


CONFIG = """
def get_config():
    a, b = dict(files="a*.jsonl", window_mb=0.006, weight=3), dict(files="b.parquet", weight=1)
    data = dict(a=a, b=b)
    return dict(input=dict(data=data, pp={!r}, batch_size=8), seed=4)
"""


@pytest.mark.parametrize(
    "pp",
    [
        "pad(12)",
        "pack(16, split=True)",
        pytest.param("filter_length(min=3)|pack(16)", marks=pytest.mark.slow),
    ],
)
def test_locate_names_the_examples_of_a_step(command, write, tmp_path, pp):  # noqa: F811
    # A document's number is its line, after an offset for its file.
    offsets = {"a0.jsonl": 0, "a1.jsonl": 1000, "b.parquet": 2000}
    for name, offset in offsets.items():
        save(tmp_path / name, documents(150, offset + 1))
    text, scope = CONFIG.format(pp), {}
    exec(text, scope)
    batches = global_batches(scope["get_config"]()["input"], 25, seed=4)
    np.save("early.npy", batches[19]["_position"])
    for step, flags in [(2, []), (24, ["--start", "early.npy"] if "split" in pp else [])]:
        result = command("locate", "--config", write("config.py", text), "--step", step, *flags)
        found = [[] for _ in range(8)]
        for row, source, file, place in (line.split("\t") for line in result.out.splitlines()):
            assert source == file[0]
            found[int(row.split()[1])].append(offsets[file] + int(place.split()[1]))
        assert found == [
            list(dict.fromkeys(row[row > 0] // 100)) for row in batches[step]["labels"]
        ]


@pytest.mark.slow
def test_locate_follows_a_run_from_where_it_changed(command, write, tmp_path):  # noqa: F811
    save(tmp_path / "a.jsonl", documents(150, 1))
    before = {"data": "a.jsonl", "pp": "pad(12)", "batch_size": 8}
    after = {**before, "batch_size": 6}
    position = global_batches(before, 5, seed=0)[-1]["_position"]
    np.save("at.npy", position)
    batch = global_batches(after, 3, seed=0, start=position, allow_changes=True)[-1]
    path = write("config.py", f"def get_config(): return dict(input={after!r})")
    locate = ["locate", "--config", path, "--step", 7, "--start", "at.npy"]
    assert "allow_changes" in command(*locate).error
    lines = command(*locate, "--allow_changes").out.splitlines()
    assert [int(line.split()[-1]) for line in lines] == (batch["labels"][:, 0] // 100).tolist()


@pytest.mark.slow
def test_stats_counts_the_rows_that_load_packs(command, write, tmp_path, tiny_vocab):  # noqa: F811
    rng = np.random.default_rng(0)
    save(tmp_path / "a.jsonl", [{"text": "cat " * int(n)} for n in rng.integers(1, 31, 500)])
    config = {
        "data": "a.jsonl",
        "pp": f"bert_tokenize({tiny_vocab!r})|pack(32, buffer_rows=8)",
        "batch_size": 8,
    }
    rows = len(column(global_batches({**config, "epochs": 1}, seed=2), "labels"))
    path = write("config.py", f"def get_config(): return dict(input={config!r}, seed=2)")
    assert f"500 in, {rows:,} rows out" in command("stats", "--config", path).out
