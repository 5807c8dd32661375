"""Trains a tagger, such as one for named entities.

Each example needs a list of `words`, and a list of their `tags`. Only the first token of each word
gets a label. The other tokens get -100, for the loss to ignore.

Try it with:
    tfpp run --config configs/token_classification.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/tagged.jsonl",
        model="hf://google-bert/bert-base-cased",
        seq_len=128,
        tags="O B-PER I-PER B-ORG I-ORG B-LOC I-LOC B-MISC I-MISC",
        batch_size=32,
        seed=0,
    )
    ops = [
        f"encode({settings.model!r}, {settings.seq_len}, first='words', is_split_into_words=True,"
        " parse_special=False, return_word_ids=True)",
        f"label_to_index({settings.tags.split()}, key='tags')",
        "word_labels(first_only=True)",
        "keep('input_ids', 'token_type_ids', 'attention_mask', 'labels')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
