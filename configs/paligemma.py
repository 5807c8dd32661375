"""Trains PaliGemma to caption images.

Each example needs an image file's bytes as `image`, and a `text` or a list of texts. In the batch,
`text` holds BOS, the prompt, a newline, the caption and EOS. `mask_ar` is 0 where attention is
bidirectional, and `mask_loss` is 1 on the caption.

`model` is any SentencePiece .model file that has a BOS token, or its tokenizer.json. `res=0` leaves
the image out.

Try it with:
    tfpp show --config configs/paligemma.py:model=tokenizer.model
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/image_captions.parquet",
        model="hf://google/paligemma-3b-pt-224/tokenizer.model",
        res=224,
        seq_len=32,
        prompt="caption en",  # It may name features, as in "answer en {question}".
        text_key="text",
        batch_size=256,
        seed=0,
    )
    tokenizer = f"gemma(tokensets=('loc', 'seg'), model={settings.model!r})"
    # Training shifts the sequence to make inputs and targets, which takes one more token.
    length = settings.seq_len + 1
    image_ops = ["decode", f"resize({settings.res}, antialias=True)", "value_range(-1, 1)"]
    kept = ("image",) if settings.res else ()
    ops = [
        *(image_ops if settings.res else []),
        "flatten",
        f"strfmt({settings.prompt!r}, outkey='prefix')",
        f"reshape([-1], inkey={settings.text_key!r}, outkey='suffix')",
        "choice(key='suffix')",
        f"tok({tokenizer!r}, key='prefix', bos='yes')",
        f"tok({tokenizer!r}, key='newline', text='\\n')",
        f"tok({tokenizer!r}, key='suffix', eos='yes')",
        "masked_concat(['prefix', 'newline', 'suffix'], mask_ar=[0, 0, 1], mask_loss=[0, 0, 1])",
        f"tolen({length}, pad_value=0, key='text')",
        f"tolen({length}, pad_value=1, key='mask_ar')",
        f"tolen({length}, pad_value=0, key='mask_loss')",
        f"keep{(*kept, 'text', 'mask_ar', 'mask_loss')}",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
