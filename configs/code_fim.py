"""Trains a language model of code that also learns to fill in the middle (FIM).

Each example needs a `text`. The default model has no FIM tokens, so three are appended to its
vocabulary, and its embedding needs three more rows. For a model that has its own, set
`add_tokens=False`.

Try it with:
    tfpp run --config configs/code_fim.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/code.jsonl",
        model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        add_tokens=True,
        eos="<|endoftext|>",
        fim_rate=0.5,
        spm_rate=0.5,
        seq_len=2048,
        batch_size=32,
        seed=0,
    )
    added = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"] if settings.add_tokens else None
    ops = [
        f"bpe_tokenize({settings.model!r}, special_tokens={added!r})",
        f"fim({settings.fim_rate}, {settings.spm_rate})",
        f"add_eos({settings.eos!r})",
        f"pack({settings.seq_len + 1}, split=True, keys=['labels'])",
        "next_token",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
