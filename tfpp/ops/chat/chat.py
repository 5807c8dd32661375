"""The op `chat`, which turns a conversation into token ids and a loss mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    Tokenizes,
    check_keys,
    is_batched,
    is_needed,
    register,
)
from tfpp.ops.chat.encoder import ChatEncoder, ChatOptions
from tfpp.ops.chat.messages.conversation import TEMPLATE_INPUTS
from tfpp.ops.chat.messages.features import FIELDS, message_keys, read_chats


@register("chat")
def chat(
    model: str,
    *,
    inkey: str = "messages",
    system: str | None = "system",
    loss: str = "assistant",
    add_generation_prompt: bool = False,
    continue_final_message: bool = False,
    drop_reasoning: bool = False,
    template: str | None = None,
    render: str = "auto",
    parse_special: bool | Sequence[str] = False,
    date: str | None = None,
    images: str | None = None,
    image_settings: Mapping[str, Any] | None = None,
    outkey: str = "labels",
    **variables: Any,
) -> Map:
    """Tokenizes a conversation with the model's chat template, and marks the answers for the loss.

    It reads `messages`, a list of `{"role": ..., "content": ...}`. It writes `labels`, the ids that
    transformers' `apply_chat_template` gives, and `loss_mask`. The mask is 1 on each of the
    assistant's answers, including its stop token, unless the message has the `weight` 0. It follows
    the tokens through `truncate`, `pad`, `pack` and `next_token`.

        chat('hf://HuggingFaceTB/SmolLM2-135M-Instruct')|truncate(129)|pack(129)|next_token

    If the user says "Name a colour." and the assistant "Teal.", the mask covers "Teal.<|im_end|>".

    Messages may hold tool calls, reasoning and lists of parts. The features `tools`, `documents`
    and `chat_template_kwargs` reach the template too, if the data has them. If the template leaves
    out a message, a tool call or the tools, that chat is an error. With an `outkey` such as
    "chosen", the mask is named `chosen_loss_mask`. See docs/chat.md for a guide.

    Args:
        model: The model's folder, its tokenizer's file, or "hf://owner/name".
        system: The feature that holds a system prompt, if the data has it. Its text opens each chat
            that has no system message. A chat that has a different one is an error. None ignores
            the feature.
        loss: Which tokens count for the loss: "assistant" for every answer, "last" for the last
            answer, or "all" for the whole chat.
        add_generation_prompt: Whether to end with the header of a new answer, to prompt a model.
        continue_final_message: Whether to leave the last message open, for a model to continue.
        drop_reasoning: Whether the template may leave out the reasoning of the last answer. By
            default that is an error.
        template: A template to use in place of the model's default: a file, or a name in the
            model's config.
        render: How the template is run. "graph" compiles it to graph ops, which are fast and can be
            exported, but refuse a chat that they cannot render exactly, such as one with tools.
            "python" runs the template itself, and cannot be exported. "auto" is like "graph", but
            under the loaders and the `tfpp` command it gives such chats to Python.
        parse_special: The special tokens that a message may write, or True for all. By default, a
            special token in a message stays ordinary text, so that it cannot end a turn.
        date: Today's date for templates that ask for it, such as "2025-01-31". The default is
            26 July 2024, so that the ids never depend on the clock.
        images: The feature that holds each chat's image files. Each image part of a message, and
            each "<image>" in its text, becomes the tokens that the model's processor gives that
            image. They never count for the loss, and `truncate` drops an image whole. Gemma 3 also
            gets `token_type_ids`, and Qwen2.5-VL gets `mm_token_type_ids`.
        image_settings: Settings that override those of the model's image processor, both here and
            in the `process_image` that later decodes the files.
        **variables: Variables of the template, such as `enable_thinking=False` or `tools=[...]`,
            and the overrides that tokenizer ops take, such as `pad_token`.
    """
    check_keys([inkey, outkey, *(key for key in (system, images) if key is not None)])
    options = ChatOptions(
        loss=loss,
        add_generation_prompt=add_generation_prompt,
        continue_final_message=continue_final_message,
        drop_reasoning=drop_reasoning,
        template=template,
        render=render,
        parse_special=parse_special,
        date=date,
        images=images,
        image_settings=image_settings,
    )
    encoder = ChatEncoder(model, options, variables)
    placeholders, prefix = encoder.placeholders, "" if outkey == "labels" else f"{outkey}_"
    mask_key = f"{prefix}loss_mask"
    # These features have a value for each token. The hidden one ties tokens to their images.
    aligned, hidden = [mask_key], []
    image_facts = placeholders.facts if placeholders else None
    if placeholders:
        aligned += [prefix + placeholders.types_key] if placeholders.types_key else []
        hidden.append(placeholders.facts.marks)

    def encode(data: Features) -> Features:
        ids, mask = encoder(read_chats(data, inkey, system))
        result = {outkey: ids, mask_key: mask}
        if placeholders:
            files = placeholders.read_files(data)
            ids, mask, types, marks = placeholders.expand(ids, mask, files)
            result = {
                outkey: ids,
                **dict(zip(aligned, (mask, types))),
                placeholders.facts.files: files,
            }
            result.update({key: marks for key in hidden if is_needed(key)})
        return {key: rows if is_batched() else rows.values for key, rows in result.items()}

    facts = {key: Facts(filler=0) for key in (*aligned, *hidden)}
    facts[outkey] = Facts(
        encoder.tokenizer,
        aligned=(*aligned, *hidden),
        loss=mask_key,
        may_be_padded=False,
        images=image_facts,
    )
    if image_facts:
        facts[image_facts.files] = Facts(images=image_facts)
    return Map(
        encode,
        reads=[*message_keys(inkey, FIELDS), *TEMPLATE_INPUTS, system, images],
        writes=[outkey, *aligned, images],
        facts=facts,
        effects=[
            Tokenizes(outkey, lambda data: [encode(data)[outkey]], first_id=encoder.bos_id),
            Describes(outkey, tuple(aligned)),
        ],
        carries=dict.fromkeys(hidden),
        batchable=True,
        token_key=outkey,
    )
