"""Prepares images and captions for LiT, which tokenizes the captions as BERT does.

Each example needs an image file's bytes as `image`, and a `text`. If that is a list, one entry is
chosen at random. `res=0` leaves the image out. The pixels are those of big_vision; for those of a
model's own processor, see configs/siglip.py.

Try it with:
    tfpp show --config configs/lit.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/image_captions.parquet",
        model="hf://google-bert/bert-base-uncased",
        res=224,
        seq_len=16,
        text_key="text",  # For COCO, this is "captions/text".
        batch_size=512,
        seed=0,
    )
    image_ops = ["decode", f"resize({settings.res})", "flip_lr", "value_range(-1, 1)"]
    ops = [
        *(image_ops if settings.res else []),
        "flatten",
        f"bert_tokenize({settings.model!r}, {settings.seq_len}, inkey={settings.text_key!r})",
        "keep('image', 'labels')" if settings.res else "keep('labels')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
