"""Chats with images, against the processors of Gemma 3, Qwen2.5-VL and SmolVLM."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import transformers

import tfpp
from tests import support
from tests.chat.support import oracle, small
from tests.images.chats import CHATS, SMOLVLM, SQUARE, TALL, WIDE, Model, gemma, qwen, smolvlm

# The tokenizers of the last two take seconds to load.
MODELS = [smolvlm, *(pytest.param(model, marks=pytest.mark.slow) for model in (gemma, qwen))]
PYTHON = ", render='python'"


def dataset(chats):
    features = {
        "messages": [json.dumps(messages) for messages, _ in chats],
        "images": tf.ragged.constant([files for _, files in chats], tf.string),
    }
    return tf.data.Dataset.from_tensor_slices(features).map(lambda example: example)


def dense(feature):
    return feature.to_tensor() if isinstance(feature, tf.RaggedTensor) else feature


def rows(pp, chats):
    batches = tfpp.apply(dataset(chats), pp, batch_size=2).unbatch().map(lambda row: row)
    return [{key: dense(value).numpy() for key, value in row.items()} for row in batches]


def counted_text(model, row):
    return model.processor.tokenizer.decode(row["labels"][row["loss_mask"] > 0])


@pytest.mark.parametrize("make_model", MODELS)
def test_ids_types_and_pixels_are_the_processors(make_model):
    model = make_model()
    preprocess = tfpp.get_preprocess_fn(f"{model.chat(PYTHON)}|{model.process_image()}")
    results = [preprocess({"messages": messages, "images": files}) for messages, files in CHATS]
    for (messages, files), row in zip(CHATS, results, strict=True):
        expected = model.expected(messages, files)
        assert not files or row.keys() - expected.keys() == {"messages", "images", "loss_mask"}
        for key, value in expected.items():
            assert np.array_equal(row[key], value), key
    stop = model.processor.tokenizer.eos_token
    assert counted_text(model, results[2]).replace(f"{stop} ", stop).strip() == (
        f"One is tall.{stop}It is square.{stop}"
    )


@pytest.mark.parametrize(
    ("make_model", "native"),
    [
        (smolvlm, "<image>"),
        pytest.param(gemma, "<start_of_image>", marks=pytest.mark.slow),
        pytest.param(qwen, "<|vision_start|><|image_pad|><|vision_end|>", marks=pytest.mark.slow),
    ],
)
def test_a_placeholder_in_text_needs_no_python_and_never_counts(make_model, native):
    def chat(image):
        texts = {"user": f"{image}\nWhat is this?", "assistant": f"Like{image}but wide."}
        return [{"role": role, "content": text} for role, text in texts.items()]

    model = make_model()
    expected = model.expected(chat(native), [WIDE, SQUARE])["labels"]
    preprocess = tfpp.get_preprocess_fn(model.chat(", render='graph'"))
    for image in ("<image>", native):
        row = preprocess({"messages": chat(image), "images": [WIDE, SQUARE]})
        assert np.array_equal(row["labels"], expected)
        text = counted_text(model, {key: row[key].numpy() for key in ("labels", "loss_mask")})
        assert "".join(text.split()) == f"Likebutwide.{model.processor.tokenizer.eos_token}"


@pytest.mark.slow
def test_smolvlm_at_its_own_settings_from_a_column_of_hugging_face():
    model = Model(f"hf://{SMOLVLM}", transformers.AutoProcessor.from_pretrained(SMOLVLM), None)
    messages = [{"role": "user", "content": "<image>?"}, {"role": "assistant", "content": "Yes."}]
    row = support.run(model.chat(), messages=messages, images={"bytes": TALL, "path": ""})
    assert row["labels"] == model.expected(messages, [TALL])["labels"].tolist()
    assert row["images"] == [TALL]


@pytest.mark.parametrize("files", [[], [WIDE, WIDE]])
def test_another_count_of_images_is_an_error(files):
    preprocess = tfpp.get_preprocess_fn(smolvlm().chat(PYTHON), batched=True)
    lists = tf.ragged.constant([CHATS[2][1], files])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"1 placeholders.*{len(files)} files"):
        preprocess(
            {"messages": [json.dumps(CHATS[2][0]), json.dumps(CHATS[0][0])], "images": lists}
        )


def image_spans(model, ids):
    """Finds where each image's tokens start and end, from their spelling alone."""
    tokens = model.processor.tokenizer.convert_ids_to_tokens(ids)
    if model is smolvlm():
        starts = [at - 1 for at, token in enumerate(tokens) if token == "<row_1_col_1>"]
        return list(zip(starts, [at + 66 for at, x in enumerate(tokens) if x == "<global-img>"]))
    starts = [at for at, x in enumerate(tokens) if x in ("<start_of_image>", "<|vision_start|>")]
    ends = [at + 1 for at, x in enumerate(tokens) if x in ("<end_of_image>", "<|vision_end|>")]
    return list(zip(starts, ends))


@pytest.mark.parametrize(
    "make_model",
    [
        pytest.param(smolvlm, marks=pytest.mark.slow),
        *(pytest.param(model, marks=pytest.mark.exhaustive) for model in (gemma, qwen)),
    ],
)
def test_no_cut_falls_inside_an_image(make_model):
    model, (messages, files) = make_model(), CHATS[2]
    ids = model.expected(messages, files)["labels"].tolist()
    (_, end), (start, second_end), _ = image_spans(model, ids)
    cases = [
        (f"truncate({second_end - 1})", ids[:start], files[:1]),
        (f"truncate({second_end})", ids[:second_end], files[:2]),
        (f"truncate({len(ids) - start - 1}, 'left')", ids[second_end:], files[2:]),
        (f"pad({end}, 7, sticky_end=True)", None, []),
    ]
    # One string holds all the cuts, each of a chat of its own, so that the model loads once.
    chats = [model.chat(f"{PYTHON}, outkey='{n}'").replace("'images'", f"'i{n}'") for n in range(4)]
    pp = "|".join(f"copy('images', 'i{n}')|{chats[n]}|{case[0]}" for n, case in enumerate(cases))
    (row,) = rows(pp, CHATS[2:])
    for number, (cut, expected, kept) in enumerate(cases):
        if expected is None:
            first = image_spans(model, ids)[0][0]
            expected = [*ids[:first], ids[-1], *[7] * (end - first - 1)]
        assert row[f"{number}"].tolist() == expected, cut
        assert len(row[f"{number}_loss_mask"]) == len(expected)
        assert row[f"i{number}"].tolist() == kept, cut


def test_one_example_is_cut_like_a_batch():
    model = smolvlm()
    messages = [{"role": "user", "content": "A<image><image>"}]
    ids = model.expected(messages, [WIDE, TALL])["labels"].tolist()
    start, end = image_spans(model, ids)[1]
    row = support.run(f"{model.chat()}|truncate({end - 1})", messages=messages, images=[WIDE, TALL])
    assert (row["labels"], row["images"]) == (ids[:start], [WIDE])


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ("{chat}|windows(64)", "could cut through"),
        ("{chat}|next_token|pad(64, key='inputs')", "could cut through"),
        ("{chat}|pad(999)|truncate(64)", "could cut through"),
        ("{chat}|truncate(64, outkey='short')", "could cut through"),
        ("{chat}|{process}|truncate(64)", "before process_image"),
        ("process_image({folder!r}, inkey='images')|{chat}|truncate(64)", "could cut through"),
        ("{chat}|process_image({folder!r}, inkey='images', settings={{}})", "other sizes"),
        ("{chat}|copy('images', 'x')|process_image({folder!r}, inkey='x')", "is a copy"),
        ("chat({folder!r}, image_settings={{}})", "needs images="),
    ],
)
def test_mistakes(ops, message):
    model = smolvlm()
    pp = ops.format(chat=model.chat(), process=model.process_image(), folder=model.folder)
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.apply(dataset(CHATS), pp)


@pytest.mark.exhaustive
def test_the_advice_about_cuts_works():
    model = smolvlm()
    pp = f"{model.chat(PYTHON)}|truncate(64)|{model.process_image()}|pad(64)|next_token"
    assert [len(row["inputs"]) for row in rows(pp, CHATS)] == [63] * 3


def test_another_familys_chats_are_refused():
    model = "hf://google/siglip-base-patch16-224"
    with pytest.raises(tfpp.ConfigError, match="chats of SiglipProcessor are not supported"):
        tfpp.get_preprocess_fn(f"chat({model!r}, images='images')")


def test_a_model_whose_only_template_is_in_chat_template_json(tmp_path):
    shutil.copy(f"{small()}/tokenizer.json", tmp_path)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    pp = f"chat({str(tmp_path)!r}, render='python', loss='all')"
    row = support.run(pp, messages=[{"role": "user", "content": "Hi"}])
    assert row["labels"] == oracle(small()).encode("user: Hi\n")
