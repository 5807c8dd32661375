"""The texts and models that the measurements run on."""

from __future__ import annotations

import pathlib
import random
import shutil

import huggingface_hub
from absl import flags

import tfpp
from benchmarks.rows import HUB_MODELS

_CORPORA = {
    name: flags.DEFINE_string(name, None, f"A file of {what}, in any format that `tfpp run` reads.")
    for name, what in [
        ("documents", "texts of a few KB"),
        ("captions", "one-sentence texts"),
        ("multilingual", "texts in many scripts"),
        ("code", "250 MB or more of source code"),
        ("prose", "100 MB or more of prose"),
    ]
}
_MISTRAL = flags.DEFINE_string("mistral", None, "Mistral's SentencePiece model file.")
_BIOGPT = flags.DEFINE_string("biogpt", None, "A folder with BioGPT's vocab.json and merges.txt.")

_PASSAGE_CHARS = 700


def corpora() -> dict[str, list[str]]:
    """Returns the texts of the corpora that were given, without duplicates."""
    texts = {name: _read(flag.value) for name, flag in _CORPORA.items() if flag.value}
    if "documents" in texts:
        texts["passages"] = [
            text[start : start + _PASSAGE_CHARS]
            for text in texts["documents"]
            for start in range(0, len(text) - _PASSAGE_CHARS + 1, _PASSAGE_CHARS)
        ]
    return {name: list(dict.fromkeys(items)) for name, items in texts.items() if items}


def shuffled_parts(texts: list[str], count: int, seed: int) -> list[list[str]]:
    shuffled = random.Random(seed).sample(texts, len(texts))
    return [shuffled[index::count] for index in range(count)]


def model_folders(scratch: pathlib.Path) -> dict[str, str]:
    names = ["tokenizer*.json", "config.json", "vocab.*", "merges.txt", "spiece.model"]
    folders = {
        name: huggingface_hub.snapshot_download(repo, allow_patterns=names)
        for name, repo in HUB_MODELS.items()
    }
    if _MISTRAL.value:
        shutil.copyfile(_MISTRAL.value, scratch / "spiece.model")
        folders["mistral"] = str(scratch)
    if _BIOGPT.value:
        folders["biogpt"] = _BIOGPT.value
    return folders


def _read(path: str) -> list[str]:
    batches = tfpp.read(path, ["text"]).batch(1024)
    return [text.decode() for batch in batches for text in batch["text"].numpy()]
