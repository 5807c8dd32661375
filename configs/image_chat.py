"""Fine-tunes a vision-language model on packed chats, with the loss on the assistant's turns.

Each example needs `messages`, and a list `images` with one file for each image in the messages. The
files are paths relative to the folder `root`. If they are bytes instead, leave `root=` empty.
`max_patches` limits the images in a row. It counts tiles for SmolVLM, whole images for Gemma 3 and
patches for Qwen2.5-VL.

Try it with:
    tfpp stats --config configs/image_chat.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/image_chats.jsonl",
        root="examples/data",
        model="hf://HuggingFaceTB/SmolVLM-256M-Instruct",
        seq_len=2048,
        max_patches=30,
        batch_size=2,
        seed=0,
    )
    ops = [
        *([f"read_file('images', {settings.root!r})"] if settings.root else []),
        f"chat({settings.model!r}, images='images')",
        f"truncate({settings.seq_len + 1})",
        "filter_loss",
        f"pack({settings.seq_len + 1}, keys=['labels'], max_patches={settings.max_patches})",
        "next_token",
        # This comes after pack, so that each host decodes only the images of its own rows.
        f"process_image({settings.model!r}, inkey='images')",
        "drop('images')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
