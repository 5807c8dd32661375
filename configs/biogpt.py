"""Trains BioGPT's language model, with one text in each row.

Each example needs a `text`. BioGPT's tokenizer needs tfpp's `biogpt` extra.

Try it with:
    tfpp run --config configs/biogpt.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/abstracts.jsonl",
        model="hf://microsoft/biogpt",
        merges="",
        seq_len=1024,
        batch_size=16,
        seed=0,
    )
    # Set `merges` only if `model` is a vocab.json that has no merges file in its folder.
    merges = settings.merges or None
    ops = [
        f"bpe_tokenize({settings.model!r}, {merges!r}, style='biogpt', outkey='targets')",
        "add_eos",
        f"pad({settings.seq_len}, sticky_end=True, mask_key='attention_mask')",
        # BioGPT's inputs start with </s>, not with its <s>.
        "shift_right('</s>', outkey='input_ids')",
        "keep('input_ids', 'attention_mask', 'targets')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
