"""Trains GPT-2's language model on documents that are joined and cut into full rows.

Each example needs a `text`.

Try it with:
    tfpp run --config configs/gpt2_packed.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/documents.jsonl",
        model="hf://openai-community/gpt2",
        seq_len=1024,
        batch_size=32,
        seed=0,
    )
    ops = [
        f"bpe_tokenize({settings.model!r})",
        "add_eos",
        f"pack({settings.seq_len + 1}, split=True, keys=['labels'])",
        "next_token",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
