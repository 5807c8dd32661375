"""The `chat` op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    Tensor,
    Tokenizes,
    check_keys,
    is_batched,
    register,
)
from tfpp.ops.chat.conversation import COLUMNS
from tfpp.ops.chat.encoder import ChatEncoder, Settings
from tfpp.ops.chat.messages import flat_keys, read_batch


@register("chat")
def chat(
    model: str,
    *,
    inkey: str = "messages",
    loss: str = "assistant",
    add_generation_prompt: bool = False,
    continue_final_message: bool = False,
    drop_reasoning: bool = False,
    template: str | None = None,
    render: str = "auto",
    parse_special: bool | Sequence[str] = False,
    date: str | None = None,
    outkey: str = "labels",
    **variables: Any,
) -> Map:
    """The ids of transformers' `apply_chat_template`, and an aligned 0/1 `loss_mask`.

    The input is {"role": [...], "content": [...]}, as tfpp reads a list of messages, or the flat
    features `messages/role` and `messages/content`. The features `tools`, `documents` and
    `chat_template_kwargs` reach the template too. If it leaves out a message, a tool call or the
    tools, the chat is an error. So is the loss of the last answer's reasoning, unless
    `drop_reasoning` allows that.

    The mask covers each of the assistant's answers with its stop token, except those with the
    `weight` 0. With `loss="last"` it covers only the last, and with "all" everything. With another
    `outkey`, such as "chosen", the mask is `chosen_loss_mask`. `add_generation_prompt` ends the
    text with the header of a new answer, and `continue_final_message` leaves the last one open.

    `template` is a file, or a name in the model's config. It is compiled to graph ops. Under
    `load`, `iterate`, `prepare` and the command, a chat that those cannot render exactly, such as
    one with tools, goes to the template itself. Elsewhere, and with `render="graph"`, it is an
    error. `render="python"` always runs the template itself, and cannot be exported.

    Special tokens in a message stay text, unless `parse_special` lists them or is True. `date`, as
    "2025-01-31", is for templates that ask for today's. Further arguments are the template's
    variables, or a tokenizer op's overrides such as `pad_token`.
    """
    check_keys([inkey, outkey])
    settings = Settings(
        loss=loss,
        add_generation_prompt=add_generation_prompt,
        continue_final_message=continue_final_message,
        drop_reasoning=drop_reasoning,
        template=template,
        render=render,
        parse_special=parse_special,
        date=date,
    )
    encoder = ChatEncoder(model, settings, variables)
    mask_key = "loss_mask" if outkey == "labels" else f"{outkey}_loss_mask"

    def encode(data: Features) -> list[Tensor]:
        results = encoder(read_batch(data, inkey, batched=is_batched()))
        return [rows if is_batched() else rows.values for rows in results]

    tokens = Facts(encoder.tokenizer, aligned=(mask_key,), loss=mask_key, may_be_padded=False)
    return Map(
        lambda data: dict(zip((outkey, mask_key), encode(data))),
        reads=[inkey, *flat_keys(inkey), *COLUMNS],
        writes=[outkey, mask_key],
        facts={outkey: tokens, mask_key: Facts(filler=0)},
        effects=[
            Tokenizes(outkey, lambda data: encode(data)[:1], first_id=encoder.bos_id),
            Describes(outkey, (mask_key,)),
        ],
        batchable=True,
        token_key=outkey,
    )
