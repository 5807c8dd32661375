"""The `chat` op."""

from __future__ import annotations

import inspect
from typing import Any

from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    Tensor,
    Tokenizes,
    check_choice,
    check_flags,
    check_keys,
    engine_name,
    is_batched,
    load_tokenizer,
    register,
    warn,
)
from tfpp.ops.chat.encoder import LOSSES, RENDERERS, ChatEncoder
from tfpp.ops.chat.messages import flat_keys, nested, read_batch
from tfpp.tokenizers.special_tokens import ROLES
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_TOKENIZER_OPTIONS = (
    "pattern",
    "special_tokens",
    "add_prefix_space",
    *(f"{role}_token" for role in ROLES),
)


@register("chat")
def chat(
    model: str,
    *,
    inkey: str = "messages",
    loss: str = "assistant",
    add_generation_prompt: bool = False,
    template: str | None = None,
    render: str = "graph",
    parse_special: bool = False,
    date: str | None = None,
    outkey: str = "labels",
    **variables: Any,
) -> Map:
    """The ids of transformers' `apply_chat_template`, and an aligned 0/1 `loss_mask`.

    The input is {"role": [...], "content": [...]}, or the flat features `messages/role` and
    `messages/content`. The mask covers the content and the end-of-turn token of each assistant's
    turn; with `loss="last"` of the last one, and with "all" everything. With another `outkey`, such
    as "chosen", the mask is `chosen_loss_mask`.

    `template` is a file, or a name in the model's config. It is compiled to graph ops, and a chat
    that those cannot render exactly is an error. `render="python"` runs the template itself, also
    on tool calls and a `tools` feature, but cannot be exported.

    Special tokens in a message stay text, unless `parse_special`. `date`, as "2025-01-31", is for
    templates that ask for today's. Further arguments are the template's variables, or a
    tokenizer op's overrides such as `pad_token`.
    """
    check_keys([inkey, outkey])
    check_choice("loss", loss, LOSSES)
    check_choice("render", render, tuple(RENDERERS))
    check_flags(add_generation_prompt=add_generation_prompt, parse_special=parse_special)
    options = {name: variables.pop(name) for name in _TOKENIZER_OPTIONS if name in variables}
    if "messages" in variables:
        raise ConfigError("messages come from the data; name their feature with inkey=.")
    tokenizer = load_tokenizer(model, **options)
    encoder = ChatEncoder(
        tokenizer,
        engine_name(),
        template=template,
        render=render,
        loss=loss,
        parse_special=parse_special,
        date=date,
        variables={**variables, "add_generation_prompt": add_generation_prompt},
    )
    for name in sorted(variables.keys() - encoder.variables_read):
        hint = did_you_mean(name, [*encoder.variables_read, *inspect.signature(chat).parameters])
        warn(f"the chat template has no variable {name!r}, so it has no effect.{hint}")
    if date is not None and "strftime_now" not in encoder.variables_read:
        dates = sorted(name for name in encoder.variables_read if "date" in name.split("_"))
        hint = f" Pass {dates[0]}=, as the text to print." if dates else ""
        warn(f"the chat template never asks for today's date, so date= has no effect.{hint}")
    mask_key = "loss_mask" if outkey == "labels" else f"{outkey}_loss_mask"
    tools_key = "tools" if "tools" in encoder.variables_read else None
    flat = flat_keys(inkey)

    def encode(data: Features) -> list[Tensor]:
        messages = nested(data, inkey, flat)
        tools = data.get(tools_key) if tools_key else None
        results = encoder(read_batch(messages, tools, inkey, batched=is_batched()))
        return [rows if is_batched() else rows.values for rows in results]

    return Map(
        lambda data: dict(zip((outkey, mask_key), encode(data))),
        reads=[inkey, tools_key, *flat],
        writes=[outkey, mask_key],
        facts={
            outkey: Facts(tokenizer, aligned=(mask_key,), loss=mask_key, may_be_padded=False),
            mask_key: Facts(filler=0),
        },
        effects=[
            Tokenizes(outkey, lambda data: encode(data)[:1], first_id=encoder.bos_id),
            Describes(outkey, (mask_key,)),
        ],
        batchable=True,
        token_key=outkey,
    )
