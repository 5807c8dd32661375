"""tfpp against big_vision's own code. BIG_VISION must name a checkout of it."""

import collections
import importlib
import pathlib
import re
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.images import test_big_vision_ops, test_randaug
from tests.integrations import real_big_vision
from tests.ops.cases.big_vision import captioned_images
from tests.plan import test_config_arg
from tests.reading import tfds_folders
from tests.support import plain
from tests.zoo import made
from tfpp.op import models
from tfpp.ops.images.distortions import RandomChoices, distortions
from tfpp_registry import big_vision_ops
from tfpp_registry.registry import OP_PREFIX, names_under

pytestmark = pytest.mark.skipif(not real_big_vision.CHECKOUT, reason="needs BIG_VISION")


@pytest.fixture(autouse=True)
def _fresh_registries(monkeypatch):
    monkeypatch.setattr(models, "registries", collections.ChainMap(*models.registries.maps))
    with mock.patch.dict(tfpp.Registry.global_registry()), real_big_vision.importable():
        yield


def theirs(*modules):
    """Imports them all, and returns the first."""
    first, *_ = (importlib.import_module(f"big_vision.{module}") for module in modules)
    return first


def their_distortion(name, magnitude, image, sign, point):
    module = theirs("pp.archive.autoaugment")
    (name,) = (known for known in module.NAME_TO_FUNC if known.lower() == name.replace("_", ""))
    sizes = module.HParams(cutout_const=40, translate_const=100)
    with (
        mock.patch.object(module, "_randomly_negate_tensor", lambda x: tf.constant(x * sign)),
        mock.patch.object(module.tf, "random_uniform", side_effect=list(tf.constant(point))),
    ):
        function, _, arguments = module._parse_policy_info(name, 1, magnitude, [128] * 3, sizes)
        return function(tf.constant(image), *arguments).numpy()


@pytest.mark.parametrize("magnitude", [0.0, 5.0, 7.0, 10.0, 15.0, 20.0, 30.0])
def test_distortions_give_the_same_pixels(magnitude):
    rng = np.random.default_rng(0)
    for height, width, low, high in [(224, 224, 0, 256), (300, 270, 100, 104), (7, 5, 77, 78)]:
        image = rng.integers(low, high, (height, width, 3)).astype(np.uint8)
        for name, distort in distortions(magnitude).items():
            for sign in (1.0, -1.0):
                point = [int(rng.integers(height)), int(rng.integers(width))]
                ours = distort(
                    tf.constant(image), RandomChoices(tf.constant(sign), tf.constant(point))
                )
                assert np.array_equal(ours, their_distortion(name, magnitude, image, sign, point))


def test_the_stored_checksums_are_big_visions():
    assert test_randaug.checksums(their_distortion) == test_randaug.CHECKSUMS


@pytest.mark.parametrize("case", test_big_vision_ops.CASES)
def test_the_image_ops_of_naflex_and_paligemma(case):
    modules = ["ops_general", "ops_image", "proj.image_text.ops_naflex"]
    modules += [f"proj.paligemma.{name}" for name in ("segmentation", "video", "widgetcap")]
    build = theirs("pp.builder", *(f"pp.{module}" for module in modules)).get_preprocess_fn
    pp, examples = test_big_vision_ops.prepared(case)
    expected = list(examples.map(build(pp)).as_numpy_iterator())
    np.testing.assert_equal(list(tfpp.apply(examples, pp).as_numpy_iterator()), expected)
    assert test_big_vision_ops.digest(expected) == test_big_vision_ops.CASES[case][1]


def test_hashes_and_shuffled_choices():
    build = theirs("pp.builder", "pp.proj.uvim.pp_ops", "pp.proj.paligemma.sciqa_ops")
    pp = "strong_hash|sci_qa_choices_shuffle|keep('tfds_id', 'indexed_choices', 'indexed_answer')"
    theirs("pp.ops_general")
    example = {"tfds_id": "é-3", "choices": ["a", "b, c", ""], "answer": tf.constant(1)}
    examples = tf.data.Dataset.from_tensors(example).repeat(200)
    results = [examples.map(build.get_preprocess_fn(pp)), tfpp.apply(examples, pp)]
    expected, found = ({str(sorted(plain(one).items())) for one in each} for each in results)
    assert found == expected and len(found) == 6


def test_the_helpers():
    parse_arg = theirs("configs.common").parse_arg
    for arg, _ in test_config_arg.CASES:
        defaults = test_config_arg.DEFAULTS
        assert vars(tfpp.parse_arg(arg, **defaults)) == parse_arg(arg, **defaults).to_dict()
    lazy = parse_arg(test_config_arg.LAZY, lazy=True, res=2.0).to_dict()
    assert vars(tfpp.parse_arg(test_config_arg.LAZY, lazy=True, res=2.0)) == {**lazy, "lazy": True}
    for text in ("a", "a.b", "a.b(1, [2], c='|')"):
        assert tfpp.parse_name(text) == theirs("pp.registry").parse_name(text)
    for value in (1, "ab", [1], (1, 2, 3), None, b"ab"):
        assert tfpp.maybe_repeat(value, 2) == theirs("pp.utils").maybe_repeat(value, 2)


def test_every_op_of_theirs_is_here_or_can_be_borrowed():
    root = pathlib.Path(real_big_vision.CHECKOUT, "big_vision/pp")
    modules = {
        name: ".".join(path.relative_to(root).with_suffix("").parts)
        for path in root.rglob("*.py")
        if not path.stem.endswith("_test")
        for name in re.findall(r"register\(.preprocess_ops\.(\w+)", path.read_text())
    }
    lacking = {name: modules[name] for name in modules.keys() - set(names_under(OP_PREFIX))}
    assert lacking == big_vision_ops.MODULES
    tfpp.big_vision.borrow(*lacking)
    assert set(modules) <= set(names_under(OP_PREFIX))


def test_the_line_in_the_error_makes_the_string_run():
    pp = "decode|resize(8)|rgb_to_grayscale_to_rgb|randu('x')|keep('image')"
    for _ in range(2):
        with pytest.raises(tfpp.ConfigError, match="an op of big_vision") as error:
            tfpp.get_preprocess_fn(pp)
        exec(re.search(r"tfpp\.big_vision\.borrow\(.*?\)", str(error.value))[0])
    examples = tf.data.Dataset.from_tensor_slices(captioned_images())
    expected = examples.map(
        theirs("pp.builder", "pp.ops_image", "pp.ops_general").get_preprocess_fn(pp)
    )
    assert list(map(plain, tfpp.apply(examples, pp))) == list(map(plain, expected))


def test_our_ops_run_in_their_builder():
    tfpp.big_vision.register()
    build = theirs("pp.builder", "pp.ops_general", "pp.ops_image", "pp.tfpp").get_preprocess_fn
    pp = (
        f"decode|tfpp.randaug|resize(4)|tfpp.bpe_tokenize({support.roberta()!r}, outkey='ids')"
        "|tfpp.add_cls|copy('text', 'raw')|tfpp.pad(16)|tfpp.mask_tokens(0.3)"
    )
    features = {**captioned_images(), "_seed": tf.range(4, dtype=tf.int64)}
    examples = tf.data.Dataset.from_tensor_slices(features)
    found = list(map(plain, examples.map(build(pp))))
    assert found == list(map(plain, tfpp.apply(examples, pp.replace("|tfpp.", "|"))))
    assert found[0]["mlm_targets"][::15] == [0, 1]
    assert plain(build("tfpp.pad(2)")({"labels": [5]})) == {"labels": [5, 0]}
    with pytest.raises(tfpp.ConfigError, match=r"Use tfpp\.apply"):
        build("tfpp.pack(8)")


@pytest.mark.parametrize("imported_first", [True, False])
def test_replace_leaves_their_strings_results_as_they_were(imported_first):
    modules = ("pp.builder", "pp.ops_general", "pp.ops_text", "pp.proj.paligemma.ops")
    model = f"gemma(tokensets=('loc', 'seg'), model={made.small_sentencepiece_bpe()!r})"
    pp = (
        f"lower|strfmt('at <loc0007> {{text}}', outkey='prefix')|copy('text', 'suffix')"
        f"|tok(key='prefix', bos='yes', model={model!r})"
        f"|tok(key='suffix', eos='yes', model={model!r})"
        "|masked_concat(['prefix', 'suffix'], mask_ar=[0, 1])|tolen(24, pad_value=0, key='text')"
        "|tolen(24, pad_value=1, key='mask_ar')|keep('text', 'mask_ar')"
    )
    texts = support.texts_dataset(["The Cat sat.", "", "é 東京"])
    expected = list(map(plain, texts.map(theirs(*modules).get_preprocess_fn(pp))))
    if not imported_first:
        for name in [name for name in sys.modules if name.startswith("big_vision")]:
            del sys.modules[name]
    tfpp.big_vision.register(replace=True)
    replaced = texts.map(theirs(*modules).get_preprocess_fn(pp))
    assert b"TfppTokenize" in replaced._as_serialized_graph().numpy()
    assert list(map(plain, replaced)) == expected


def test_vit_s16_i1k_as_it_stands(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    tfds_folders.imagenet(tmp_path, train=200, validation=20)
    config = theirs("configs.vit_s16_i1k").get_config()
    with tfpp.iterate(config.input) as batches:
        batch = next(batches)
    assert batch["image"].shape == (1024, 224, 224, 3)
    assert set(batch["labels"].argmax(1)) == set(range(198))
    for name, expected in {"train": range(4), "minival": [198, 199], "val": range(20)}.items():
        (batch,) = tfpp.load_eval(config.evals[name], batch_size=32).as_numpy_iterator()
        assert batch["labels"][batch["_mask"]].argmax(1).tolist() == list(expected)
        levels = (batch["image"][batch["_mask"]].mean((1, 2, 3)) + 1) * 127.5
        np.testing.assert_allclose(levels, expected, atol=1.01)


def test_siglip_lit_coco_as_it_stands(tmp_path, monkeypatch, tiny_vocab):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    tfds_folders.coco_captions(tmp_path, train=50)
    config = theirs("configs.proj.image_text.siglip_lit_coco").get_config()
    (vocabulary,) = re.findall(r'vocab_path="(.*?)"', config.input.pp)
    monkeypatch.setenv("TFPP_FILES", f"{vocabulary}={tiny_vocab}")
    batch = next(tfpp.load(config.input).as_numpy_iterator())
    assert batch["image"].shape == (512, 224, 224, 3)
    # "a cat" and "the dog ran", after [CLS].
    expected = {(2, 12, 6, *[0] * 13), (2, 5, 13, 14, *[0] * 12)}
    assert set(map(tuple, batch["labels"].tolist())) == expected
