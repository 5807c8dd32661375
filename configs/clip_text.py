"""Prepares captions for CLIP's text encoder.

Each example needs a `text`.

Try it with:
    tfpp run --config configs/clip_text.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/captions.jsonl",
        model="hf://openai/clip-vit-base-patch32",
        merges="",
        seq_len=77,
        batch_size=256,
        seed=0,
    )
    # Set `merges` only if `model` is a vocab.json that has no merges file in its folder.
    merges = settings.merges or None
    ops = [
        f"encode({settings.model!r}, {settings.seq_len}, merges={merges!r}, parse_special=False)",
        "keep('input_ids', 'attention_mask')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
