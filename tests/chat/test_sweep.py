"""The rules for answers, on every real template, with plain, reasoning and tool chats.

transformers gives the text. The texts of the made-up chats show what may count for the loss.
"""

import itertools
import json
import re

import pytest
import tensorflow as tf

from tests.chat.support import (
    TOOLS,
    encoder,
    marked,
    oracle,
    published_templates,
    template,
    templates,
    universal,
)

# Each of these has a habit that no other here has.
IN_CI = [
    "Apertus-8B-Instruct",
    "Apriel-1.6-15b-Thinker-fixed",
    "CohereForAI-c4ai-command-r-plus-tool_use",
    "GLM-4.6",
    "GigaChat3-10B-A1.8B",
    "NVIDIA-Nemotron-Nano-v2",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "google-gemma-4-31B-it",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "qwen3",
    "smollm2",
]
QUICK = ("GLM-4.6", "google-gemma-4-31B-it", "qwen3")
# These have no token to end a turn with, so only the last answer gets one.
WITHOUT_STOP = ("falcon-instruct", "llama-cpp-rwkv-world")
# Its generation blocks make the mask, as in transformers.
DECIDES_ITSELF = "smollm3"
ARGUMENTS = {"town": "Hull"}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def calling(arguments=ARGUMENTS, content=None):
    function = {"name": "weather", "arguments": arguments}
    call = {"id": "abcdefghi", "type": "function", "function": function}
    return assistant(content, tool_calls=[call])


REPLY = {"role": "tool", "content": "Drizzle", "name": "weather", "tool_call_id": "abcdefghi"}
CHATS = {
    "one turn": [user("Ask1"), assistant("Tell1")],
    "plain": [user("Ask1"), assistant("Tell1"), user("Ask2"), assistant("Tell2")],
    "reasoning": [
        user("Ask1"),
        assistant("Tell1", reasoning_content="Muse1"),
        user("Ask2"),
        assistant("Tell2", reasoning_content="Muse2"),
    ],
    "call": [user("Ask1"), calling()],
    "reply": [user("Ask1"), calling(), REPLY, assistant("Tell1")],
}
CASES = [*((kind, None) for kind in CHATS), ("call", TOOLS), ("reply", TOOLS)]


def texts_of_transformers(path, chat, tools):
    """Yields what transformers makes of the chat, in each shape that a template might want."""
    for arguments, content in itertools.product((ARGUMENTS, json.dumps(ARGUMENTS)), (None, "")):
        version = [calling(arguments, content) if "tool_calls" in m else m for m in chat]
        for listed in [tools] if tools else [None, []]:
            try:
                yield oracle(universal()).apply_chat_template(
                    version, chat_template=path.read_text(), tools=listed, tokenize=False
                )
            except Exception:  # A template can fail in any way.
                continue


def is_faithful(text, chat, tools):
    """Whether a text has all of a chat, with no repr, double encoding or empty answer."""
    wanted = re.findall(r"Ask\d|Tell\d|Muse2|Hull|Drizzle", json.dumps(chat))
    wanted += ["Tells the weather"] * bool(tools)
    is_garbled = re.search(r"""Hull\\"|'Hull'|\{\{"town|Assistant｜><｜end""", text)
    return all(word in text for word in wanted) and not is_garbled


def check(name):
    """Returns the outcome of each case, or fails if one breaks a rule."""
    path, outcomes = template(name), {}
    encode = encoder(universal(), template=path, render="python")
    added = oracle(universal()).added_tokens_decoder.values()
    stops = tuple(token.content for token in added if token.special)
    prompt_tail = header_of(path)
    for kind, tools in CASES:
        chat, case = CHATS[kind], f"{kind}{' with tools' * bool(tools)}"
        right = [t for t in texts_of_transformers(path, chat, tools) if is_faithful(t, chat, tools)]
        try:
            (ids,), (mask,) = encode([chat], tools)
        except tf.errors.InvalidArgumentError as error:
            assert not right, (case, error.message)
            outcomes[case] = re.search("template (leaves out|refuses|failed)", error.message)[1]
            continue
        shown = marked(universal(), ids, mask)
        text, answers = re.sub("[⟦⟧]", "", shown), re.findall("⟦(.*?)⟧", shown, re.DOTALL)
        assert is_faithful(text, chat, tools), (case, shown)
        outcomes[case] = "as transformers" if text in right else "reshaped"
        if right and text not in right:
            stop = rf"\s*({'|'.join(map(re.escape, stops))})(?=⟧)"
            shorter = [shown[: m.start()] + shown[m.end() :] for m in re.finditer(stop, shown)]
            shorter = [re.sub("[⟦⟧]", "", version).rstrip() for version in shorter]
            assert {version.rstrip() for version in right} & set(shorter), (case, shown)
            outcomes[case] = "stop added"
        messages = [message for message in chat if message["role"] == "assistant"]
        assert len(answers) == len(messages), (case, shown)
        for answer, message in zip(answers, messages):
            assert (message["content"] or "Hull") in answer, (case, shown)
            assert not re.search(r"Ask\d|Drizzle|Tells the", answer), (case, shown)
            assert answer.count("Muse") == ("Muse" + answer.partition("Tell")[2][:1] in text)
            if name == DECIDES_ITSELF:
                continue
            if name not in WITHOUT_STOP or answer is answers[-1]:
                assert answer.endswith(stops), (case, shown)
            assert not (prompt_tail and answer.lstrip().startswith(prompt_tail)), (case, shown)
            if "Muse" not in answer:
                assert "think" not in answer.lower(), (case, shown)
    return outcomes


def header_of(path):
    """Returns the first tag that transformers writes to prompt for an answer, if any."""
    render = oracle(universal()).apply_chat_template
    options = {"chat_template": path.read_text(), "tokenize": False, "tools": []}
    try:
        text = render([user("Ask1")], add_generation_prompt=True, **options)
    except Exception:
        return ()
    tags = re.findall(r"<[^<>]+>", text.rpartition("Ask1")[2])
    # GigaChat ends an empty message before each call, and the model must do so too.
    return tuple(tag for tag in tags if "think" not in tag and tag != "<|message_sep|>")


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in IN_CI],
)
def test_the_rules_hold(name):
    assert check(name)["plain"] in ("as transformers", "stop added")


def distinct_names():
    paths = sorted([*templates().iterdir(), *published_templates().iterdir()])
    return sorted({path.read_text(): path.stem for path in paths}.values())


@pytest.mark.exhaustive
def test_the_rules_hold_for_every_template():
    refused = [name for name in distinct_names() if check(name)["plain"] == "failed"]
    assert refused == ["fireworks-ai-llama-3-firefunction-v2"]  # It needs its own `functions`.
