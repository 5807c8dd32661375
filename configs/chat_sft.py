"""Fine-tunes on chats, which are packed into rows, with the loss on the assistant's turns.

Each example needs `messages`, a list of {"role": ..., "content": ...}, and may have `tools`. For
other data, set `convert` to the op that converts it: `from_sharegpt`, `from_alpaca` or
`to_messages`. A chat is left out if its first answer starts after `seq_len` tokens. docs/chat.md
explains each op, and how to add epochs and a held-out slice.

Try it with:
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
        convert="",
        render="auto",
        seq_len=2048,
        batch_size=16,
        seed=0,
    )
    ops = [
        settings.convert,
        f"chat({settings.model!r}, render={settings.render!r})",
        f"truncate({settings.seq_len + 1})",
        "filter_loss",
        f"pack({settings.seq_len + 1}, keys=['labels', 'loss_mask'])",
        "next_token",
    ]
    pp = "|".join(filter(None, ops))
    inputs = {"data": settings.data, "pp": pp, "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
