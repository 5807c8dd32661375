"""SavedModels, loaded in a new process after their vocabulary files are gone."""

import json
import pathlib
import shutil

import pytest
import tensorflow as tf

import tfpp
from tests import support
from tests.deployment import load_exports
from tests.deployment.processes import run_python
from tests.support import plain
from tests.zoo import made, oracles
from tfpp.cli.main import main
from tfpp.tokenizers.engines import stored_format

TEXTS = ["The cats sat.", "", "a dög ran  on 東京 mats....\n"]
SIGNATURE = {"text": tf.TensorSpec([None], tf.string)}
WORDPIECE_IDS = [[5, 6, 10, 7, 11], [], [12, 13, 14, 8, 1, 1, 9, 10, 11, 11, 11, 11]]


class UsersModel(tf.Module):
    def __init__(self, vocabulary, engine):
        pp = f"bert_tokenize({vocabulary!r})|pad(4)"
        self.preprocess = tfpp.get_preprocess_fn(pp, batched=True, engine=engine)
        self.embeddings = tf.Variable(tf.range(15) * 10)

    @tf.function(input_signature=[SIGNATURE["text"]])
    def serve(self, text):
        return {"embedded": tf.gather(self.embeddings, self.preprocess({"text": text})["labels"])}


def copy_with_change(source, target, offset):
    """Raises a byte of the stored tokenizer."""
    file = pathlib.Path(shutil.copytree(source, target), "saved_model.pb")
    data = bytearray(file.read_bytes())
    data[data.index(stored_format.MAGIC + bytes([1, 0, 0, 0])) + offset] += stored_format.VERSION
    file.write_bytes(data)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("exports"), tmp_path_factory.mktemp("files")
    wordpiece = support.write_tiny_vocab(files)
    ranks, unigram = (shutil.copy(make(), files) for make in (made.small_ranks, made.small_unigram))
    pp = (
        f"bert_tokenize({wordpiece!r}, outkey='wordpiece')"
        f"|bpe_tokenize({ranks!r}, style='o200k', outkey='bpe')"
        f"|sp_tokenize({unigram!r}, outkey='unigram')"
    )
    tfpp.export(pp, folder / "native", SIGNATURE, engine="native")
    assert main(["export", "--pp", pp, "--engine=portable", f"--output={folder / 'portable'}"]) == 0
    for engine in ("portable", "native"):
        model = UsersModel(wordpiece, engine)
        tf.saved_model.save(model, str(folder / f"{engine}-module"), model.serve)
    damage = {"not-tfpp": 0, "newer": 4, "damaged": 100}
    for name, offset in damage.items():
        copy_with_change(folder / "native-module", folder / name, offset)
    shutil.rmtree(files)

    # The damaged ones come before their original, whose tables the kernel would share with them.
    names = ["portable", "portable-module", *damage, "native", "native-module"]
    return json.loads(run_python(load_exports.__file__, json.dumps(TEXTS), *names, cwd=folder))


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "imported"), [("portable", []), ("native", ["tfpp"])])
def test_export_needs_no_files(loaded, engine, imported):
    assert loaded[engine]["imported"] == imported
    expected = {
        "wordpiece": WORDPIECE_IDS,
        "bpe": oracles.Tiktoken(made.small_ranks(), "o200k").encode(TEXTS, False),
        "unigram": oracles.SentencePiece(made.small_unigram()).encode(TEXTS, False),
    }
    result = loaded[engine]["result"]
    for key, ids in expected.items():
        rows = tf.RaggedTensor.from_row_splits(result[f"{key}_values"], result[f"{key}_row_splits"])
        assert rows.to_list() == ids


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["portable", "native"])
def test_the_function_saves_inside_a_module(loaded, engine):
    embedded = [[50, 60, 100, 70], [0, 0, 0, 0], [120, 130, 140, 80]]
    assert loaded[f"{engine}-module"]["result"] == {"embedded": embedded}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"), [("not-tfpp", "damaged"), ("newer", "newer"), ("damaged", "damaged")]
)
def test_a_bad_stored_vocabulary_is_an_error(loaded, name, cause):
    assert cause in loaded[name]["result"]


def test_ragged_inputs_seeds_and_plain_names(tiny_vocab, tmp_path):
    pp = f"bert_tokenize({tiny_vocab!r}, 3, inkey='image/captions')|keep('labels')"
    flags = ["--fields=image/captions:string[],_seed:int64", f"--output={tmp_path / 'model'}"]
    assert main(["export", "--pp", pp, *flags]) == 0
    captions = tf.ragged.constant([["the cat", "a dog", "mats"]] * 12)
    batch = {"image/captions": captions, "_seed": tf.range(12, dtype=tf.int64)}
    expected = plain(tfpp.get_preprocess_fn(pp, batched=True)(batch))
    assert set(map(tuple, expected["labels"])) == {(2, 5, 6), (2, 12, 13), (2, 9, 10)}

    model = tf.saved_model.load(str(tmp_path / "model"))
    assert plain(model(batch)) == expected
    serve = model.signatures["serving_default"]
    inputs = {"image_captions_values": captions.values, "seed": batch["_seed"]}
    assert plain(serve(**inputs, image_captions_row_splits=captions.row_splits)) == expected
    with pytest.raises(tf.errors.InvalidArgumentError):
        serve(**inputs, image_captions_row_splits=captions.row_splits * 2)


@pytest.mark.parametrize(
    ("pp", "signature", "message"),
    [
        ("", [SIGNATURE["text"]], "must be a dict"),
        ("", {"text": tf.TensorSpec([], tf.string)}, "leading batch axis"),
        ("", {"text": tf.string}, "leading batch axis"),
        ("", {"a/b": SIGNATURE["text"], "a_b": SIGNATURE["text"]}, "would be named 'a_b'"),
        ("copy('caption', 'x')", SIGNATURE, "no feature 'caption'"),
        ("pack(4)", SIGNATURE, "changes the number of examples"),
        ("in_python", SIGNATURE, "calls Python"),
    ],
)
def test_mistakes_write_nothing(tmp_path, pp, signature, message):
    def in_python():
        return tfpp.batchable(lambda data: {"n": tf.py_function(len, [data["text"]], tf.int32)})

    with tfpp.temporary_ops(in_python=in_python), pytest.raises(tfpp.ConfigError, match=message):
        tfpp.export(pp, tmp_path / "model", signature)
    assert not (tmp_path / "model").exists()


def test_the_command_replaces_a_model_only_when_told(tmp_path, capsys):
    command = ["export", "--pp=copy('text', 'more')", f"--output={tmp_path}"]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 1, 0]
    assert "--overwrite" in capsys.readouterr().err
    assert main(command[:2]) == 1
    assert main([*command[:2], f"--output={tmp_path / 'saved_model.pb'}"]) == 1
    assert "is a file" in capsys.readouterr().err
