"""The split patterns and special tokens of published rank files, which do not hold their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tfpp.tokenizers.description.common_steps import PATTERNS


@dataclass(frozen=True)
class PublishedEncoding:
    """What a model's own code adds to its rank file.

    Attributes:
        name: The model's or the encoding's name, for messages.
        pattern: The split pattern.
        special: The id of each special token.
        style: The one value of the `style` option that agrees with it.
        roles: Entries such as "pad_token", as a tokenizer_config.json would have them.
        single, pair: The layouts of its input, as `special_tokens.parse_layout` reads them.
        applies_nfc: Whether text is brought to Unicode's NFC first.
    """

    name: str
    pattern: str
    special: Mapping[str, int]
    style: str | None = None
    roles: Mapping[str, str | None] = field(default_factory=dict)
    single: str = "A"
    pair: str = "A B:1"
    applies_nfc: bool = False


def _number_tokens(first_id: int, *groups: Iterable[str] | str) -> dict[str, int]:
    """Gives consecutive ids to tokens of the form <|name|>. A string holds several names."""
    names: list[str] = []
    for group in groups:
        names += group.split() if isinstance(group, str) else group
    return {f"<|{name}|>": id_ for id_, name in enumerate(names, first_id)}


def _reserved(start: int, stop: int, kind: str = "") -> list[str]:
    return [f"{kind}reserved_special_token_{index}" for index in range(start, stop)]


_LLAMA3 = _number_tokens(
    128_000,
    "begin_of_text end_of_text",
    _reserved(0, 2),
    "finetune_right_pad_id step_id start_header_id end_header_id eom_id eot_id python_tag image",
    _reserved(2, 246),
)
_LLAMA4 = _number_tokens(
    200_000,
    "begin_of_text end_of_text fim_prefix fim_middle fim_suffix",
    "header_start header_end eom eot step",
    _reserved(0, 6, "text_post_train_"),
    "python_start python_end finetune_right_pad",
    _reserved(8, 69, "text_post_train_"),
    "image_start image_end",
    _reserved(0, 2, "vision_"),
    "tile_x_separator tile_y_separator",
    _reserved(2, 6, "vision_"),
    "image",
    _reserved(6, 7, "vision_"),
    "patch",
    _reserved(7, 1048, "vision_"),
    _reserved(0, 8, "reasoning_"),
    "reasoning_thinking_start reasoning_thinking_end",
    _reserved(0, 904),
)
_WHISPER = _number_tokens(
    50_257,
    "endoftext startoftranscript",
    "en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th "
    "ur hr bg lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr "
    "pa si km sn yo so af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt "
    "haw ln ha ba jw su",
    "translate transcribe startoflm startofprev nospeech notimestamps",
    (f"{step * 0.02:.2f}" for step in range(1501)),
)
_KIMI_NAMES = {
    "[BOS]": 163_584,
    "[EOS]": 163_585,
    **_number_tokens(163_586, "im_end im_user im_assistant"),
    **_number_tokens(163_590, "start_header_id end_header_id"),
    "[EOT]": 163_593,
    **_number_tokens(163_594, "im_system tool_calls_section_begin tool_calls_section_end"),
    **_number_tokens(163_597, "tool_call_begin tool_call_argument_begin tool_call_end"),
    "<|im_middle|>": 163_601,
    "[UNK]": 163_838,
    "[PAD]": 163_839,
}
_KIMI_RESERVED = [id_ for id_ in range(163_584, 163_840) if id_ not in _KIMI_NAMES.values()]
_KIMI = {**{f"<|reserved_token_{id_}|>": id_ for id_ in _KIMI_RESERVED}, **_KIMI_NAMES}
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_KIMI_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        *(
            rf"[^\r\n\p{{L}}\p{{N}}]?{letters}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
            for letters in (f"{_UPPER}*{_LOWER}+", f"{_UPPER}+{_LOWER}*")
        ),
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
_WHISPER_START = "<|startoftranscript|> <|notimestamps|>"

STYLES = {
    "gpt2": PublishedEncoding(
        "r50k_base", PATTERNS["gpt2"], _number_tokens(50_256, "endoftext"), "gpt2"
    ),
    "cl100k": PublishedEncoding(
        "cl100k_base",
        PATTERNS["cl100k"],
        {
            **_number_tokens(100_257, "endoftext fim_prefix fim_middle fim_suffix"),
            "<|endofprompt|>": 100_276,
        },
        "cl100k",
    ),
    "o200k": PublishedEncoding(
        "o200k_base",
        PATTERNS["o200k"],
        {"<|endoftext|>": 199_999, "<|endofprompt|>": 200_018},
        "o200k",
    ),
}

# By the start of the SHA-256 of the file, as tiktoken would write it.
BY_DIGEST = {
    "306cd27f03c1a714": STYLES["gpt2"],
    "94b5ca7dff4d0076": PublishedEncoding(
        "p50k_base", PATTERNS["gpt2"], STYLES["gpt2"].special, "gpt2"
    ),
    "223921b76ee99bde": STYLES["cl100k"],
    "446a9538cb6c348e": STYLES["o200k"],
    "82e9d31979e92ab9": PublishedEncoding(
        "Llama 3",
        PATTERNS["llama3"],
        _LLAMA3,
        roles={"pad_token": "<|finetune_right_pad_id|>"},
        single="bos A",
        pair="bos A bos:1 B:1",
    ),
    "d0bdbaf59b0762c8": PublishedEncoding(
        "Llama 4",
        PATTERNS["o200k"],
        _LLAMA4,
        roles={"pad_token": "<|finetune_right_pad|>"},
        single="bos A",
        pair="bos A bos:1 B:1",
    ),
    "b2b1b8dfb5cc5f02": PublishedEncoding(
        "Qwen",
        PATTERNS["qwen"],
        _number_tokens(
            151_643, "endoftext im_start im_end", (f"extra_{index}" for index in range(205))
        ),
        roles={"bos_token": None},
        applies_nfc=True,
    ),
    "b6c497a7469b33ce": PublishedEncoding(
        "Kimi K2", _KIMI_PATTERN, _KIMI, roles={"bos_token": "[BOS]", "eos_token": "[EOS]"}
    ),
    "f8ce6dba8329323e": PublishedEncoding(
        "Whisper",
        PATTERNS["gpt2"],
        _WHISPER,
        single=f"{_WHISPER_START} A eos",
        pair=f"{_WHISPER_START} A B:1 eos:1",
    ),
}
