"""Odd files that `tokenizers` writes, as when a trainer's text spells the unknown token."""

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


def test_merges_of_the_unknown_token_are_refused_with_a_fix_that_works(tmp_path):
    def trained(lines):
        tokenizer = SentencePieceBPETokenizer()
        tokenizer.train_from_iterator(lines, show_progress=False)
        return tokenizer

    spelled = trained([*LINES, *["x<unk> y<unk> z<unk>"] * 20])
    assert "▁<unk>" in spelled.encode("a 東").tokens
    with pytest.raises(tfpp.ConfigError, match="text that does not spell '<unk>'"):
        assert_exact(spelled, tmp_path / "tokenizer.json")
    assert_exact(trained([line.replace("<unk>", "") for line in LINES]), tmp_path / "clean.json")


def test_a_first_marker_after_another_is_refused(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    markers = [pre_tokenizers.Metaspace(prepend_scheme=scheme) for scheme in ("always", "first")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(markers)
    with pytest.raises(tfpp.ConfigError, match="'first' after Metaspace"):
        assert_exact(tokenizer, tmp_path / "tokenizer.json")
