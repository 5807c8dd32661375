"""Prepares pairs of answers for direct preference optimization (DPO).

Each example needs a `prompt`, a `chosen` answer and a `rejected` one, as texts or as messages. The
settings of those names choose other fields. The answers may also hold the whole chat, as in
UltraFeedback. Each answer gets its own inputs, targets and loss mask. A long prompt loses its
start, so that both answers fit.

Try it with:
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
        chosen="chosen",
        rejected="rejected",
        seq_len=1024,
        batch_size=16,
        seed=0,
    )
    prompt = None if settings.prompt == "None" else settings.prompt
    fields = f"prompt={prompt!r}, chosen={settings.chosen!r}, rejected={settings.rejected!r}"
    ops, outputs = [f"preference({settings.model!r}, {settings.seq_len + 1}, {fields})"], []
    ops += ["filter_loss(key='chosen')", "filter_loss(key='rejected')"]
    for side in ("chosen", "rejected"):
        ops += [
            f"pad({settings.seq_len + 1}, key={side!r})",
            f"next_token(key={side!r}, prefix='{side}_')",
        ]
        outputs += [f"'{side}_{name}'" for name in ("inputs", "targets", "loss_mask")]
    ops.append(f"keep({', '.join(outputs)})")
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
