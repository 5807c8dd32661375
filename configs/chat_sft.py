"""Fine-tuning on chats, packed into full rows, with the loss on the assistant's turns.

Each example has `messages`, a list of {"role": ..., "content": ...}.

tfpp run --config configs/chat_sft.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/chats.jsonl",
        model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        render="graph",
        seq_len=2048,
        batch_size=16,
        seed=0,
    )
    ops = [
        f"chat({settings.model!r}, render={settings.render!r})",
        f"truncate({settings.seq_len + 1})",
        f"pack({settings.seq_len + 1}, keys=['labels', 'loss_mask'])",
        "next_token",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
