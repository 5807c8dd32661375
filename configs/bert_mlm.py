"""Trains BERT's masked language model, with one text in each row.

Each example needs a `text`. Some tokens of `input_ids` are masked: `mlm_mask` marks them, and
`mlm_targets` holds the original ids.

Try it with:
    tfpp run --config configs/bert_mlm.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/sample.jsonl",
        model="hf://google-bert/bert-base-uncased",
        seq_len=128,
        mask_prob=0.15,
        whole_word=False,
        batch_size=256,
        seed=0,
    )
    ops = [
        f"encode({settings.model!r}, {settings.seq_len}, parse_special=False)",
        f"mask_tokens({settings.mask_prob}, whole_word={settings.whole_word})",
        "keep('input_ids', 'token_type_ids', 'attention_mask', 'mlm_targets', 'mlm_mask')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
