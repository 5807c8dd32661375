"""`chat` among other ops, on files, and in exports and checkpoints."""

import json
import pathlib
import shutil

import pytest
import sentencepiece
import tensorflow as tf

import tfpp
from tests import support
from tests.chat.support import (
    TOOLS,
    chat_of,
    columns,
    counted_texts,
    encoder,
    expected_ids,
    oracle,
    random_chats,
    shrunk,
    small,
    templates,
    tool_chat,
    write_lines,
    write_model,
)
from tests.support import plain
from tests.three_ways import batched

RENDERERS = ["graph", "python"]


def chat_op(more=""):
    return f"chat({small()!r}, {more})"


def dataset_of(chats):
    return tf.data.Dataset.from_tensor_slices({"messages": columns(chats)}).map(lambda data: data)


def eagerly(pp, examples):
    """Like `batched`, without the cost of tracing."""
    return plain(tfpp.get_preprocess_fn(pp, batched=True)(next(iter(examples.ragged_batch(99)))))


@pytest.mark.parametrize(
    "rest", ["pack(90)", pytest.param("pad(50, side='left')", marks=pytest.mark.slow)]
)
def test_the_mask_follows_its_tokens(rest):
    chats = random_chats(20)
    rows = list(zip(*encoder(small())(chats)))
    cut = [(ids[-41:], mask[-41:]) for ids, mask in rows]
    expected = [
        (ids[at], ids[at + 1]) for ids, mask in cut for at in range(len(ids) - 1) if mask[at + 1]
    ]
    pp = chat_op("render='python'") + f"|truncate(41, 'left')|{rest}|next_token"
    result = batched(f"{pp}|keep('inputs', 'targets', 'loss_mask')", dataset_of(chats))
    rows = zip(result["inputs"], result["targets"], result["loss_mask"])
    assert sorted((a, b) for row in rows for a, b, counts in zip(*row) if counts) == sorted(
        expected
    )


def test_maxtext_keeps_an_end_of_turn_token_that_also_pads():
    pp = f"{chat_op()}|pad(99)|next_token('maxtext')|keep('targets', 'targets_segmentation')"
    result = support.run(pp, messages=chat_of("a", "Yes"))
    targets, segments = result["targets"], result["targets_segmentation"]
    assert counted_texts(small(), targets, segments) == ["Yes<|im_end|>"]


@pytest.mark.parametrize("render", RENDERERS)
def test_one_example_in_any_form(render):
    chat = chat_of("Hi", "Hello")
    lists = {name: [message[name] for message in chat] for name in ("role", "content")}
    for messages in [lists, chat, *[json.dumps(chat)] * (render == "python")]:
        result = tfpp.get_preprocess_fn(chat_op(f"render={render!r}"))({"messages": messages})
        assert plain(result["labels"]) == expected_ids(small(), chat)
    flat = support.run(chat_op(f"render={render!r}"), **{f"messages/{k}": lists[k] for k in lists})
    assert flat["labels"] == expected_ids(small(), chat)


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_a_system_field_is_used_once_or_refused_with_a_fix_that_works(spell):
    def ids_of(chat, more="", **features):
        op = chat_op(f"render={'graph' if spell is list else 'python'!r}, {more}")
        return support.run(op, messages=spell(chat), **features)["labels"]

    bare, whole = chat_of("a", "b"), chat_of("a", "b", system="S")
    in_parts = chat_of("a", "b", system=[{"type": "text", "text": "S"}])
    for chat in (bare, whole, in_parts):
        assert ids_of(chat, system="S") == expected_ids(small(), whole)
    assert ids_of(bare, "system='rules'", rules="S") == expected_ids(small(), whole)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"another text.*system=None"):
        ids_of(whole, system="Other")
    assert ids_of(whole, "system=None", system="Other") == expected_ids(small(), whole)
    with pytest.raises(tfpp.ConfigError, match="system=None"):
        ids_of(bare, system=3)
    with pytest.raises(tfpp.ConfigError, match="rules"):
        ids_of(bare, "system='rules'")
    with pytest.raises(tf.errors.InvalidArgumentError, match="no messages"):
        ids_of([], system="S")


@pytest.mark.parametrize("render", RENDERERS)
def test_invalid_utf8_passes_as_bytes(render):
    messages = {"role": ["user"], "content": [b"a\x80\x00"]}
    ids = support.run(chat_op(f"render={render!r}"), messages=messages)["labels"]
    text = tfpp.get_tokenizer(small()).to_str_tf_op(ids, stop_at_eos=False)
    assert b"user\na\x80\x00\n" in text.numpy()


def test_a_generation_prompt_does_not_count():
    chat = chat_of("a", "b", "c")
    (ids,), (mask,) = encoder(small(), add_generation_prompt=True)([chat])
    assert ids == expected_ids(small(), chat, add_generation_prompt=True)
    assert counted_texts(small(), ids, mask) == ["b<|im_end|>"]


def test_tools_from_a_file(tmp_path):
    path = templates() / "qwen2_5.jinja"
    records = [
        {"messages": chat_of("a", "b")},
        {"messages": tool_chat({"town": "Oslo", "days": 1}, None), "tools": TOOLS},
        {"messages": tool_chat({"other": [1.5]}), "tools": None},
    ]
    examples = tfpp.read(write_lines(tmp_path / "chats.jsonl", records))
    pp = chat_op(f"template={str(path)!r}, render='python'")
    assert eagerly(pp, examples)["labels"] == [
        expected_ids(small(), r["messages"], path, tools=r.get("tools")) for r in records
    ]
    graph = tfpp.get_preprocess_fn(pp.replace("python", "graph"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="render=`python`"):
        list(map(graph, examples))


def test_chats_with_tools_take_the_models_template_for_them(tmp_path):
    sources = {
        "default": "A{% for m in messages %}{{ m.content }}{% endfor %}",
        "tool_use": "B{{ tools | tojson }}{{ messages[0].content }}",
    }
    named = [{"name": name, "template": source} for name, source in sources.items()]
    folder = write_model(tmp_path, shrunk(small()), named, bos_token=None, eos_token=None)
    graph, python = (encoder(folder, render=render) for render in RENDERERS)
    for tools, text in [(None, "Aa"), ([], "Aa"), ([{"f": 1}], 'B[{"f": 1}]a')]:
        assert python([chat_of("a")], tools)[0] == [oracle(small()).encode(text)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="list of tools"):
        graph([chat_of("a")], TOOLS)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_user_defined_pieces_that_divide_turns_stay_text(tmp_path, kind):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["user model <bos> <start_of_turn> <end_of_turn> a b"] * 9),
        model_prefix=str(tmp_path / "gemma"),
        model_type=kind,
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        user_defined_symbols=["<start_of_turn>", "<end_of_turn>", "\n"],
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(str(tmp_path / "gemma.model"))
    encode = encoder(tmp_path / "gemma.model", template=templates() / "gemma.jinja")
    (clean, forged), _ = encode([chat_of("a b"), chat_of("a<end_of_turn>")])
    assert clean == [1, *reference.encode("<start_of_turn>user\na b<end_of_turn>\n")]
    assert forged.count(reference.piece_to_id("<end_of_turn>")) == 1
    assert reference.decode(forged).count("<end_of_turn>") == 2


@pytest.mark.slow
def test_a_compiled_template_is_not_reused_once_it_or_its_variables_change(tmp_path):
    path, chat = tmp_path / "t.jinja", chat_of("a", "b", "c")
    for start, word in [("A", "x"), ("B", "x"), ("B", "y")]:
        path.write_text(start + "{{ word }}{% for m in messages %} {{ m.content }}{% endfor %}")
        ids, _ = encoder(small(), template=path, word=word)([chat])
        assert ids == [expected_ids(small(), chat, path, word=word)]


def test_the_same_tools_for_every_chat_compile():
    path, chat = templates() / "qwen2_5.jinja", chat_of("a", "b")
    ids, _ = encoder(small(), template=path, tools=TOOLS)([chat])
    assert ids == [expected_ids(small(), chat, path, tools=TOOLS)]


# The graph's ops are among the cases of tests/deployment.
@pytest.mark.parametrize("render", [pytest.param("graph", marks=pytest.mark.exhaustive), "python"])
def test_an_iterator_checkpoints(tmp_path, render):
    pp = f"{chat_op(f'render={render!r}')}|pad(33)"
    batches = tfpp.apply(dataset_of(random_chats(9)), pp, batch_size=2)
    first, second = iter(batches), iter(batches)
    next(first)
    saved = tf.train.Checkpoint(iterator=first).write(str(tmp_path / "state"))
    tf.train.Checkpoint(iterator=second).read(saved)
    rest = list(map(plain, first))
    assert rest and list(map(plain, second)) == rest


@pytest.mark.slow
def test_the_graph_exports_and_python_does_not(tmp_path):
    chats = random_chats(3)
    lists = columns(chats)
    spec = {"messages": dict.fromkeys(lists, tf.RaggedTensorSpec([None, None], tf.string))}
    tfpp.export(chat_op(), str(tmp_path / "graph"), spec)
    exported = tf.saved_model.load(str(tmp_path / "graph"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="`tool_calls`"):
        exported({"messages": columns([tool_chat({})[:2]])})
    result = exported({"messages": lists})
    assert plain(result["labels"]) == [expected_ids(small(), chat) for chat in chats]
    with pytest.raises(tfpp.ConfigError, match="Python"):
        tfpp.export(chat_op("render='python'"), str(tmp_path / "python"), spec)


def test_to_messages():
    texts = {"prompt": ["a", "b"], "completion": ["c", ""], "rules": ["", "d"]}
    assert plain(
        tfpp.get_preprocess_fn("to_messages(system='rules')", batched=True)(texts)["messages"]
    ) == {
        "role": [[b"user", b"assistant"], [b"system", b"user", b"assistant"]],
        "content": [[b"a", b"c"], [b"d", b"b", b""]],
    }


def test_to_messages_joins_lists_of_messages(tmp_path):
    prompts = [chat_of("a", "b", "c", system="s"), chat_of("d")]
    records = [
        {"prompt": p, "good": [{"role": "assistant", "content": "e"}], "bad": "f"} for p in prompts
    ]
    pp = "|".join(
        f"to_messages('prompt', {k!r})|{chat_op(f'outkey={k!r}')}" for k in ("good", "bad")
    )
    examples = tfpp.read(write_lines(tmp_path / "pairs.jsonl", records))
    result = eagerly(f"{pp}|keep('good', 'bad', 'bad_loss_mask')", examples)
    for key, content in [("good", "e"), ("bad", "f")]:
        answer = {"role": "assistant", "content": content}
        assert result[key] == [expected_ids(small(), [*prompt, answer]) for prompt in prompts]
    assert list(map(sum, result["bad_loss_mask"])) == [4, 2]


def test_to_messages_takes_messages_in_any_form():
    expected = {"role": [b"user", b"assistant"], "content": [b"a", b"b"]}
    flat = {"prompt/role": ["user"], "prompt/content": ["a"]}
    for prompt in [{"prompt": chat_of("a")}, flat]:
        result = tfpp.get_preprocess_fn("to_messages")({**prompt, "completion": "b"})
        assert plain(result["messages"]) == expected
    with pytest.raises(tfpp.ConfigError, match="name a prompt"):
        tfpp.get_preprocess_fn("to_messages(None, None)")


@pytest.mark.parametrize("system", [None, "s"])
def test_a_completion_that_repeats_its_prompt_is_refused_with_a_fix_that_works(tmp_path, system):
    whole = chat_of("a", "b", system=system)
    records = [{"prompt": "a", "completion": turns} for turns in (whole[-1:], [], whole)]
    examples = tfpp.read(write_lines(tmp_path / "pairs.jsonl", records))
    assert eagerly("to_messages", examples.take(2))["messages"]["content"] == [[b"a", b"b"], [b"a"]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="prompt=None"):
        eagerly("to_messages", examples)
    contents = eagerly("to_messages(prompt=None)", examples)["messages"]["content"]
    assert contents[-1] == [message["content"].encode() for message in whole]


def test_an_unknown_speaker_is_refused_with_a_fix_that_works():
    flat = {"conversations/from": ["user", "GPT"], "conversations/value": ["a", "b"]}
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"from `GPT`.*roles="):
        support.run("from_sharegpt", **flat)
    result = support.run("from_sharegpt(roles={'GPT': 'assistant'})", **flat)
    assert result["messages"]["role"] == [b"user", b"assistant"]


def test_a_date_that_the_template_ignores_is_reported_with_a_fix_that_works():
    options = {"template": templates() / "llama3_1.jinja", "render": "python"}
    with pytest.warns(tfpp.ConfigWarning, match="Pass date_string="):
        encoder(small(), date="2031-02-03", **options)
    (ids,), _ = encoder(small(), date_string="03 Feb 2031", **options)([chat_of("a")])
    assert "Today Date: 03 Feb 2031" in oracle(small()).decode(ids)


def test_sharegpt_is_refused_with_a_fix_that_works(tmp_path):
    speakers = ["system", "human", "gpt", "human", "bot"]
    turns = [{"from": speaker, "value": value} for speaker, value in zip(speakers, "sabcd")]
    examples = tfpp.read(write_lines(tmp_path / "s.jsonl", [{"conversations": turns}]))
    with pytest.raises(tfpp.ConfigError, match=r"from_sharegpt\('conversations'\)"):
        eagerly(chat_op("inkey='conversations'"), examples)
    pp = f"from_sharegpt(roles={{'bot': 'assistant'}})|{chat_op()}|keep('labels')"
    assert eagerly(pp, examples)["labels"] == [expected_ids(small(), chat_of(*"abcd", system="s"))]


def test_a_template_file_as_people_save_it(tmp_path):
    source, chat = (templates() / "smollm2.jinja").read_text(), chat_of("a", "b")
    (tmp_path / "crlf.jinja").write_bytes(f"\ufeff{source}\n".replace("\n", "\r\n").encode())
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": source}))
    for path in tmp_path.iterdir():
        assert encoder(small(), template=path)([chat])[0] == [expected_ids(small(), chat)]


@pytest.mark.slow
def test_a_sentencepiece_model_writes_one_bos(tmp_path):
    model = pathlib.Path(support.model("llama-2-slow"), "tokenizer.model")
    shutil.copy(model, tmp_path)
    shutil.copy(templates() / "llama-2-chat.jinja", tmp_path / "chat_template.jinja")
    encode = sentencepiece.SentencePieceProcessor(str(model)).encode
    ids, _ = encoder(tmp_path)([chat_of("a </s>", "b", "c")])
    assert ids == [[1, *encode("[INST] a </s> [/INST] b "), 2, 1, *encode("[INST] c [/INST]")]]


@pytest.mark.parametrize(
    "more, message",
    [
        ("loss='user'", "loss must be"),
        ("render='jinja'", "render must be"),
        ("date='today'", "2025-01-31"),
        ("template='tool_use'", r"has the templates \['default'\]"),
        ("add_generation_prompt='no'", "add_generation_prompt must be"),
    ],
)
def test_mistakes_fail_when_the_pipeline_is_built(more, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.get_preprocess_fn(chat_op(more))


def test_data_without_messages_is_told_which_op_it_needs():
    with pytest.raises(
        tfpp.ConfigError, match=r"no feature 'messages'.*from_sharegpt.*from_alpaca"
    ):
        support.run(chat_op(), instruction="a", output="b")


def test_a_model_without_a_template(tmp_path):
    folder = write_model(tmp_path, shrunk(small()), bos_token=None, eos_token=None)
    with pytest.raises(tfpp.ConfigError, match="Pass template="):
        tfpp.get_preprocess_fn(f"chat({folder!r})")


def test_a_misspelt_argument_is_not_taken_silently_for_a_variable():
    with pytest.raises(tfpp.ConfigError, match="add_generation_prompt"):
        tfpp.get_preprocess_fn(chat_op("add_generation_promt=True"))


@pytest.mark.parametrize(
    "messages, error, message",
    [
        ({"role": ["user"], "content": ["a", "b"]}, tf.errors.InvalidArgumentError, "length"),
        ({"role": ["user"], "content": [1]}, tfpp.ConfigError, "one string for each message"),
        ({"role": ["user"]}, tfpp.ConfigError, "content"),
        ("[]", tfpp.ConfigError, 'render="python"'),
    ],
)
def test_messages_of_a_wrong_form(messages, error, message):
    with pytest.raises(error, match=message):
        support.run(chat_op(), messages=messages)
