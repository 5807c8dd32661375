"""WebDataset shards, folders of class folders, and Hugging Face's image columns."""

import gzip
import io
import json
import os
import random
import tarfile

import fsspec
import numpy as np
import PIL.Image
import pytest
import webdataset

import tfpp
from tests import support
from tests.loading.support import assert_same, column, global_batches, small_sizes, take  # noqa: F401
from tests.reading.saving import save
from tests.reading.support import examples, pixel, read, tar_of
from tfpp.cli.main import main


def read_with_webdataset(path):
    found = []
    with open(path, "rb") as stream:
        members = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        for sample in webdataset.tariterators.group_by_keys(members):
            decoded = webdataset.Decoder([], only="txt txt.gz cls json npy".split())(sample)
            found.append(
                {k: v for k, v in decoded.items() if k not in ("__url__", "__local_path__")}
            )
    return [with_bytes(sample) for sample in found]


def with_bytes(value):
    if isinstance(value, dict):
        return {key: with_bytes(item) for key, item in value.items()}
    return value.encode() if isinstance(value, str) else support.plain(value)


@pytest.mark.parametrize("name", ["compressed.tar", "mpdata.tar", "sample.tgz"])
def test_published_shards(name):
    path = support.published(f"webdataset/{name}")
    assert examples(path, 3000) == read_with_webdataset(path) != []


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_as_the_library_groups_them(tmp_path, format):
    rng, members = random.Random(0), [("__meta__/a.txt", b"x"), ("README", b"x"), ("d.e", None)]
    for n in range(40):
        stem = rng.choice(["", "./", "d.e/", "é/", "long" * 30 + "/"]) + str(n % 17)
        np.save(array := io.BytesIO(), np.arange(n % 3 + 1, dtype=np.int16))
        own = [
            (f"{stem}.JPG", rng.choice([b"", rng.randbytes(512), tar_of([("in.txt", b"x")])])),
            (f"{stem}.seg.png", rng.randbytes(n * 50)),
            (f"{stem}.cls", b"%d\n" % n),
            (f"{stem}.txt.gz", gzip.compress(f"é {n}".encode())),
            (f"{stem}.json", json.dumps({"size": {"w": n}, "url": "u"}).encode()),
            (f"{stem}.npy", array.getvalue()),
            rng.choice([("link", "target"), ("folder.d", None), (".hidden", b"x")]),
        ]
        members += rng.sample(own, len(own))
    (plain := tmp_path / "a.tar").write_bytes(tar_of(members, format))
    (packed := tmp_path / "a.tar.gz").write_bytes(gzip.compress(plain.read_bytes()))
    expected = read_with_webdataset(plain)
    assert len(expected) == 40
    for path, block_bytes in [(plain, 20_000), (packed, 2000)]:
        assert examples(path, block_bytes) == expected
    if format == tarfile.PAX_FORMAT:
        assert read(plain) == expected


def test_a_damaged_shard_is_an_error(tmp_path):
    members = [(f"{n}.{kind}", b"1" * 9) for n in range(4) for kind in ("cls", "txt")]
    whole, path = tar_of(members, tarfile.USTAR_FORMAT), tmp_path / "a.tar"
    flipped = whole[:2050] + b"?" + whole[2051:]
    for content in [flipped, *(whole[:size] for size in (100, 600, 2048, 4000, 8192))]:
        path.write_bytes(content)
        with pytest.raises(tfpp.ConfigError, match=r"a\.tar.*damaged, cut short"):
            examples(path, 1500)
    for member, cause in [(("3.txt", b""), "appears twice"), (("4.cls", b"x"), "cannot be read")]:
        path.write_bytes(tar_of([*members, member]))
        with pytest.raises(tfpp.ConfigError, match=f"sample [45]: the member .* {cause}"):
            examples(path)
    path.write_bytes(whole + tar_of([("9.cls", b"9"), ("9.txt", b"")]))
    assert len(examples(path, 1500)) == 5


def class_folders(root, counts):
    for label, (name, count) in enumerate(counts.items()):
        (root / name / "deep").mkdir(parents=True)
        (root / name / "._0.png").write_bytes(b"x")
        for n in range(count):
            file = ["{}.png", "{}.PNG", "deep/{}.bmp"][n % 3].format(n)
            (root / name / file).write_bytes(pixel(100 * label + n, file[-3:]))
    return str(root)


@pytest.mark.parametrize(
    ("indexed", "decoded"),
    [(False, False), (True, False), pytest.param(True, True, marks=pytest.mark.slow)],
)
def test_shards_and_folders_are_mixed_and_resumed(tmp_path, indexed, decoded):
    """The grey level of an image is its number, and the hundreds of that are its label."""
    for shard in range(3):
        ours = range(200 + 10 * shard, 210 + 10 * shard)
        kinds = {n: ["png", "bmp"][n % 2] for n in ours}
        members = [
            m for n in ours for m in [(f"{n}.{kinds[n]}", pixel(n, kinds[n])), (f"{n}.cls", b"2")]
        ]
        (tmp_path / f"s-{shard:03}.tar").write_bytes(tar_of(members))
    shards = {"files": f"{tmp_path}/s-{{000..002}}.tar", "pp": "rename('cls', 'label')"}
    if indexed:
        assert not main(["index", shards["files"], "-o", str(tmp_path / "index")])
    shards.update({"index": tmp_path / "index"} if indexed else {"window_mb": 0.02})
    data = {"shards": shards, "folder": class_folders(tmp_path / "pets", {"cat": 20, "dog": 7})}
    pp = "decode|resize(1)" if decoded else "copy('image', 'file')|keep('file', 'label')"
    config = {"data": data, "pp": pp, "batch_size": 4, "epochs": 1, "keep_strings": not decoded}
    batches = global_batches(config, hosts=2)
    if decoded:
        levels = column(batches, "image")[:, 0, 0, 0].astype(int)
    else:
        files = map(io.BytesIO, column(batches, "file"))
        levels = np.array([PIL.Image.open(file).getpixel((0, 0))[0] for file in files])
    assert sorted(levels) == [*range(20), *range(100, 107), *range(200, 230)]
    assert (column(batches, "label") == levels // 100).all()
    assert_same(global_batches(config, start=batches[5]["_position"]), batches[6:])


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_member_that_is_a_link_is_refused(tmp_path, link):
    (tmp_path / "0.txt").write_text("same")
    link(tmp_path / "0.txt", tmp_path / "1.txt")
    for name, dereference in [("links.tar", False), ("files.tar", True)]:
        with tarfile.open(tmp_path / name, "w", dereference=dereference) as archive:
            for member in ("0.txt", "1.txt"):
                archive.add(tmp_path / member, member)
    with pytest.raises(tfpp.ConfigError, match=r"'1\.txt' is a link.*--hard-dereference"):
        read(tmp_path / "links.tar")
    assert [example["txt"] for example in examples(tmp_path / "files.tar")] == [b"same"] * 2


@pytest.mark.slow
def test_a_folder_of_class_folders(tmp_path):
    root = class_folders(tmp_path / "train", {"_other": 1, "empty": 0, "train": 3})
    expected = [(0, pixel(0)), (2, pixel(200)), (2, pixel(201)), (2, pixel(202, "bmp"))]
    fsspec.filesystem("memory").put(root, "/pets", recursive=True)
    for found in (
        read(root),
        examples(tmp_path, split="train"),
        examples("memory://pets", format="image_folder"),
    ):
        assert [(example["label"], example["image"]) for example in found] == expected
    (tmp_path / "train/train/1.PNG").write_bytes(b"not an image")
    with pytest.raises(tfpp.ConfigError, match=r"train/train/1\.PNG: "):
        take(tfpp.iterate({"data": root, "pp": "decode|resize(1)", "batch_size": 4}), 1)
    class_folders(tmp_path / "val", {"_other": 1, "train": 1})
    for split, cause in [(None, "holds the splits"), ("val", "class 'empty'.* empty folder")]:
        with pytest.raises(tfpp.ConfigError, match=cause):
            tfpp.read(tmp_path, split=split)
    (tmp_path / "val/empty").mkdir()
    assert [example["label"] for example in examples(tmp_path, split="val")] == [0, 2]
    with pytest.raises(tfpp.ConfigError, match="not a folder of class folders"):
        tfpp.read(tmp_path / "val/train")


@pytest.mark.parametrize("stray", [{}, {"zebra": 1}])
def test_a_split_that_is_named_directly_may_lack_no_class(tmp_path, monkeypatch, stray):
    class_folders(tmp_path / "train", {"ant": 1, "bee": 1, "cat": 1})
    class_folders(tmp_path / "test", {"unlabelled": 1})
    val = class_folders(tmp_path / "Val", {"ant": 1, "cat": 1, **stray})
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    monkeypatch.chdir(val)
    for name in (val, f"{val}/", ".", f"memory://{tmp_path.name}/Val"):
        with pytest.raises(tfpp.ConfigError, match=r"class 'bee'.* empty folder"):
            tfpp.read(name)
    (tmp_path / "Val/bee").mkdir()
    assert [example["label"] for example in examples(val)] == [0, 2, *[3] * len(stray)]


def test_an_image_column_of_hugging_face(tmp_path):
    saved = [{"image": {"bytes": pixel(n), "path": "a.png" if n % 3 else None}} for n in range(6)]
    config = {
        "data": save(tmp_path / "a.parquet", saved),
        "pp": "decode|resize(1)",
        "batch_size": 6,
    }
    assert column(take(tfpp.load_eval(config)), "image")[:, 0, 0, 0].tolist() == list(range(6))


def test_a_missing_text_is_looked_for_in_the_caption_and_not_the_image(tmp_path, tiny_vocab):
    (tmp_path / "a.tar").write_bytes(tar_of([("1.png", pixel(1)), ("1.txt", b"the cat")]))
    pp = f"decode|resize(1)|bert_tokenize({tiny_vocab!r})|pad(2)|keep('image', 'labels')"
    config, fix = {"data": str(tmp_path / "a.tar"), "batch_size": 1}, "rename('txt', 'text')"
    with pytest.raises(tfpp.ConfigError) as error:
        tfpp.iterate({**config, "pp": pp})
    assert fix in str(error.value)
    assert next(tfpp.iterate({**config, "pp": f"{fix}|{pp}"}))["labels"].tolist() == [[5, 6]]
