"""Trains a language model on a mixture that shifts from prose to code at `anneal_step`.

`prose` and `code` each take a path or a glob, and each example needs a `text`. Training leaves out
the last `held_out_examples` of each source. With the setting `held_out`, the config gives only
those, for `tfpp.load_eval`.

Try it with:
    tfpp stats --config configs/pretrain_anneal.py --steps 100000
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        prose="examples/data/documents.jsonl",
        code="examples/data/code.jsonl",
        anneal_step=90_000,
        held_out=False,
        held_out_examples=1,
        model="hf://openai-community/gpt2",
        seq_len=1024,
        batch_size=32,
        seed=0,
    )
    last = settings.held_out_examples
    split = f"[-{last}:]" if settings.held_out else f"[:-{last}]"
    weights = {
        "prose": [(0, 0.8), (settings.anneal_step, 0.3)],
        "code": [(0, 0.2), (settings.anneal_step, 0.7)],
    }
    data = {
        name: {"files": settings[name], "weight": weight, "split": split}
        for name, weight in weights.items()
    }
    length = settings.seq_len + 1
    # Evaluation must predict each token once, so it uses windows that overlap by one token.
    rows = (
        f"windows({length}, 1)|pack({length}" if settings.held_out else f"pack({length}, split=True"
    )
    ops = [
        f"bpe_tokenize({settings.model!r})",
        "add_eos",
        f"{rows}, keys=['labels'])",
        "next_token",
    ]
    inputs = {"data": data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
