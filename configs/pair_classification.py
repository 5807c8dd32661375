"""Trains a classifier of sentence pairs.

Each example needs a `premise`, a `hypothesis`, and a `label` that is one of the names in `labels`.

Try it with:
    tfpp run --config configs/pair_classification.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/pairs.jsonl",
        model="hf://google-bert/bert-base-uncased",
        seq_len=128,
        labels="entailment neutral contradiction",
        batch_size=32,
        seed=0,
    )
    ops = [
        f"encode({settings.model!r}, {settings.seq_len}, first='premise', second='hypothesis',"
        " parse_special=False)",
        f"label_to_index({settings.labels.split()})",
        "keep('input_ids', 'token_type_ids', 'attention_mask', 'label')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
