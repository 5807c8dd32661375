"""Trains a dual encoder on queries and passages, with the batch's other passages as negatives.

Each example needs a `query` and a `passage`.

Try it with:
    tfpp run --config configs/retrieval.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/retrieval.jsonl",
        model="hf://sentence-transformers/all-MiniLM-L6-v2",
        query_len=32,
        seq_len=256,
        batch_size=256,
        seed=0,
    )
    lengths = {"query": settings.query_len, "passage": settings.seq_len}
    ops = [
        f"encode({settings.model!r}, {length}, first={side!r}, prefix='{side}_')"
        for side, length in lengths.items()
    ]
    outputs = [f"'{side}_{name}'" for side in lengths for name in ("input_ids", "attention_mask")]
    ops.append(f"keep({', '.join(outputs)})")
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
