"""Measures `chat` against transformers' `apply_chat_template` with its fast tokenizer.

python -m benchmarks.chat --documents FILE [--model FOLDER]

Each document is cut into a chat of 2 to 8 messages. Both sides take batches of 256 and may use
every core. Each part of the corpus is timed once, so no text is seen twice. tfpp also makes the
loss mask, which transformers cannot for most templates. Documents that spell a special token are
left out: tfpp keeps it as text, where transformers does not.
"""

from __future__ import annotations

import gc
import random
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any, Callable

import huggingface_hub
import tensorflow as tf
import transformers
from absl import app, flags

import tfpp

_DOCUMENTS = flags.DEFINE_string("documents", None, "Texts of a few KB.", required=True)
_MODEL = flags.DEFINE_string("model", None, "A chat model's folder; by default SmolLM2's.")
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BATCH, _PARTS = 256, 4

Chat = list[dict[str, str]]


def _chat_of(text: str, rng: random.Random) -> Chat:
    cuts = sorted(rng.randrange(len(text) + 1) for _ in range(rng.choice([1, 1, 3, 5, 7])))
    contents = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)])]
    return [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]


def _batches(chats: Sequence[Chat]) -> list[Sequence[Chat]]:
    return [chats[start : start + _BATCH] for start in range(0, len(chats), _BATCH)]


def _tfpp(folder: str) -> Callable[[Sequence[Chat]], Callable[[], Any]]:
    pp = f"chat({folder!r})|keep('labels', 'loss_mask')"
    preprocess = tfpp.get_preprocess_fn(pp, batched=True)

    def prepare(chats: Sequence[Chat]) -> Callable[[], Any]:
        columns = {
            name: tf.ragged.constant([[message[name] for message in chat] for chat in chats])
            for name in ("role", "content")
        }
        batches = tf.data.Dataset.from_tensor_slices({"messages": columns}).batch(_BATCH).cache()
        list(batches)
        # Making the iterator optimizes its graph: a cost of starting, like loading a model.
        results = iter(batches.map(preprocess, num_parallel_calls=tf.data.AUTOTUNE))
        return lambda: [batch["labels"] for batch in results]

    return prepare


def _transformers(folder: str) -> Callable[[Sequence[Chat]], Callable[[], Any]]:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    options = {"return_dict": False, "tokenizer_kwargs": {"return_attention_mask": False}}
    return lambda chats: (
        lambda: [tokenizer.apply_chat_template(b, **options) for b in _batches(chats)]
    )


def main(_: list[str]) -> None:
    names = ["tokenizer*.json", "special_tokens_map.json"]
    folder = _MODEL.value or huggingface_hub.snapshot_download(_SMOLLM, allow_patterns=names)
    rng = random.Random(0)
    examples = tfpp.read(_DOCUMENTS.value, fields=["text"]).batch(1024)
    texts = [text.decode() for batch in examples for text in batch["text"].numpy()]
    added = transformers.PreTrainedTokenizerFast.from_pretrained(folder).added_tokens_decoder
    special = [token.content for token in added.values() if token.special]
    texts = [text for text in texts if not any(token in text for token in special)]
    chats = [_chat_of(text, rng) for text in rng.sample(texts, len(texts))]
    parts = [chats[number::_PARTS] for number in range(_PARTS)]
    contenders = {"transformers": _transformers(folder), "tfpp": _tfpp(folder)}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    differing = 0
    for part in parts:
        size = sum(len(message["content"].encode()) for chat in part for message in chat)
        ids = {}
        for name, prepare in contenders.items():
            run = prepare(part)
            gc.collect()
            start = time.perf_counter()
            batches = run()
            rates[name].append(size / (time.perf_counter() - start) / 1e6)
            lists = (b.to_list() if isinstance(b, tf.RaggedTensor) else b for b in batches)
            ids[name] = [row for rows in lists for row in rows]
        differing += sum(ours != theirs for ours, theirs in zip(ids["tfpp"], ids["transformers"]))
    # The first part only warms up.
    medians = {name: statistics.median(values[1:]) for name, values in rates.items()}
    for name, values in rates.items():
        print(f"{name}: {medians[name]:.1f} MB/s ({min(values[1:]):.1f} to {max(values[1:]):.1f})")
    print(f"ratio: {medians['tfpp'] / medians['transformers']:.1f}")
    print(f"chats whose ids differ: {differing} of {len(chats)}")
    sys.exit(differing > 0)


if __name__ == "__main__":
    app.run(main)
