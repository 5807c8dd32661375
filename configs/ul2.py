"""Trains on UL2's mixture of denoisers (Tay et al. 2022), with one chosen at random for each row.

Each example needs a `text`. A mode token at the start of the inputs tells the model which kind of
denoiser was used. The three mode tokens are appended to the vocabulary, and T5's embedding has
spare rows for them.

Try it with:
    tfpp run --config configs/ul2.py
"""

from __future__ import annotations

import ml_collections

import tfpp

# These are the paper's seven denoisers. [NLU] marks the regular ones, [NLG] the extreme ones and
# [S2S] the sequential one.
_DENOISERS = [
    ("[NLU]", "span_corrupt(0.15, 3)"),
    ("[NLU]", "span_corrupt(0.15, 8)"),
    ("[NLG]", "span_corrupt(0.5, 3)"),
    ("[NLG]", "span_corrupt(0.5, 8)"),
    ("[NLG]", "span_corrupt(0.15, 64)"),
    ("[NLG]", "span_corrupt(0.5, 64)"),
    ("[S2S]", "prefix_split(0.5)"),
]


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/documents.jsonl",
        model="hf://google-t5/t5-small",
        seq_len=512,
        batch_size=128,
        seed=0,
    )
    modes = list(dict.fromkeys(mode for mode, _ in _DENOISERS))
    choices = [f"{denoise}|add_token({mode!r}, key='inputs')" for mode, denoise in _DENOISERS]
    ops = [
        f"sp_tokenize({settings.model!r}, special_tokens={modes})",
        "add_eos",
        # No denoiser makes a row longer, so this leaves room for the mode token and the EOS.
        f"pack({settings.seq_len - 2}, split=True, keys=['labels'])",
        f"one_of({choices})",
        "add_eos(key='inputs')",
        "add_eos(key='targets')",
        f"pad({settings.seq_len}, truncate=False, key='inputs', mask_key='inputs_mask')",
        f"pad({settings.seq_len}, truncate=False, key='targets', mask_key='targets_mask')",
        "shift_right(inkey='targets', outkey='decoder_inputs')",
        "keep('inputs', 'inputs_mask', 'targets', 'targets_mask', 'decoder_inputs')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
