"""Globs, braces, shards and folders, and the advice for a file in another format."""

import gzip
import http.server
import json
import os
import re
import shlex
import subprocess
import threading
import urllib.parse
import zipfile

import fsspec
import huggingface_hub.constants
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import tfpp
from tests.loading.support import column, numbered, take
from tests.reading.saving import save
from tests.reading.support import examples, open_files, pixel, read, tar_of
from tfpp.cli.main import main
from tfpp.data.files import systems
from tfpp.data.files.names import expand_all


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"n": 1}\n')
    return [str(folder / name) for name in names]


def found_files(name, split=None, **options):
    return [file.path for file in open_files(name, split=split, **options).files]


def test_a_glob_finds_each_file_once_anywhere(tmp_path):
    names = ["a.jsonl", "v1/b.jsonl", "v1/x/c.jsonl", "v1/x/y/d.jsonl"]
    files = touch(tmp_path, [*names, ".e.jsonl", ".cache/f.jsonl", "v1/_SUCCESS"])[:4]
    fsspec.filesystem("memory").put(str(tmp_path), "/globs", recursive=True)
    (tmp_path / "latest").symlink_to("v1")
    (tmp_path / "v1/loop").symlink_to("..")
    for pattern in ("**/*.jsonl", "**/**", "**", ""):
        assert found_files(f"{tmp_path}/{pattern}") == files
        assert found_files(f"memory://globs/{pattern}") == [f"memory://globs/{n}" for n in names]


@pytest.mark.parametrize(
    ("template", "first", "patterns"),
    [
        ("train-{n:05}-of-00004-{n}a1b2c3d4e5f6a7b.parquet", 0, ["train-*"]),
        ("c4-train.{n:05}-of-00004.json.gz", 0, ["*.gz", "c4-train.{00000..00003}-*"]),
        ("news.en-{n:05}-of-00004", 1, ["news.en-*", "news.en@4"]),
        ("part_{n}_of_4.jsonl", 1, ["*"]),
        ("a.tfrecord-{n:05}-of-00004", 0, ["a.tfrecord@4", "a.tfrecord@*", "a.tfrecord"]),
        ("a-{n:05}-of-00004.tfrecord", 0, ["a@4.tfrecord", "a.tfrecord@4", "a.tfrecord"]),
        ("s-{n:03}.tar", 8, ["s-{008..011}.tar", "s-0{08,09,{10..11}}.tar"]),
        ("{n}/a.txt", 8, ["{8..11}/a.txt", "{8..11}/*"]),
    ],
)
def test_any_missing_shard_is_noticed(tmp_path, template, first, patterns):
    files = touch(tmp_path, [template.format(n=n) for n in range(first, first + 4)])
    for pattern in (f"{tmp_path}/{pattern}" for pattern in patterns):
        assert expand_all(pattern) == files
        for file in files:
            os.rename(file, tmp_path / ".away")
            with pytest.raises(tfpp.ConfigError, match="is incomplete"):
                expand_all(pattern)
            os.rename(tmp_path / ".away", file)


def test_some_shards_may_be_chosen_on_purpose(tmp_path, caplog):
    files = touch(tmp_path, [f"a-0000{n}-of-00009.jsonl" for n in (1, 2, 3)])
    for pattern in ("a-0000[1-3]-*", "a-{00001..00003}-of-00009.jsonl"):
        assert expand_all(f"{tmp_path}/{pattern}") == files
    with pytest.raises(tfpp.ConfigError, match="is incomplete"):
        found_files(tmp_path)
    files = touch(tmp_path, [f"news.en-{n:05}-of-00100" for n in range(1, 100)])
    assert expand_all(f"{tmp_path}/news*") == files
    files = touch(tmp_path, ["s-000.tar", "s-002.tar"])
    assert expand_all(f"{tmp_path}/s-*") == files
    assert re.search(r"but not \S+s-001\.tar", caplog.text)
    with pytest.raises(tfpp.ConfigError, match="over 1,000,000 names"):
        expand_all("{0..99999999999}")


def test_a_split_is_that_of_the_folder_and_nothing_is_left_out_silently(tmp_path, caplog):
    train = touch(tmp_path, ["train/a.jsonl", "train/dev_tools.jsonl", "train/unit_test.jsonl"])
    test = touch(tmp_path, ["test/a.jsonl", "test/train_timetables.jsonl"])
    assert (found_files(tmp_path, "train"), found_files(tmp_path, "test"), caplog.text) == (
        train,
        test,
        "",
    )
    touch(tmp_path, ["extra.jsonl"])
    assert found_files(tmp_path, "train") == train
    assert "left out, such as extra.jsonl" in caplog.text
    touch(tmp_path, ["tokens/a.bin", "tokens/a.idx", "tokens/b.idx"])
    with pytest.raises(tfpp.ConfigError, match=r"has b\.idx, but not b\.bin"):
        found_files(tmp_path / "tokens")


def test_a_split_that_is_named_directly_is_read_whole(tmp_path):
    train = touch(tmp_path, ["train/a.jsonl", "train/dev_tools.jsonl", "train/unit_test.jsonl"])
    assert found_files(tmp_path / "train") == found_files(f"{tmp_path}/train/") == train
    assert found_files(tmp_path / "train", "[1:]") == train[1:]


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "test.jsonl"],
        ["imdb_train_v1.jsonl", "imdb_test_v2.jsonl"],
        ["train-00000-of-00001-ab12cd34.jsonl", "test.jsonl"],
        ["train/a.jsonl", "test/b.jsonl"],
    ],
)
def test_real_splits_are_not_joined_by_the_name_of_their_folder(tmp_path, names):
    train, _ = touch(folder := tmp_path / "training", names)
    assert "holds the splits ['test', 'train']" in refusal(folder)
    assert found_files(folder, "train") == [train]
    assert "only a TFDS folder has the split 'all'" in refusal(folder, split="all[:50%]")
    assert found_files(f"{folder}/**", "[:50%]")


def test_a_list_may_not_name_a_file_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = touch(tmp_path, ["data/a.jsonl", "data/b.jsonl"])
    (tmp_path / "latest").symlink_to("data")
    assert not main(["prepare", f"--input={a}", "--pp=", "--output=prepared"])
    for files in (
        [a, b, a],
        [a, "./data/a.jsonl"],
        ["data/*.jsonl", b],
        ["data", "latest/b.jsonl"],
        ["prepared", "prepared/"],
    ):
        assert re.search("twice.*`weight`.*`epochs`", refusal(files))
    with pytest.raises(tfpp.ConfigError, match="twice"):
        tfpp.read_records(["prepared/*.tfrecord"] * 2)
    # Hugging Face's cache holds equal shards as links to one file.
    (tmp_path / "data/c.jsonl").symlink_to(a)
    assert len(found_files([a, "data/c.jsonl"])) == 2


def test_a_folder_is_a_source(tmp_path, caplog):
    train = touch(tmp_path, ["data/licenses-train.jsonl", "data/train-1.json"])
    touch(tmp_path, ["README.md", "LICENSE.txt", "dataset_infos.json", ".gitattributes"])
    assert (found_files(tmp_path), caplog.text) == (train, "")
    test = touch(tmp_path, ["test/0.jsonl", "test/notes.odd"])[:1]
    with pytest.raises(tfpp.ConfigError, match=r"holds the splits \['test', 'train'\]"):
        found_files(tmp_path)
    assert (found_files(tmp_path, "test"), found_files(tmp_path, "train[1:]")) == (test, train[1:])
    assert "left out, such as test/notes.odd" in caplog.text
    save(tmp_path / "test/0.parquet", numbered(1))
    with pytest.raises(tfpp.ConfigError, match="Pass --format jsonl or --format parquet"):
        found_files(tmp_path, "test")
    assert found_files(tmp_path, "test", format="jsonl") == test
    with pytest.raises(tfpp.ConfigError, match="only a folder has a split"):
        found_files(test, "test")


def test_hive_partitions_are_columns(tmp_path):
    saved = [{"n": 0, "lang": "de/ch", "year": 2020}, {"n": 1, "lang": "en", "year": 7}]
    folder = tmp_path / "run=1"
    pq.write_to_dataset(pa.Table.from_pylist(saved), folder, ["lang", "year"])
    (folder / "_SUCCESS").touch()
    expected = [{**row, "lang": row["lang"].encode()} for row in saved]
    assert read(folder) == examples(f"{folder}/**/*.parquet") == expected
    batches = take(tfpp.load_eval({"data": folder, "pp": "keep('year')", "batch_size": 2}))
    assert column(batches, "year").tolist() == [2020, 7]


def refusal(path, **options):
    with pytest.raises(tfpp.ConfigError) as error:
        found_files(path, **options)
    return str(error.value)


FORMATS = ["jsonl", "json", "parquet", "tfrecord", "array_record", "tar", "csv", "txt"]


@pytest.mark.parametrize("kind", [*FORMATS, "jsonl.gz", "tfrecord.gz"])
def test_the_advice_for_a_wrong_format_works(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    save(path, [{"text": "a b", "more": "c"}, {"text": "d", "more": "e"}])
    if kind == "tar":
        path.write_bytes(tar_of([("0.text", b"a b"), ("1.text", b"d")]))
    is_plain = kind in ("csv", "txt")
    for other in sorted({*FORMATS, "odd"} - {kind.split(".")[0]}):
        # Any text can be read as txt, and a .json file in both ways.
        is_text = is_plain or kind.startswith("json")
        if (is_text and other in ("txt", "json")) or (is_plain and other in ("csv", "jsonl")):
            continue
        wrong = path.rename(tmp_path / f"b.{other}")
        advised = re.findall(r"--format (\w+)", refusal(wrong))
        assert len(advised) == 1 + is_plain
        source = open_files(wrong, format=kind if kind in advised else advised[0])
        assert source.count(2**20) == 2 and "text" in source.types
        wrong.rename(path)


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_advice_for_indented_objects_works(tmp_path, wrapped):
    objects = [{"version": 1, "my data": numbered(2)}] if wrapped else numbered(2)
    (path := tmp_path / "a.json").write_text("\n".join(json.dumps(o, indent=2) for o in objects))
    command = shlex.split(re.findall("`(jq .*?)`", refusal(path))[-1])
    try:
        path.write_bytes(subprocess.check_output([*command, path]))
    except FileNotFoundError:
        pytest.skip("needs jq")
    assert examples(path) == numbered(2)


def test_the_advice_for_files_that_no_reader_takes_works(tmp_path):
    path, table = tmp_path / "a.parquet", pa.Table.from_pylist(numbered(2))
    pyarrow.feather.write_feather(table, path)
    assert "Save it as Parquet" in refusal(path)
    pq.write_table(pyarrow.feather.read_table(path, memory_map=False), path)
    content = path.read_bytes()
    path.write_bytes(gzip.compress(content))
    assert "Decompress it" in refusal(path)
    path.write_bytes(pa.compress(content, "lz4", asbytes=True))
    assert "Decompress it" in refusal(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\nsize 5\n")
    assert "git lfs pull" in refusal(path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.parquet", content)
    assert "Unpack it" in refusal(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        archive.extractall(tmp_path)
    assert examples(path) == numbered(2)
    (tmp_path / "pets/cat").mkdir(parents=True)
    (tmp_path / "pets/cat/0.png").write_bytes(pixel(0))
    assert "Name the folder that holds the class folders" in refusal(tmp_path / "pets/*/*")
    assert found_files(tmp_path / "pets")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A fake hub on loopback, whose data set owner/name holds the files of tmp_path."""

    def described(path):
        kind, name = "directory" if path.is_dir() else "file", str(path.relative_to(tmp_path))
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": "0" * 40}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = urllib.parse.unquote(self.path).partition("?")
            if "/resolve/main/" in path:
                content = (tmp_path / path.partition("/resolve/main/")[2]).read_bytes()
                start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
                self.answer(206, content[start : last + 1])
            elif "/tree/main" not in path:
                self.answer(200, b'{"id": "owner/name"}')
            elif (folder := tmp_path / path.partition("/tree/main")[2].lstrip("/")).is_dir():
                paths = folder.rglob("*") if "recursive=true" in query.lower() else folder.iterdir()
                self.answer(200, json.dumps(list(map(described, paths))).encode())
            else:
                self.answer(404, b"{}")

        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            names = (
                json.loads(form)["paths"]
                if form[0] == "{"
                else urllib.parse.parse_qs(form)["paths"]
            )
            paths = [tmp_path / name for name in names]
            self.answer(200, json.dumps([described(p) for p in paths if p.exists()]).encode())

        def answer(self, status, content):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # These two are what HF_ENDPOINT sets when the library is imported.
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        client = type(huggingface_hub.get_session())
        send = client.send

        def send_only_here(self, request, **options):
            assert str(request.url).startswith(f"{endpoint}/")
            return send(self, request, **options)

        monkeypatch.setattr(client, "send", send_only_here)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": endpoint, "token": False})
        systems._fsspec_system.cache_clear()
        yield "hf://datasets/owner/name"
        systems._fsspec_system.cache_clear()
        server.shutdown()


def test_a_data_set_on_the_hub(tmp_path, hub):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("# Numbers")
    for number, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test"]):
        save(tmp_path / f"data/{name}.parquet", numbered(3, 3 * number))
    assert read(f"{hub}/data/train-*") == examples(hub, split="train") == numbered(6)
    assert examples(f"{hub}/**/test.parquet") == numbered(3, 6)
