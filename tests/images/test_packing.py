"""Packed chats with images: each row's tokens and pixels against the processor's for its chats."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests.images.chats import gemma, qwen, smolvlm
from tests.images.files import picture, saved
from tfpp.cli.main import main

CHATS = 40


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Chats with up to three images of uneven sizes, in order of that number. Each is named."""
    folder, rng, chats = tmp_path_factory.mktemp("chats"), np.random.default_rng(0), []
    for number in range(CHATS):
        names = [f"{number}-{index}.png" for index in range(number * 4 // CHATS)]
        for name in names:
            (folder / name).write_bytes(saved(picture(*rng.integers(20, 200, 2), seed=number)))
        texts = {
            "user": "<image>" * len(names) + "So " * rng.integers(40),
            "assistant": f"#{number}.",
        }
        messages = [{"role": role, "content": text} for role, text in texts.items()]
        chats.append({"messages": messages, "images": names})
    (folder / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    return folder, chats


def config(model, sample, pack, **more):
    ops = [f"read_file('images', {str(sample[0])!r})", model.chat(), pack, model.process_image()]
    pp = "|".join([*ops, "drop('images')"])
    return {"data": str(sample[0] / "chats.jsonl"), "pp": pp, "batch_size": 2, **more}


def rows_of(batches):
    rows = [
        {key: batch[key][at] for key in batch}
        for batch in batches
        for at in range(len(batch["labels"]))
    ]
    return [row for row in rows if row.get("_mask", True)]


def check_rows(model, sample, rows, placeholder="<image>"):
    """Returns the numbers of the chats in the rows, once each row is found to be right."""
    folder, chats = sample
    numbers = []
    for row in rows:
        parts = []
        for segment in range(1, row["segment_ids"].max() + 1):
            here = row["segment_ids"] == segment
            answer = model.processor.tokenizer.decode(row["labels"][here & (row["loss_mask"] > 0)])
            numbers.append(int(answer.partition("#")[2].partition(".")[0]))
            chat = json.loads(json.dumps(chats[numbers[-1]]).replace("<image>", placeholder))
            files = [(folder / name).read_bytes() for name in chat["images"]]
            parts.append(model.expected(chat["messages"], files))
        for key in {"pixel_values", *(key for part in parts for key in part)}:
            joined = np.concatenate([row[key][:0], *(part[key] for part in parts if key in part)])
            assert np.array_equal(row[key][: len(joined)], joined), key
            assert key == "labels" or not row[key][len(joined) :].any(), key
    return sorted(numbers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_model", "placeholder", "pack", "shapes"),
    [
        (smolvlm, "<image>", "pack(4000, max_patches=32)", {"pixel_values": (32, 3, 32, 32)}),
        pytest.param(
            gemma,
            "<start_of_image>",
            "pack(2000, max_images=4)",
            {"pixel_values": (4, 3, 16, 16), "token_type_ids": (2000,)},
            marks=pytest.mark.exhaustive,
        ),
        (
            qwen,
            "<|vision_start|><|image_pad|><|vision_end|>",
            "pack(400, keys=['labels'], max_images=5, max_patches=500)",
            {"pixel_values": (500, 1176), "image_grid_thw": (5, 3), "mm_token_type_ids": (400,)},
        ),
        pytest.param(
            smolvlm,
            "<image>",
            "pack(2048)",
            {"pixel_values": (32, 3, 32, 32)},
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_rows_hold_their_own_chats_images_in_order(make_model, placeholder, pack, shapes, sample):
    model = make_model()
    batches = tfpp.load_eval(config(model, sample, pack))
    assert all(spec.shape.is_fully_defined() for spec in batches.element_spec.values())
    assert {key: batches.element_spec[key].shape[1:] for key in shapes} == shapes
    rows = rows_of(batches.as_numpy_iterator())
    assert check_rows(model, sample, rows, placeholder) == list(range(CHATS))
    assert len(rows) < CHATS / 2


@pytest.mark.slow
def test_apply_packs_across_its_buffers(sample):
    model, inputs = smolvlm(), config(smolvlm(), sample, "pack(3000, max_images=4, buffer_rows=3)")
    batches = tfpp.apply(tfpp.read(inputs["data"]), inputs["pp"], batch_size=3)
    assert check_rows(model, sample, rows_of(batches.as_numpy_iterator())) == list(range(CHATS))


@pytest.mark.slow
def test_each_host_decodes_only_its_own_images(sample, tmp_path):
    """The other host's files keep only their headers, so decoding one of them would fail."""
    model, inputs = smolvlm(), config(smolvlm(), sample, "pack(4000, max_patches=32)", epochs=1)
    with tfpp.iterate(inputs, host_index=0, host_count=2) as batches:
        whole = list(batches)
    own = check_rows(model, sample, rows_of(whole))
    assert CHATS / 4 < len(own) < 3 * CHATS / 4
    for path in sample[0].glob("*.png"):
        is_own = int(path.name.partition("-")[0]) in own
        (tmp_path / path.name).write_bytes(path.read_bytes()[: None if is_own else 40])
    inputs["pp"] = inputs["pp"].replace(str(sample[0]), str(tmp_path))
    with tfpp.iterate(inputs, host_index=0, host_count=2) as batches:
        assert check_rows(model, sample, rows_of(batches)) == own
    with (
        pytest.raises(Exception, match="PNG"),
        tfpp.iterate(inputs, host_index=1, host_count=2) as other,
    ):
        list(other)


@pytest.mark.slow
def test_prepared_chats_are_cut_and_packed_later(sample, tmp_path):
    model, inputs = (
        smolvlm(),
        config(smolvlm(), sample, "truncate(4000)|pack(4000, max_patches=32)"),
    )
    first, cut, rest = inputs["pp"].partition("|truncate")
    assert main(["prepare", "--pp", first, inputs["data"], "-o", str(tmp_path / "ready")]) == 0
    batches = tfpp.load_eval({**inputs, "data": str(tmp_path / "ready"), "pp": cut[1:] + rest})
    assert check_rows(model, sample, rows_of(batches.as_numpy_iterator())) == list(range(CHATS))


@pytest.mark.slow
def test_a_chat_above_a_budget_is_an_error(sample):
    inputs = config(smolvlm(), sample, "pack(4000, max_images=2)")
    with pytest.raises(tf.errors.InvalidArgumentError, match="has 3 images, but max_images is 2"):
        list(tfpp.apply(tfpp.read(inputs["data"]), inputs["pp"]))


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ("{chat}|pack(64, split=True)", "packed whole"),
        ("{chat}|{process}|pack(64)", "before pad and process_image"),
        ("{chat}|pack(99)|truncate(64)", "could cut through"),
        ("{chat}|pack(99, max_images=0)", "max_images must be"),
        ("pack(64, max_images=2)", r"need chat\(images"),
    ],
)
def test_mistakes(ops, message):
    pp = ops.format(chat=smolvlm().chat(), process=smolvlm().process_image())
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.apply(tf.data.Dataset.from_tensors({"labels": [1]}), pp)
