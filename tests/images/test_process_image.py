"""process_image against transformers' processors that use Pillow."""

import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
import transformers

import tfpp
from tests import support
from tests.images.files import every_kind, model_folder, opened, picture, saved, transparent_kinds
from tfpp.ops.images.processors.model_files import read_image_model

SIZES = [(375, 500), (333, 217), (224, 224), (30, 41), (700, 90)]
FILES = [saved(picture(*size), "JPEG") for size in SIZES] + [every_kind()["PNG turned 6"]]
# Only some processors whiten its transparent colour.
TRANSPARENT = transparent_kinds()["GIF without entry 1"]


def their_processor(folder, class_name, **settings):
    return getattr(transformers, f"{class_name}ImageProcessorPil").from_pretrained(
        folder, **settings
    )


def their_features(processor, files):
    """Their tensors for a list of images, without the axis that SmolVLM adds for the chat."""
    features = dict(processor([opened(file) for file in files], return_tensors="np"))
    features.pop("num_crops", None)
    if features["pixel_values"].ndim == 5:
        return {key: value[0] for key, value in features.items()}
    return features


def eager_function(pp):
    preprocess = tfpp.get_preprocess_fn(f"{pp}|drop('image')")
    return lambda file: preprocess({"image": file})


def function_on_lists(pp):
    return tf.function(eager_function(pp), [tf.TensorSpec([None], tf.string)], autograph=False)


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert ours["pixel_values"].dtype == tf.float32
    for key, value in theirs.items():
        assert np.array_equal(ours[key], value), key


def compare(model, folder, class_name, files=FILES):
    processor = their_processor(folder, class_name)
    process = eager_function(f"process_image({model!r})")
    for file in [*files, TRANSPARENT]:
        ours, theirs = process(file), their_features(processor, [file])
        # Where they have an axis for images, one image has none.
        theirs = {k: v[0] if v.ndim > ours[k].ndim else v for k, v in theirs.items()}
        assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("repo", "class_name"),
    [
        pytest.param("google/vit-base-patch16-224", "ViT", marks=pytest.mark.slow),
        ("google/siglip-base-patch16-224", "Siglip"),
        ("facebook/dinov2-small", "Bit"),
        pytest.param("microsoft/resnet-50", "ConvNext", marks=pytest.mark.slow),
        pytest.param("HuggingFaceTB/SmolVLM-256M-Instruct", "Idefics3", marks=pytest.mark.slow),
    ],
)
def test_hub_models(repo, class_name):
    folder = os.path.dirname(support.hub(repo, "preprocessor_config.json"))
    compare(f"hf://{repo}", folder, class_name, FILES[: 1 if class_name == "Idefics3" else None])


def test_gemma_3s_files():
    folder = support.published("processors/gemma-3")
    compare(folder, folder, "Gemma3", FILES[:1])


@pytest.mark.filterwarnings("ignore:Palette images")
def test_transparency_is_treated_as_when_the_processor_is_given_a_path(tmp_path):
    folder = model_folder(tmp_path, "Siglip", size=48)
    processor = their_processor(folder, "Siglip")
    process = eager_function(f"process_image({folder!r})")
    differing = []
    for name, file in transparent_kinds().items():
        (tmp_path / "image").write_bytes(file)
        (theirs,) = processor(str(tmp_path / "image"))["pixel_values"]
        if not np.array_equal(process(file)["pixel_values"], theirs):
            differing.append(name)
    assert not differing


SMALL_TILES = {"size": {"longest_edge": 200}, "max_image_size": {"longest_edge": 64}}


@pytest.mark.parametrize(
    ("class_name", "settings"),
    [
        *((name, {}) for name in "DeiT Siglip2 CLIP ConvNext".split()),
        *(
            pytest.param(name, {}, marks=pytest.mark.exhaustive)
            for name in "ViT Siglip Bit Gemma3".split()
        ),
        ("Qwen2VL", {}),
        pytest.param("SmolVLM", {}, marks=pytest.mark.exhaustive),
        pytest.param("Idefics3", {}, marks=pytest.mark.exhaustive),
        ("CLIP", {"size": 97, "crop_size": [91, 64], "do_normalize": False, "resample": 0}),
        ("CLIP", {"size": 50, "do_center_crop": None, "do_rescale": None}),
        ("DeiT", {"size": 71, "crop_size": 64, "image_mean": 0.25, "rescale_factor": 0.01}),
        ("Siglip", {"size": 48, "do_convert_rgb": False}),
        ("Siglip2", {"patch_size": 14, "max_num_patches": 50}),
        ("Qwen2VL", {"min_pixels": 4000, "max_pixels": 30_000, "patch_size": 16}),
        ("SmolVLM", SMALL_TILES),
        ("SmolVLM", {**SMALL_TILES, "size": {"longest_edge": 60}}),
        ("Idefics3", {**SMALL_TILES, "do_image_splitting": False}),
    ],
)
def test_classes(class_name, settings, tmp_path):
    folder = model_folder(tmp_path, class_name, **settings)
    compare(folder, folder, class_name)


@pytest.mark.parametrize(
    "class_name",
    [
        "Qwen2VL",
        *(
            pytest.param(name, marks=pytest.mark.exhaustive)
            for name in ("CLIP", "Siglip2", "Gemma3", "SmolVLM")
        ),
    ],
)
def test_the_files_that_transformers_saves_today(class_name, tmp_path):
    processor = getattr(transformers, f"{class_name}ImageProcessorPil")()
    (tmp_path / "processor_config.json").write_text(
        json.dumps({"image_processor": json.loads(processor.to_json_string())})
    )
    compare(str(tmp_path), tmp_path, class_name, FILES[3:4])


@pytest.mark.parametrize("count", [400, pytest.param(100_000, marks=pytest.mark.exhaustive)])
def test_new_sizes_on_many_shapes(count, tmp_path):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize
    from transformers.models.siglip2 import image_processing_pil_siglip2 as naflex

    shapes = np.exp(np.random.default_rng(0).uniform(3.3, 8.5, (count, 2))).astype(np.int32)

    def ours(class_name):
        steps = read_image_model(model_folder(tmp_path, class_name)).processor.geometry
        return list(map(tuple, steps.compute_final_sizes(tf.constant(shapes)).numpy().tolist()))

    pairs = shapes.tolist()
    assert ours("Qwen2VL") == [smart_resize(*pair) for pair in pairs]
    assert ours("Siglip2") == [
        naflex.get_image_size_for_max_num_patches(*p, 16, 256) for p in pairs
    ]
    tiler = transformers.Idefics3ImageProcessorPil()
    tiler.resize = lambda image, size, **_: (size.height, size.width)
    first_size = (
        transformers.models.idefics3.image_processing_pil_idefics3.get_resize_output_image_size
    )
    firsts = (first_size(np.broadcast_to(0, pair), 1456) for pair in pairs)
    assert ours("Idefics3") == [
        tiler.resize_for_vision_encoder(np.broadcast_to(0, size), 364) for size in firsts
    ]


@pytest.mark.parametrize(
    ("class_name", "settings", "limits", "rows"),
    [
        ("Gemma3", {}, "max_images=4", [4]),
        pytest.param("Siglip2", {}, "max_images=4", [4, 4, 4], marks=pytest.mark.exhaustive),
        pytest.param(
            "Qwen2VL", {}, "max_images=4, max_patches=2000", [2000, 4], marks=pytest.mark.slow
        ),
        pytest.param(
            "SmolVLM", SMALL_TILES, "max_patches=50", [50, 50], marks=pytest.mark.exhaustive
        ),
    ],
)
def test_a_list_of_images_is_joined_and_padded(class_name, settings, limits, rows, tmp_path):
    folder = model_folder(tmp_path, class_name, **settings)
    theirs = their_features(their_processor(folder, class_name), FILES[:3])
    assert_equal(eager_function(f"process_image({folder!r})")(FILES[:3]), theirs)

    process = function_on_lists(f"process_image({folder!r}, {limits})")
    padded = {
        key: np.pad(value, [(0, count - len(value))] + [(0, 0)] * (value.ndim - 1))
        for (key, value), count in zip(theirs.items(), rows)
    }
    assert process.get_concrete_function().output_shapes == {k: v.shape for k, v in padded.items()}
    assert_equal(process(FILES[:3]), padded)
    assert_equal(process(tf.constant([], tf.string)), {k: 0 * v for k, v in padded.items()})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"an example has \d+ \w+, and max_"):
        process(FILES * 2)


@pytest.mark.slow
def test_an_iterator_over_lists_of_images_resumes(tmp_path):
    folder = model_folder(tmp_path / "model", "Siglip", size=[8, 8])
    lists = [FILES[:2], FILES[2:4], [FILES[4], TRANSPARENT]]
    examples = tf.data.Dataset.from_tensor_slices({"image": lists})
    iterator = iter(tfpp.apply(examples, f"process_image({folder!r})", batch_size=1))
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    path = checkpoint.write(str(tmp_path / "iterator"))
    next(iterator)
    checkpoint.read(path)
    for batch, files in zip(iterator, lists[1:], strict=True):
        theirs = their_features(their_processor(folder, "Siglip"), files)
        assert np.array_equal(batch["pixel_values"][0], theirs["pixel_values"])


@pytest.mark.slow
def test_batches_with_the_channels_last_and_other_settings(tmp_path):
    folder = model_folder(tmp_path, "Siglip")
    size = {"height": 32, "width": 48}
    arguments = f"outkey='image', channels_last=True, settings={{'size': {size}}}"
    pp = f"process_image({folder!r}, {arguments})"
    batches = tfpp.apply(tf.data.Dataset.from_tensor_slices({"image": FILES}), pp, batch_size=6)
    assert batches.element_spec["image"].shape[1:] == (32, 48, 3)
    theirs = their_features(their_processor(folder, "Siglip", size=size), FILES)["pixel_values"]
    assert np.array_equal(next(iter(batches))["image"], theirs.transpose(0, 2, 3, 1))


@pytest.mark.exhaustive
def test_an_export_holds_the_settings(tmp_path):
    folder = model_folder(tmp_path / "model", "CLIP")
    theirs = their_features(their_processor(folder, "CLIP"), FILES)["pixel_values"]
    signature = {"image": tf.TensorSpec([None], tf.string)}
    tfpp.export(f"process_image({folder!r})", tmp_path / "export", signature)
    os.remove(f"{folder}/preprocessor_config.json")
    ours = tf.saved_model.load(str(tmp_path / "export"))({"image": tf.constant(FILES)})
    assert np.array_equal(ours["pixel_values"], theirs)


@pytest.mark.parametrize(
    ("class_name", "settings", "arguments", "message"),
    [
        ("Detr", {}, "", "DetrImageProcessor is not supported"),
        ("Gemma3", {"do_pan_and_scan": True}, "", "do_pan_and_scan=True of Gemma3"),
        ("ViT", {"do_resize": False}, "", "do_resize=False"),
        ("ViT", {"do_flip_channel_order": False}, "", "do_flip_channel_order"),
        ("CLIP", {"size": {"shortest_edge": 8, "longest_edge": 9}}, "", "must give shortest_edge"),
        ("CLIP", {"size": 100}, "", "crop_size that is larger"),
        ("CLIP", {"resample": 6}, "", "resample must be"),
        ("CLIP", {"image_std": [1, 2]}, "", "image_std must be 1 or 3 numbers"),
        ("Qwen2VL", {}, ", settings={'max_pixel': 9}", "Did you mean 'max_pixels'"),
        ("Qwen2VL", {}, ", channels_last=True", "channels_last does not apply"),
        ("ViT", {}, ", settings={'crop_size': 128}", "unless do_center_crop"),
        ("Gemma3", {}, ", max_patches=4", "pass max_images"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(
    class_name, settings, arguments, message, tmp_path
):
    folder = model_folder(tmp_path, class_name, **settings)
    with pytest.raises(tfpp.ConfigError, match=f"process_image: .*{message}"):
        tfpp.get_preprocess_fn(f"process_image({folder!r}{arguments})")


def test_ops_on_pixels_need_the_channels_last(tmp_path):
    folder = model_folder(tmp_path, "ViT")
    pp = f"process_image({folder!r}, channels_last=%s)|central_crop(8, key='pixel_values')"
    with pytest.raises(tfpp.ConfigError, match="Pass channels_last=True"):
        tfpp.get_preprocess_fn(pp % False)
    theirs = their_features(their_processor(folder, "ViT"), FILES[:1])["pixel_values"][0]
    ours = tfpp.get_preprocess_fn(pp % True)({"image": FILES[0]})["pixel_values"]
    assert np.array_equal(ours, theirs.transpose(1, 2, 0)[108:116, 108:116])


def test_a_model_of_text_is_refused():
    with pytest.raises(tfpp.ConfigError, match=r"has no preprocessor_config\.json"):
        tfpp.get_preprocess_fn(f"process_image({support.gpt2()!r})")


@pytest.mark.slow
def test_a_stored_export_with_each_of_the_kernels_image_ops(tmp_path):
    """The fixture is an export of `process_image` for Qwen2-VL with 4,000 pixels, and then `pp`."""
    pp = "decode|resize_small(24)|central_crop(16)|resize(12)|randaug(8, 7)|value_range"
    shutil.unpack_archive(support.ROOT / "tests/fixtures/image_ops/version1.zip", tmp_path / "v1")
    files = [*FILES[:5], every_kind()["GIF P"]]
    features = {"image": tf.constant(files), "_seed": tf.range(6, dtype=tf.int64)}
    stored = tf.saved_model.load(str(tmp_path / "v1"))(features)
    expected = tfpp.get_preprocess_fn(pp, batched=True, engine="portable")(features)
    assert np.array_equal(stored["image"], expected["image"])
    theirs = their_features(transformers.Qwen2VLImageProcessorPil(max_pixels=4000), files)
    assert np.array_equal(stored["pixel_values"].merge_dims(0, 1), theirs["pixel_values"])
