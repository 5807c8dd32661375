"""Rank files and Tekken. test_archive.py compares the published ones with their oracles."""

import base64
import json
import pathlib

import pytest

import tfpp
from tests import support
from tests.zoo import made, oracles, texts
from tfpp import ConfigError

PATTERN = r"\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]+|\s+"


@pytest.mark.slow
def test_llama_3_is_recognised_however_it_was_saved(tmp_path):
    data = pathlib.Path(support.model("llama-3-ranks/tokenizer.model")).read_bytes()
    (path := tmp_path / "ranks").write_bytes(data.replace(b"\n", b"\r\n").rstrip())
    llama = tfpp.get_tokenizer(path)
    assert (llama.eos_token, llama.pad_token, llama.vocab_size) == (128001, 128004, 128256)
    assert tfpp.encode(llama, " iPhone", padding=False)["input_ids"].tolist() == [128000, 12443]


def test_a_style_that_contradicts_the_file():
    path = support.model("p50k/p50k_base.tiktoken")
    with pytest.raises(ConfigError, match=r"ranks of p50k_base.*Leave style= out"):
        tfpp.get_tokenizer(path, style="o200k")
    assert tfpp.get_tokenizer(path, style="gpt2").eos_token == 50256


def test_other_ranks_take_a_pattern_and_special_tokens(tmp_path):
    with pytest.raises(ConfigError, match=r"does not recognise.*pattern= and special_tokens="):
        tfpp.get_tokenizer(made.small_ranks())
    special = {"<|endoftext|>": 1300, "<sep>": 1200}
    tfpp.get_tokenizer(made.small_ranks(), pattern=PATTERN, special_tokens=special).save(tmp_path)
    tokenizer = tfpp.get_tokenizer(tmp_path, parse_special=True)
    oracle = oracles.Tiktoken(made.small_ranks(), "o200k", pat_str=PATTERN, special_tokens=special)
    sample = texts.random_texts(200, 0, special)
    assert tokenizer.to_int(sample) == oracle.encode(sample, True)
    assert (tokenizer.eos_token, tokenizer.vocab_size) == (1300, 1301)


def test_a_pattern_that_cannot_be_compiled_is_named():
    with pytest.raises(ConfigError, match=r"split pattern .* cannot be used: .*backreference"):
        tfpp.get_tokenizer(made.small_ranks(), pattern=r"(a)\1")


def tekken(folder, version="v11", size=300, **more):
    pieces = [*(bytes([byte]) for byte in range(256)), *(b"%d" % n for n in range(10, 99))]
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
        for rank, piece in enumerate(pieces)
    ]
    config = {"pattern": PATTERN, "version": version, "num_vocab_tokens": len(vocab)}
    config.update(default_vocab_size=size, default_num_special_tokens=30)
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab, **more}))
    return folder / "tekken.json"


def test_a_tekken_file_that_lists_its_special_tokens(tmp_path):
    names = ["<unk>", "<s>", "</s>", "<pad>", "[THINK]"]
    listed = [{"rank": i, "token_str": name, "is_control": True} for i, name in enumerate(names)]
    oracle = oracles.Tekken(tekken(tmp_path, special_tokens=listed))
    tokenizer = tfpp.get_tokenizer(tmp_path, parse_special=True)
    sample = ["12 98 tea[THINK]<SPECIAL_29></s>"]
    assert tokenizer.to_int(sample) == oracle.encode(sample, True)
    assert (tokenizer.vocab_size, tokenizer.pad_token) == (oracle.reference.n_words, 3)
    encoded = tfpp.encode(tokenizer, "12", padding=False)["input_ids"].tolist()
    assert encoded == oracle.reference.encode("12", bos=True, eos=False)


def test_damaged_tekken_files(tmp_path):
    with pytest.raises(ConfigError, match="lacks its list of special tokens"):
        tfpp.get_tokenizer(tekken(tmp_path))
    with pytest.raises(ConfigError, match="too few"):
        tfpp.get_tokenizer(tekken(tmp_path, "v3", size=999))
