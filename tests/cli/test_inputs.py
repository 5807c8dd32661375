"""How the command reads files: their formats and dialects, and what it says about bad ones."""

import gzip
import io
import os
import sys

import fsspec
import pytest
import tensorflow as tf

from tfpp.cli import input_flags, pipeline_flags
from tfpp.cli.commands import run
from tfpp.data.formats.helpers import lines
from tfpp.data.formats.options import ReadOptions
from tfpp.data.loading.sequential import SequentialInput
from tfpp.data.schema import from_values as values
from tfpp.data.schema.columns import to_columns
from tfpp.data.schema.fields import fields_from_spec
from tfpp.data.sources.source import Source
from tfpp.data.writing.output import OutputFiles
from tfpp.plan.build import build_plan

ROWS = [{"text": 'a, "b"\nc', "label": "1"}, {"text": "é; d", "label": "0"}]
CSV = 'text,label\n"a, ""b""\nc",1\né; d,0\n'
JSONL = '{"text": "a, \\"b\\"\\nc", "label": "1"}\n{"label": "0", "text": "é; d"}\n'
TSV = 'text\tlabel\n"a, ""b""\nc"\t1\né; d\t0\n'
SEMICOLONS = 'text;label\n"a, ""b""\nc";1\n"é; d";0\n'
LINES = [{"text": " one "}, {"text": "twö\u2028\x0c"}]

RESAVES = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no final newline": lambda text: text[:-1].encode(),
    "blank lines": lambda text: f"\n{text}\n \n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(command, write, monkeypatch):
    """Runs `tfpp run` on one file, but prints what it reads without passing it through tf.data.

    Building a dataset would be most of the time of these tests, which have no ops.
    """

    def print_examples(flags):
        (source,) = input_flags.choose_sources(flags, pipeline_flags.read(flags))
        with (
            input_flags.open_input(source, build_plan(""), 256) as batches,
            OutputFiles("-").writing(fields_from_spec(batches.spec)) as print_batch,
        ):
            for batch in batches:
                print_batch(to_columns(batch))

    monkeypatch.setattr(run, "main", print_examples)
    return lambda name, content, *flags: command("run", "--pp=", write(name, content), *flags)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", CSV, ROWS),
        ("a.TSV", TSV, ROWS),
        ("a.jsonl.gz", JSONL, ROWS),
        ("a.txt", " one \ntwö\u2028\x0c\n", LINES),
    ],
)
def test_files_as_people_save_them(command, write, name, content, expected):
    files = [write(f"{way} {name}", resave(content)) for way, resave in RESAVES.items()]
    # A line end inside a quoted cell is the cell's own, which offsets into it rely on.
    ends = {"crlf": "\r\n", "cr": "\r"} if name[2:].lower() in ("csv", "tsv") else {}
    assert command("run", "--pp=", *files).examples == [
        {**row, "text": row["text"].replace("\n", ends.get(way, "\n"))}
        for way in RESAVES
        for row in expected
    ]


@pytest.mark.parametrize(
    "content",
    [
        SEMICOLONS,
        TSV,
        "sep=;\n" + SEMICOLONS,
        CSV.replace("text,label", " Text ,LABEL"),
        'text, label\n"a, ""b""\nc", 1\né; d, 0\n',
        'text,label,,\n"a, ""b""\nc",1,,\n,,,\né; d,0,,\n',
        'text|label\n"a, ""b""\nc"|1\né; d|0\n',
    ],
)
def test_spreadsheet_dialects(read, content):
    assert read("a.csv", content).examples == ROWS


@pytest.mark.parametrize("title", ["Reviews\n\n", "Reviews,\nMarch,\n,\n", '"Reviews, all"\n'])
@pytest.mark.parametrize("column", ["text", "body"])
def test_a_title_above_the_header_is_skipped_with_a_warning(read, title, column):
    result = read("a.csv", f"{title}{column},n\nx,1\ny,2\n")
    assert result.examples == [{column: "x", "n": "1"}, {column: "y", "n": "2"}]
    assert "a.csv, line 1: 'Reviews" in result.err


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("text\na; b\nc; d\n", [], [{"text": "a; b"}, {"text": "c; d"}]),
        ("text\na, b\nc, d\n", [], [{"text": "a, b"}, {"text": "c, d"}]),
        ("Reviews\ntext\na\n", [], [{"text": "a"}]),
        ("kind,body\ntext,a\n", [], [{"kind": "text", "body": "a"}]),
        (",Review Text\n0,a\n", [], [{"column_1": "0", "review_text": "a"}]),
        ("a,1\n", ["--columns=text,n"], [{"text": "a", "n": "1"}]),
        ("x,y\ntext,n\na,1\n", ["--header-line=2"], [{"text": "a", "n": "1"}]),
        ('text\tn\n"a" b\t1\n', ["--noquotes"], [{"text": '"a" b', "n": "1"}]),
        ("text:n\na,b:1\n", ["--delimiter=:"], [{"text": "a,b", "n": "1"}]),
        (
            "a,b,c,d\n 7,0.5,TRUE,x\n",
            ["--fields=a:int32,b:float,c:bool"],
            [{"a": 7, "b": 0.5, "c": True}],
        ),
        ("text\né\n".encode("utf-16"), ["--encoding=utf-16"], [{"text": "é"}]),
        ("text\n" + "a" * 200_000, [], [{"text": "a" * 200_000}]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_tables(read, content, flags, expected):
    assert read("a.csv", content, *flags).examples == expected


def test_empty_cells_and_totals_are_read_with_a_warning(read):
    result = read("a.csv", "text,n\n,1.0\n,2\nTotal,3\n", "--fields=text,n:int32")
    assert [example["n"] for example in result.examples] == [1, 2, 3]
    assert result.err.count("warning") == 2
    assert "line 2: 'text' is empty" in result.err
    assert "line 4: this looks like a row of totals" in result.err


def test_a_header_with_a_known_name_may_hold_a_number(read):
    assert "warning" not in read("a.csv", "text,2024\nbad,0\n").err


def test_a_stray_quote_in_a_table_of_one_column_is_refused(read):
    content = 'text\nzero\n"one\ntwo\nthree"\nfour\n'
    assert "a.tsv, line 3: a quote here joins several rows" in read("a.tsv", content).error
    assert len(read("a.tsv", content, "--noquotes").examples) == 5
    assert "warning" not in read("a.tsv", content, "--quotes").err


def test_a_nul_inside_a_line_is_text(read):
    result = read("a.csv", "text,n\0m\na\0,1\n")
    if sys.version_info < (3, 11):
        assert "line 1: a NUL in a table needs Python 3.11" in result.err
    else:
        assert result.examples == [{"text": "a\0", "n\0m": "1"}]


def test_json_types(read):
    first = {"n": 1, "x": 1, "words": [], "meta": {"ok": True}, "spans": [[0, 1], []]}
    second = {"n": -(2**63), "x": 0.1, "words": ["a"], "meta": {"ok": False}, "spans": []}
    assert read("a.jsonl", [first, second]).examples == [first, second]


def test_a_list_of_objects_becomes_an_object_of_lists(read):
    examples = [{"answers": []}, {"answers": [{"at": 1, "text": "a"}, {"at": 5, "text": "b"}]}]
    assert read("a.jsonl", examples).examples == [
        {"answers": {"at": [], "text": []}},
        {"answers": {"at": [1, 5], "text": ["a", "b"]}},
    ]


def test_fields_selects_and_converts(read):
    examples = [{"id": 1, "x": 0.1 + 0.2, "url": None}, {"id": "b", "x": 2}]
    assert read("a.jsonl", examples, "--fields=id:string,x:float64").examples == [
        {"id": "1", "x": 0.1 + 0.2},
        {"id": "b", "x": 2.0},
    ]


GOOD = '{"text": "a", "n": 1, "m": {"k": [1]}}\n'


@pytest.mark.parametrize("good_lines", [1, 1500], ids=["while inferring types", "later"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (GOOD.replace('"a"', "null"), "'text' is null"),
        (GOOD.replace("[1]", "[1, null]"), "'m/k' holds a list with a null"),
        (GOOD.replace('"text"', '"Text"'), "the field 'text' is missing"),
        (GOOD.replace('"k"', '"j"'), "the field 'm/k' is missing"),
        (GOOD.replace('"n"', '"new": 1, "n"'), "'new' is not in the first example"),
        (GOOD.replace('"n"', '"n": 2, "n"'), "'n' appears twice"),
        (GOOD.replace(": 1", ': "1"'), "'n' holds '1', where int64 is expected"),
        (GOOD.replace(": 1", ": true"), "'n' holds True"),
        (GOOD.replace("[1]", "1"), "where a list is expected"),
        (GOOD.replace(": 1", f": {2**63}"), "does not fit int64"),
        (GOOD.replace('"a"', '"\\ud83d"'), "half of a character"),
        (GOOD[:-5], "this is not JSON"),
        ('["a"]\n', "one JSON object"),
        ("[" * 100_000, "nested too deeply"),
        (GOOD.replace('"a"', '"é"').encode("cp1252"), "not utf-8 text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_is_named(read, line, cause, good_lines):
    content = GOOD.encode() * good_lines + (line if isinstance(line, bytes) else line.encode())
    error = read("a.jsonl", content).error
    assert f"a.jsonl, line {good_lines + 1}: " in error
    assert cause in error


def test_a_bad_line_late_in_the_input_leaves_no_output(command, write, tmp_path):
    write("a.jsonl", GOOD * 1500 + GOOD[:-5])
    error = command("run", "--pp=", "a.jsonl", "--output=out.jsonl").error
    assert "a.jsonl, line 1501: this is not JSON" in error
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        (
            "a.csv",
            'text,n\n"a\nb",1\nc\n',
            [],
            "line 4: the columns are ['text', 'n'], but this row has 1",
        ),
        ("a.csv", "text,n\na,b,1\n", [], "but this row has 3"),
        ("a.csv", 'text,n\n"a,1\nb,2\n', [], "line 2: a cell opens with a quote"),
        ("a.tsv", 'text\tn\n"a\t1\nb"\t2\n', [], "line 2: a quote here joins several rows"),
        ("a.csv", "text,Text\na,b\n", [], "line 1: two columns have the same name"),
        (
            "a.csv",
            "n\n1\n1,5\n",
            ["--delimiter=;", "--fields=n:float32"],
            "line 3: 'n' holds '1,5'",
        ),
        ("a.csv", "n\n256\n", ["--fields=n:uint8"], "does not fit uint8"),
        ("a.csv", "n\n1\n", ["--fields=n:integer"], "a dtype is one of"),
        ("a.csv", "text\n", [], "no examples in a.csv"),
        ("a.txt", "", [], "no examples in a.txt"),
        ("a.txt", "a\n".encode("utf-16"), [], "line 1: this is not utf-8"),
        ("a.txt", "a\n".encode("utf-16-le"), [], "line 1: this is not utf-8"),
        ("a.txt", "да\nнет\n".encode("utf-16-le"), [], "this is not utf-8"),
        ("a.txt", "да\nнет\n".encode("utf-16-be"), [], "line 1: this is not utf-8"),
        ("a.jsonl", '{"meta": {}}', [], "line 1: the example has no values"),
        ("a.jsonl", '{"m": {"\\ud800": 1}}', [], "line 1: a field's name holds"),
        ("a.txt", "a\n", ["--encoding=klingon"], "no text encoding 'klingon'"),
        ("a.txt.gz", gzip.compress(b"a\n" * 99, mtime=0)[:-6], [], "the gzip data is damaged"),
        ("a.jsonl", '{"x": 1e60}', [], "does not fit float32"),
        ("a.jsonl", '{"x": ' + "[" * 30 + "]" * 30 + "}", [], "nested more than 16 deep"),
        ("a.tfrecord", "\0 is no text, nor a record", [], "record 1: the file is damaged"),
        ("a.dat", "a\n", [], "--format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(read, name, content, flags, message):
    assert message in read(name, content, *flags).error


def test_limits_on_size(read, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 20)
    monkeypatch.setattr(values, "MAX_TEXT_BYTES", 10)
    assert "line 2: it has over 20 characters" in read("a.txt", "a\n" + "b" * 21).error
    assert "line 2: 'text' has over" in read("a.txt", "a\n" + "é" * 6).error


def test_globs_and_several_files_are_read_in_order(command, write):
    files = {"b.txt": "b\n", "a.txt": "a\n", "empty.txt": "", "[c].csv": "text\nc"}
    for name, content in files.items():
        write(name, content)
    result = command("run", "--pp=", "--input=*.txt", "[c].csv")
    assert [example["text"] for example in result.examples] == ["a", "b", "c"]
    assert "no file matches *.tsv" in command("run", "--pp=", "*.tsv").error
    assert "several formats" in command("run", "--pp=", ".").error


def test_names_that_are_not_utf8(command, write, tmp_path):
    name = os.fsdecode("é".encode("cp1252"))
    try:
        (tmp_path / name).mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    records = f"{name}/{name}.tfrecord"
    assert command("run", "--pp=", write(f"{name}.txt", "a"), "--output", records).status == 0
    assert command("run", "--pp=", records).examples == [{"text": "a"}]
    assert "no file matches" in command("run", "--pp=", f"{name}.csv").error


def test_any_file_system_that_fsspec_knows(command):
    with fsspec.open("memory://tfpp-test/a.txt.gz", "wb") as file:
        file.write(gzip.compress(b"a\nb\n"))
    result = command("run", "--pp=", "memory://tfpp-test/a.txt.gz")
    assert result.examples == [{"text": "a"}, {"text": "b"}]


def foreign_records(path, examples, options=None):
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for text, ids in examples:
            example = tf.train.Example()
            example.features.feature["text"].bytes_list.value.append(text.encode())
            example.features.feature["ids"].int64_list.value.extend(ids)
            writer.write(example.SerializeToString())


@pytest.mark.slow
def test_records_of_other_programs(command, tmp_path):
    foreign_records(tmp_path / "a.tfrecord-00000-of-00001", [("a", [1]), ("b", [])], "GZIP")
    assert command("run", "--pp=", "a.tfrecord*").examples == [
        {"text": "a", "ids": [1]},
        {"text": "b", "ids": []},
    ]
    foreign_records(tmp_path / "b.tfrecord", [("a", [1])] * 1200 + [("b", [2, 3])])
    assert "record 1201: 'ids' holds [2, 3]" in command("run", "--pp=", "b.tfrecord").error
    assert command("run", "--pp=", "b.tfrecord", "--fields=ids:int32[]").examples[0] == {"ids": [1]}


@pytest.mark.parametrize("format_", ["jsonl", "csv", "tfrecord"])
def test_standard_input(command, tmp_path, monkeypatch, format_):
    foreign_records(tmp_path / "records", [("a", [1])])
    content = {
        "jsonl": gzip.compress(b'{"text": "a"}'),
        "csv": b"text\r\na",
        "tfrecord": (tmp_path / "records").read_bytes(),
    }
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content[format_])))
    flags = [] if format_ == "jsonl" else ["--format", format_]
    assert command("run", "--pp=keep('text')", *flags).examples == [{"text": "a"}]


def test_input_is_read_only_as_batches_are_taken(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text(("a" * 99 + "\n") * 50_000)
    with SequentialInput(Source([str(path)], ReadOptions())) as opened:
        next(iter(opened))
        assert opened.bytes_read < opened.total_bytes() / 10
