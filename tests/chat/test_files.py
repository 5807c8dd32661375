"""Chats from files to batches, with no switch to find."""

import json
import logging
import pathlib
import re
import runpy

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfpp
from tests import support
from tests.chat.support import (
    TOOLS,
    chat_of,
    expected_ids,
    marked,
    oracle,
    random_chats,
    small,
    template,
    tool_chat,
    universal,
    write_lines,
)
from tfpp.cli.main import main
from tfpp.ops.chat.rendering import python_renderer

ROLES = {"human": "user", "gpt": "assistant", "system": "system", "observation": "tool"}


def arguments(name="qwen3", model=None):
    return f"{model or small()!r}, template={str(template(name))!r}"


def loaded(path, pp, keys=("labels",), length=2000, **more):
    """Returns the ids and the mask under each key, for each example in the file's order."""
    masks = ["loss_mask" if key == "labels" else f"{key}_loss_mask" for key in keys]
    pads = "".join(f"|pad({length}, -1, key={key!r})" for key in keys)
    pp = f"{pp}{pads}|keep({', '.join(map(repr, [*keys, *masks]))})"
    rows = []
    for batch in tfpp.load_eval({"data": str(path), "pp": pp, "batch_size": 50, **more}):
        batch = {key: value.numpy() for key, value in batch.items()}
        for row in np.flatnonzero(batch["_mask"]):
            for key, mask in zip(keys, masks):
                ids, counts = batch[key][row], batch[mask][row]
                rows.append((ids[ids >= 0].tolist(), counts[ids >= 0].tolist()))
    return rows


def calling(texts):
    return [{"type": "function", "function": json.loads(text)} for text in texts]


def of_sharegpt(turn):
    if turn["from"] == "function_call":
        return {"role": "assistant", "content": "", "tool_calls": calling([turn["value"]])}
    return {"role": ROLES[turn["from"]], "content": turn["value"]}


def of_parts(message):
    def values(kind):
        return [part["value"] for part in message["content"] if part["type"] == kind]

    fields = {"reasoning_content": "".join(values("reasoning"))}
    fields["tool_calls"] = calling(values("tool_call"))
    filled = {name: value for name, value in fields.items() if value}
    return {"role": message["role"], "content": "".join(values("text")), **filled}


def of_alpaca(record):
    question = "\n".join(filter(None, [record["instruction"], record["input"]]))
    return [chat_of(question, record["output"])]


SIDES = ("chosen", "rejected")
# For each file: its ops, and the chats that one of its records stands for.
PUBLISHED = {
    "alpaca_en_demo.json": ("from_alpaca|chat({})", of_alpaca),
    "identity.json": ("from_alpaca|chat({})", of_alpaca),
    "glaive_toolcall_en_demo.json": (
        "from_sharegpt|chat({})",
        lambda record: [list(map(of_sharegpt, record["conversations"]))],
    ),
    "kto_en_demo.json": ("chat({}, loss='last')", lambda record: [record["messages"]]),
    "reason_tool_use_demo_50.jsonl": ("chat({})", lambda r: [list(map(of_parts, r["messages"]))]),
    "v1_sft_demo.jsonl": ("chat({})", lambda record: [list(map(of_parts, record["messages"]))]),
    "dpo_en_demo.json": (
        "preference({}, max_length=99999, prompt='conversations')",
        lambda r: [list(map(of_sharegpt, [*r["conversations"], r[side]])) for side in SIDES],
    ),
    "v1_dpo_demo.jsonl": (
        "preference({}, max_length=99999, chosen='chosen_messages', rejected='rejected_messages')",
        lambda r: [list(map(of_parts, r[f"{side}_messages"])) for side in SIDES],
    ),
}


# These have many examples, of a shape that another file has too.
LONG = ("alpaca_en_demo.json", "dpo_en_demo.json", "kto_en_demo.json", "v1_sft_demo.jsonl")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.exhaustive if n in LONG else pytest.mark.slow)
        for n in PUBLISHED
    ],
)
def test_a_published_file_as_it_is(name):
    path, (ops, convert) = pathlib.Path(support.published(f"chats/{name}")), PUBLISHED[name]
    lines = path.read_text().split("\n")[:-1] if name.endswith("l") else None
    records = list(map(json.loads, lines)) if lines else json.loads(path.read_text())
    chats = [(chat, json.loads(r.get("tools", "[]"))) for r in records for chat in convert(r)]
    rows = loaded(path, ops.format(arguments()), SIDES if "dpo" in name else ("labels",), 20_000)
    assert len(rows) == len(chats)
    answer = r"(?s)<\|im_start\|>assistant\n(?:<think>\n\n</think>\n\n)?(.*?<\|im_end\|>)"
    for (ids, mask), (chat, tools) in zip(rows, chats):
        assert ids == expected_ids(small(), chat, template("qwen3"), tools=tools or None)
        answers = re.findall(answer, oracle(small()).decode(ids))
        counted = re.findall("(?s)⟦(.*?)⟧", marked(small(), ids, mask))
        last_only = "dpo" in name or "kto" in name
        # A token that has the header's last newline and the answer's first space counts.
        assert list(map(str.lstrip, counted)) == list(map(str.lstrip, answers[-last_only:]))


def test_every_published_file_is_listed():
    assert sorted(PUBLISHED) == sorted(
        p.name for p in pathlib.Path(support.published("chats")).iterdir()
    )


@pytest.mark.slow
def test_tools_and_system_prompts_that_appear_late_in_a_file(tmp_path, monkeypatch):
    """Only the chats with tool calls go to Python. The others stay in the graph."""
    plain, with_call = chat_of("a", "b"), tool_chat({"town": "Hull"}, None)
    system = chat_of(system="Be brief.")
    # Each record, and the chat that it stands for.
    cases = [({"messages": chat}, chat) for chat in random_chats(100) * 14] + [
        ({"messages": with_call, "tools": TOOLS}, with_call),
        ({"messages": plain, "system": "Be brief."}, system + plain),
        ({"messages": with_call, "system": "Be brief."}, system + with_call),
        ({"messages": system + plain, "system": "Be brief.\n"}, system + plain),
        ({"messages": system + plain, "system": ""}, system + plain),
        ({"messages": plain, "system": None}, plain),
    ]
    seen, parse = set(), python_renderer.parse_conversation

    def watched(messages, **inputs):
        seen.add(messages[-1]["content"])
        return parse(messages, **inputs)

    monkeypatch.setattr(python_renderer, "parse_conversation", watched)
    path = write_lines(tmp_path / "c.jsonl", [record for record, _ in cases])
    rows = loaded(path, f"chat({arguments('qwen2_5')})", length=999)
    assert seen == {"Slightly."}
    assert [ids for ids, _ in rows[1380:]] == [
        expected_ids(small(), chat, template("qwen2_5"), tools=record.get("tools"))
        for record, chat in cases[1380:]
    ]
    assert marked(small(), *rows[1401]).endswith("assistant\n⟦b<|im_end|>⟧\n")


@pytest.mark.parametrize("way", ["read", pytest.param("load", marks=pytest.mark.slow)])
def test_the_format_and_the_other_examples_make_no_difference(tmp_path, way):
    other = [{"function": {"name": "search", "parameters": {"q": {"type": "string"}}}}]
    other = [{"type": "function", **other[0]}]
    records = [
        {"messages": tool_chat({"city": "Rome", "days": 2}, None), "tools": TOOLS},
        {"messages": tool_chat({"q": "2024-01-01"}), "tools": other},
        {"messages": chat_of("a", "b"), "tools": None},
    ]
    path = template("qwen2_5")
    right = [expected_ids(small(), r["messages"], path, tools=r["tools"]) for r in records]
    write_lines(tmp_path / "c.jsonl", records)
    (tmp_path / "c.json").write_text(json.dumps(records))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "c.parquet")
    by_python = tfpp.get_preprocess_fn(f"chat({arguments('qwen2_5')}, render='python')")
    for file in tmp_path.iterdir():
        if way == "load":
            assert [ids for ids, _ in loaded(file, f"chat({arguments('qwen2_5')})")] == right
        else:
            assert [support.plain(by_python(e)["labels"]) for e in tfpp.read(str(file))] == right


@pytest.mark.parametrize("render", ["graph", "python"])
def test_read_takes_a_file_whose_content_is_all_parts(tmp_path, render):
    chat = chat_of(*([{"type": "text", "text": text}] for text in ("Marée?", "High.")))
    (example,) = tfpp.read(write_lines(tmp_path / "c.jsonl", [{"messages": chat}]))
    ids = tfpp.get_preprocess_fn(f"chat({small()!r}, render={render!r})")(example)["labels"]
    assert support.plain(ids) == expected_ids(small(), chat_of("Marée?", "High."))


@pytest.mark.slow
def test_sharegpt_with_gaps(tmp_path):
    def record(weight, **more):
        turns = [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b", "weight": weight}]
        return {"conversations": turns, **more}

    path = write_lines(tmp_path / "c.jsonl", [record(None), record(0), record(1, system="S")])
    texts = [marked(small(), *row) for row in loaded(path, f"from_sharegpt|chat({small()!r})")]
    assert ["⟦b<|im_end|>⟧" in text for text in texts] == [True, False, True]
    assert ["system\nS<" in text for text in texts] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cohere2", "numbered"])
def test_what_the_graph_cannot_render_needs_no_edit(tmp_path, name):
    path = tmp_path / "numbered.jinja" if name == "numbered" else template(name)
    source = "{% for m in messages %}{{ loop.index }} {{ m.content }}</s>{% endfor %}"
    (tmp_path / "numbered.jinja").write_text(source)
    chats = [chat_of("a", "b"), chat_of("a", "b", system="S")]
    file = write_lines(tmp_path / "c.jsonl", [{"messages": chat} for chat in chats])
    rows = loaded(file, f"chat({universal()!r}, template={str(path)!r})")
    assert [ids for ids, _ in rows] == [expected_ids(universal(), chat, path) for chat in chats]


@pytest.mark.slow
def test_a_call_that_is_left_out_names_its_line_or_is_skipped(tmp_path):
    records = [{"messages": chat_of("a", str(number))} for number in range(30)]
    records[20] = {"messages": tool_chat({})}
    path, op = write_lines(tmp_path / "c.jsonl", records), f"chat({small()!r})"
    with pytest.raises(Exception, match=r"(?s)line 21.*leaves out the tool call to weather"):
        loaded(path, op)
    assert len(loaded(path, op, on_error="skip")) == 29


@pytest.mark.slow
def test_the_command_and_prepare_need_no_switch(tmp_path):
    chat = tool_chat({"days": 2})
    path = write_lines(tmp_path / "c.jsonl", [{"messages": chat, "tools": TOOLS}])
    pp = f"chat({arguments('qwen2_5')})|keep('labels', 'loss_mask')"
    right = expected_ids(small(), chat, template("qwen2_5"), tools=TOOLS)
    assert main(["run", "--pp", pp, path, "--output", str(tmp_path / "out.jsonl")]) == 0
    assert json.loads((tmp_path / "out.jsonl").read_text())["labels"] == right
    assert main(["prepare", "--pp", pp, path, "--output", str(tmp_path / "prepared")]) == 0
    assert [support.plain(e["labels"]) for e in tfpp.read(str(tmp_path / "prepared"))] == [right]


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", ["show", "stats", "check"])
def test_nor_do_the_commands_that_inspect(tmp_path, command):
    path = write_lines(tmp_path / "c.jsonl", [{"messages": tool_chat({}), "tools": TOOLS}])
    assert main([command, "--pp", f"chat({arguments('qwen2_5')})", path]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, left_out",
    [("chat_sft", 10), pytest.param("kto", 10, marks=pytest.mark.exhaustive), ("dpo", 5)],
)
def test_the_shipped_configs_give_no_row_without_loss(tmp_path, caplog, name, left_out):
    questions = ["7" * 200] * 10 + ["7"] * 10
    if name == "dpo":
        unweighted = {"role": "assistant", "content": "b", "weight": 0}
        answers = [unweighted if n % 4 == 0 else {**unweighted, "weight": 1} for n in range(20)]
        records = [
            {"prompt": q, "chosen": "a", "rejected": [a]} for q, a in zip(questions, answers)
        ]
    else:
        records = [{"messages": chat_of(question, "b"), "label": True} for question in questions]
    arg = (
        f"model={small()},data={write_lines(tmp_path / 'c.jsonl', records)},seq_len=99,batch_size=5"
    )
    config = runpy.run_path(str(support.ROOT / "configs" / f"{name}.py"))["get_config"](arg)
    with caplog.at_level(logging.INFO):
        batches = list(tfpp.iterate({**config.input.to_dict(), "epochs": 1}))
    masks = [
        mask
        for batch in batches
        for key in batch
        if key.endswith("loss_mask")
        for mask in batch[key][batch["_mask"]]
    ]
    assert len(masks) == (20 - left_out) * (2 if name == "dpo" else 1)
    assert all(mask.any() for mask in masks)
    assert re.search(rf"filter_loss.* {left_out} ", caplog.text)
