"""What is compared with what."""

from __future__ import annotations

import dataclasses

HUB_MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    corpus: str
    model: str
    # "{folder}" is the model's folder.
    pp: str
    peers: tuple[str, ...]
    floor: float
    batch_size: int = 128
    runner: str = "tfpp"
    # Whether a peer with any wrong id is left out of the ratio.
    needs_exact_peer: bool = False
    # The feature that holds the ids to compare; None where the peer does other work.
    key: str | None = "labels"


_BERT = "bert_tokenize('{folder}')"
_BERT_32 = "bert_tokenize('{folder}/vocab.txt', 32)"
_MLM = f"{_BERT}|truncate(126)|add_cls|add_sep|pad(128)|mask_tokens(max_predictions=20)"
_BPE = "bpe_tokenize('{folder}')"
_SP = "sp_tokenize('{folder}/spiece.model')"
_RUST = ("gigatoken", "tokenizers", "tokie")


def _packing(name: str, title: str, corpus: str, ops: str, batch_size: int) -> Row:
    """Returns a row that sets GPT-2 and `ops` against the same without the final pack."""
    pp, peers = f"{_BPE}|{ops}", ("tfpp without pack",)
    return Row(name, title, corpus, "gpt2", pp, peers, floor=0.5, batch_size=batch_size, key=None)


# fmt: off
ROWS = [
    Row("captions", "BERT at length 32, captions", "captions", "bert", _BERT_32,
        ("BertTokenizer per example",), floor=50, batch_size=1024),
    Row("captions-map", "The same under a plain map", "captions", "bert", _BERT_32,
        ("BertTokenizer per example",), floor=2, batch_size=1024, runner="tfpp per example"),
    Row("wordpiece", "WordPiece, documents", "documents", "bert", _BERT,
        ("FastBertTokenizer",), floor=3),
    Row("wordpiece-any", "The same against peers outside TensorFlow", "documents", "bert", _BERT,
        ("tokenizers", "tokie"), floor=1),
    Row("mlm", "Masked LM at length 128, passages", "passages", "bert", _MLM,
        ("FastBertTokenizer + mask_language_model",), floor=4, batch_size=512, key="mlm_targets"),
    Row("gpt2", "GPT-2, documents", "documents", "gpt2", _BPE, _RUST, floor=1),
    Row("gpt2-tiktoken", "The same against tiktoken", "documents", "gpt2", _BPE,
        ("tiktoken on one thread",), floor=5),
    Row("t5", "T5 unigram, documents", "documents", "t5", _SP,
        ("FastSentencepieceTokenizer",), floor=3),
    Row("mistral", "Mistral BPE, documents", "documents", "mistral", _SP,
        ("gigatoken", "sentencepiece"), floor=1),
    Row("biogpt", "BioGPT, documents", "documents", "biogpt",
        "bpe_tokenize('{folder}', style='biogpt')", ("BioGptTokenizer",), floor=10),
    Row("bert-multilingual", "BERT, multilingual", "multilingual", "bert", _BERT,
        ("FastBertTokenizer", "tokenizers", "tokie"), floor=1, batch_size=256,
        needs_exact_peer=True),
    Row("gpt2-multilingual", "GPT-2, multilingual", "multilingual", "gpt2", _BPE,
        (*_RUST, "tiktoken on one thread"), floor=1, batch_size=256, needs_exact_peer=True),
    Row("t5-multilingual", "T5, multilingual", "multilingual", "t5", _SP,
        ("FastSentencepieceTokenizer", "sentencepiece", "tokenizers", "tokie"), floor=1,
        batch_size=256, needs_exact_peer=True),
    Row("tok", "PaliGemma's tok at length 32, captions", "captions", "t5",
        "tok('{folder}/spiece.model', 32)", ("sentencepiece in py_function",), floor=50,
        batch_size=1024),
    Row("portable", "Portable engine, GPT-2, documents", "documents", "gpt2", _BPE,
        ("BytePairTokenizer",), floor=3, batch_size=256, runner="tfpp portable"),
    _packing("pack-split", "GPT-2 with pack(1024, split=True), documents", "documents",
             "keep('labels')|pack(1024, split=True)", batch_size=128),
    _packing("pack", "GPT-2 with pack(1024), passages", "passages",
             "truncate(256)|keep('labels')|pack(1024)", batch_size=256),
    _packing("pack-documents", "GPT-2 with pack(1024), cut documents", "documents",
             "truncate(1024)|keep('labels')|pack(1024)", batch_size=128),
    _packing("pack-captions", "GPT-2 with pack(128), captions", "captions",
             "truncate(128)|keep('labels')|pack(128)", batch_size=1024),
]
# fmt: on
