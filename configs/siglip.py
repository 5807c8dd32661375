"""Prepares images and captions exactly as SigLIP's own processor does.

Each example needs a `text`, and an image file's bytes as `image`. If `image` is a path instead, set
`root` to the folder that it is relative to.

Try it with:
    tfpp show --config configs/siglip.py -o grid.png
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/image_captions.parquet",
        root="",
        model="hf://google/siglip-base-patch16-224",
        seq_len=64,
        batch_size=256,
        seed=0,
    )
    ops = [
        *([f"read_file('image', {settings.root!r})"] if settings.root else []),
        f"process_image({settings.model!r})",
        f"encode({settings.model!r}, {settings.seq_len})",
        # SigLIP was trained to attend to its padding, so it takes no attention mask.
        "keep('pixel_values', 'input_ids')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
