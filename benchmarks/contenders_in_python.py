"""Peers outside TensorFlow, each with its fastest batch call."""

from __future__ import annotations

import dataclasses
import functools
import os
import pathlib
from typing import Any, Callable

import numpy as np

from benchmarks.contender import Contender
from benchmarks.rows import Row


def _gigatoken(row: Row, folder: str, parallel: bool = True) -> Contender:
    import gigatoken

    if row.model == "mistral":
        tokenizer = gigatoken.Tokenizer.from_sentencepiece(f"{folder}/spiece.model")
    else:
        tokenizer = gigatoken.Tokenizer.from_json(
            pathlib.Path(folder, "tokenizer.json").read_bytes()
        )
    return Contender(
        # Unless told, it keeps to one thread in a process that multiprocessing started.
        functools.partial(tokenizer.encode_batch, parallel=parallel),
        tokenizer.encode_batch_list,
        prepare=lambda texts: [text.encode() for text in texts],
    )


def _gigatoken_on_one_thread(row: Row, folder: str) -> Contender:
    """This takes the least processor time: one cache to warm, and no large result to allocate."""
    whole = _gigatoken(row, folder, parallel=False)

    def encode(texts: list[bytes]) -> None:
        for start in range(0, len(texts), row.batch_size):
            whole.run(texts[start : start + row.batch_size])

    return dataclasses.replace(whole, run=encode)


def _tokenizers(row: Row, folder: str) -> Contender:
    import tokenizers

    editable: Any = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    compiled = editable.compile()

    def encode(texts: list[str]) -> Any:
        return compiled.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)

    return Contender(encode, lambda texts: [encoding.ids for encoding in encode(texts)])


def _tokie(row: Row, folder: str) -> Contender:
    import tokie

    tokenizer = tokie.Tokenizer.from_json(f"{folder}/tokenizer.json")

    def encode(texts: list[str]) -> Any:
        return tokenizer.encode_batch_flat(texts, add_special_tokens=False)

    def ids(texts: list[str]) -> Any:
        values, lengths = encode(texts)
        return np.split(values, np.cumsum(lengths, dtype=np.int64)[:-1])

    return Contender(encode, ids)


def _tiktoken(row: Row, folder: str, in_batches: bool = True) -> Contender:
    import tiktoken.load
    from tiktoken_ext.openai_public import r50k_pat_str

    os.environ["TIKTOKEN_CACHE_DIR"] = ""
    ranks = tiktoken.load.data_gym_to_mergeable_bpe_ranks(
        f"{folder}/merges.txt", f"{folder}/vocab.json"
    )
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
    )

    def encode(texts: list[str]) -> Any:
        if in_batches:
            return encoding.encode_ordinary_batch(texts, num_threads=os.cpu_count() or 1)
        return [encoding.encode_ordinary(text) for text in texts]

    return Contender(encode, encode, most_bytes=2e6)


def _sentencepiece(row: Row, folder: str) -> Contender:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(f"{folder}/spiece.model")

    def encode(texts: list[str]) -> Any:
        return processor.encode(texts, num_threads=os.cpu_count(), return_type="numpy")

    return Contender(encode, encode, most_bytes=2e6)


def _biogpt(row: Row, folder: str) -> Contender:
    from transformers import BioGptTokenizer

    tokenizer = BioGptTokenizer(f"{folder}/vocab.json", f"{folder}/merges.txt")

    def encode(texts: list[str]) -> Any:
        return tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    return Contender(encode, encode, most_bytes=3e5)


CONTENDERS: dict[str, Callable[[Row, str], Contender]] = {
    "gigatoken": _gigatoken,
    "gigatoken on one thread": _gigatoken_on_one_thread,
    "tokenizers": _tokenizers,
    "tokie": _tokie,
    "tiktoken": _tiktoken,
    "tiktoken on one thread": functools.partial(_tiktoken, in_batches=False),
    "sentencepiece": _sentencepiece,
    "BioGptTokenizer": _biogpt,
}
