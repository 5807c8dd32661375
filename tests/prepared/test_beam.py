"""Beam's default local runner downloads a program, so every pipeline here names FnApiRunner."""

import concurrent.futures
import json
import os
import pathlib
import shlex
import sys

import numpy as np
import pytest

import tfpp
from tests.prepared.support import RANDOM, TOKENIZE, contents, ids_of, needs, write_lines
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.prepared_folder import PreparedFolder
from tfpp.data.writing.job import PrepareRequest, plan_job
from tfpp.data.writing.preparing import Preparation
from tfpp.integrations import beam_shards

IN_MEMORY = "--runner=FnApiRunner --direct_running_mode=in_memory"
TWO_PROCESSES = "--runner=FnApiRunner --direct_running_mode=multi_processing --direct_num_workers=2"

CONFIG = f"""
import os
import tfpp

@tfpp.Registry.register("preprocess_ops.note_process", replace=True)
def note_process():
    open(f"process-{{os.getpid()}}", "w").close()
    return dict

def get_config():
    return dict(input=dict(pp="note_process|" + {RANDOM!r}))
"""


@pytest.fixture
def beam(monkeypatch):
    needs("apache_beam")
    import apache_beam
    from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner

    monkeypatch.setattr(SwitchingDirectRunner, "run_pipeline", lambda *_: pytest.fail("default"))
    return apache_beam


@pytest.fixture
def transformed(beam, tmp_path):
    def run(elements, transform, flags=IN_MEMORY):
        options = beam.options.pipeline_options.PipelineOptions(shlex.split(flags))
        with beam.Pipeline(options=options) as pipeline:
            rows = pipeline | beam.Create(elements) | transform
            lines = rows | beam.Map(json.dumps, default=lambda array: array.tolist())
            lines | beam.io.WriteToText(str(tmp_path / "rows"), shard_name_template="")
        return list(map(json.loads, (tmp_path / "rows").read_text().splitlines()))

    return run


def test_the_default_runner_is_never_chosen():
    with pytest.raises(tfpp.ConfigError, match="needs a runner"):
        beam_shards.choose_runner(None)
    for name in ("DirectRunner", "direct", "TestDirectRunner", "a.b.SwitchingDirectRunner"):
        assert beam_shards.choose_runner(name) == "FnApiRunner"
    assert beam_shards.choose_runner("DataflowRunner") == "DataflowRunner"


def test_a_missing_beam_names_the_extra(prepare, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    assert "tfpp[beam]" in prepare(TOKENIZE, "--beam", IN_MEMORY).error


@pytest.mark.slow
def test_a_shuffle_on_beam_gives_the_bytes_of_a_local_run(beam, prepare):
    flags = (f"{TOKENIZE}|keep('labels')", "--shuffle", "--output_format", "megatron")
    prepare(*flags, output="local")
    assert "is complete" in prepare(*flags, "--beam", TWO_PROCESSES).err
    assert contents("out") == contents("local")


@pytest.mark.slow
def test_retried_and_duplicated_work_gives_the_same_bytes(prepare):
    prepare(RANDOM, output="local")
    planned, folder = (
        plan_job(PrepareRequest(["in.jsonl"], RANDOM, shards=4)),
        PreparedFolder("out"),
    )
    preparation = Preparation(planned, folder)
    work = beam_shards.ShardWork(planned, folder)
    os.remove("vocab.txt")

    def attempt(shard):
        work.make(shard)
        preparation.finish()

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(attempt, [3, 3, 3, 0, 1, 1, 0, 2, 2, 2, 3]))
    assert contents("out") == contents("local")


@pytest.mark.slow
def test_two_worker_processes_give_the_bytes_of_a_local_run(beam, command, corpus, monkeypatch):
    pathlib.Path("config.py").write_text(CONFIG)
    arguments = ["prepare", "--config", "config.py", "in.jsonl", "--shards", 16, "--output"]
    command(*arguments, "local")
    command(*arguments, "out", "--part", "0/4")
    make = beam_shards.Launcher.make

    def make_without_the_vocabulary(*arguments):
        os.remove("vocab.txt")
        make(*arguments)

    monkeypatch.setattr(beam_shards.Launcher, "make", make_without_the_vocabulary)
    monkeypatch.setattr(Blocks, "read", lambda *_: pytest.fail("the launcher read a block"))
    assert "Made 12 shards" in command(*arguments, "out", "--beam", TWO_PROCESSES).err
    assert contents("out") == contents("local")
    assert len({path.name for path in pathlib.Path().glob("process-*")}) == 3


def test_mistakes_on_beam_are_one_message(beam, prepare, corpus):
    assert "needs a runner" in prepare(TOKENIZE, "--beam", "").error
    assert "Beam refuses" in prepare(TOKENIZE, "--beam", "--runner=Nonsense").error
    corpus[700]["text"] = ["no", "text"]
    write_lines("in.jsonl", corpus)
    assert "in.jsonl, line 701: " in prepare(TOKENIZE, "--beam", IN_MEMORY).error
    assert not os.path.exists("out/_manifest.json")


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(IN_MEMORY, marks=pytest.mark.exhaustive),
        pytest.param(TWO_PROCESSES, marks=pytest.mark.slow),
    ],
)
def test_preprocess_needs_no_file_on_the_workers(transformed, command, corpus, flags):
    transform = tfpp.beam.Preprocess(f"{TOKENIZE}|filter_length(3)|drop('text')", batch_size=64)
    os.remove("vocab.txt")
    rows = sorted(transformed(corpus, transform, flags), key=lambda row: row["id"])
    assert rows == [{"id": e["id"], "labels": ids_of(e)} for e in corpus if len(ids_of(e)) >= 3]


def test_preprocess_masks_alike_in_any_batches(transformed, command, corpus):
    def masked(**options):
        transform = tfpp.beam.Preprocess(f"{TOKENIZE}|mask_tokens(0.5)|drop('text')", **options)
        return sorted(transformed(corpus[:60], transform), key=lambda row: row["id"])

    assert masked(batch_size=7) == masked(batch_size=60) != masked(seed=1)


def test_preprocess_takes_texts_and_arrays(transformed, command, corpus):
    packing = tfpp.beam.Preprocess(f"{TOKENIZE}|pack(6)|keep('segment_ids')")
    assert transformed(["the cat sat", "a dog"], packing) == [{"segment_ids": [1, 1, 1, 2, 2, 0]}]
    elements = [{"labels": np.array([5, 6]), "meta": {"rows": [[1], [2, 3]]}}]
    assert transformed(elements, tfpp.beam.Preprocess("pad(3, pad_value=0)")) == [
        {"labels": [5, 6, 0], "meta": {"rows": [[1], [2, 3]]}}
    ]
    with pytest.raises(Exception, match="List what to read in fields="):
        transformed([*corpus[:5], {**corpus[5], "rare": 1}], tfpp.beam.Preprocess(TOKENIZE))
    with pytest.raises(tfpp.ConfigError, match="does not exist"):
        tfpp.beam.Preprocess("bert_tokenize('absent.txt')")
