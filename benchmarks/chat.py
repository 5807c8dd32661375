"""Measures `chat` against transformers' `apply_chat_template` with its fast tokenizer.

python -m benchmarks.chat --documents FILE [--model FOLDER] [--tool_model FOLDER]

Each document is cut into a chat of 2 to 8 messages. Both sides take batches of 256 and may use
every core. Each part of the corpus is timed once, so no text is seen twice. tfpp also makes the
loss mask, which transformers cannot for most templates. Documents that spell a special token are
left out: tfpp keeps it as text, where transformers does not. The op is built as `load` builds it.

With a model whose template knows tools, there are two more rows. In one, every chat also has three
tools, a call and its reply. In the other, one chat in a hundred has.
"""

from __future__ import annotations

import gc
import json
import random
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import huggingface_hub
import tensorflow as tf
import transformers
from absl import app, flags

import tfpp
from tfpp.plan.build import build_plan
from tfpp.run.function import make_function

_DOCUMENTS = flags.DEFINE_string("documents", None, "Texts of a few KB.", required=True)
_MODEL = flags.DEFINE_string("model", None, "A chat model's folder; by default SmolLM2's.")
_TOOL_MODEL = flags.DEFINE_string("tool_model", None, "The folder of a model that knows tools.")
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BATCH, _PARTS = 256, 4


class Chat(NamedTuple):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None


def _chat_of(text: str, rng: random.Random, *, with_tools: bool) -> Chat:
    cuts = sorted(rng.randrange(len(text) + 1) for _ in range(rng.choice([1, 1, 3, 5, 7])))
    contents = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)])]
    messages: list[dict[str, Any]] = [
        {"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)
    ]
    if not with_tools:
        return Chat(messages)
    tools = [_tool(text, rng) for _ in range(3)]
    arguments = {"query": _phrase(text, rng), "limit": rng.randrange(100)}
    function = {"name": tools[0]["function"]["name"], "arguments": arguments}
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}
    reply = {"role": "tool", "content": json.dumps({"result": _phrase(text, rng)})}
    return Chat([messages[0], call, reply, *messages[1:]], tools)


def _tool(text: str, rng: random.Random) -> dict[str, Any]:
    """No two chats have the same tools, so nothing is gained by remembering them."""
    properties = {
        name: {"type": kind, "description": _phrase(text, rng)}
        for name, kind in (("query", "string"), ("limit", "integer"))
    }
    function = {
        "name": f"search_{rng.randrange(10_000)}",
        "description": _phrase(text, rng),
        "parameters": {"type": "object", "properties": properties, "required": ["query"]},
    }
    return {"type": "function", "function": function}


def _phrase(text: str, rng: random.Random) -> str:
    start = rng.randrange(len(text))
    return text[start : start + 60]


def _tfpp(folder: str) -> Callable[[Sequence[Chat]], Callable[[], Any]]:
    plan = build_plan(f"chat({folder!r})|keep('labels', 'loss_mask')", in_process=True)
    preprocess = make_function(plan, batched=True)

    def field(message: dict[str, Any], name: str) -> str:
        if name != "extra":
            return message[name]
        return json.dumps({"tool_calls": message["tool_calls"]}) if "tool_calls" in message else ""

    def prepare(chats: Sequence[Chat]) -> Callable[[], Any]:
        columns = {
            name: tf.ragged.constant([[field(m, name) for m in chat.messages] for chat in chats])
            for name in ("role", "content", "extra")
        }
        tools = [json.dumps(chat.tools) if chat.tools else "" for chat in chats]
        examples = tf.data.Dataset.from_tensor_slices({"messages": columns, "tools": tools})
        batches = examples.batch(_BATCH).cache()
        list(batches)
        # Making the iterator optimizes its graph: a cost of starting, like loading a model.
        results = iter(batches.map(preprocess, num_parallel_calls=tf.data.AUTOTUNE))
        return lambda: [batch["labels"] for batch in results]

    return prepare


def _transformers(folder: str) -> Callable[[Sequence[Chat]], Callable[[], Any]]:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    def encode(chats: Sequence[Chat]) -> list[list[int]]:
        # One call takes one list of tools, so such chats are rendered alone and tokenized together.
        render = tokenizer.apply_chat_template
        plain = [chat.messages for chat in chats if not chat.tools]
        rendered = iter(render(plain, tokenize=False) if plain else [])
        texts = [
            render(chat.messages, tools=chat.tools, tokenize=False)
            if chat.tools
            else next(rendered)
            for chat in chats
        ]
        return tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]

    return lambda chats: (
        lambda: [encode(chats[at : at + _BATCH]) for at in range(0, len(chats), _BATCH)]
    )


def _measure(title: str, folder: str, texts: Sequence[str], tool_share: float) -> int:
    """Prints one row, and returns the number of chats whose ids differ."""
    rng = random.Random(0)
    added = transformers.PreTrainedTokenizerFast.from_pretrained(folder).added_tokens_decoder
    special = [token.content for token in added.values() if token.special]
    texts = [text for text in texts if not any(token in text for token in special)]
    chats = [
        _chat_of(text, rng, with_tools=bool(tool_share) and rng.random() < tool_share)
        for text in rng.sample(texts, len(texts))
    ]
    parts = [chats[number::_PARTS] for number in range(_PARTS)]
    contenders = {"transformers": _transformers(folder), "tfpp": _tfpp(folder)}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    differing = 0
    for part in parts:
        size = sum(len(m["content"].encode()) for chat in part for m in chat.messages)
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
    print(title)
    for name, values in rates.items():
        spread = f"{min(values[1:]):.1f} to {max(values[1:]):.1f}"
        print(f"  {name}: {medians[name]:.1f} MB/s ({spread})")
    print(f"  ratio: {medians['tfpp'] / medians['transformers']:.1f}")
    print(f"  chats whose ids differ: {differing} of {len(chats)}")
    return differing


def main(_: list[str]) -> None:
    names = ["tokenizer*.json", "special_tokens_map.json"]
    folder = _MODEL.value or huggingface_hub.snapshot_download(_SMOLLM, allow_patterns=names)
    examples = tfpp.read(_DOCUMENTS.value, fields=["text"]).batch(1024)
    texts = [text.decode() for batch in examples for text in batch["text"].numpy()]
    differing = _measure("Plain chats", folder, texts, 0)
    if _TOOL_MODEL.value:
        differing += _measure("One chat in 100 with tools", _TOOL_MODEL.value, texts, 0.01)
        differing += _measure("Chats with tools", _TOOL_MODEL.value, texts, 1)
    sys.exit(differing > 0)


if __name__ == "__main__":
    app.run(main)
