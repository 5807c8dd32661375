"""Trains RoBERTa's masked language model, masking all tokens of a word together.

Each example needs a `text`.

Try it with:
    tfpp run --config configs/roberta_whole_word.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/documents.jsonl",
        model="hf://FacebookAI/roberta-base",
        seq_len=512,
        mask_prob=0.15,
        batch_size=256,
        seed=0,
    )
    ops = [
        f"encode({settings.model!r}, {settings.seq_len}, parse_special=False)",
        f"mask_tokens({settings.mask_prob}, whole_word=True)",
        "keep('input_ids', 'attention_mask', 'mlm_targets', 'mlm_mask')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
