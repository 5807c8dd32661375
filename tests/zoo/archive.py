"""The real models of ../shared/data/models.tar.xz. Their oracles take nothing from tfpp."""

import json
import pathlib
import re

from tests.support import hub, model, shared
from tests.zoo import BPE, SP, Model, from_json, oracles

REFUSED = ("bert-japanese-v3", "gpt-1", "marian")


def _json(path):
    return json.loads(pathlib.Path(path).read_bytes())


def _pattern_of(name):
    splitters = _json(model(f"{name}/tokenizer.json"))["pre_tokenizer"]["pretokenizers"]
    return splitters[0]["pattern"]["Regex"]


def _added(path, wanted=lambda text: True):
    entries = _json(path)["added_tokens_decoder"].items()
    return {entry["content"]: int(id_) for id_, entry in entries if wanted(entry["content"])}


def _llama3(path):
    # Meta and Hugging Face number the reserved tokens' names differently.
    special = _added(model("llama-3.1/tokenizer_config.json"), lambda text: "reserved" not in text)
    return oracles.Tiktoken(path, "o200k", pat_str=_pattern_of("llama-3.1"), special_tokens=special)


def _llama4(path):
    ids = {"begin_of_text": 0, "end_of_text": 1, "header_start": 5, "eot": 8, "image_start": 80}
    ids.update(patch=92, reasoning_thinking_end=1143, reserved_special_token_903=2047)
    special = {f"<|{name}|>": 200_000 + id_ for name, id_ in ids.items()}
    return oracles.Tiktoken(path, "o200k", special_tokens=special)


def _qwen(path):
    special = _added(model("qwen-3/tokenizer_config.json"), re.compile(r"<\|(im_|endoft)").match)
    options = {"pat_str": _pattern_of("qwen-3"), "special_tokens": special}
    return oracles.Tiktoken(path, "o200k", composes=True, **options)


def _kimi(folder):
    patterns = _json(shared("cases/split_patterns.json"))["must_work"]
    pattern = next(pattern for pattern in patterns if pattern.startswith(r"[\p{Han}]+|"))
    special = _added(f"{folder}/tokenizer_config.json", lambda text: "tool_call" not in text)
    return oracles.Tiktoken(
        f"{folder}/tiktoken.model", "o200k", pat_str=pattern, special_tokens=special
    )


def _whisper(path):
    config = hub("openai/whisper-tiny", "tokenizer_config.json")
    special = _added(config, lambda text: text != "<|nocaptions|>")  # OpenAI's is <|nospeech|>
    return oracles.Tiktoken(path, like="r50k_base", special_tokens=special, explicit_n_vocab=None)


def _row(name, op, oracle, file=""):
    return Model(name, op, lambda: (model(f"{name}/{file}"), {}), oracle)


MODELS = [
    *(
        from_json(name, op, lambda name=name: model(name))
        for op, names in {
            SP: ("gemma-3", "phi-3-mini"),
            BPE: ("llama-3.1", "qwen-3", "gpt-oss", "deepseek-v3", "mistral-nemo", "falcon"),
        }.items()
        for name in names
    ),
    _row("tekken", BPE, oracles.Tekken, "tekken_240718.json"),
    _row("llama-3-ranks", BPE, _llama3, "tokenizer.model"),
    _row("llama-4-ranks", BPE, _llama4, "tokenizer.model"),
    _row("qwen-ranks", BPE, _qwen, "qwen.tiktoken"),
    _row("kimi-k2", BPE, _kimi),
    _row("p50k", BPE, lambda path: oracles.Tiktoken(path, "p50k"), "p50k_base.tiktoken"),
    _row("whisper-ranks", BPE, _whisper, "multilingual.tiktoken"),
    _row("qwen-2.5-slow", BPE, oracles.Transformers),
    _row("xlnet-slow", SP, oracles.XlNet),
    _row("llama-2-slow", SP, lambda path: oracles.SentencePiece(f"{path}/tokenizer.model")),
]
