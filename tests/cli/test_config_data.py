"""Where the commands find their input: in the config's data, in named files, or in a pipe."""

import os
import sys

import pytest

from tests.marks import slow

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
    write("a.txt", "the cat\ndog\n")
    write("b.dat", [{"body": "a dog ran", "meta": None}])
    return f"--config={write('config.py', CONFIG)}"


def test_run_writes_each_source_of_the_config(command, config):
    rows = [row["labels"] for row in command("run", config).examples]
    assert rows == [[5, 6, 0], [13, 0, 0], [12, 13, 14]]


@pytest.mark.parametrize("name", ["check", slow("show")])
def test_a_report_has_a_part_for_each_source(command, config, name):
    first, second = command(name, config).out.split("== b ==")
    assert "body" in second and "body" not in first


@pytest.mark.slow
def test_stats_gives_each_sources_tokens_and_epochs(command, config):
    stats = command("stats", config, "--steps=10").out
    assert "a  75.0% of the rows, 45 tokens, 15.00 epochs of 3 tokens" in stats
    assert "b  25.0% of the rows, 30 tokens, 10.00 epochs of 3 tokens" in stats


@pytest.fixture
def config_without_ops(write):
    content = "def get_config(): return {'input': {'data': 'a.txt', 'pp': ''}}"
    write("a.txt", "the cat")
    return f"--config={write('config.py', content)}"


def test_named_or_piped_input_comes_before_the_configs(
    command, config_without_ops, write, monkeypatch
):
    assert command("run", config_without_ops, write("c.txt", "mat")).examples == [{"text": "mat"}]
    reading, writing = os.pipe()
    os.write(writing, b'{"text": "on"}\n')
    os.close(writing)
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert command("run", config_without_ops).examples == [{"text": "on"}]


def test_an_idle_pipe_is_passed_over_with_a_note(command, config_without_ops, monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as pipe, open(writing, "w"):
        monkeypatch.setattr(sys, "stdin", pipe)
        result = command("run", config_without_ops)
    assert result.examples == [{"text": "the cat"}]
    assert "the pipe is empty" in result.err


@pytest.mark.slow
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
