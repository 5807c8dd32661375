"""The ops around `chat`: conversions, `preference` and `filter_loss`."""

import json

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.chat.support import (
    TOOLS,
    chat_of,
    columns,
    counted_texts,
    expected_ids,
    small,
    template,
    tool_chat,
    universal,
)
from tests.support import plain


def ids_of(pp, **features):
    op = f"chat({universal()!r}, template={str(template('qwen2_5'))!r}, render='python')"
    return support.run(f"{pp}|{op}|keep('labels')", **features)["labels"]


def expected(chat, **variables):
    return expected_ids(universal(), chat, template("qwen2_5"), **variables)


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


@pytest.mark.parametrize("as_text", [True, False])
def test_sharegpt_with_a_system_column_calls_and_observations(as_text):
    call = {"name": "weather", "arguments": {"town": 'a "b"\n\\'}}
    value = json.dumps(call, indent=1) if as_text else call
    given = [("human", "Is it wet?"), ("function_call", value), ("observation", "Drizzle")]
    given = turns(*given, ("gpt", "Slightly."))
    chat = [{"role": "system", "content": "Be brief."}, *tool_chat(call["arguments"])]
    features = {"conversations": given, "system": "Be brief.", "tools": json.dumps(TOOLS)}
    assert ids_of("from_sharegpt", **features) == expected(chat, tools=TOOLS)


def test_sharegpt_has_a_system_prompt_once_and_only_before_a_question():
    def roles(pp, **features):
        return b" ".join(support.run(pp, **features)["messages"]["role"]).decode()

    own = turns(("system", "S"), ("human", "a"))
    assert roles("from_sharegpt", conversations=own, system="S") == "system user"
    assert roles("from_sharegpt", conversations=own[1:], system="") == "user"
    assert (
        roles("from_sharegpt('chosen')", chosen=turns(("gpt", "b"))[0], system="S") == "assistant"
    )
    with pytest.raises(tfpp.ConfigError, match="rules"):
        roles("from_sharegpt(system='rules')", conversations=own)


def test_alpaca():
    batch = {
        "instruction": ["Add.", "Greet."],
        "input": ["1 2", ""],
        "output": ["3", "Hi"],
        "system": ["", "S"],
        "history": tf.ragged.constant([[], [["a", "b"], ["c", "d"]]]),
    }
    result = plain(tfpp.get_preprocess_fn("from_alpaca", batched=True)(batch)["messages"])
    chats = [chat_of("Add.\n1 2", "3"), chat_of("a", "b", "c", "d", "Greet.", "Hi", system="S")]
    assert result == {name: plain(columns(chats)[name]) for name in ("role", "content")}
    assert ids_of("from_alpaca", instruction="a", output="b") == expected(chat_of("a", "b"))
    earlier = {"instruction": "c", "output": "d", "history": [["a", "b"]]}
    assert ids_of("from_alpaca", **earlier) == expected(chat_of(*"abcd"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="list of pairs"):
        ids_of("from_alpaca", **{**earlier, "history": [["a"]]})


def preference(length, more="", model=None, **features):
    return support.run(f"preference({model or small()!r}, {length}, {more})", **features)


@pytest.mark.parametrize(
    "features",
    [
        {"prompt": "Ask", "chosen": "Yes", "rejected": "No way"},
        {"prompt": chat_of("Ask"), "chosen": chat_of("", "Yes")[1:], "rejected": "No way"},
        {"prompt": "Ask", "chosen": chat_of("Ask", "Yes"), "rejected": chat_of("Ask", "No way")},
        {"chosen": chat_of("Ask", "Yes"), "rejected": chat_of("Ask", "No way")},
        {
            "prompt": turns(("human", "Ask")),
            "chosen": turns(("gpt", "Yes"))[0],
            "rejected": turns(("gpt", "No way"))[0],
        },
    ],
)
def test_preferences_in_any_form(features):
    result = preference(200, **features)
    for side, answer in [("chosen", "Yes"), ("rejected", "No way")]:
        assert result[side] == expected_ids(small(), chat_of("Ask", answer))
        counted = counted_texts(small(), result[side], result[f"{side}_loss_mask"])
        assert counted == [f"{answer}<|im_end|>"]


@pytest.mark.parametrize("prompt", ["Ask", chat_of("Ask", system="S")])
def test_a_system_field_opens_both_sides_once(prompt):
    result = preference(200, system="S", prompt=prompt, chosen="Yes", rejected="No")
    assert result["rejected"] == expected_ids(small(), chat_of("Ask", "No", system="S"))


def test_only_what_follows_the_prompt_counts():
    start = chat_of("a", "Before", "Is it wet?")
    sides = {
        "chosen": start + tool_chat({"days": 2})[1:],
        "rejected": start + chat_of("", "No")[1:],
    }
    more = f"template={str(template('qwen2_5'))!r}, render='python'"
    result = preference(999, more, universal(), **sides)
    call, answer = counted_texts(universal(), result["chosen"], result["chosen_loss_mask"])
    assert call.startswith("<tool_call>") and answer == "Slightly.<|im_end|>"


@pytest.mark.parametrize("length", [2, 33, 120])
def test_both_sides_keep_one_prompt_and_some_of_their_answer(length):
    sizes = [(q, a, b) for q in (1, 200) for a in (1, 20, 200) for b in (2, 90)]
    rows = [("7" * q, "8" * a, "9" * b) for q, a, b in sizes]
    batch = dict(zip(("prompt", "chosen", "rejected"), map(list, zip(*rows))))
    result = plain(
        tfpp.get_preprocess_fn(f"preference({small()!r}, {length})", batched=True)(batch)
    )
    for row, (question, *answers) in enumerate(rows):
        prompt = expected_ids(small(), chat_of(question), add_generation_prompt=True)
        tails = [expected_ids(small(), chat_of(question, a))[len(prompt) :] for a in answers]
        room = max(length - max(map(len, tails)), length // 2)
        # SmolLM2's template starts with its BOS, which stays where there is room for more.
        kept = prompt[:1] + prompt[1:][1 - room :] if room > 1 else prompt[-1:]
        for side, tail in zip(("chosen", "rejected"), tails):
            assert result[side][row] == (kept + tail)[:length]
            mask = [0] * len(kept) + [1] * (len(tail) - 1) + [0]
            assert result[f"{side}_loss_mask"][row] == mask[:length]


@pytest.mark.parametrize("name, starts_with_bos", [("llama-3.1", True), ("qwen-3", False)])
@pytest.mark.slow
def test_a_cut_prompt_keeps_the_bos_of_a_model_that_has_one(name, starts_with_bos):
    model, question = support.model(name), "one two three " * 20
    whole = expected_ids(model, chat_of(question, "Yes"))
    result = preference(32, model=model, prompt=question, chosen="Yes", rejected="No")
    assert result["chosen"] == (whole[:1] + whole[-31:] if starts_with_bos else whole[-32:])


@pytest.mark.parametrize(
    "features, message",
    [
        ({"chosen": chat_of("a", "b"), "rejected": chat_of("c", "d")}, "the same prompt"),
        ({"system": "S", "question": "a", "chosen": "b", "rejected": "c"}, "prompt="),
        ({"question": "a", "chosen": "b", "rejected": "c"}, "prompt="),
        (
            {"prompt": "x", "chosen": chat_of("a", "b"), "rejected": chat_of("a", "c")},
            "prompt=None",
        ),
    ],
)
def test_a_pair_without_one_prompt_is_refused(features, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        preference(99, **features)


def test_filter_loss():
    chats = [chat_of("a", "7"), chat_of("7" * 99, "b"), chat_of("a", "77"), chat_of("a", "7" * 99)]
    examples = tf.data.Dataset.from_tensor_slices({"messages": columns(chats), "n": range(4)})
    # Each digit is a token, and so is the end of a turn.
    pp = f"chat({small()!r}, outkey='ids', render='python')|truncate(90)|filter_loss(3)|keep('n')"
    assert [int(example["n"]) for example in tfpp.apply(examples, pp)] == [2, 3]


def test_filter_loss_asks_for_one_token_by_default():
    examples = tf.data.Dataset.from_tensor_slices({"loss_mask": [[0, 0], [0, 1]], "n": [0, 1]})
    assert [int(example["n"]) for example in tfpp.apply(examples, "filter_loss")] == [1]


@pytest.mark.parametrize("style", [None, "maxtext"])
def test_ids_with_their_own_mask_need_align_which_works(style):
    rows = {"labels": [[5, 6, 7], [8, 9]], "loss_mask": [[0, 1, 1], [0, 1]]}
    batch = {key: tf.ragged.constant(value) for key, value in rows.items()}

    def run(pp):
        return plain(tfpp.get_preprocess_fn(f"{pp}|next_token({style!r})", batched=True)(batch))

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"align\(`labels`, loss_mask=0\)"):
        run("pad(4, 0)")
    result = run("align('labels', loss_mask=0)|pad(4, 0)")
    mask = result["targets_segmentation" if style else "loss_mask"]
    assert [row[:3] for row in mask] == [[1, 1, 0], [1, 0, 0]]
    batch = {"labels": tf.constant([[5, 6, 7]]), "loss_mask": batch["loss_mask"][:1]}
    assert run("pad(3, 0)")["targets"][0][:2] == [6, 7]
