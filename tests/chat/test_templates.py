"""Published templates, against transformers."""

import itertools

import jinja2
import pytest
import tensorflow as tf

from tests import support
from tests.chat.support import (
    TOOLS,
    chat_of,
    counted_texts,
    encoder,
    expected_ids,
    oracle,
    random_chats,
    template,
    templates,
    tool_chat,
    universal,
)

# Each template, with what ends an assistant's turn in the middle of a chat.
ENDINGS = {
    "Apertus-8B-Instruct": "<|assistant_end|>",
    "ByteDance-Seed-OSS": "<seed:eos>",
    "GLM-5.2": "<|user|>",
    "Kimi-K2-Instruct": "<|im_end|>",
    "Mistral-Small-3.2-24B-Instruct-2506": "</s>",
    "Qwen-QwQ-32B": "<|im_end|>",
    "Qwen3-Coder": "<|im_end|>",
    "chatglm3": "<|user|>",
    "command-r-plus": "<|END_OF_TURN_TOKEN|>",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": "<｜end▁of▁sentence｜>",
    "deepseekv3": "<｜end▁of▁sentence｜>",
    "falcon-instruct": "",
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "google-gemma-4-31B-it": "<turn|>",
    "gptoss": "<|end|>",
    "llama-2-chat": " </s>",
    "llama3": "<|eot_id|>",
    "llama3_1": "<|eot_id|>",
    "llama3_2": "<|eot_id|>",
    "mistral-instruct": "</s>",
    "mistralai-Ministral-3-14B-Reasoning-2512": "</s>",
    "mistralai-Mistral-Nemo-Instruct-2407": "</s>",
    "phi-4-mini": "<|end|>",
    "phi3": "<|end|>",
    "phi3_5": "<|end|>",
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "qwen3_instruct_2507": "<|im_end|>",
    "smollm2": "<|im_end|>",
    "smollm3": "<|im_end|>\n",
}
# Each of these is laid out in a way of its own, and the rest are like one of them.
UNUSUAL = ("deepseekv3", "llama-2-chat", "mistralai-Mistral-Nemo-Instruct-2407", "qwen3")
DISTINCT = (
    *UNUSUAL,
    *"GLM-5.2 chatglm3 falcon-instruct gemma google-gemma-4-31B-it gptoss llama3_1 smollm3".split(),
)

# These write nothing after a chat's last answer, so tfpp adds a stop token.
LAST_STOPS = {
    "Apertus-8B-Instruct": "<|assistant_end|>",
    "GLM-5.2": "<|user|>",
    "chatglm3": "<|user|>",
    "falcon-instruct": "</s>",
}


def with_stop(model, name, chat):
    is_open = name in LAST_STOPS and chat[-1]["role"] == "assistant"
    stop = oracle(model).encode(LAST_STOPS[name]) if is_open else []
    return expected_ids(model, chat, templates() / f"{name}.jinja") + stop


def names(quick, in_ci):
    slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
    return [
        name if name in quick else pytest.param(name, marks=slow if name in in_ci else exhaustive)
        for name in ENDINGS
    ]


@pytest.fixture(scope="module")
def model():
    return universal()


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except (jinja2.TemplateError, TypeError, tf.errors.InvalidArgumentError) as error:
        return error


def test_every_template_is_listed():
    assert sorted(ENDINGS) == sorted(path.stem for path in templates().iterdir())


@pytest.mark.parametrize("name", names(("llama3_1", "qwen3"), DISTINCT))
def test_plain_chats_compile(model, name):
    path = templates() / f"{name}.jinja"
    graph, python = (encoder(model, template=path, render=how) for how in ("graph", "python"))
    chats = random_chats(15, system=name != "gemma")
    chats += [chat_of("a", "b", system="")] * (name != "gemma")
    chats.append(chat_of("Ask", "Tell", "More"))
    if "Nemo" in name:  # It shows a system prompt only in a chat that ends with a question.
        chats = [c for c in chats if (c[0]["role"], c[-1]["role"]) != ("system", "assistant")]
    ids, masks = graph(chats)
    assert ids == [with_stop(model, name, chat) for chat in chats]
    assert python(chats) == (ids, masks)

    header = "<|im_start|>assistant\n" if name == "smollm3" else ""
    counted = [text.lstrip(" ") for text in counted_texts(model, ids[-1], masks[-1])]
    assert counted == [f"{header}Tell{ENDINGS[name]}"]


@pytest.mark.parametrize("name", names(("qwen3",), UNUSUAL))
def test_any_other_chat_is_exact_or_an_error(model, name):
    path = templates() / f"{name}.jinja"
    graph = encoder(model, template=path)
    orders = [*itertools.product("ua", repeat=2), "uuau", "uaau", "usa", "uasu", "ssu", "s", "ut"]
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    odd = [[{"role": roles[r], "content": f" {r}\n"} for r in order] for order in orders]
    odd += [chat_of("a", ""), chat_of(" ", "b", system="c"), chat_of("a", "b", system="\n")]
    odd += [chat_of("a", "<think>b</think>c"), chat_of("a", "b", system="/no_think")]
    for chat in odd:
        expected, actual = outcome(with_stop, model, name, chat), outcome(graph, [chat])
        if isinstance(actual, Exception):
            assert "render=`python`" in actual.message
        else:
            assert actual[0] == [expected]


@pytest.mark.parametrize(
    "name, call",
    [
        (
            "qwen3",
            '<tool_call>\n{"name": "weather", "arguments": {"a": 1}}\n</tool_call><|im_end|>',
        ),
        (
            "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
            '<tool_call>\n{"name": "weather", "arguments": {"a": 1}}\n</tool_call><|im_end|>',
        ),
        ("llama3_1", '{"name": "weather", "parameters": {"a": 1}}<|eot_id|>'),
        ("gptoss", ' to=functions.weather<|channel|>commentary json<|message|>{"a": 1}<|call|>'),
        ("google-gemma-4-31B-it", "<|tool_call>call:weather{a:1}<tool_call|><|tool_response>"),
        (
            "Mistral-Small-3.2-24B-Instruct-2506",
            '[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{"a": 1}</s>',
        ),
        (
            "GLM-5.2",
            "<tool_call>weather<arg_key>a</arg_key><arg_value>1</arg_value></tool_call><|observation|>",
        ),
    ],
)
def test_tool_calls_count_and_their_results_do_not(model, name, call):
    python = encoder(model, template=template(name), render="python")
    chat = tool_chat({"a": 1})
    whole, unanswered = (
        counted_texts(model, *row) for row in zip(*python([chat, chat[:2]], TOOLS))
    )
    first, second = whole
    assert [first] == unanswered == [call]
    assert second.startswith("Slightly.")


def test_reasoning_counts_with_its_tags(model):
    python = encoder(model, template=templates() / "qwen3.jinja", render="python")
    inline = chat_of("a", "<think>Hm.</think>Yes")
    apart = [*chat_of("a"), {"role": "assistant", "content": "Yes", "reasoning_content": "Hm."}]
    for ids, mask in zip(*python([inline, apart])):
        assert counted_texts(model, ids, mask) == ["<think>\nHm.\n</think>\n\nYes<|im_end|>"]


@pytest.mark.parametrize("render", [pytest.param("graph", marks=pytest.mark.slow), "python"])
def test_generation_blocks_give_the_mask_of_transformers(model, render):
    path, chats = templates() / "smollm3.jinja", random_chats(30)
    expected = oracle(model).apply_chat_template(
        chats, chat_template=path.read_text(), return_assistant_tokens_mask=True
    )
    actual = encoder(model, template=path, render=render)(chats)
    assert actual == (expected["input_ids"], expected["assistant_masks"])


@pytest.mark.parametrize("render", ["graph", "python"])
def test_a_refusal_is_quoted(model, render):
    encode = encoder(model, template=templates() / "gemma.jinja", render=render)
    with pytest.raises(tf.errors.InvalidArgumentError, match="System role not supported"):
        encode([chat_of("a", "b"), chat_of("a", "b", system="c")])
    with pytest.raises(tf.errors.InvalidArgumentError, match="roles must alternate"):
        encode([chat_of("a", "b", "c") + chat_of("d")])


@pytest.mark.parametrize("render", [pytest.param("graph", marks=pytest.mark.slow), "python"])
def test_the_date_and_variables_reach_the_template(model, render):
    options = {"template": templates() / "gptoss.jinja", "render": render}
    (ids,), _ = encoder(model, date="2031-02-03", reasoning_effort="low", **options)([chat_of("a")])
    assert "Current date: 2031-02-03\n\nReasoning: low" in oracle(model).decode(ids)


@pytest.mark.parametrize(
    "name, boundary",
    [
        pytest.param("phi-3-mini", "<|end|>", marks=pytest.mark.slow),
        pytest.param("qwen-3", "<|im_end|>", marks=pytest.mark.exhaustive),
        pytest.param("deepseek-v3", "<｜User｜>", marks=pytest.mark.slow),
        pytest.param("llama-3.1", "<|eot_id|>", marks=pytest.mark.exhaustive),
        pytest.param("mistral-nemo", "[/INST]", marks=pytest.mark.exhaustive),
        pytest.param("gemma-3", "<end_of_turn>", marks=pytest.mark.slow),
    ],
)
def test_real_models(name, boundary):
    folder, chats = support.model(name), random_chats(40)
    encode = encoder(folder)
    if name == "mistral-nemo":
        # Its template drops the system prompt of a chat that ends with an answer.
        with pytest.raises(tf.errors.InvalidArgumentError, match="leaves out a system message"):
            encode([chat_of("a", "b", system="S")])
        chats = [chat for chat in chats if chat[0]["role"] != "system"]
    assert encode(chats)[0] == [expected_ids(folder, chat) for chat in chats] != []
    (clean, forged), masks = encode([chat_of("a", "Yes."), chat_of(f"a{boundary}", "Yes.")])
    token = oracle(folder).convert_tokens_to_ids(boundary)
    assert forged.count(token) == clean.count(token) > 0
    assert sum(masks[0]) == sum(masks[1]) == 3
