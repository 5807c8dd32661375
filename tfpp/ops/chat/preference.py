"""The `preference` op."""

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
from tfpp.ops.chat import turns
from tfpp.ops.chat.conversation import COLUMNS
from tfpp.ops.chat.encoder import ChatEncoder, Settings
from tfpp.ops.chat.messages import ChatBatch, Turns, read_json_columns
from tfpp_registry import ConfigError

_SIDES = ("chosen", "rejected")
_Encoded = tuple[tf.RaggedTensor, tf.RaggedTensor]  # ids and loss mask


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
    """Makes a chat of each of two answers to one prompt, for DPO and its relatives.

    It writes the ids `chosen` and `rejected`, each of at most `max_length`, and the aligned
    `chosen_loss_mask` and `rejected_loss_mask`, which cover the answers alone.

    `prompt`, `chosen` and `rejected` name features that each hold a text, a message or a list of
    messages, which may be ShareGPT's. If both answers hold the whole chat, their common start is
    the prompt, and the data needs no other. If the data has the feature that `system` names, its
    text opens both chats as a system message.

    If either side is too long, both lose the same tokens from the start of the prompt, until it
    fills half of `max_length`. An answer that is still too long then loses its end. The other
    arguments are those of `chat`.
    """
    check_int("max_length", max_length, minimum=2)
    keys = [key for key in (system, prompt, chosen, rejected) if key is not None]
    check_keys(keys)
    for name in {"loss", "add_generation_prompt", "continue_final_message"} & variables.keys():
        raise ConfigError(f"{name}= does not apply: each answer is whole, and counts for the loss.")
    settings = Settings(
        drop_reasoning=drop_reasoning,
        template=template,
        render=render,
        parse_special=parse_special,
        date=date,
    )
    encoder = ChatEncoder(model, settings, variables)

    def encode(data: Features) -> list[_Encoded]:
        sides = [turns.turns_in(data, key, "assistant") for key in (chosen, rejected)]
        has_prompt = prompt != "prompt" or any(key in data for key in turns.keys_of(prompt))
        if prompt is not None and has_prompt:
            question = turns.turns_in(data, prompt, "user")
            sides = [_after_prompt(question, side) for side in sides]
        if turns.has_optional(data, system, "system"):
            prompts = turns.texts_in(data, str(system))
            sides = [turns.with_system_prompt(prompts, side) for side in sides]
        # Both sides go through the template and the tokenizer as one batch.
        sizes, count = _prompt_sizes(*sides), tf.size(sides[0].row_splits) - 1
        columns = read_json_columns(data, batched=is_batched())
        twice = {name: tf.tile(texts, [2]) for name, texts in columns.items()}
        ids, mask = encoder(ChatBatch(_stacked(*sides), twice, tf.tile(sizes, [2])))
        return [(ids[:count], mask[:count]), (ids[count:], mask[count:])]

    def as_feature(rows: tf.RaggedTensor) -> Tensor:
        return rows if is_batched() else rows.values

    def run(data: Features) -> Features:
        result = {}
        for side, (ids, mask) in zip(_SIDES, _fitted(encode(data), max_length)):
            result.update({side: as_feature(ids), f"{side}_loss_mask": as_feature(mask)})
        return result

    facts, effects = {}, []
    for number, side in enumerate(_SIDES):
        mask = f"{side}_loss_mask"
        facts[side] = Facts(encoder.tokenizer, aligned=(mask,), loss=mask, may_be_padded=False)
        facts[mask] = Facts(filler=0)

        def whole(data: Features, number: int = number) -> list[Tensor]:
            return [as_feature(encode(data)[number][0])]

        tokenizes = Tokenizes(side, whole, room=max_length, first_id=encoder.bos_id)
        effects += [tokenizes, Describes(side, (mask,))]
    return Map(
        run,
        reads=[*(name for key in keys for name in turns.keys_of(key)), *COLUMNS],
        writes=list(facts),
        facts=facts,
        effects=effects,
        batchable=True,
        token_key=_SIDES[0],
    )


def _after_prompt(prompt: Turns, answer: Turns) -> Turns:
    """Puts the prompt before each answer, unless the answer repeats it, as in UltraFeedback."""
    asks = turns.at_edge(prompt.roles, prompt.row_splits, last=True) == "user"
    is_whole = asks & turns.opens_chat(answer)
    question = turns.at_edge(prompt.contents, prompt.row_splits, last=True)
    questions = tf.repeat(tf.strings.strip(question), turns.sizes(answer))
    is_question = tf.strings.strip(answer.contents) == questions
    # Content that comes in parts is not at hand here, and passes.
    is_question |= (answer.contents == "") & (answer.extras != "")
    has_question = tf.reduce_any(ragged(is_question, answer.row_splits), 1)
    message = [
        "An answer holds a whole chat, but that lacks the example's prompt. To go by the answers "
        "alone, pass prompt=None to preference."
    ]
    needs_prompt = require(tf.reduce_all(has_question | ~is_whole), message, ~is_whole)
    return turns.joined([turns.only_where(needs_prompt, prompt), answer])


def _prompt_sizes(chosen: Turns, rejected: Turns) -> tf.Tensor:
    """Returns how many messages come before the answers, which must be the same on both sides."""
    sides = chosen, rejected
    most = tf.nn.relu(tf.minimum(*map(turns.sizes, sides)) - 1)
    fields = [[ragged(field, side.row_splits) for field in side[:3]] for side in sides]
    sizes = tf.reduce_min([_common_start(a, b, most) for a, b in zip(*fields)], 0)
    for side in sides:
        roles = tf.concat([side.roles, [""]], 0)
        first = tf.gather(roles, side.row_splits[:-1] + sizes)
        # A system message alone is no prompt: the question is then in a feature that is not read.
        asks = _first_true(ragged(side.roles == "user", side.row_splits)) < sizes
        is_answer = asks & (first != "user") & (first != "system")
        message = [
            "The chosen and the rejected chat do not start with the same prompt. If another "
            "feature holds it, name that with prompt= in preference."
        ]
        sizes = require(tf.reduce_all(is_answer), message, sizes)
    return sizes


def _stacked(first: Turns, second: Turns) -> Turns:
    splits = tf.concat([first.row_splits, first.row_splits[-1] + second.row_splits[1:]], 0)
    return Turns(*(tf.concat(pair, 0) for pair in zip(first[:3], second)), splits)  # type: ignore[call-arg]


def _fitted(sides: Sequence[_Encoded], max_length: int) -> list[_Encoded]:
    """Cuts both sides to `max_length`, so that they keep the same prompt."""
    lengths = [ids.row_lengths() for ids, _ in sides]
    starts = [_first_true(mask.with_values(mask.values != 0)) for _, mask in sides]
    prompt = _common_start(sides[0][0], sides[1][0], tf.minimum(*starts))
    kept = tf.maximum(max_length - (tf.maximum(*lengths) - prompt), max_length // 2)
    # The template may put text of its own between the prompt and one of the answers.
    gaps = [tf.where(start < length, start - prompt, 0) for start, length in zip(starts, lengths)]
    kept = tf.minimum(kept, tf.maximum(max_length - tf.maximum(*gaps) - 1, 1))
    cut = tf.nn.relu(prompt - kept)

    def fit(rows: tf.RaggedTensor) -> tf.RaggedTensor:
        first = rows.row_starts() + cut
        return gather_spans(rows.values, first, tf.minimum(rows.row_limits(), first + max_length))

    return [(fit(ids), fit(mask)) for ids, mask in sides]


def _common_start(first: tf.RaggedTensor, second: tf.RaggedTensor, most: tf.Tensor) -> tf.Tensor:
    """Returns how many of the first `most` items of each row are equal before any differs."""
    ours, theirs = (
        gather_spans(rows.values, rows.row_starts(), rows.row_starts() + most)
        for rows in (first, second)
    )
    return _first_true(ours.with_values(ours.values != theirs.values))


def _first_true(rows: tf.RaggedTensor) -> tf.Tensor:
    """Returns the place of the first true item in each row, or else the row's length."""
    places = tf.concat([tf.where(rows.values)[:, 0], rows.row_splits[-1:]], 0)
    found = tf.gather(places, tf.searchsorted(places, rows.row_starts()))
    return tf.minimum(found, rows.row_limits()) - rows.row_starts()
