"""The shipped configs: from the command, from Python, and in a training loop."""

import json
import runpy

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.chat.support import chat_of, expected_ids
from tests.config_cases import BY_NAME, CONFIG_CASES
from tests.zoo import made, oracles
from tfpp.cli.main import main


def check_masked(model, rows, records):
    reference = oracles.HuggingFace(model).backend
    reference.enable_truncation(32)
    reference.encode_special_tokens = True
    assert len(rows) == len(records)
    for row, record in zip(rows, records):
        ids = reference.encode(record["text"]).ids
        assert row["mlm_targets"][: sum(row["attention_mask"])] == ids
        assert sum(row["mlm_mask"]) >= 1


def check_gpt2(rows, records):
    texts = oracles.HuggingFace(support.gpt2()).encode([r["text"] for r in records], False)
    stream = [id_ for ids in texts for id_ in [*ids, 50256]]
    # Each row's first token has nothing before it, and each document's first follows another's EOS.
    expected = [
        pair for at, pair in enumerate(zip(stream, stream[1:]), 1) if at % 33 and pair[0] != 50256
    ]
    assert [pair for row in rows for pair in predicted(row)] == expected


def predicted(row, prefix=""):
    """The input and the target at each place that counts for the loss."""
    columns = (row[prefix + name] for name in ("inputs", "targets", "loss_mask"))
    return [(before, after) for before, after, counts in zip(*columns) if counts]


def answered(chat):
    """Like `predicted`, from transformers' ids: each answer follows the prompt for it."""
    pairs = []
    for at in (at for at, message in enumerate(chat) if message["role"] == "assistant"):
        prompt = expected_ids(support.smollm(), chat[:at], add_generation_prompt=True)
        ids = expected_ids(support.smollm(), chat[: at + 1])[len(prompt) - 1 : -1]
        pairs += zip(ids, ids[1:])
    return pairs


def check_chats(rows, records):
    expected = [pair for record in records for pair in answered(record["messages"])]
    assert sorted(pair for row in rows for pair in predicted(row)) == sorted(expected)


def check_preferences(rows, records):
    for side in ("chosen", "rejected"):
        expected = [answered(chat_of(record["prompt"], record[side])) for record in records]
        assert [predicted(row, f"{side}_") for row in rows] == expected


def check_ratings(rows, records):
    expected = [(answered(record["messages"]), record["label"]) for record in records]
    assert [(predicted(row), row["label"]) for row in rows] == expected


def check_code(rows, records):
    stream = [id_ for row in rows for id_ in [row["inputs"][0], *row["targets"]]]
    reference, texts, orders = oracles.HuggingFace(support.smollm()).backend, [], set()
    for _ in records:
        ids, stream = stream[: stream.index(0)], stream[stream.index(0) + 1 :]
        orders.add(ids[0] == 49152)
        if ids[0] == 49152:
            suffix, middle = ids.index(49153), ids.index(49154)
            ids = ids[1:suffix] + ids[middle + 1 :] + ids[suffix + 1 : middle]
        texts.append(reference.decode(ids))
    assert texts == [record["text"] for record in records] and orders == {False, True}


def check_ul2(rows, records):
    texts = oracles.HuggingFace(support.t5()).encode([r["text"] for r in records], False)
    assert {row["inputs"][0] for row in rows} == {32100, 32101, 32102}
    parts = [
        row[key][: sum(row[f"{key}_mask"]) - 1] for row in rows for key in ("inputs", "targets")
    ]
    kept = [id_ for ids in parts for id_ in ids if id_ < 32000]
    assert sorted(kept) == sorted(id_ for ids in texts for id_ in [*ids, 1])


def check_retrieval(rows, records):
    for side in ("query", "passage"):
        expected = oracles.HuggingFace(support.bert()).backend.encode_batch(
            [r[side] for r in records]
        )
        actual = [row[f"{side}_input_ids"][: sum(row[f"{side}_attention_mask"])] for row in rows]
        assert actual == [encoding.ids for encoding in expected]


def check_t5(rows, records):
    texts = oracles.HuggingFace(support.t5()).encode([r["text"] for r in records], False)
    assert all(sum(row["inputs_mask"]) == 32 and all(row["targets_mask"]) for row in rows[:-1])
    assert all(row["decoder_inputs"] == [0, *row["targets"][:-1]] for row in rows)
    kept = [
        id_
        for row in rows
        for key in ("inputs", "targets")
        for id_ in row[key][: sum(row[f"{key}_mask"]) - 1]
        if id_ < 32000
    ]
    assert sorted(kept) == sorted(id_ for ids in texts for id_ in [*ids, 1])


def check_clip(rows, records):
    reference = oracles.Clip(*made.small_clip()).reference
    texts = [record["text"] for record in records]
    expected = reference(texts, max_length=32, padding="max_length", truncation=True)
    assert [row["input_ids"] for row in rows] == expected["input_ids"]


def check_biogpt(rows, records):
    reference = oracles.BioGpt(*made.small_biogpt()).reference
    expected = reference([record["text"] for record in records], max_length=32, truncation=True)
    assert [row["input_ids"][: sum(row["attention_mask"])] for row in rows] == expected["input_ids"]


def check_pairs(rows, records):
    reference = oracles.HuggingFace(support.bert()).backend
    assert [row["label"] for row in rows] == [0, 1, 2, 2, 0, 1, 0, 2]
    for row, record in zip(rows, records):
        expected = reference.encode(record["premise"], record["hypothesis"])
        assert row["token_type_ids"][: len(expected)] == expected.type_ids


def check_answers(rows, records):
    reference = oracles.HuggingFace(support.bert())
    answers = reference.encode([r["answer_text"] for r in records if r["answer_text"]], False)
    found = {
        tuple(row["input_ids"][row["start_positions"] : row["end_positions"] + 1]) for row in rows
    }
    assert found == {(101,), *map(tuple, answers)}


def check_tags(rows, records):
    names = "O B-PER I-PER B-ORG I-ORG B-LOC I-LOC B-MISC I-MISC".split()
    tags = [[names[label] for label in row["labels"] if label != -100] for row in rows]
    assert tags == [record["tags"] for record in records]


CHECKS = {
    "bert_mlm": lambda *results: check_masked(support.bert(), *results),
    "roberta_whole_word": lambda *results: check_masked(support.roberta(), *results),
    "gpt2_packed": check_gpt2,
    "t5_span_corruption": check_t5,
    "clip_text": check_clip,
    "biogpt": check_biogpt,
    "pair_classification": check_pairs,
    "extractive_qa": check_answers,
    "token_classification": check_tags,
    "chat_sft": check_chats,
    "dpo": check_preferences,
    "kto": check_ratings,
    "code_fim": check_code,
    "ul2": check_ul2,
    "retrieval": check_retrieval,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKS)
def test_the_command_runs_the_config(name, tmp_path):
    case, output = BY_NAME[name], tmp_path / "out.jsonl"
    assert main(["run", "--config", case.flag, case.sample_path, "--output", str(output)]) == 0
    CHECKS[name](list(map(json.loads, output.read_text().splitlines())), case.records())


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CONFIG_CASES, ids=lambda case: case.name)
def test_batches_are_static_and_numeric(case):
    config = case.config()
    size = config.input.batch_size
    batches = tfpp.apply(case.dataset(), config.input.pp, batch_size=size, drop_remainder=True)
    first = next(iter(batches))
    for key, spec in batches.element_spec.items():
        assert isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string
        assert spec.shape.is_fully_defined() and spec.shape[0] == size
        assert first[key].shape == spec.shape


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_NAME)
def test_a_strict_check_passes(name, monkeypatch):
    monkeypatch.chdir(support.ROOT)
    assert main(["check", "--strict", "--config", BY_NAME[name].flag]) == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BY_NAME)
def test_the_config_alone_is_enough(name, monkeypatch, tmp_path):
    monkeypatch.chdir(support.ROOT)
    for command in (["run", "-o", str(tmp_path / "out.tfrecord")], ["show"], ["stats"]):
        assert main([*command, "--config", BY_NAME[name].flag]) == 0
    config = BY_NAME[name].config().input
    for feature in next(iter(tfpp.load(config))).values():
        assert feature.dtype != tf.string and len(feature) == config.batch_size


def test_t5_lengths_are_the_papers():
    pp = runpy.run_path(BY_NAME["t5_span_corruption"].path)["get_config"]().input.pp
    assert "pack(568," in pp and "pad(114," in pp


@pytest.mark.exhaustive
def test_keras_trains_with_one_trace(tiny_vocab, monkeypatch):
    example = runpy.run_path(str(support.ROOT / "examples" / "train_mlm.py"))
    arg = f"model={tiny_vocab},seq_len=12,batch_size=8"
    config = runpy.run_path(BY_NAME["bert_mlm"].path)["get_config"](arg)
    texts = ["the cat sat on the mats .", "a dog ran .", "the cats ran on a mat"]
    traces, model_class = [], example["MaskedLanguageModel"]

    def train_step(self, data, original=model_class.train_step):
        traces.append(tf.__internal__.get_enclosing_xla_context() is not None)
        return original(self, data)

    monkeypatch.setattr(model_class, "train_step", train_step)
    _, losses = example["train"](config, texts, len(support.TINY_TOKENS), steps=150)
    assert losses[-1] < losses[0] / 2
    assert traces == [True]


def test_parse_arg_converts_to_the_types_of_the_defaults():
    defaults = {"n": 1, "rate": 0.5, "on": False, "off": True, "path": "a"}
    settings = tfpp.parse_arg(" n=3, rate=1,on,off=false,path=x/y=z,", **defaults)
    assert vars(settings) == {"n": 3, "rate": 1.0, "on": True, "off": False, "path": "x/y=z"}
    assert vars(tfpp.parse_arg(None, **defaults)) == defaults


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        ("seqlen=3", "Did you mean 'seq_len'"),
        ("seq_len=big", "seq_len must be a whole number, not 'big'"),
        ("seq_len", "seq_len needs a value"),
        ("on=maybe", "on must be True or False"),
    ],
)
def test_parse_arg_names_mistakes(arg, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.parse_arg(arg, seq_len=1, on=False)
