"""Token files as documents: each program's layout, and the mistakes that can be known."""

import functools
import os
import pathlib

import numpy as np
import pytest

import tfpp
from tests.cli.conftest import command  # noqa: F401
from tests.loading.support import column, global_batches, small_sizes, take  # noqa: F401
from tests.reading import token_files as files
from tests.reading.support import examples
from tests.reading.token_files import EOS, documents
from tfpp.data.formats.helpers.tokens import documents as paging
from tfpp.data.formats.readers import token_ids

DOCS = documents(300)
RAW = {"dtype": "uint16", "eos": EOS}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(paging, "_PAGE_ENTRIES", 4)


def read_quickly(name, **options):
    """Like `read`, without tracing a graph."""
    return [example["labels"] for example in examples(name, **options)]


def read(*arguments, **options):
    batches = tfpp.read(*arguments, **options).ragged_batch(1000)
    return [row for batch in batches for row in batch["labels"].to_list()]


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("train.bin", files.raw, RAW),
        (
            "olmo.npy",
            functools.partial(files.raw, dtype="uint32"),
            {"dtype": np.uint32, "eos": EOS},
        ),
        ("gpt2.bin", files.llm_c, {"eos": EOS}),
        ("llama.bin", functools.partial(files.llm_c, dtype="uint32"), {"eos": EOS}),
        ("ids.npy", functools.partial(files.npy, dtype=">i8"), {"eos": EOS}),
        ("00000.ds", functools.partial(files.datatrove, dtype="uint32"), {}),
        ("text.bin", files.megatron, {}),
        ("text.bin", functools.partial(files.megatron, dtype="int32", sentence=3), {}),
        ("text.bin", functools.partial(files.megatron, marks_documents=False), {}),
    ],
)
def test_each_layout_gives_its_documents(name, write, options):
    write(name, DOCS)
    assert read_quickly("*", **options) == read_quickly(os.getcwd(), **options) == DOCS
    if name in ("train.bin", "olmo.npy", "00000.ds"):
        assert read(name, **options) == DOCS


@pytest.mark.parametrize(
    ("write", "options"),
    [(files.raw, RAW), (functools.partial(files.megatron, sentence=5), {}), (files.datatrove, {})],
)
def test_an_epoch_has_each_document_once(write, options):
    suffix = "ds" if write is files.datatrove else "bin"
    for name, docs in {"a": DOCS[:200], "b": [], "c": DOCS[200:]}.items():
        write(f"{name}.{suffix}", docs)
    data = dict(files=f"*.{suffix}", window_mb=0.01, **options)
    config = {"data": data, "pp": "pad(402, pad_value=0)", "batch_size": 16, "epochs": 1}
    found = [row[row > 0].tolist() for row in column(global_batches(config, hosts=2), "labels")]
    assert sorted(found) == sorted(DOCS) and found != DOCS
    assert tfpp.count(config).examples == len(DOCS)


def test_odd_documents():
    docs = [[], [5, 6], [], [], [8], []]
    files.megatron("text.bin", docs, sentence=1)
    assert read_quickly("text", format="megatron") == read("text.idx") == docs
    files.raw("open.bin", [[EOS, 5, EOS, EOS, 6]])
    assert read_quickly("open.bin", **RAW) == [[EOS], [5, EOS], [EOS], [6]]
    assert read_quickly("open.bin", dtype="uint16", eos=False) == [[EOS, 5, EOS, EOS, 6]]
    np.save("rows.npy", np.array([[1, EOS, 3], [4, 5, EOS]], "int32"))
    assert read_quickly("rows.npy") == [[1, EOS, 3], [4, 5, EOS]]
    assert read_quickly("rows.npy", eos=EOS) == [[1, EOS], [3, 4, 5, EOS]]


def cut(name, count):
    os.truncate(name, os.path.getsize(name) - count)


def overwrite(name, place, data):
    content = pathlib.Path(name).read_bytes()
    pathlib.Path(name).write_bytes(content[:place] + data + content[place + len(data) :])


@pytest.mark.parametrize(
    ("write", "damage", "options", "message"),
    [
        (files.raw, None, {"eos": EOS}, "Set dtype='uint16' or 'uint32'"),
        (files.raw, None, {"dtype": "uint16"}, "as eos=, or name a model="),
        (files.raw, None, {"dtype": "uint16", "eos": 8}, "hold no 8"),
        (files.raw, None, {"dtype": "float32", "eos": EOS}, "dtype must be one of"),
        (files.raw, None, {"dtype": "uint16", "eos": "</s>"}, "eos must be a token's id"),
        (files.raw, None, dict(fields=["text"], **RAW), "fields does not apply"),
        (
            files.raw,
            lambda: os.truncate("a.bin", 4000),
            {"dtype": "uint32", "eos": EOS},
            "narrower",
        ),
        (functools.partial(files.raw, dtype="uint32"), None, RAW, "wider dtype, such as uint32"),
        (files.raw, lambda: cut("a.bin", 1), RAW, "no whole number of uint16"),
        (files.llm_c, lambda: cut("a.bin", 2), {"eos": EOS}, "cut short"),
        (files.llm_c, None, {"dtype": "uint32", "eos": EOS}, "holds uint16, not uint32"),
        (files.megatron, lambda: cut("a.bin", 2), {}, "its index lists .* cut short"),
        (files.megatron, lambda: cut("a.idx", 8), {}, r"a\.idx has .* cut short"),
        (files.megatron, lambda: overwrite("a.idx", 434, b"\xff"), {}, r"a\.idx is damaged"),
        (files.megatron, lambda: overwrite("a.idx", 0, b"TNT"), {}, "is not the index"),
        (files.raw, None, {"format": "megatron"}, "lacks its index"),
        (
            functools.partial(files.raw, dtype="int32"),
            lambda: overwrite("a.bin", 20_000, b"\xff" * 4),
            {"dtype": "int32", "eos": EOS},
            "token 5001: -1 is not a token id",
        ),
    ],
)
def test_a_wrong_dtype_or_a_cut_file_is_an_error(write, damage, options, message):
    write("a.bin", DOCS)
    if damage:
        damage()
    config = {"data": dict(files="a.bin", **options), "pp": "pack(64, split=True)", "batch_size": 8}
    with pytest.raises(tfpp.ConfigError, match=message):
        list(tfpp.iterate({**config, "epochs": 1}))


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
@pytest.mark.parametrize("eos", [False, 0])
def test_wider_ids_are_not_taken_for_bytes(dtype, eos):
    rng = np.random.default_rng(0)
    # Frequent tokens have small ids in a real vocabulary. Uniform ids are the hardest to notice.
    skewed = (50257 ** rng.random(3000)).astype(int)
    for ids in (skewed, skewed[:300], rng.integers(50257, size=3000), rng.integers(65, size=50)):
        ids.astype(dtype).tofile("a.bin")
        with pytest.raises(tfpp.ConfigError, match="wider dtype, such as uint16"):
            tfpp.read("a.bin", dtype="uint8", eos=eos)
    np.save("a.npy", skewed.astype(dtype).view("uint8"))
    assert count_tokens("a.npy", eos=False) == skewed.astype(dtype).nbytes


def test_ids_that_really_are_bytes_are_accepted():
    rng = np.random.default_rng(0)
    cyrillic = np.frombuffer(("a" + "привет" * 999).encode(), "uint8")
    shifted = np.frombuffer(("Привет, как дела? " * 300).encode(), "uint8") + 3
    random_bytes = (rng.integers(256, size=size) for size in (1, 2, 3, 9, 40, 300, 5000))
    for ids in (cyrillic, shifted, *random_bytes):
        ids.astype("uint8").tofile("a.bin")
        assert count_tokens("a.bin", dtype="uint8", eos=False) == len(ids)


def count_tokens(name, **options):
    return sum(map(len, read_quickly(name, **options)))


def test_other_mistakes(monkeypatch):
    files.npy("cut.npy", DOCS)
    cut("cut.npy", 8)
    files.npy("floats.npy", DOCS, "float32")
    files.datatrove("cut.ds", DOCS)
    cut("cut.ds", 2)
    files.raw("a.bin.gz", DOCS)
    files.raw("long.bin", DOCS)
    pathlib.Path("a.txt").write_text("text")
    monkeypatch.setattr(token_ids, "_MOST_TOKENS_IN_A_BLOCK", 100)
    for name, options, message in [
        ("cut.npy", {"eos": EOS}, "cut short"),
        ("floats.npy", {"eos": EOS}, "a vector of integers"),
        ("cut.ds", {}, "cut short"),
        ("a.bin.gz", RAW, "Decompress"),
        ("a.txt", {"eos": EOS}, "eos does not apply to a.txt"),
        (["long.bin", "a.txt"], RAW, "a.txt is among token files"),
        ("long.bin", {"dtype": "uint16", "eos": False}, "more than the limit of 100"),
    ]:
        with pytest.raises(tfpp.ConfigError, match=message):
            read_quickly(name, **options)


def test_a_loss_mask_that_leaves_a_token_out_is_refused():
    files.datatrove("a.ds", DOCS)
    np.ones(len(files.flat(DOCS)), bool).tofile("a.ds.loss")
    assert read_quickly("a.ds*") == DOCS
    overwrite("a.ds.loss", 5000, b"\0")
    config = {"data": "a.ds", "pp": "pack(64, split=True)", "batch_size": 8, "epochs": 1}
    with pytest.raises(tfpp.ConfigError, match=r"token 5001: .* move the \.loss files away"):
        list(tfpp.iterate(config))
    os.remove("a.ds.loss")
    assert take(tfpp.iterate(config), 1)


def test_the_model_gives_special_ids_and_bounds_the_ids(tiny_vocab, command):  # noqa: F811
    files.megatron("a.bin", [[5, 6], [12]])
    config = {
        "data": {"files": "a.bin", "model": "vocab.txt"},
        "pp": "add_cls|pad(4)",
        "batch_size": 2,
    }
    assert next(iter(tfpp.load_eval(config)))["labels"].numpy().tolist() == [
        [2, 5, 6, 0],
        [2, 12, 0, 0],
    ]
    files.raw("b.bin", [[5, EOS], [6, 6, EOS]])
    result = command("run", "--pp", "add_eos", "b.bin", "--dtype", "uint16", "--eos", EOS)
    assert result.examples == [{"labels": [5, EOS, EOS]}, {"labels": [6, 6, EOS, EOS]}]
    files.megatron("a.bin", [[5, 6], [1200]])
    with pytest.raises(tfpp.ConfigError, match="token 3: 1200 is not one of the model's"):
        list(tfpp.iterate({**config, "epochs": 1}))


def test_a_stored_position_among_cut_rows_still_gives_its_batch():
    """The numbers are those of the first release that had token files. Never change them."""
    (np.arange(6_000_000, dtype="uint32") % 2**21).tofile("a.bin")
    digests = [-838325413, 1869479110, 2, 0, 1, 950817653, 950817653, 1518615412, -262520625]
    cursor = [0, 0, 4092, 0, 0, 0, 5999895, 0, 0, 0, 2137, 0, 0, 0]
    start = np.array([[2, 4001, *digests, -1580379313, -2020175437, 262144, *cursor, 0, 697417323]])
    data = {"files": "a.bin", "dtype": "uint32", "eos": 999}
    config = {"data": data, "pp": "pack(1023, split=True)", "batch_size": 2}
    assert next(tfpp.iterate(config, start=start))["labels"][:, 0].tolist() == [776350, 1325703]
