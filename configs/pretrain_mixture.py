"""Trains a language model on a weighted mixture of prose and code, cut into full rows.

`prose` and `code` each take a path or a glob, and each example needs a `text`.

Try it with:
    tfpp stats --config configs/pretrain_mixture.py --steps 1000
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        prose="examples/data/documents.jsonl",
        code="examples/data/code.jsonl",
        code_share=0.3,
        model="hf://openai-community/gpt2",
        seq_len=1024,
        batch_size=32,
        seed=0,
    )
    data = {
        "prose": {"files": settings.prose, "weight": 1 - settings.code_share},
        "code": {"files": settings.code, "weight": settings.code_share},
    }
    ops = [
        f"bpe_tokenize({settings.model!r})",
        "add_eos",
        f"pack({settings.seq_len + 1}, split=True, keys=['labels'])",
        "next_token",
    ]
    inputs = {"data": data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
