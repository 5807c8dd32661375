"""The op `preference`, which tokenizes a chosen and a rejected answer to one prompt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import gather_spans, ragged
from tfpp.op import (
    Describes,
    Facts,
    Features,
    Map,
    Tensor,
    Tokenizes,
    check_int,
    check_keys,
    is_batched,
    register,
)
from tfpp.ops.chat.encoder import ChatEncoder, ChatOptions
from tfpp.ops.chat.messages import features
from tfpp.ops.chat.messages.batch import (
    ChatBatch,
    MessageBatch,
    is_question_repeated,
    join_chats,
    prepend_system_prompt,
    stack_chats,
)
from tfpp.ops.chat.messages.conversation import TEMPLATE_INPUTS
from tfpp_registry import ConfigError

_SIDES = ("chosen", "rejected")
_Encoded = tuple[tf.RaggedTensor, tf.RaggedTensor]  # The ids and the loss mask.


@register("preference")
def preference(
    model: str,
    max_length: int,
    *,
    prompt: str | None = "prompt",
    chosen: str = "chosen",
    rejected: str = "rejected",
    system: str | None = "system",
    drop_reasoning: bool = False,
    template: str | None = None,
    render: str = "auto",
    parse_special: bool | Sequence[str] = False,
    date: str | None = None,
    **variables: Any,
) -> Map:
    """Tokenizes a chosen and a rejected answer to one prompt, for DPO and related methods.

    It makes a chat of the prompt and each answer, as `chat` would. It writes the ids `chosen` and
    `rejected`, with `chosen_loss_mask` and `rejected_loss_mask`, which cover the answers alone.

        preference('hf://HuggingFaceTB/SmolLM2-135M-Instruct', 64)
        |pad(64, key='chosen')|pad(64, key='rejected')

    The prompt and the answers may each be a text, a message or a list of messages, in ShareGPT's
    form too. If both answers hold the whole chat, their common start is the prompt, and the data
    needs no other.

    If either chat is too long, both lose the same tokens from the start of the prompt, until the
    prompt fills half of `max_length`. That takes the system message and the first headers too, but
    a BOS token stays. An answer that is still too long then loses its end.

    Args:
        model: The model's folder, its tokenizer's file, or "hf://owner/name".
        max_length: The most tokens that each of the two chats may have.
        prompt: The feature that holds the prompt. None uses the answers' common start instead.
        chosen, rejected: The features that hold the two answers.
        system: The feature that holds a system prompt, if the data has it. Its text opens both
            chats, unless it is empty or they open with it already.
        drop_reasoning, template, render, parse_special, date, **variables: As in `chat`.
    """
    check_int("max_length", max_length, minimum=2)
    keys = [key for key in (system, prompt, chosen, rejected) if key is not None]
    check_keys(keys)
    for name in ("loss", "add_generation_prompt", "continue_final_message"):
        if name in variables:
            raise ConfigError(f"{name}= does not apply, since each answer is whole and counts.")
    options = ChatOptions(
        drop_reasoning=drop_reasoning,
        template=template,
        render=render,
        parse_special=parse_special,
        date=date,
    )
    encoder = ChatEncoder(model, options, variables)

    def encode(data: Features) -> list[_Encoded]:
        sides = [
            features.read_text_or_messages(data, key, "assistant") for key in (chosen, rejected)
        ]
        has_prompt = prompt != "prompt" or any(key in data for key in features.message_keys(prompt))
        if prompt is not None and has_prompt:
            question = features.read_text_or_messages(data, prompt, "user")
            sides = [_prepend_prompt(question, side) for side in sides]
        if features.has_optional(data, system, "system"):
            prompts = features.read_one_text(data, str(system))
            sides = [prepend_system_prompt(prompts, side) for side in sides]
        # Both sides go through the template and the tokenizer as one batch.
        sizes, count = _count_prompt_messages(*sides), tf.size(sides[0].row_splits) - 1
        inputs = features.read_template_inputs(data)
        twice = {name: tf.tile(texts, [2]) for name, texts in inputs.items()}
        ids, mask = encoder(ChatBatch(stack_chats(sides), twice, tf.tile(sizes, [2])))
        return [(ids[:count], mask[:count]), (ids[count:], mask[count:])]

    def as_feature(rows: tf.RaggedTensor) -> Tensor:
        return rows if is_batched() else rows.values

    def run(data: Features) -> Features:
        result = {}
        for side, (ids, mask) in zip(_SIDES, _truncate(encode(data), max_length, encoder.bos_id)):
            result.update({side: as_feature(ids), f"{side}_loss_mask": as_feature(mask)})
        return result

    facts, effects = {}, []
    for number, side in enumerate(_SIDES):
        mask = f"{side}_loss_mask"
        facts[side] = Facts(encoder.tokenizer, aligned=(mask,), loss=mask, may_be_padded=False)
        facts[mask] = Facts(filler=0)

        def untruncated(data: Features, number: int = number) -> list[Tensor]:
            return [as_feature(encode(data)[number][0])]

        tokenizes = Tokenizes(side, untruncated, room=max_length, first_id=encoder.bos_id)
        effects += [tokenizes, Describes(side, (mask,))]
    return Map(
        run,
        reads=[*(name for key in keys for name in features.message_keys(key)), *TEMPLATE_INPUTS],
        writes=list(facts),
        facts=facts,
        effects=effects,
        batchable=True,
        token_key=_SIDES[0],
    )


def _prepend_prompt(prompt: MessageBatch, answer: MessageBatch) -> MessageBatch:
    """Puts the prompt before each answer, unless the answer repeats it, as in UltraFeedback."""
    is_whole = is_question_repeated(prompt, answer)
    question = tf.strings.strip(prompt.take_last(prompt.contents))
    questions = tf.repeat(question, answer.count_messages())
    is_question = tf.strings.strip(answer.contents) == questions
    # Content that comes in parts is still JSON here, so it is given the benefit of the doubt.
    is_question |= (answer.contents == "") & (answer.extras != "")
    has_question = tf.reduce_any(ragged(is_question, answer.row_splits), 1)
    message = [
        "An answer holds a whole chat, but that lacks the example's prompt. To go by the answers "
        "alone, pass prompt=None to preference."
    ]
    needs_prompt = require(tf.reduce_all(has_question | ~is_whole), message, ~is_whole)
    return join_chats([prompt.keep_chats(needs_prompt), answer])


def _count_prompt_messages(chosen: MessageBatch, rejected: MessageBatch) -> tf.Tensor:
    """Returns how many messages come before the answers, which must be the same on both sides."""
    most = tf.nn.relu(tf.minimum(chosen.count_messages(), rejected.count_messages()) - 1)
    sizes_by_field = [
        _count_common_start(
            ragged(one, chosen.row_splits), ragged(other, rejected.row_splits), most
        )
        for one, other in zip(chosen.vectors, rejected.vectors)
    ]
    sizes = tf.reduce_min(sizes_by_field, 0)
    for side in (chosen, rejected):
        roles = tf.concat([side.roles, [""]], 0)
        next_role = tf.gather(roles, side.row_splits[:-1] + sizes)
        # A system message alone is no prompt: the question is then in a feature that is not read.
        has_question = _find_first_true(ragged(side.roles == "user", side.row_splits)) < sizes
        is_answer = has_question & (next_role != "user") & (next_role != "system")
        message = [
            "The chosen and the rejected chat have no prompt, or not the same prompt. If a feature "
            "other than `prompt` holds it, name that with prompt= in preference. ShareGPT's pairs "
            "need prompt=`conversations`."
        ]
        sizes = require(tf.reduce_all(is_answer), message, sizes)
    return sizes


def _truncate(sides: Sequence[_Encoded], max_length: int, bos_id: int | None) -> list[_Encoded]:
    """Cuts both sides to `max_length`, so that they keep the same prompt."""
    lengths = [ids.row_lengths() for ids, _ in sides]
    starts = [_find_first_true(mask.with_values(mask.values != 0)) for _, mask in sides]
    prompt_length = _count_common_start(sides[0][0], sides[1][0], tf.minimum(*starts))
    longest_answer = tf.maximum(*lengths) - prompt_length
    room = tf.maximum(max_length - longest_answer, max_length // 2)
    # The template may put text of its own between the prompt and an answer. At least the answer's
    # first token must still fit.
    gaps = [tf.where(at < length, at - prompt_length, 0) for at, length in zip(starts, lengths)]
    room = tf.minimum(room, tf.maximum(max_length - tf.maximum(*gaps) - 1, 1))
    cut = tf.nn.relu(prompt_length - room)

    def fit(rows: tf.RaggedTensor) -> tf.RaggedTensor:
        first = rows.row_starts() + cut
        return gather_spans(rows.values, first, tf.minimum(rows.row_limits(), first + max_length))

    def fit_ids(ids: tf.RaggedTensor) -> tf.RaggedTensor:
        kept = fit(ids)
        if bos_id is None:
            return kept
        # Models rely on their BOS, so it replaces the first token of what is left of a cut prompt.
        starts = tf.boolean_mask(kept.row_starts(), (cut > 0) & (room > 1))
        bos = tf.fill(tf.shape(starts), bos_id)
        return kept.with_values(tf.tensor_scatter_nd_update(kept.values, starts[:, None], bos))

    return [(fit_ids(ids), fit(mask)) for ids, mask in sides]


def _count_common_start(
    first: tf.RaggedTensor, second: tf.RaggedTensor, most: tf.Tensor
) -> tf.Tensor:
    """Returns how many of the first `most` items of each row are equal before any differs."""
    heads, other_heads = (
        gather_spans(rows.values, rows.row_starts(), rows.row_starts() + most)
        for rows in (first, second)
    )
    return _find_first_true(heads.with_values(heads.values != other_heads.values))


def _find_first_true(rows: tf.RaggedTensor) -> tf.Tensor:
    """Returns the index of the first true item in each row, or else the row's length."""
    indices = tf.concat([tf.where(rows.values)[:, 0], rows.row_splits[-1:]], 0)
    found = tf.gather(indices, tf.searchsorted(indices, rows.row_starts()))
    return tf.minimum(found, rows.row_limits()) - rows.row_starts()
