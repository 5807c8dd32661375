"""Whole big_vision strings in tfpp, and tfpp's ops in a small imitation of big_vision."""

import collections
import functools
import importlib
import itertools
import json
import re
import runpy
import sys
import types
from unittest import mock

import pytest
import sentencepiece
import tensorflow as tf

import tfpp
from tests import support
from tests.config_cases import BY_NAME
from tests.marks import slow
from tests.ops.cases.big_vision import captioned_images
from tests.support import plain
from tests.three_ways import batched
from tests.zoo import made, oracles
from tfpp.cli.main import main
from tfpp.op import models
from tfpp.run import dataset_builder
from tfpp_registry.language import parse, parse_one
from tfpp_registry.registry import OP_PREFIX, names_under


def paligemma_string():
    model = f"gemma(tokensets=('loc', 'seg'), model={made.small_unigram()!r})"
    return (
        "flatten|decode|resize(4)|flip_lr|value_range(-1, 1)|strfmt('caption en', outkey='prefix')"
        f"|copy('text', 'suffix')|tok(key='prefix', bos='yes', model={model!r})"
        f"|tok(key='suffix', eos='yes', model={model!r})"
        f"|tok(key='septok', text=':', model={model!r})"
        "|masked_concat(['prefix', 'septok', 'suffix'], mask_ar=[0, 0, 1])"
        "|tolen(24, pad_value=0, key='text')|tolen(24, pad_value=1, key='mask_ar')"
        "|keep('image', 'text', 'mask_ar')"
    )


@pytest.mark.slow
def test_a_paligemma_string_runs_its_text_ops_on_batches(monkeypatch):
    ran = {}

    def run_steps(steps, data, run, original=dataset_builder.run_steps):
        ran[run.batched] = [step.name for step in steps]
        return original(steps, data, run)

    monkeypatch.setattr(dataset_builder, "run_steps", run_steps)
    features = captioned_images()
    columns = batched(paligemma_string(), tf.data.Dataset.from_tensor_slices(features), 3)
    assert ran[False] == ["flatten", "decode", "resize", "flip_lr"]

    encode = sentencepiece.SentencePieceProcessor(model_file=made.small_unigram()).encode
    prefix = encode("caption en", add_bos=True) + encode(":")
    for text, ids, mask in zip(plain(features["text"]), columns["text"], columns["mask_ar"]):
        assert ids == (prefix + encode(text, add_eos=True) + [0] * 24)[:24]
        assert mask == [0] * len(prefix) + [1] * (24 - len(prefix))


@pytest.mark.slow
def test_a_mixed_string_resumes_from_a_checkpoint(tmp_path):
    examples = tf.data.Dataset.from_tensor_slices(captioned_images()).repeat(3)
    pp = "decode_jpeg_and_inception_crop(8, outkey='view')|random_crop(4, key='view')|"
    iterator = iter(tfpp.apply(examples, pp + paligemma_string(), batch_size=2))
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    path = checkpoint.write(str(tmp_path / "iterator"))
    rest = list(map(plain, iterator))
    checkpoint.read(path)
    assert len(rest) == 5 and list(map(plain, iterator)) == rest


def lit_rows(texts):
    rows = oracles.HuggingFace(support.bert()).encode(texts, False)
    return [{"labels": ([101, *ids] + [0] * 32)[:32]} for ids in rows]


def paligemma_rows(texts):
    encode = sentencepiece.SentencePieceProcessor(model_file=made.small_sentencepiece_bpe()).encode
    prefix = encode("caption en", add_bos=True) + encode("\n")
    return [
        {
            "text": (prefix + suffix + [0] * 33)[:33],
            "mask_ar": ([0] * len(prefix) + [1] * 33)[:33],
            "mask_loss": ([0] * len(prefix) + [1] * len(suffix) + [0] * 33)[:33],
        }
        for suffix in encode(texts, add_eos=True)
    ]


@pytest.mark.parametrize(
    ("name", "rows_of"), [slow("lit", lit_rows), slow("paligemma", paligemma_rows)]
)
def test_configs(name, rows_of, tmp_path):
    case, output = BY_NAME[name], tmp_path / "out.jsonl"
    assert main(["run", "--config", case.flag, case.sample_path, "--output", str(output)]) == 0
    expected = rows_of([record["text"] for record in case.records()])
    assert list(map(json.loads, output.read_text().splitlines())) == expected

    arg = case.make_arg().replace("res=0", "res=8,text_key=captions/text")
    pp = runpy.run_path(case.path)["get_config"](arg).input.pp
    captions = tf.ragged.constant([["a cat"], ["a dog", "a dog"]] * 2)
    coco = {"image": captioned_images()["image"], "captions": {"text": captions}}
    (batch,) = tfpp.apply(tf.data.Dataset.from_tensor_slices(coco), pp, batch_size=4)
    assert batch.pop("image").shape == (4, 8, 8, 3)
    assert [plain({key: batch[key][i] for key in batch}) for i in (0, 1)] == rows_of(
        ["a cat", "a dog"]
    )


@pytest.fixture
def theirs(monkeypatch):
    """What tfpp relies on in big_vision: a registry, and a builder that calls factories in turn."""
    items = {}

    class Registry:
        global_registry = staticmethod(lambda: items)

        @staticmethod
        def register(name, replace=False):
            def add(item):
                if name in items and not replace:
                    raise KeyError(name)
                items[name] = item
                return item

            return add

    def get_preprocess_fn(pp):
        ops = [items[OP_PREFIX + call.name](*call.args, **call.kwargs) for call in parse(pp)]
        return lambda data: functools.reduce(lambda result, op: op(result), ops, data)

    def get_tokenizer(spec):
        call = parse_one(spec)
        return items[f"tokenizers.{call.name}"](*call.args, **call.kwargs)

    for name in ["big_vision", "big_vision.pp", "big_vision.pp.registry", "big_vision.pp.tfpp"]:
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules["big_vision.pp.registry"].Registry = Registry
    monkeypatch.setattr(models, "registries", collections.ChainMap(*models.registries.maps))
    return types.SimpleNamespace(
        items=items, Registry=Registry, build=get_preprocess_fn, get_tokenizer=get_tokenizer
    )


def test_register_adds_prefixed_names_only(theirs, tiny_vocab):
    tfpp.big_vision.register()
    tfpp.big_vision.register()
    assert {f"{OP_PREFIX}tfpp.{name}" for name in names_under(OP_PREFIX)} < set(theirs.items)
    assert all(".tfpp." in name for name in theirs.items)
    assert theirs.get_tokenizer(f"tfpp.bert({tiny_vocab!r})").to_int("a cat") == [12, 6]
    assert importlib.import_module("big_vision.pp.tfpp") is tfpp.big_vision


def test_ops_of_one_string_share_its_tokenizer(theirs):
    tfpp.big_vision.register()
    pp = f"bpe_tokenize({support.roberta()!r}, outkey='ids')|add_cls|pad(16)|mask_tokens(0.3)"
    example = {"text": tf.constant("The cat sat on the mat."), "_seed": tf.constant(3, tf.int64)}
    preprocess = theirs.build("tfpp." + pp.replace("|", "|tfpp."))
    (mapped,) = tf.data.Dataset.from_tensors(example).map(preprocess)
    assert plain(mapped) == plain(preprocess(example)) == support.run(pp, **example)
    assert plain(mapped["mlm_targets"])[::15] == [0, 1]


def test_nothing_leaks_into_the_next_string(theirs):
    tfpp.big_vision.register()
    first = f"tfpp.bpe_tokenize({support.roberta()!r})"
    theirs.build(first)
    assert plain(theirs.build("tfpp.pad(2)")({"labels": [5]})) == {"labels": [5, 0]}
    with pytest.raises(KeyError):
        theirs.build(f"{first}|unknown")
    with pytest.raises(tfpp.ConfigError, match="add_cls: no tokenizer op before it"):
        theirs.build("tfpp.add_cls")


def test_their_op_between_ours_sees_every_token(theirs, tiny_vocab):
    tfpp.big_vision.register()
    theirs.items[OP_PREFIX + "reverse"] = lambda: lambda data: {"labels": data["labels"][::-1]}
    preprocess = theirs.build(f"tfpp.bert_tokenize({tiny_vocab!r})|reverse|tfpp.truncate(1)")
    assert plain(preprocess({"text": "a dog ran"})) == {"labels": [14]}


@pytest.mark.parametrize("imported_first", [True, False])
def test_replace_takes_the_text_ops_in_either_order(theirs, imported_first):
    def import_their_ops():
        for name in ["lower", "resize"]:
            theirs.Registry.register(OP_PREFIX + name)(lambda: lambda data: "theirs")

    if imported_first:
        import_their_ops()
    tfpp.big_vision.register(replace=True)
    if not imported_first:
        import_their_ops()
    assert plain(theirs.build("lower")({"text": "A"})) == {"text": b"a"}
    assert theirs.build("resize")({}) == "theirs"
    assert isinstance(theirs.get_tokenizer(f"sp({made.small_unigram()!r})"), tfpp.Tokenizer)
    with pytest.raises(KeyError):
        import_their_ops()
    theirs.Registry.register(OP_PREFIX + "lower", replace=True)(lambda: lambda data: "a user's")
    assert theirs.build("lower")({}) == "a user's"


def test_their_token_sets_are_found(theirs):
    tfpp.big_vision.register()
    theirs.Registry.register("tokensets.marks")(lambda: ["<z>"])
    spec = f"tfpp.sp({made.small_unigram()!r}, ['marks'])"
    assert plain(theirs.build(f"tfpp.tok({spec!r})")({"text": "<z>"}))["labels"] == [900]


def test_ops_that_need_apply_say_so(theirs):
    tfpp.big_vision.register()
    with pytest.raises(tfpp.ConfigError, match=r"Use tfpp\.apply"):
        theirs.build("tfpp.pack(8)")


def test_register_without_big_vision(monkeypatch):
    monkeypatch.setitem(sys.modules, "big_vision", None)
    with pytest.raises(ImportError, match="needs big_vision on the Python path"):
        tfpp.big_vision.register()


def test_the_error_for_their_op_shows_how_to_borrow_it(theirs, monkeypatch, tmp_path):
    with pytest.raises(tfpp.ConfigError, match="an op of big_vision") as error:
        tfpp.get_preprocess_fn("coco_panoptic")
    assert "Did you mean" not in str(error.value)

    folder = tmp_path / "proj" / "uvim"
    folder.mkdir(parents=True)
    (folder / "pp_ops.py").write_text(
        "from big_vision.pp.registry import Registry\n"
        "Registry.register('preprocess_ops.coco_panoptic')(lambda: lambda data: {'done': 1})"
    )
    sys.modules["big_vision.pp"].__path__ = [str(tmp_path)]
    with mock.patch.dict(tfpp.Registry.global_registry()), mock.patch.dict(sys.modules):
        tfpp.big_vision.register(replace=True)
        exec(re.search(r"tfpp\.big_vision\.borrow\(.*?\)", str(error.value))[0])
        tfpp.big_vision.borrow("coco_panoptic", "lower", "draw_bbox")
        assert support.run("lower|coco_panoptic", text="A") == {"done": 1}
        with pytest.raises(tfpp.ConfigError, match="Did you mean 'crop_box'"):
            tfpp.big_vision.borrow("crop_bbox")


def test_strong_hash_gives_big_visions_numbers():
    assert support.run("strong_hash", tfds_id=["", "é-3"]) == {
        "tfds_id": [4185182928990623704, 5239219975533273219]
    }


def test_shuffled_choices_keep_their_answer():
    examples = tf.data.Dataset.from_tensors({"choices": ["x", "y", "z"], "answer": 1}).repeat(600)
    (batch,) = tfpp.apply(examples, "sci_qa_choices_shuffle", batch_size=600)
    found = collections.Counter(zip(*(plain(batch[f"indexed_{k}"]) for k in ("choices", "answer"))))
    assert set(found) == {
        ("(A) {}, (B) {}, (C) {}".format(*order).encode(), "ABC"[order.index("y")].encode())
        for order in itertools.permutations("xyz")
    }
    assert min(found.values()) > 70


@pytest.mark.parametrize(("count", "answer"), [(2, 2), (2, -1), (0, 0), (27, 0)])
def test_an_answer_without_a_letter_is_an_error(count, answer):
    with pytest.raises(tf.errors.InvalidArgumentError, match="number of a choice"):
        support.run("sci_qa_choices_shuffle", choices=tf.fill([count], "x"), answer=answer)


def test_short_names_and_paths_can_be_replaced_by_local_files(monkeypatch, tiny_vocab):
    model = made.small_sentencepiece_bpe()
    ids = sentencepiece.SentencePieceProcessor(model_file=model).encode("the cat")
    monkeypatch.setenv("TFPP_FILES", f"c4_en={model}, gemma = {model},none://v.txt={tiny_vocab},")
    for pp in ("tokenize(9, 'none', pad_value=0)", "tok('gemma')", "tok(\"sp('c4_en')\")"):
        assert support.run(pp, text="the cat")["labels"][: len(ids)] == ids
    assert support.run("bert_tokenize('none://v.txt')", text="the cat")["labels"] == [5, 6]
    with pytest.raises(tfpp.ConfigError, match=r"set TFPP_FILES=none://w\.txt=/path"):
        tfpp.get_tokenizer("none://w.txt")
    monkeypatch.setenv("TFPP_FILES", "/data")
    with pytest.raises(tfpp.ConfigError, match="name=path pairs"):
        tfpp.get_tokenizer(tiny_vocab)
