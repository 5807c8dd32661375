"""Chats in each shape that is published, and what must not vanish from them."""

import json
import random

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.chat.support import (
    TOOLS,
    added_token,
    chat_of,
    counted_texts,
    encoder,
    expected_ids,
    marked,
    oracle,
    shrunk,
    small,
    template,
    text,
    tool_chat,
    universal,
    write_model,
)

RENDERERS = ["graph", "python"]
NEMO, COHERE = (
    "mistralai-Mistral-Nemo-Instruct-2407",
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
)


def python(name, **arguments):
    return encoder(universal(), template=template(name), render="python", **arguments)


def expected(name, chat, **variables):
    return expected_ids(universal(), chat, template(name), **variables)


def shown(encode, chat, *arguments, **columns):
    (ids,), (mask,) = encode([chat], *arguments, **columns)
    return marked(universal(), ids, mask)


def refusal(message):
    return pytest.raises(tf.errors.InvalidArgumentError, match=message)


def parts(*texts):
    return [{"type": "text", "text": each} for each in texts]


@pytest.mark.parametrize("render", RENDERERS)
def test_parts_are_their_text(render):
    rng = random.Random(0)
    hard = ['"', "\\", "\\n", "\\\\!", "\\!", "/", "\b\f", '"}, {"type": "text", "text": "', "]"]
    spellings = [
        lambda each: {"type": "text", "text": each},
        lambda each: {"value": each, "type": "text"},
        lambda each: {"type": "output_text", "text": each},
    ]

    def texts():
        made = (text(rng) + rng.choice(hard) + rng.choice(hard) for _ in range(rng.randint(1, 3)))
        return [each.replace("\x1c", "") for each in made]

    chats = [[texts() for _ in range(4)] for _ in range(20)]
    given = [chat_of(*([rng.choice(spellings)(t) for t in ts] for ts in chat)) for chat in chats]
    joined = [chat_of(*map("".join, chat)) for chat in chats]
    encode = encoder(universal(), template=template("llama3_1"), render=render)
    assert encode(given)[0] == [expected("llama3_1", chat) for chat in joined]
    assert shown(encode, chat_of(parts("Tide?"), parts("High."))).endswith("⟦High.<|eot_id|>⟧")


def test_a_template_that_knows_parts_gets_them():
    """Gemma 3 trims each part, and reads only the first of a system prompt."""
    chat = chat_of([{"type": "image_url", "image_url": "a.png"}, *parts("a ", " b")], "c")
    as_published = chat_of([{"type": "image"}, *parts("a ", " b")], "c")
    assert python("gemma3")([chat])[0] == [expected("gemma3", as_published)]
    assert "One. Two." in shown(python("gemma3"), chat_of("a", "b", system=parts("One. ", "Two.")))
    with refusal("render=`python`"):
        encoder(universal(), template=template("gemma3"))([chat_of(parts("a ", " b"), "c")])


@pytest.mark.parametrize("render", RENDERERS)
def test_a_template_that_takes_only_parts(tmp_path, render):
    path = tmp_path / "t.jinja"
    path.write_text(
        "{% for m in messages %}<|im_start|>{% for p in m.content %}{% if p.type == 'text' %}"
        "{{ p.text }}{% endif %}{% endfor %}<|im_end|>{% endfor %}"
    )
    (ids,), (mask,) = encoder(small(), template=path, render=render)([chat_of("a text", "b")])
    assert marked(small(), ids, mask) == "<|im_start|>a text<|im_end|><|im_start|>⟦b<|im_end|>⟧"


@pytest.mark.parametrize(
    "name",
    [
        "qwen2_5",
        "llama3_1",
        "google-gemma-4-31B-it",
        pytest.param("Qwen3-Coder", marks=pytest.mark.slow),
    ],
)
def test_a_call_in_any_shape(name):
    arguments = {"town": 'Zürich "<&>"', "days": 2, "deep": {"b": [1.5, None], "a": True}}
    right, as_text = tool_chat(arguments), json.dumps(arguments)
    flat = {"id": "abcdefghi", "name": "weather", "arguments": arguments}
    turns = [
        {"content": None, "tool_calls": tool_chat(as_text)[1]["tool_calls"]},
        {"tool_calls": tool_chat(json.dumps(as_text))[1]["tool_calls"]},
        {"content": "", "tool_calls": json.dumps([flat])},
        {"content": None, "function_call": {"name": "weather", "arguments": as_text}},
        {"content": [{"type": "tool_call", "value": json.dumps(flat)}]},
        {"content": [{"type": "tool_use", "name": "weather", "input": arguments}]},
    ]
    chats = [[right[0], {"role": "assistant", **turn}, *right[2:]] for turn in turns]
    encode, ids = python(name), expected(name, right, tools=TOOLS)
    assert encode(chats, TOOLS)[0] == [ids] * len(chats)
    for tools in (json.dumps(TOOLS), [json.dumps(tool) for tool in TOOLS]):
        assert encode([right], tools)[0] == [ids]


def test_text_that_the_template_prints_as_it_is_stays_as_in_transformers():
    chat = tool_chat('{"town":"Hull"}')
    assert python("qwen3")([chat])[0] == [expected("qwen3", chat)]


@pytest.mark.slow
def test_deepseek_gets_null_content_and_arguments_as_text():
    folder = support.model("deepseek-v3")
    chats = [tool_chat({"town": "Hull"}, content) for content in (None, "")]
    ids, masks = encoder(folder, render="python")(chats)
    assert ids[0] == ids[1]
    call, answer = counted_texts(folder, ids[0], masks[0])
    assert call.endswith('\n{"town": "Hull"}\n```<｜tool▁call▁end｜><｜end▁of▁sentence｜>')
    assert answer == "Slightly.<｜end▁of▁sentence｜>"


def test_ids_and_wrappers_are_added_for_the_templates_that_need_them():
    call = {"role": "assistant", "tool_calls": [{"name": "weather", "arguments": {"days": 2}}]}
    reply = {"role": "tool", "content": "Drizzle"}
    bare, tools = [*chat_of("a"), call, reply, call, reply], [TOOLS[0]["function"]]
    text = shown(python(NEMO), bare, tools)
    assert text.count("call00000") == text.count("call00001") == 2
    assert '"tool_call_id": "1",\n        "results"' in shown(python(COHERE), bare, tools)
    assert "type weather = " in shown(python("gptoss"), bare, tools)
    assert "type weather = " in shown(python("gptoss", tools=tools), bare)


def test_a_template_that_prints_only_a_calls_id_gets_one_with_its_name(tmp_path):
    calls = "{% for c in m.tool_calls %}{{ c.id ~ c.function.arguments }}{% endfor %}"
    turn = calls + "{{ m.tool_call_id }}{{ m.content }}<|im_end|>"
    (tmp_path / "t.jinja").write_text("{% for m in messages %}" + turn + "{% endfor %}")
    encode = encoder(universal(), template=tmp_path / "t.jinja", render="python")
    assert shown(encode, tool_chat({"days": 2})).count("functions.weather:0") == 2


def test_text_that_gemma_4_moves_behind_a_reply_keeps_both_stop_tokens():
    text = shown(python("google-gemma-4-31B-it"), tool_chat({"days": 2}, "Let me see."))
    assert "<tool_call|><|tool_response>⟧" in text
    assert "⟦Let me see.<turn|>⟧" in text


def test_data_as_a_tools_result_is_json():
    chat = tool_chat({"days": 2})
    chat[2]["content"] = [{"type": "rain", "likely": True}]
    assert '\n[{"type": "rain", "likely": true}]\n' in shown(python("qwen2_5"), chat)


@pytest.mark.parametrize(
    "name, chat, tools, what",
    [
        ("smollm2", tool_chat({}), None, "the tool call to weather"),
        ("smollm2", chat_of("a", "b"), TOOLS, "the tools"),
        (NEMO, chat_of("a", "b", system="c"), None, "a system message"),
        (NEMO, [*chat_of(system="c"), *tool_chat({})], None, "a system message"),
        ("llama3_1", tool_chat({}, "Let me see."), None, "the text beside a tool call"),
        ("phi3", [*chat_of("a"), {"role": "tool", "content": "b"}], None, "a message of the tool"),
        ("llama3_1", chat_of([{"type": "image"}, *parts("a")]), None, "the image in a message"),
        ("gemma3", chat_of([{"type": "audio"}, *parts("a")]), None, "the audio in a message"),
    ],
)
def test_what_a_template_leaves_out_is_an_error(name, chat, tools, what):
    with refusal(f"leaves out {what}"):
        python(name)([chat], tools)


def test_a_second_call_that_is_left_out():
    chat = tool_chat({"days": 2})
    chat[1]["tool_calls"].append({"name": "tides", "arguments": {}})
    with refusal("leaves out the tool call to tides"):
        python("gptoss")([chat])


def test_the_graph_leaves_nothing_out_either():
    with refusal("leaves out a system message"):
        encoder(universal(), template=template(NEMO))([chat_of("a", "b", system="c")])
    graph = encoder(small())
    with refusal("`tool_calls`"):
        graph([tool_chat({})[:2]])
    with refusal("list of tools"):
        graph([chat_of("a", "b")], TOOLS)
    with pytest.raises(tfpp.ConfigError, match="leaves out the tools"):
        encoder(small(), tools=TOOLS)


def test_what_a_template_leaves_out_on_purpose_is_no_error():
    reasoned = [*chat_of("a"), {"role": "assistant", "content": "b", "thinking": "Hm."}]
    for name, chat in [
        ("qwen3", reasoned + chat_of("c", "d")),
        ("gptoss", tool_chat({"days": 2}, "Let me see.")),
        ("upstage-Solar-Open-100B", [*chat_of("a"), {**chat_of("a", "b")[1], "reasoning": "Hm."}]),
        ("smollm3", chat_of("a", "b", system="/no_think")),
    ]:
        assert python(name)([chat])[0] == [expected(name, chat)]


@pytest.mark.parametrize(
    "name, fields",
    [
        ("llama3_1", {"content": "b", "reasoning": "Hm."}),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", {"content": "<think>Hm.</think>b"}),
    ],
)
def test_the_last_reasoning_goes_only_if_asked(name, fields):
    chat = [*chat_of("a"), {"role": "assistant", **fields}]
    with refusal("reasoning of the last answer.*drop_reasoning=True"):
        python(name)([chat])
    assert python(name, drop_reasoning=True)([chat])[0] == [expected(name, chat_of("a", "b"))]


@pytest.mark.parametrize("render", RENDERERS)
def test_weights(render):
    chat = chat_of("a", "One", "b", "Two", "c", parts("Three"), "d", "Four")
    weights = [("weight", 0), ("weight", None), ("loss_weight", 0.0), ("weight", 1.0)]
    for message, (name, weight) in zip(chat[1::2], weights):
        message[name] = weight
    encode = encoder(small(), render=render)
    (ids,), (mask,) = encode([chat])
    assert counted_texts(small(), ids, mask) == ["Two<|im_end|>", "Four<|im_end|>"]
    lists = {
        "role": ["user", "assistant"] * 2,
        "content": list("abcd"),
        "weight": [0.0] * 3 + [1.0],
    }
    result = support.run(f"chat({small()!r}, render={render!r})", messages=lists)
    assert counted_texts(small(), result["labels"], result["loss_mask"]) == ["d<|im_end|>"]
    with refusal("weight"):
        encode([[*chat_of("a"), {"role": "assistant", "content": "b", "weight": 0.5}]])


def test_the_role_model_counts_and_an_unknown_one_is_refused():
    def chat(role):
        return [*chat_of("a"), {"role": role, "content": "b"}]

    assert shown(python("gemma3"), chat("model")).endswith("model\n⟦b<end_of_turn>⟧\n")
    with refusal("role `Assistant`"):
        python("smollm2")([chat("Assistant")])


@pytest.mark.parametrize(
    "message, cause",
    [
        ({"content": None}, "no content"),
        ({"content": [{"type": "text"}]}, "has no text"),
        ({"tool_calls": [{"arguments": {}}]}, "has no name"),
        ({"tool_calls": [{"name": "f", "arguments": "{'a': 1"}]}, "arguments .* must be JSON"),
        ({"tool_calls": [{"name": "f", "arguments": [1]}]}, "must be a JSON object"),
        ({"tool_calls": 3}, "list of objects"),
    ],
)
def test_a_broken_message_is_named(message, cause):
    with refusal(cause):
        python("qwen2_5")([[*chat_of("a"), {"role": "assistant", **message}]])


def test_the_columns_beside_the_messages():
    chat, documents = (
        chat_of("a", "b"),
        [{"title": "Tides", "text": "High at <|end_of_text|> six."}],
    )
    ids, _ = python("smollm3")([chat], chat_template_kwargs={"enable_thinking": False})
    assert ids == [expected("smollm3", chat, enable_thinking=False)]
    granite = "ibm-granite-granite-3.3-2B-Instruct"
    (ids,), _ = python(granite)([chat], documents=documents)
    theirs, decode = expected(granite, chat, documents=documents), oracle(universal()).decode
    assert decode(ids) == decode(theirs)
    end = oracle(universal()).convert_tokens_to_ids("<|end_of_text|>")
    assert ids.count(end) == theirs.count(end) - 1
    with refusal("leaves out the documents"):
        python("smollm2")([chat], documents=documents)
    with refusal("chat_template_kwargs"):
        encoder(small())([chat], chat_template_kwargs={"enable_thinking": False})


@pytest.mark.parametrize(
    "name, render", [("llama3_1", "graph"), ("llama3_1", "python"), ("smollm2", "python")]
)
def test_continuing_the_last_message(name, render):
    chats = [chat_of("a", "b", "c", " The tide is \n"), chat_of("a", "b"), chat_of("a b ")]
    options = {"template": template(name), "render": render, "continue_final_message": True}
    ids, masks = encoder(universal(), **options)(chats)
    assert ids == [expected(name, chat, continue_final_message=True) for chat in chats]
    assert counted_texts(universal(), ids[0], masks[0])[-1].strip() == "The tide is"


@pytest.mark.parametrize("render", [pytest.param("graph", marks=pytest.mark.slow), "python"])
@pytest.mark.parametrize(
    "name, ending",
    [("GLM-4.6", "⟦High.<|user|>⟧"), ("cohere2", "⟦High.<|END_RESPONSE|><|END_OF_TURN_TOKEN|>⟧")],
)
def test_an_answer_ends_in_a_stop_token_that_counts(name, ending, render):
    encode = encoder(universal(), template=template(name), render=render)
    assert shown(encode, chat_of("Tide?", "High.")).endswith(ending)


@pytest.mark.parametrize("render", RENDERERS)
def test_a_placeholder_is_text_with_a_warning_or_else_listed(tmp_path, render):
    content = shrunk(small())
    content["added_tokens"] = [added_token(t) for t in ("<|im_start|>", "<|im_end|>", "<image>")]
    folder = write_model(
        tmp_path, content, template("smollm2").read_text(), bos_token=None, eos_token=None
    )
    chat = chat_of("<image>\nWhat is <|im_end|>?", "b")
    image, end = oracle(folder).convert_tokens_to_ids(["<image>", "<|im_end|>"])
    with pytest.warns(tfpp.ConfigWarning, match=r"parse_special=\['<image>'\]"):
        assert image not in encoder(folder, render=render)([chat])[0][0]
    (ids,), _ = encoder(folder, render=render, parse_special=["<image>"])([chat])
    assert (ids.count(image), ids.count(end)) == (1, 3)
    with pytest.raises(tfpp.ConfigError, match="<image>"):
        encoder(folder, parse_special=["<imag>"])
