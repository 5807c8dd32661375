"""Prepares single labelled answers for Kahneman-Tversky optimization (KTO).

Each example needs `messages`, and a `label` that is true if the last answer is good. For data with
a `prompt` and a `completion` instead, set `convert=to_messages`. A chat is left out if its last
answer starts after `seq_len` tokens.

Try it with:
    tfpp run --config configs/kto.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/ratings.jsonl",
        model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        convert="",
        seq_len=1024,
        batch_size=16,
        seed=0,
    )
    ops = [
        settings.convert,
        f"chat({settings.model!r}, loss='last')",
        f"truncate({settings.seq_len + 1})",
        "filter_loss",
        f"pad({settings.seq_len + 1})",
        "next_token",
        "keep('inputs', 'targets', 'loss_mask', 'label')",
    ]
    pp = "|".join(filter(None, ops))
    inputs = {"data": settings.data, "pp": pp, "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
