"""Vocabulary files as people save them, and files that are no vocabulary."""

import functools
import gzip
import json
import pathlib
import random

import pytest
import tokenizers

import tfpp
from tests import support, zoo
from tests.support import run
from tests.zoo import made, texts
from tfpp import ConfigError
from tfpp.tokenizers.sources import model_files

SAVED_AS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "no final newline": lambda data: data.rstrip(b"\n"),
    "final blank lines": lambda data: data + b"\n\n",
    "trailing spaces": lambda data: data.replace(b"\n", b" \n"),
    "gzip": gzip.compress,
}
MERGES_SAVED_AS = {
    "no header": lambda data: data.split(b"\n", 1)[1],
    "third column": lambda data: data.replace(b"\n", b" 12\n"),
    "tabs": lambda data: data.replace(b" ", b"\t"),
    "empty rows": lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
}
SAMPLE = [*texts.random_texts(50, 0), " ".join(made.training_lines())]


@functools.cache
def expected_ids(name):
    return zoo.BY_NAME[name].oracle.encode(SAMPLE, False)


def save_again(path, change, folder):
    target = folder / pathlib.Path(path).name
    target.write_bytes(change(pathlib.Path(path).read_bytes()))
    return str(target)


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


@pytest.mark.parametrize("form", SAVED_AS)
def test_vocab_txt(form, tiny_vocab, tmp_path):
    path = save_again(tiny_vocab, SAVED_AS[form], tmp_path)
    assert run(f"bert_tokenize({path!r})|pad(4)", text="cats ran")["labels"] == [6, 10, 14, 0]


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("name", ["small-clip", "small-cl100k.tiktoken", "small-flags.json"])
def test_other_text_formats(name, form, tmp_path):
    model = zoo.BY_NAME[name]
    path, options = model.arguments
    options = {
        k: save_again(v, SAVED_AS[form], tmp_path) if k == "merges" else v
        for k, v in options.items()
    }
    tokenizer = tfpp.get_tokenizer(save_again(path, SAVED_AS[form], tmp_path), **options)
    assert tokenizer.to_int(SAMPLE) == expected_ids(name)


@pytest.mark.parametrize("form", MERGES_SAVED_AS)
def test_merges(form, tmp_path):
    vocabulary, merges = made.small_clip()
    tokenizer = tfpp.get_tokenizer(
        vocabulary, merges=save_again(merges, MERGES_SAVED_AS[form], tmp_path)
    )
    assert tokenizer.to_int(SAMPLE) == expected_ids("small-clip")


def test_first_merge_may_start_with_a_hash_and_names_may_be_in_capitals(tmp_path):
    write(tmp_path, "VOCAB.JSON", json.dumps({"Ġ": 0, "#": 1, "##": 2, "a": 3, "aa": 4}))
    write(tmp_path, "Merges.txt", "# #\na a")
    assert tfpp.get_tokenizer(tmp_path).to_int("aa##") == [4, 2]


def test_num_merges_cuts_clips_vocabulary():
    _, merges = made.small_clip()
    assert tfpp.get_tokenizer(merges, num_merges=10).vocab_size == 2 * 256 + 10 + 2
    with pytest.raises(ConfigError, match="fewer than num_merges"):
        tfpp.get_tokenizer(merges, num_merges=10**6)


def test_openais_merges_file_gives_clips_vocabulary_without_num_merges():
    tokenizer = tfpp.get_tokenizer(zoo.vocab("clip/bpe_simple_vocab_16e6.txt.gz"))
    assert (tokenizer.bos_token, tokenizer.eos_token) == (49406, 49407)


def test_blank_odd_and_repeated_lines_each_take_an_id(tmp_path):
    path = write(tmp_path, "vocab.txt", "[UNK]\n\na\n\u2028\n\x85\nb\na\n[CLS]\n[SEP]\n")
    expected = tokenizers.BertWordPieceTokenizer(path).encode("a b", add_special_tokens=False).ids
    assert tfpp.get_tokenizer(path).to_int("a b") == expected == [6, 5]


def test_a_rewritten_file_is_read_anew(tmp_path):
    first = tfpp.get_tokenizer(write(tmp_path, "vocab.txt", "[UNK]\na\nb\n"))
    second = tfpp.get_tokenizer(write(tmp_path, "vocab.txt", "[UNK]\nb\na\n"))
    assert (first.to_int("a"), second.to_int("a"), first.to_int("a")) == ([1], [2], [1])


@pytest.mark.parametrize("name", ["vocab.txt", "tokenizer.json", "spiece.model", "a.tiktoken"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\ufeff\r\n", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html>\n<html><body>[UNK]</body></html>", "HTML page"),
        ('<html lang="en">\n<head></head>', "HTML page"),
        (gzip.compress(b"[UNK]\n" * 100)[:-12], "cannot be read"),
    ],
    ids=["empty", "blank", "lfs", "html", "bare html", "cut gzip"],
)
def test_files_that_are_no_vocabulary(name, content, cause, tmp_path):
    with pytest.raises(ConfigError, match=f"{name} .*{cause}"):
        tfpp.get_tokenizer(write(tmp_path, name, content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("vocab.txt", "[UNK]\na".encode("utf-16"), "not UTF-8"),
        ("vocab.txt", "[UNK]\nb\né".encode("latin-1"), r"not UTF-8 text \(line 3\)"),
        ("vocab.txt", "a\nb\n", r"no \[UNK\]"),
        ("vocab.txt", "[UNK]\n" + "a" * 1025, "the limit is 1,024"),
        ("vocab.txt", "[UNK]" + "\n" * 2_000_002, "the limit is 2,000,000"),
        ("vocab.json", '{"a": 0}', "Pass merges="),
        ("tokenizer.json", '{"model": {"vocab": ', "not valid JSON"),
        ("tokenizer.json", "[" * 100_000, "not valid JSON"),
        ("tokenizer.json", '{"model": {}}', "damaged"),
        ("tokenizer.json", '{"model": {"merges": [], "vocab": {"a": 2000000000}}}', "the limit is"),
        ("tokenizer.json", '{"model": {"merges": [], "vocab": {"b": "1"}}}', "'b' the value '1'"),
        ("a.tiktoken", "YQ== 0\nYg==\n", "line 2"),
        ("spiece.model", "hello", "not a SentencePiece model"),
        ("merges.txt", "#version: 0.2\na b\nc\n", "line 3"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_damaged_files(name, content, cause, tmp_path):
    with pytest.raises(ConfigError, match=f"{name} .*{cause}"):
        tfpp.get_tokenizer(write(tmp_path, name, content))


def test_size_limit_holds_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        tfpp.get_tokenizer(write(tmp_path, "vocab.txt.gz", gzip.compress(b"a\n" * 2**20)))


def test_merges_of_another_model():
    with pytest.raises(ConfigError, match="belong to the same model"):
        tfpp.get_tokenizer(
            made.small_clip()[0], merges=support.hub("openai-community/gpt2", "merges.txt")
        )


@pytest.mark.parametrize(
    ("part", "component", "name"),
    [
        ("normalizer", {"type": "ByteLevel"}, "normalizer ByteLevel"),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "[z-a]"}, "content": ""}, "z-a"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre-tokenizer UnicodeScripts"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": "__"}, "replacement '__'"),
        ("post_processor", {"type": "Novel"}, "post-processor Novel"),
        ("model", {"type": "Novel"}, "model Novel"),
        ("model", {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}, "dropout"),
    ],
)
def test_unknown_components_are_named(part, component, name, tmp_path):
    content = json.loads(pathlib.Path(made.small_json_with_flags()).read_text("utf-8"))
    path = write(tmp_path, "tokenizer.json", json.dumps({**content, part: component}))
    with pytest.raises(ConfigError, match=f"{name}.*does not support"):
        tfpp.get_tokenizer(path)


@pytest.mark.parametrize("name", ["small-bpe.model", "small-unigram.model", "small-flags.json"])
def test_random_damage_is_refused_when_built_or_does_no_harm(name, tmp_path):
    rng = random.Random(0)
    path, _ = zoo.BY_NAME[name].arguments
    refused = 0
    for _ in range(25):
        data = bytearray(pathlib.Path(path).read_bytes())
        for _ in range(3):
            data[rng.randrange(min(len(data), rng.choice([2000, 20000])))] = rng.randrange(128)
        try:
            tokenizer = tfpp.get_tokenizer(write(tmp_path, pathlib.Path(path).name, bytes(data)))
        except ConfigError:
            refused += 1
        else:
            assert all(0 <= id_ < tokenizer.vocab_size for id_ in tokenizer.to_int(SAMPLE[0]))
    assert refused
