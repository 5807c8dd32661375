"""What is compared with what."""

from __future__ import annotations

import dataclasses

HUB_MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}
# By the name of its folder.
RECENT_MODELS = {
    "llama-3.1": "Llama 3",
    "qwen-3": "Qwen 3",
    "gemma-3": "Gemma 3",
    "deepseek-v3": "DeepSeek V3",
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
    # Whether the dataset holds batches from the start, for every contender.
    starts_batched: bool = False


_BERT = "bert_tokenize('{folder}')"
_BERT_32 = "bert_tokenize('{folder}/vocab.txt', 32)"
_MLM = f"{_BERT}|truncate(126)|add_cls|add_sep|pad(128)|mask_tokens(max_predictions=20)"
_BPE = "bpe_tokenize('{folder}')"
_SP = "sp_tokenize('{folder}/spiece.model')"
_GIGATOKEN = ("gigatoken", "gigatoken on one thread")
_RUST = (*_GIGATOKEN, "tokenizers", "tokie")


def _packing(name: str, title: str, corpus: str, ops: str, batch_size: int) -> Row:
    """Returns a row that sets GPT-2 and `ops` against the same without the final pack."""
    pp, peers = f"{_BPE}|{ops}", ("tfpp without pack",)
    return Row(name, title, corpus, "gpt2", pp, peers, floor=0.5, batch_size=batch_size, key=None)


def _recent(model: str, corpus: str, batch_size: int) -> Row:
    name = model.partition("-")[0] + ("" if corpus == "documents" else f"-{corpus}")
    title, peers = f"{RECENT_MODELS[model]}, {corpus}", (*_GIGATOKEN, "tokenizers")
    return Row(name, title, corpus, model, _BPE, peers, 1.2, batch_size, needs_exact_peer=True)


def _long_run(model: str, corpus: str) -> Row:
    name = f"{model.partition('-')[0]}-{corpus}"
    title = f"{RECENT_MODELS.get(model, 'GPT-2')}, {corpus}"
    peers = (*_GIGATOKEN, "tokenizers")
    return Row(name, title, corpus, model, _BPE, peers, floor=1.5 if model == "gpt2" else 1.3)


# fmt: off
ROWS = [
    *(_long_run(model, corpus) for corpus in ("code", "prose")
      for model in ("gpt2", "llama-3.1", "qwen-3", "deepseek-v3")),
    Row("gpt2", "GPT-2, documents", "documents", "gpt2", _BPE,
        (*_RUST, "tiktoken", "tiktoken on one thread"), floor=1.5),
    *(_recent(model, "documents", batch_size=128) for model in RECENT_MODELS),
    Row("mistral", "Mistral BPE, documents", "documents", "mistral", _SP,
        (*_GIGATOKEN, "sentencepiece"), floor=1),
    Row("wordpiece", "BERT, documents", "documents", "bert", _BERT,
        ("FastBertTokenizer", "tokenizers", "tokie"), floor=3),
    Row("t5", "T5, documents", "documents", "t5", _SP,
        ("FastSentencepieceTokenizer", "sentencepiece"), floor=1.5),
    Row("biogpt", "BioGPT, documents", "documents", "biogpt",
        "bpe_tokenize('{folder}', style='biogpt')", ("BioGptTokenizer",), floor=10),
    Row("gpt2-multilingual", "GPT-2, multilingual", "multilingual", "gpt2", _BPE,
        (*_RUST, "tiktoken"), floor=1.5, batch_size=256, needs_exact_peer=True),
    *(_recent(model, "multilingual", batch_size=256) for model in RECENT_MODELS),
    Row("bert-multilingual", "BERT, multilingual", "multilingual", "bert", _BERT,
        ("FastBertTokenizer", "tokenizers", "tokie"), floor=1.5, batch_size=256,
        needs_exact_peer=True),
    Row("t5-multilingual", "T5, multilingual", "multilingual", "t5", _SP,
        ("FastSentencepieceTokenizer", "sentencepiece", "tokenizers", "tokie"), floor=1.5,
        batch_size=256, needs_exact_peer=True),
    Row("captions", "BERT at length 32, captions", "captions", "bert", _BERT_32,
        ("FastBertTokenizer at length 32",), floor=3, batch_size=1024),
    Row("captions-batched", "The same from a dataset of batches", "captions", "bert", _BERT_32,
        ("FastBertTokenizer at length 32",), floor=3, batch_size=1024, starts_batched=True),
    Row("captions-big-vision", "The same against big_vision's way, per example", "captions", "bert",
        _BERT_32, ("BertTokenizer per example",), floor=50, batch_size=1024),
    Row("tok", "PaliGemma's tok at length 32, captions", "captions", "t5",
        "tok('{folder}/spiece.model', 32)", ("FastSentencepieceTokenizer at length 32",), floor=1,
        batch_size=1024),
    Row("mlm", "Masked LM at length 128, passages", "passages", "bert", _MLM,
        ("FastBertTokenizer + mask_language_model",), floor=4, batch_size=256, key="mlm_targets"),
    Row("compiled", "GPT-2 with its pattern compiled, documents", "documents", "gpt2", _BPE,
        ("tfpp",), floor=0.7, runner="tfpp compiled"),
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
