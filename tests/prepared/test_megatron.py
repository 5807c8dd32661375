"""`prepare --output_format megatron`, and both directions against datatrove's own code."""

import pathlib

import numpy as np
import pytest

import tfpp
from tests.loading.support import tokens
from tests.prepared.support import (
    TOKENIZE,
    contents,
    examples_in,
    ids_of,
    needs,
    shards,
    write_lines,
)
from tests.prepared.test_shuffle import flip
from tests.reading import token_files

IDS = f"{TOKENIZE}|keep('labels')"
MEGATRON = ("--output_format", "megatron")


def test_the_folder_has_megatrons_layout_and_loads_as_token_files(prepare, corpus, command):
    assert prepare(IDS, *MEGATRON, shards=1).status == 0
    docs = list(map(ids_of, corpus))
    token_files.megatron("expected.bin", docs)
    expected = [pathlib.Path(f"expected.{end}").read_bytes() for end in ("bin", "idx")]
    assert [path.read_bytes() for path in shards()] == expected
    assert "out is whole" in command("check", "out").err
    assert [e["labels"] for e in examples_in()] == docs
    # The folder knows the model, and its rows are cut straight from the stream.
    config = {"data": "out", "pp": "pack(16, split=True)|mask_tokens(0.5)", "batch_size": 4}
    assert (next(tfpp.iterate(config, start=10**8))["labels"] == 4).any()


def test_token_files_are_converted_and_shuffled(prepare):
    docs = token_files.documents(400, first=70_000)
    token_files.raw("train.bin", docs, "uint32")
    flags = ("--dtype", "uint32", "--eos", token_files.EOS, "--shuffle", *MEGATRON)
    assert prepare("", *flags, inputs=["train.bin"]).status == 0
    found = [example["labels"] for example in examples_in()]
    assert sorted(found) == sorted(docs) and found != docs
    config = {"data": "out", "pp": "pack(16, split=True)", "batch_size": 64}
    assert tokens(list(tfpp.load_eval(config).as_numpy_iterator())) == token_files.flat(found)


def test_what_the_format_cannot_hold_is_refused(prepare):
    assert "end the ops with keep('labels')" in prepare(TOKENIZE, *MEGATRON).error
    assert "Remove pad" in prepare(f"{TOKENIZE}|pad(30)|keep('labels')", *MEGATRON).error
    write_lines("ids.jsonl", [{"labels": [5, -100]}])
    assert "the id -100" in prepare("", *MEGATRON, inputs=["ids.jsonl"], shards=1).error


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        pytest.param(MEGATRON, "data-00000-of-00001.bin", marks=pytest.mark.exhaustive),
        (MEGATRON, "data-00000-of-00001.idx"),
        ((), "data-00000-of-00001.tfrecord"),
        ((), "_index/00000"),
    ],
)
def test_a_flipped_byte_is_repaired(prepare, command, flags, name):
    prepare(IDS, *flags, shards=1)
    whole = contents("out")
    flip(f"out/{name}")
    assert f"{name} does not match its checksum" in command("check", "out").error
    assert "Made 1 shard" in prepare(IDS, *flags, shards=1).err
    assert contents("out") == whole


@pytest.mark.parametrize("token_size", [2, 4])
def test_datatrove_writes_the_same_bytes_and_its_files_are_read(
    prepare, corpus, tmp_path, token_size
):
    needs("datatrove")
    from datatrove.pipeline.tokens.megatron_tokenizer import MegatronTokenizedFile
    from datatrove.pipeline.tokens.tokenizer import TokenizedFile

    docs = list(map(ids_of, corpus))
    pair = MegatronTokenizedFile(f"{tmp_path}/theirs", "text", token_size=token_size)
    plain = TokenizedFile(
        f"{tmp_path}/plain", "text.ds", token_size=token_size, save_final_metadata=True
    )
    for doc in docs:
        pair.write(doc)
        plain.write(doc, None)
    pair.close(), plain.close()
    for files in ("theirs/*", "plain/*"):
        assert [example["labels"] for example in examples_in(files)] == docs
    # Without a tokenizer, tfpp stores int32.
    pp, inputs = (IDS, "in.jsonl") if token_size == 2 else ("", "plain/*")
    prepare(pp, *MEGATRON, inputs=[inputs], shards=1)
    theirs = [pathlib.Path(f"theirs/text.{end}").read_bytes() for end in ("bin", "idx")]
    assert [path.read_bytes() for path in shards()] == theirs


@pytest.mark.exhaustive
def test_megatron_reads_ours_and_we_read_its_sentences(prepare, corpus):
    library = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    docs = list(map(ids_of, corpus))
    prepare(IDS, *MEGATRON)
    parts = (library.IndexedDataset(str(path.with_suffix(""))) for path in shards()[::2])
    assert [part[n].tolist() for part in parts for n in range(len(part))] == docs
    builder = library.IndexedDatasetBuilder("theirs.bin", np.int32)
    for doc in docs:
        builder.add_document(doc, [len(doc[at : at + 3]) for at in range(0, len(doc), 3)])
    builder.finalize("theirs.idx")
    assert [example["labels"] for example in examples_in("theirs", format="megatron")] == docs
