"""The `chat` op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.tensors import to_tensor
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
from tfpp.ops.chat import turns
from tfpp.ops.chat.conversation import COLUMNS
from tfpp.ops.chat.encoder import ChatEncoder, Settings
from tfpp.ops.chat.messages import ChatBatch, Turns, flat_keys, holds_messages, read_batch
from tfpp.ops.images.placeholders import file_lists
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key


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
    """The ids of transformers' `apply_chat_template`, and an aligned 0/1 `loss_mask`.

    The input is {"role": [...], "content": [...]}, as tfpp reads a list of messages, or the flat
    features `messages/role` and `messages/content`. The features `tools`, `documents` and
    `chat_template_kwargs` reach the template too. If it leaves out a message, a tool call or the
    tools, the chat is an error. So is the loss of the last answer's reasoning, unless
    `drop_reasoning` allows that. The text in the feature that `system` names, if the data has
    it, opens each chat that has no system message.

    The mask covers each of the assistant's answers with its stop token, except those with the
    `weight` 0. With `loss="last"` it covers only the last, and with "all" everything. With another
    `outkey`, such as "chosen", the mask is `chosen_loss_mask`. `add_generation_prompt` ends the
    text with the header of a new answer, and `continue_final_message` leaves the last one open.

    `template` is a file, or a name in the model's config. It is compiled to graph ops. Under
    `load`, `iterate`, `prepare` and the command, a chat that those cannot render exactly, such as
    one with tools, goes to the template itself. Elsewhere, and with `render="graph"`, it is an
    error. `render="python"` always runs the template itself, and cannot be exported.

    `images` names a feature with each chat's image files. Each image part of a message, and each
    "<image>" in its text, then becomes the tokens that the model's processor gives that image.
    They never count for the loss, and `truncate` drops an image whole. Gemma 3 also gets
    `token_type_ids`, and Qwen2.5-VL `mm_token_type_ids`. `image_settings` overrides the model's,
    here and in the `process_image` that later decodes the files.

    Special tokens in a message stay text, unless `parse_special` lists them or is True. `date`, as
    "2025-01-31", is for templates that ask for today's. Further arguments are the template's
    variables, or a tokenizer op's overrides such as `pad_token`.
    """
    check_keys([inkey, outkey, *(key for key in (system, images) if key is not None)])
    settings = Settings(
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
    encoder = ChatEncoder(model, settings, variables)
    placeholders, prefix = encoder.placeholders, "" if outkey == "labels" else f"{outkey}_"
    mask_key = f"{prefix}loss_mask"
    # The features with a value for each token, and those that are tied to the images.
    beside, tied = [mask_key], placeholders.images if placeholders else None
    if placeholders and placeholders.types_key:
        beside.append(prefix + placeholders.types_key)
    hidden = [tied.marks] if tied else []

    def encode(data: Features) -> Features:
        ids, mask = encoder(_read_chats(data, inkey, system))
        result = {outkey: ids, mask_key: mask}
        if placeholders and tied:
            if tied.files not in data:
                raise missing_key(tied.files, data)
            files = file_lists(data[tied.files], tied.files, batched=is_batched())
            ids, mask, types, marks = placeholders.expanded(ids, mask, files)
            result = {outkey: ids, **dict(zip(beside, (mask, types))), tied.files: files}
            result.update({key: marks for key in hidden if is_needed(key)})
        return {key: rows if is_batched() else rows.values for key, rows in result.items()}

    facts = {key: Facts(filler=0) for key in (*beside, *hidden)}
    facts[outkey] = Facts(
        encoder.tokenizer, aligned=tuple(facts), loss=mask_key, may_be_padded=False, images=tied
    )
    if tied:
        facts[tied.files] = Facts(images=tied)
    return Map(
        encode,
        reads=[inkey, *flat_keys(inkey), *COLUMNS, system, images],
        writes=[outkey, *beside, images],
        facts=facts,
        effects=[
            Tokenizes(outkey, lambda data: [encode(data)[outkey]], first_id=encoder.bos_id),
            Describes(outkey, tuple(beside)),
        ],
        carries=dict.fromkeys(hidden),
        batchable=True,
        token_key=outkey,
    )


def _read_chats(data: Features, key: str, system: str | None) -> ChatBatch:
    batch = read_batch(data, key, batched=is_batched())
    if system is None or not turns.has_optional(data, system, "system"):
        return batch
    prompts = None if holds_messages(data[system]) else to_tensor(data[system], tf.string)
    if prompts is None or prompts.dtype != tf.string or prompts.shape.rank != is_batched():
        raise ConfigError(
            f"{system!r} must be one text for each chat, its system prompt. If it is something "
            "else, pass system=None."
        )
    prompts = tf.reshape(prompts, [-1])
    if isinstance(batch.messages, Turns):
        return batch._replace(messages=turns.with_missing_system_prompt(prompts, batch.messages))
    # Only Python can look into messages that are JSON text.
    return batch._replace(columns={**batch.columns, "system": prompts})
