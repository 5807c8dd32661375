"""Trains extractive question answering, with long contexts cut into overlapping windows.

Each example needs a `question`, a `context`, an `answer_text`, and the `answer_start` in characters
of the context. For a question without an answer, the last two are "" and -1.

Try it with:
    tfpp run --config configs/extractive_qa.py
"""

from __future__ import annotations

import ml_collections

import tfpp


def get_config(arg: str | None = None) -> ml_collections.ConfigDict:
    settings = tfpp.parse_arg(
        arg,
        data="examples/data/questions.jsonl",
        model="hf://google-bert/bert-base-uncased",
        seq_len=384,
        stride=128,
        question_len=64,
        batch_size=32,
        seed=0,
    )
    ops = [
        f"windows({settings.seq_len}, {settings.stride}, model={settings.model!r},"
        f" first='question', second='context', max_first_length={settings.question_len},"
        " keep=['answer_start', 'answer_text'], parse_special=False,"
        " return_offsets_mapping=True, return_sequence_ids=True)",
        "answer_span",
        "keep('input_ids', 'token_type_ids', 'attention_mask', 'start_positions', 'end_positions')",
    ]
    inputs = {"data": settings.data, "pp": "|".join(ops), "batch_size": settings.batch_size}
    return ml_collections.ConfigDict({"input": inputs, "seed": settings.seed})
