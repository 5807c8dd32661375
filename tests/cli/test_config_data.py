import os
import sys

import pytest

CONFIG = """
def get_config():
    data = {
        "a": dict(files="a.txt", weight=3),
        "b": dict(files="b.dat", format="jsonl", weight=1, pp="rename('body', 'text')"),
    }
    pp = "bert_tokenize('vocab.txt')|pad(3)|keep('labels')"
    return {"input": {"data": data, "pp": pp, "batch_size": 4}}
"""


@pytest.fixture
def config(write, tiny_vocab):
    write("a.txt", "the cat\ndog\n"), write("b.dat", [{"body": "a dog ran", "meta": None}])
    return f"--config={write('config.py', CONFIG)}"


def test_each_command_needs_only_the_config(command, config):
    rows = [row["labels"] for row in command("run", config).examples]
    assert rows == [[5, 6, 0], [13, 0, 0], [12, 13, 14]]
    for name in ("show", "check"):
        first, second = command(name, config).out.split("== b ==")
        assert "body" in second and "body" not in first
    stats = command("stats", config, "--steps=10").out
    assert "a  75.0% of the rows, 45 tokens, 15.00 epochs of 3 tokens" in stats
    assert "b  25.0% of the rows, 30 tokens, 10.00 epochs of 3 tokens" in stats


def test_named_or_piped_input_comes_before_the_configs(command, config, write, monkeypatch):
    assert command("run", config, write("c.txt", "mat")).examples == [{"labels": [9, 0, 0]}]
    reading, writing = os.pipe()
    os.write(writing, b'{"text": "on"}\n'), os.close(writing)
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert command("run", config).examples == [{"labels": [8, 0, 0]}]


def test_an_idle_pipe_is_not_waited_for_in_silence(command, config, monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as pipe, open(writing, "w"):
        monkeypatch.setattr(sys, "stdin", pipe)
        result = command("run", config)
    assert len(result.examples) == 3
    assert "the pipe is empty" in result.err


def test_an_example_that_an_op_refuses_is_named(command, write):
    write("a.jsonl", [{"tag": "x" if line == 20_000 else "a"} for line in range(1, 30_000)])
    error = command("run", "--pp=label_to_index(['a'], key='tag')", "a.jsonl", "-o=b.jsonl").error
    assert error.startswith("error: a.jsonl, line 20000: ")
    assert "x" in error.removeprefix("error: a.jsonl, line 20000: ")


def test_the_fix_for_text_under_another_name_works(command, write, tiny_vocab):
    write("a.csv", "id,content\n1,cat\n")
    fix, pp = "rename('content', 'text')", "bert_tokenize('vocab.txt')|keep('labels')"
    assert fix in command("run", "--pp", pp, "a.csv").error
    assert command("run", "--pp", f"{fix}|{pp}", "a.csv").examples == [{"labels": [6]}]
