"""Trains T5 by span corruption, on documents that are joined and cut into full rows.

Each example needs a `text`. Corruption shortens a row, so rows are cut to the greatest length whose
corrupted form still fits in `seq_len`.

Try it with:
    tfpp run --config configs/t5_span_corruption.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/documents.jsonl",
        model="hf://google-t5/t5-small",
        seq_len=512,
        noise_density=0.15,
        mean_span_length=3.0,
        batch_size=128,
        seed=0,
    )
    raw_length, targets_length = _lengths(
        settings.seq_len, settings.noise_density, settings.mean_span_length
    )
    ops = [
        f"sp_tokenize({settings.model!r})",
        "add_eos",
        f"pack({raw_length}, split=True, keys=['labels'])",
        f"span_corrupt({settings.noise_density}, {settings.mean_span_length})",
        "add_eos(key='inputs')",
        "add_eos(key='targets')",
        f"pad({settings.seq_len}, truncate=False, key='inputs', mask_key='inputs_mask')",
        f"pad({targets_length}, truncate=False, key='targets', mask_key='targets_mask')",
        "shift_right(inkey='targets', outkey='decoder_inputs')",
        "keep('inputs', 'inputs_mask', 'targets', 'targets_mask', 'decoder_inputs')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})


def _lengths(seq_len: int, noise_density: float, mean_span_length: float) -> tuple[int, int]:
    """Returns the most raw tokens whose inputs fit `seq_len`, and the length of their targets."""
    if seq_len < 3 or not 0 < noise_density < 1 or not mean_span_length >= 1:
        raise tfpp.ConfigError(
            "seq_len must be at least 3, noise_density between 0 and 1, and mean_span_length at "
            "least 1."
        )

    def corrupted(length: int) -> tuple[int, int]:
        dropped = min(max(round(length * noise_density), 1), length - 1)
        spans = min(max(round(dropped / mean_span_length), 1), dropped, length - dropped, 100)
        return length - dropped + spans + 1, dropped + spans + 1  # Each also gets an EOS.

    length = 2
    while corrupted(length + 1)[0] <= seq_len:
        length += 1
    return length, corrupted(length)[1]
