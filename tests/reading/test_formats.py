"""The examples that each format gives, however its files are cut, and the types of their fields."""

import csv
import gzip
import json
import random
import re
import sys
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import zstandard

import tfpp
import tfpp.formats
from tests import support
from tests.reading.saving import save, serialized
from tests.reading.support import examples, open_files, read, read_block
from tfpp.data.formats.readers import jsonl
from tfpp.data.schema.types import WantedFields
from tfpp.data.sources.blocks import Blocks

KINDS = (
    "txt txt.gz jsonl jsonl.gz jsonl.zst csv csv.gz parquet array_record tfrecord tfrecord.gz "
    "tfrecord.zz jsonl.xz jsonl.bz2 json json.gz"
).split()


def texts(count, seed=0):
    rng = random.Random(seed)
    sizes = (rng.choice([0, 1, 5, 40, 900]) for _ in range(count))
    return [f"t{i} " + "".join(rng.choices('abcé, "', k=size)) for i, size in enumerate(sizes)]


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_hold_each_example_once_in_any_order(tmp_path, kind):
    expected = texts(120)
    path = save(tmp_path / f"a.{kind}", [{"text": text} for text in expected])
    source = open_files(path)
    for block_bytes in (1300, 2**20):
        blocks = Blocks(source, block_bytes)
        order = random.Random(0).sample(range(len(blocks)), len(blocks))
        found = {index: read_block(blocks, index) for index in order}
        assert [row["text"].decode() for i in sorted(found) for row in found[i]] == expected
        assert len(blocks) > 5 or block_bytes == 2**20


def test_read_takes_every_format(tmp_path):
    paths, expected = [], []
    for seed, kind in enumerate(KINDS):
        own = texts(60, seed)
        paths.append(save(tmp_path / f"a.{kind}", [{"text": text} for text in own]))
        expected += own
    (batch,) = tfpp.read(paths).batch(len(expected) + 1).as_numpy_iterator()
    assert [text.decode() for text in batch["text"]] == expected


def test_lines_are_cut_right_at_every_byte(tmp_path):
    content = "\ufeffa\r\nbé\r\r\n \nc\rd\n\ne\r\n\u3000\nlong line\r"
    expected = [{"text": text.encode()} for text in ["a", "bé", "c", "d", "e", "long line"]]
    for name, data, encoding in [
        ("a.txt", content.encode(), "utf-8"),
        ("b.txt", content.encode()[:-1], "utf-8"),
        ("c.txt", content.encode("utf-16-le"), "utf-16-le"),
        (
            "d.txt",
            gzip.compress(content[:5].encode()) + gzip.compress(content[5:].encode()),
            "utf8",
        ),
        ("e.txt", b"".join(zstandard.compress(c.encode()) for c in content), "utf-8"),
    ]:
        (tmp_path / name).write_bytes(data)
        # A compressed byte counts as four, so a size of 4 cuts at each of them.
        for block_bytes in (1, 2, 3, 5, 11) if name in ("a.txt", "b.txt", "c.txt") else (4, 11):
            assert examples(tmp_path / name, block_bytes, encoding=encoding) == expected


def test_a_json_array_is_cut_right_at_every_byte(tmp_path):
    saved = [{"text": text} for text in ["a\\", '"],{', "", '\\"\n é', "\\\\[}"]]
    expected = [{"text": example["text"].encode()} for example in saved]
    pretty = json.dumps(saved, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    path = tmp_path / "a.json"
    for text, encoding in [
        (json.dumps(saved), "utf-8"),
        (f"\ufeff {pretty}\n", "utf-8"),
        (pretty, "utf-16"),
    ]:
        path.write_bytes(text.encode(encoding))
        for block_bytes in (1, 2, 7, 1000):
            assert examples(path, block_bytes, encoding=encoding) == expected
    path.write_text("".join(json.dumps(example) + "\n" for example in saved))
    assert examples(path) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"a": 1}, 2]', "item 2: this is not an object"),
        ('[{"a": 1}, {"a": 1} {"a": 2}]', "item 2: this is not JSON"),
        ('[{"a": 1}, {"a": 1 2}]', "item 2: this is not JSON"),
        ('[{"a": "x"}, {"a": "x\ny"}]', "item 2: this is not JSON"),
        ('[{"a": 1}]\n[{"a": 2}]', "text outside the array"),
        ('[{"a": 1}] x', "text outside the array"),
        ('[{"a": 1},', "cut short"),
        ("[ ]", "no examples"),
    ],
)
def test_a_broken_json_array_is_refused(tmp_path, content, cause):
    (path := tmp_path / "a.json").write_text(content)
    with pytest.raises(tfpp.ConfigError, match=cause):
        examples(path)


@pytest.mark.parametrize(
    "name", ["alpaca_en_demo", "dpo_en_demo", "glaive_toolcall_en_demo", "kto_en_demo"]
)
def test_published_json_arrays(name):
    path = support.published(f"chats/{name}.json")
    with open(path) as file:
        saved = json.load(file)
    assert len(examples(path)) == len(saved)
    found = examples(path, 50_000, fields=[f"{key}:json" for key in saved[0]])
    assert [{k: json.loads(v) for k, v in row.items()} for row in found] == saved


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.zst", "parquet", "tfrecord", "array_record"])
def test_a_bad_example_in_a_late_block_is_named(tmp_path, kind):
    good = [{"text": text, "n": 1} for text in texts(130) * 10]
    bad = {"text": "x", "n": None if kind == "parquet" else [1, 2]}
    path = save(tmp_path / f"a.{kind}", [*good[:1200], bad, *good[1200:]])
    with pytest.raises(tfpp.ConfigError, match=rf"a\.{kind}, (line|row|record) 1201: 'n' "):
        examples(path, 20_000)
    assert len(examples(path, 20_000, fields=["text"])) == 1301


@pytest.mark.parametrize("kind", [k for k in KINDS if k not in ("txt", "jsonl", "csv")])
def test_a_file_cut_short_is_an_error(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    save(path, [{"text": text} for text in texts(40)])
    whole = path.read_bytes()
    for size in [len(whole) - 1, len(whole) - 5, len(whole) // 2, len(whole) // 3 + 1, 20]:
        path.write_bytes(whole[:size])
        with pytest.raises(tfpp.ConfigError, match=rf"a\.{kind}.*(damaged|cut short)"):
            examples(path, 1000)


def test_no_changed_byte_of_a_tfrecord_goes_unseen(tmp_path):
    path = tmp_path / "a.tfrecord"
    save(path, [{"text": f"text {n}"} for n in range(4)])
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        record = place // (len(whole) // 4) + 1
        with pytest.raises(tfpp.ConfigError, match=f"record {record}: the file is damaged"):
            examples(path, 50)


def test_a_record_that_holds_a_tfrecord_file_is_one_record(tmp_path):
    save(tmp_path / "inner.tfrecord", [{"text": "inner"}] * 40)
    expected = [{"text": (tmp_path / "inner.tfrecord").read_bytes()}] * 3
    path = save(tmp_path / "a.tfrecord", expected)
    assert examples(path) == expected
    with pytest.raises(tfpp.ConfigError, match="record"):
        examples(path, 300)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_nested_fields(tmp_path, kind):
    saved = [
        {"messages": [{"role": "user", "content": "a"}], "meta": {"n": 1, "spans": [[1], []]}},
        {"messages": [], "meta": {"n": 2, "spans": []}},
    ]
    path = save(tmp_path / f"a.{kind}", saved)
    assert read(path) == [
        {
            "messages": {"role": [b"user"], "content": [b"a"], "extra": [b""]},
            "meta": saved[0]["meta"],
        },
        {"messages": {"role": [], "content": [], "extra": []}, "meta": saved[1]["meta"]},
    ]
    assert examples(path, fields=["messages/role", "meta/n:int32"])[0] == {
        "messages": {"role": [b"user"]},
        "meta": {"n": 1},
    }


def test_the_fix_for_a_list_that_was_empty_at_first_works(tmp_path):
    saved = [{"id": 1, "answers": {"start": [], "text": []}}] * 1000
    path = save(tmp_path / "a.jsonl", [*saved, {"id": 2, "answers": {"start": [3], "text": ["a"]}}])
    with pytest.raises(tfpp.ConfigError, match=r"line 1001: .* --fields answers/start:int64\[\]\."):
        examples(path)
    last = examples(path, fields="id,answers,answers/start:int64[]")[-1]
    assert last == {"id": 2, "answers": {"start": [3], "text": [b"a"]}}
    path = save(tmp_path / "b.jsonl", [{"answers": []}] * 1000 + [{"answers": [{"start": 3}]}])
    assert examples(path, fields="answers/start:int64[]")[-1] == {"answers": {"start": [3]}}


PLAIN = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes"}]
CALL = {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": {"x": 1}}]}


def restored(messages):
    columns = zip(messages["role"], messages["content"], messages["extra"])
    return [
        {"role": role.decode(), "content": content.decode(), **json.loads(extra or "{}")}
        for role, content, extra in columns
    ]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize("before", [1, 1100])
def test_messages_keep_what_only_some_of_them_have(tmp_path, kind, before):
    chats = [[{**PLAIN[0], "name": None}, PLAIN[1]]] * before + [[PLAIN[0], CALL]]
    path = save(tmp_path / f"a.{kind}", [{"messages": chat} for chat in chats], group=500)
    found = examples(path, needs=WantedFields(read={"messages"}))
    assert [restored(row["messages"]) for row in found] == [PLAIN] * before + [chats[-1]]
    assert examples(path) == found
    assert json.loads(examples(path, fields="messages:json")[-1]["messages"])[1]["tool_calls"]


def test_a_message_without_content_is_not_an_empty_text(tmp_path):
    odd = {"role": "assistant", "text": "yes"}
    path = save(tmp_path / "a.jsonl", [{"messages": PLAIN}, {"messages": [odd]}])
    found = examples(path, needs=WantedFields(read={"messages"}))
    assert restored(found[1]["messages"]) == [{**odd, "content": None}]


def test_tools_beside_messages_are_json(tmp_path):
    tools = [{"name": "f", "parameters": {"x": {"type": "int"}}}, {"name": "g"}]
    path = save(tmp_path / "a.jsonl", [{"messages": PLAIN}, {"messages": PLAIN, "tools": tools}])
    assert [json.loads(row["tools"] or "null") for row in examples(path)] == [None, tools]


def test_fields_that_no_op_reads_need_no_fixed_type(tmp_path):
    saved = [{"text": "a", "id": 1, "meta": 1, "url": "u"}, {"text": "b", "id": 2, "meta": [None]}]
    warnings = []
    path = save(tmp_path / "a.jsonl", saved)
    found = examples(path, needs=WantedFields(read={"text"}), warn=warnings.append)
    assert found == [{"text": b"a", "id": 1}, {"text": b"b", "id": 2}]
    assert len(warnings) == 1
    assert "['meta', 'url'] are left out" in warnings[0]
    assert examples(path, fields="text,id,meta:json")[1]["meta"] == b"[null]"


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("place", "value", "default"),
    [
        (0, "dog", b""),
        (2, 2.5, 0),
        (2, [7], []),
        (1500, "dog", b""),
        (1500, 2.5, 0),
        (1500, [7], []),
    ],
)
def test_a_rare_field_that_an_op_reads_is_never_dropped(tmp_path, kind, place, value, default):
    saved = [{"text": "a", **({"b": None} if kind == "parquet" else {})} for _ in range(1501)]
    saved[place]["b"] = value
    path, needs = save(tmp_path / f"a.{kind}", saved, group=400), WantedFields(read={"text", "b"})
    with pytest.raises(tfpp.ConfigError, match="'b'") as error:
        examples(path, needs=needs)
    fix = re.search(r"b:\S+=0?", str(error.value))[0]
    expected = [default] * 1501
    expected[place] = b"dog" if value == "dog" else value
    assert [row["b"] for row in examples(path, needs=needs, fields=["text", fix])] == expected


GAPS = [{"text": "cat", "b": "dog", "w": 5.0}, {"text": "cat"}, {"text": "cat"}]
DEFAULTS = ["text", "b:string=", "w:float32=1.5"]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "tfrecord", "parquet"])
def test_a_default_fills_gaps(tmp_path, kind):
    found = examples(save(tmp_path / f"a.{kind}", GAPS), fields=DEFAULTS)
    assert [(row["b"], row["w"]) for row in found] == [(b"dog", 5), (b"", 1.5), (b"", 1.5)]


def test_a_default_fills_gaps_under_load(tmp_path, tiny_vocab):
    path = save(tmp_path / "a.jsonl", GAPS)
    pp = f"encode({tiny_vocab!r}, 5, second='b', second_optional=True)"
    data = {"a": {"files": path, "fields": DEFAULTS}}
    (batch,) = tfpp.load_eval({"data": data, "pp": pp, "batch_size": 3}).as_numpy_iterator()
    assert batch["input_ids"].tolist() == [[2, 6, 3, 13, 3], [2, 6, 3, 0, 0], [2, 6, 3, 0, 0]]
    assert batch["w"].tolist() == [5, 1.5, 1.5]


def test_a_rare_feature_of_records_is_a_list(tmp_path):
    path = save(tmp_path / "a.tfrecord", [{"text": "a"}, {"text": "b"}, {"text": "c", "w": 5}])
    assert [row["w"] for row in examples(path, needs=WantedFields(read={"text", "w"}))] == [
        [],
        [],
        [5],
    ]


def test_load_warns_of_a_rare_number_that_it_leaves_out(tmp_path, caplog):
    path = save(tmp_path / "a.jsonl", [{"labels": [1], "w": 2}, *[{"labels": [2]}] * 3])
    tfpp.load_eval({"data": path, "pp": "pad(2, 0)", "batch_size": 1})
    assert "['w'] are left out" in caplog.text


@pytest.mark.parametrize("fields", [(), ("a", "b")])
def test_pyarrow_changes_no_result(tmp_path, monkeypatch, fields):
    """The other tests tie the result of Python's parser to written-out values."""
    good = '{"a": "2020-01-01", "b": [0.1, 2]}\n'
    oddities = [
        *[good, good.replace("\n", "\r"), good.strip() + good, good.replace(", ", ",\n", 1), "\n"],
        *(good.replace("0.1", new) for new in ["null", "1e60", "NaN", "true", '"1"', "2" * 30]),
        *(
            good.replace("2020", new)
            for new in ["\\ud800", "\\u0000", "\udcff", "\t", "\\ud83c\\udf75"]
        ),
        *(good.replace('"b"', new) for new in ['"c": 1, "b"', '"c": null, "b"', '"a": "", "b"']),
        *[good.strip() + good + '{"a": "", "b":\n[]}\n', good.strip() + good + "\n"],
        *['{"a": "x"}\n', "null\n", "\ufeff" + good],
    ]

    def outcome(path):
        try:
            return repr(examples(path, fields=fields))
        except tfpp.ConfigError as error:
            return str(error)

    for line in oddities:
        (path := tmp_path / "a.jsonl").write_bytes(
            (good * 2 + line).encode(errors="surrogateescape")
        )
        with_arrow = outcome(path)
        with monkeypatch.context() as without:
            without.setattr(jsonl.JsonLinesReader, "parse_records", lambda *_: None)
            assert outcome(path) == with_arrow


def test_parquet_types(tmp_path):
    table = pa.table(
        {
            "image": [{"bytes": b"\xff\x00", "path": None}],
            "ids": pa.array([[1, 2]], pa.list_(pa.int32(), 2)),
            "kind": pa.array(["a"]).dictionary_encode(),
            "day": pa.array([0], pa.date32()),
            "x": [0.1],
            "tags": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    dataset = tfpp.read(tmp_path / "a.parquet")
    assert dataset.element_spec["ids"] == tf.TensorSpec([2], tf.int32)
    assert list(map(support.plain, dataset)) == [
        {
            "image": {"bytes": b"\xff\x00"},
            "ids": [1, 2],
            "kind": b"a",
            "day": b"1970-01-01",
            "x": 0.1,
            "tags": b'{"k": 1}',
        }
    ]


def test_only_the_columns_in_use_are_read_from_parquet(tmp_path):
    rng = random.Random(0)
    saved = [{"text": "a", "blob": rng.randbytes(2000)} for _ in range(2000)]
    source = open_files(save(tmp_path / "a.parquet", saved, group=500), fields=["text"])
    blocks = Blocks(source)
    assert sum(len(blocks.read(index)) for index in range(len(blocks))) == 2000
    assert source.files[0].bytes_read < source.files[0].size / 5


def test_sequence_examples_and_missing_lists(tmp_path):
    record = tf.train.SequenceExample.FromString(serialized({"id": 7}))
    for frame in ([1, 2], [3]):
        record.feature_lists.feature_list["frames"].feature.add().int64_list.value.extend(frame)
    path = save(tmp_path / "a.tfrecord", [record.SerializeToString()])
    assert read(path) == [{"id": 7, "frames": [[1, 2], [3]]}]
    path = save(tmp_path / "b.tfrecord", [{"a/b": [1, 2], "x": 0.5}, {"x": 1.5}])
    assert examples(path) == [{"a/b": [1, 2], "x": 0.5}, {"a/b": [], "x": 1.5}]
    assert examples(path, fields=["a/b:int32[]"]) == [{"a/b": [1, 2]}, {"a/b": []}]


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.zst", "parquet", "tfrecord", "array_record"])
def test_any_file_system_that_fsspec_knows(tmp_path, kind):
    saved = [{"text": text.encode() if "record" in kind else text} for text in texts(50)]
    local = save(tmp_path / f"a.{kind}", saved)
    fsspec.filesystem("memory").put(local, f"/formats/a.{kind}")
    assert examples(f"memory://formats/a.{kind}", 3000) == examples(local)


@pytest.mark.parametrize(
    ("kind", "module", "extra"),
    [
        ("txt.zst", "zstandard", "zstd"),
        ("array_record", "array_record.python.array_record_module", "array_record"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, kind, module, extra):
    path = save(tmp_path / f"a.{kind}", [{"text": "a"}])
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tfpp.ConfigError, match=rf"tfpp\[{extra}\]"):
        tfpp.read(path)


@pytest.mark.slow
def test_the_iterator_of_read_is_saved_and_restored(tmp_path):
    saved = [{"ids": list(range(n))} for n in range(1, 6)]
    files = [save(tmp_path / f"{n}.jsonl.gz", part) for n, part in enumerate([saved, [], saved])]
    iterator = iter(tfpp.read(files))
    for step, example in enumerate(saved * 2):
        prefix = tf.train.Checkpoint(data=iterator).write(str(tmp_path / f"step{step}"))
        iterator = iter(tfpp.read(files)) if step == 3 else iterator
        tf.train.Checkpoint(data=iterator).read(prefix)
        assert support.plain(next(iterator)) == example


def test_long_nested_texts_come_in_small_batches(tmp_path):
    saved = [{"messages": [{"role": "user", "content": "a" * 500_000}]}] * 40
    assert max(map(len, open_files(save(tmp_path / "a.jsonl", saved)).tables(0))) == 1


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "tfrecord"])
def test_a_field_that_comes_late_is_never_dropped_in_silence(tmp_path, kind):
    early = save(tmp_path / f"a.{kind}", [{"n": 1}] * 1500, group=500)
    files = [early, save(tmp_path / f"b.{kind}", [{"n": 2, "weight": 0.5}])]
    for needs in (None, WantedFields(read={"n", "weight"})):
        with pytest.raises(tfpp.ConfigError, match=rf"b\.{kind}, \w+ 1: .*'weight'"):
            examples(files, needs=needs)
    for passes in (True, False):
        warnings, needs = [], WantedFields({"n"}, lambda *_, passes=passes: passes)
        assert examples(files, needs=needs, warn=warnings.append)[-1] == {"n": 2}
        assert ["['weight'] are left out" in text for text in warnings] == [True] * passes


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "tfrecord"])
def test_an_integer_does_not_lose_digits_in_a_field_of_floats(tmp_path, kind):
    early = [{"x": 0.5}] * 1000
    if kind == "parquet":
        pq.write_table(pa.table({"x": np.float32([0.5] * 1000)}), tmp_path / "a.parquet")
    else:
        save(tmp_path / f"a.{kind}", early)
    save(tmp_path / f"b.{kind}", [{"x": 2**30}, {"x": 123456789}])
    with pytest.raises(tfpp.ConfigError, match=r"2: 'x' holds 123456789, .* --fields x:float64"):
        examples(tmp_path / f"*.{kind}")
    assert examples(tmp_path / f"*.{kind}", fields="x:float64")[-1] == {"x": 123456789}


def test_published_parquet_files():
    path = support.published("parquet/repeated_no_annotation.parquet")
    assert [row["id"] for row in read(path, ["id"])] == pq.read_table(path)["id"].to_pylist()
    path = support.published("parquet/float16_nonzeros_and_nans.parquet")
    with pytest.raises(tfpp.ConfigError, match="put x:float16=0 in"):
        examples(path)
    expected = [x or 0 for x in pq.read_table(path)["x"].to_pylist()]
    np.testing.assert_array_equal(
        [row["x"] for row in examples(path, fields="x:float16=0")], expected
    )


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_advice_for_a_null_in_a_list_works(tmp_path, kind):
    path = save(tmp_path / f"a.{kind}", [{"x": [1, 2]}, {"x": [None, 1]}])
    with pytest.raises(tfpp.ConfigError, match=r"2: .* --fields x:json\."):
        examples(path)
    assert examples(path, fields="x:json")[1] == {"x": b"[null, 1]"}


def test_parquet_extension_types(tmp_path):
    tensors, ids = np.arange(12, dtype=np.int8).reshape(2, 2, 3), [uuid.UUID(int=n) for n in (0, 7)]
    columns = {
        "id": pa.array([one.bytes for one in ids], pa.uuid()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "half": np.float16([0.5, 2]),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert tfpp.read(path).element_spec["tensor"] == tf.TensorSpec([2, 3], tf.int8)
    assert read(path) == [
        {"id": str(one).encode(), "tensor": tensor.tolist(), "half": half}
        for one, tensor, half in zip(ids, tensors, [0.5, 2])
    ]


@pytest.mark.parametrize("nest", [str, lambda text: [{"role": "user", "content": text}]])
def test_parquet_is_cut_by_its_decoded_size(tmp_path, nest):
    saved = [{"prompt": nest(str(n % 7) * 4000)} for n in range(3000)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_pylist(saved), path, write_page_checksum=nest is str)
    blocks = Blocks(open_files(path))
    tables = [blocks.read(index) for index in range(len(blocks))]
    assert sum(map(len, tables)) == 3000
    assert max(map(len, tables)) * 4000 < 1.5 * 2**20


def test_a_table_does_not_change_the_limit_of_the_csv_module(tmp_path):
    before = csv.field_size_limit()
    # Python's own limit is 131,072.
    (path := tmp_path / "a.csv").write_text(f"text\n{'a' * 200_000}\n")
    assert len(examples(path)[0]["text"]) == 200_000
    assert csv.field_size_limit() == before or sys.version_info < (3, 10)


@pytest.mark.parametrize(
    ("name", "content", "fixes"),
    [
        ("a.csv", "great film,1\nbad film,0\n", {"--columns": {"columns": "text,label"}}),
        ("a.csv", "name,2020\na,1\nb,2\n", {"--header_line 1": {"header_line": 1}}),
        ("a.tsv", 'text\n"one\ntwo"\n', {"--noquotes": {"quotes": False}}),
        ("a.tsv", 'text\n"one\ntwo"\nthree\n', {"--quotes": {"quotes": True}}),
    ],
)
def test_a_table_that_would_lose_rows_is_refused(tmp_path, name, content, fixes):
    (path := tmp_path / name).write_text(content)
    for flag, options in fixes.items():
        with pytest.raises(tfpp.ConfigError, match=flag):
            examples(path)
        assert len(examples(path, **options)) == 2


@pytest.mark.parametrize(("above", "below"), [("```csv", "```"), ("Prices", "Source: us\nPage 1")])
def test_notes_around_a_table_do_not_turn_it_into_one_column(tmp_path, above, below):
    table = "item,colour\npen,red\ncup,blue\nhat,grey"
    (path := tmp_path / "a.csv").write_text(f"{above}\n{table}\n{below}\n")
    with pytest.raises(tfpp.ConfigError, match=r"line 6: the columns are \['item', 'colour'\]"):
        examples(path)
    path.write_text("review\nGood, cheap\nBad, slow\nFine\n")
    assert [row["review"] for row in examples(path)] == [b"Good, cheap", b"Bad, slow", b"Fine"]


def test_the_advice_for_a_missing_field_names_only_unused_ones(tmp_path):
    whole = {"answer_text": "a", "answer_start": 1}
    for last, hint in [({}, r"\]\. If"), ({"answer_txt": "b"}, "Did you mean 'answer_txt'")]:
        path = save(tmp_path / "a.jsonl", [whole, whole, {"answer_start": 2, **last}])
        with pytest.raises(tfpp.ConfigError, match=f"'answer_text' is missing.*{hint}"):
            examples(path)


def test_a_reader_may_yield_numpy_arrays(tmp_path, monkeypatch):
    saved = [
        {"ids": np.arange(n, dtype=np.uint16), "grid": np.full((n, 2), n, np.float16)}
        | {"x": np.float64(n), "ok": np.bool_(n), "words": np.array(["a"] * n, str)}
        for n in range(4)
    ]

    class ArrayReader(tfpp.formats.Reader):
        def blocks(self, file, count, first):
            yield tfpp.formats.Block(enumerate(saved, 1))

    monkeypatch.setitem(tfpp.Registry.global_registry(), "formats.arrays", ArrayReader)
    (path := tmp_path / "a").write_text("x")
    dtypes = {
        key: spec.dtype for key, spec in tfpp.read(path, format="arrays").element_spec.items()
    }
    assert dtypes == dict(zip(saved[0], ["uint16", "float16", "float64", "bool", "string"]))
    expected = [support.plain({**row, "words": row["words"].astype(bytes)}) for row in saved]
    assert read(path, format="arrays") == expected
    saved.append({**saved[1], "ids": np.array([-1])})
    with pytest.raises(tfpp.ConfigError, match="row 5: 'ids' holds a number that does not fit"):
        examples(path, format="arrays")
