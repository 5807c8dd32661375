"""Odd files that `tokenizers` writes, as when a trainer's text spells the unknown token."""

import random

import pytest
from tokenizers import SentencePieceBPETokenizer, Tokenizer, models, pre_tokenizers, trainers

import tfpp

LINES = ["the <unk> sat on a <unk> mat"] * 9
TEXTS = ["the new cat sat", "a 東 mat newer", "on the newest"]


def assert_exact(trained, path):
    trained.save(str(path))
    expected = [row.ids for row in Tokenizer.from_file(str(path)).encode_batch(TEXTS)]
    assert tfpp.get_tokenizer(path).to_int(TEXTS) == expected


def test_added_tokens_after_a_gap_among_the_ids(tmp_path):
    trained = Tokenizer(models.WordLevel(unk_token="<unk>"))
    trained.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trained.train_from_iterator(LINES, trainers.WordLevelTrainer(special_tokens=["<unk>"]))
    ids = trained.get_vocab().values()
    assert max(ids) == len(ids)
    trained.add_tokens(["new", "newer", "the", "newest"])
    assert_exact(trained, tmp_path / "tokenizer.json")


@pytest.mark.parametrize("fuse_unk", [False, True])
def test_an_unknown_character_merges_as_the_unknown_token(tmp_path, fuse_unk):
    trained = SentencePieceBPETokenizer(fuse_unk=fuse_unk)
    lines = [*LINES, *["x<unk> y<unk><unk> z<unk>a"] * 20]
    trained.train_from_iterator(lines, show_progress=False)
    assert "▁<unk>" in trained.encode("a 東").tokens
    path = str(tmp_path / "tokenizer.json")
    trained.save(path)
    oracle, rng = Tokenizer.from_file(path), random.Random(0)
    oracle.encode_special_tokens = True
    units = [*"xyza  東~", "<unk>"]
    texts = ["".join(rng.choices(units, k=rng.choice([3, 12, 300]))) for _ in range(300)]
    rows = oracle.encode_batch(texts)
    assert tfpp.get_tokenizer(path).to_int(texts) == [row.ids for row in rows]
    preprocess = tfpp.get_preprocess_fn(f"sp_tokenize({path!r}, offsets_key='o')", batched=True)
    ascii_rows = [(text, row) for text, row in zip(texts, rows) if text.isascii()]
    offsets = preprocess({"text": [text for text, _ in ascii_rows]})["o"].to_list()
    assert offsets == [list(map(list, row.offsets)) for _, row in ascii_rows]


def test_merges_of_a_fallback_byte_are_refused(tmp_path):
    model = models.BPE({"a": 0, "<0xE6>": 1, "a<0xE6>": 2}, [("a", "<0xE6>")], byte_fallback=True)
    with pytest.raises(tfpp.ConfigError, match="byte_fallback and merges '<0xE6>'"):
        assert_exact(Tokenizer(model), tmp_path / "tokenizer.json")


def test_a_first_marker_after_another_is_refused(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    markers = [pre_tokenizers.Metaspace(prepend_scheme=scheme) for scheme in ("always", "first")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(markers)
    with pytest.raises(tfpp.ConfigError, match="'first' after Metaspace"):
        assert_exact(tokenizer, tmp_path / "tokenizer.json")
