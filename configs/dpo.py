"""Direct preference optimization: two answers to one prompt, each with its own loss mask.

Each example has a `prompt`, a `chosen` and a `rejected`, as texts or as lists of messages.
If `chosen` and `rejected` each hold the prompt too, as in UltraFeedback, pass `prompt=None`.

tfpp run --config configs/dpo.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/preferences.jsonl",
        model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        prompt="prompt",
        seq_len=1024,
        batch_size=16,
        seed=0,
    )
    prompt = None if settings.prompt == "None" else settings.prompt
    ops, outputs = [], []
    for side in ("chosen", "rejected"):
        ops += [
            f"to_messages({prompt!r}, {side!r})",
            f"chat({settings.model!r}, loss='last', outkey={side!r})",
            f"pad({settings.seq_len + 1})",
            f"next_token(prefix='{side}_')",
        ]
        outputs += [f"'{side}_{name}'" for name in ("inputs", "targets", "loss_mask")]
    ops.append(f"keep({', '.join(outputs)})")
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
