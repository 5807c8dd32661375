"""`detokenize` and `to_str` against each oracle's decoding."""

import itertools
import json
import pathlib
import random

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import AddedToken, decoders, normalizers

import tfpp
from tests import support, zoo
from tests.support import plain, run
from tests.zoo import made, oracles, texts
from tfpp.tokenizers.decoding import moses

Piece = ModelProto.SentencePiece


def load(model):
    path, options = model.arguments
    return tfpp.get_tokenizer(path, **options)


def reference_decoder(model, skip_special):
    """The oracle's decoding, with the differences that docs/decoding.md lists."""
    oracle = model.oracle
    if model.name == "clip.json":
        oracle = zoo.BY_NAME["clip"].oracle
    if isinstance(oracle, oracles.SentencePiece) and not skip_special:
        proto = ModelProto.FromString(oracle.reference.serialized_model_proto())
        for piece in proto.pieces:
            if piece.type == Piece.CONTROL:
                piece.type = Piece.USER_DEFINED
        return sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString()).decode
    if model.name.endswith("llama2.json") and skip_special:
        eos = oracle.backend.token_to_id("</s>")
        return lambda ids: oracle.decode([id_ for id_ in ids if id_ != eos], True)
    return lambda ids: oracle.decode(ids, skip_special)


def random_ids(vocabulary, added, count, seed):
    """Sequences that favour the tokens with rules of their own."""
    rng = random.Random(seed)
    every_id = list(vocabulary.values())
    plain_words = {
        token for token in vocabulary if token.strip("▁Ġ#").removesuffix("</w>").isalnum()
    }
    pools = [
        every_id,
        every_id[:300],
        [vocabulary[token] for token in added if token in vocabulary],
        [id_ for token, id_ in vocabulary.items() if token not in plain_words],
        [id_ for token, id_ in vocabulary.items() if not token.strip("▁Ġ#")],
        [id_ for token, id_ in vocabulary.items() if token.startswith("<0x")],
    ]
    pools = [pool for pool in pools if pool]
    rows = []
    for _ in range(count):
        chosen = rng.choices(pools, k=3)
        rows.append([rng.choice(rng.choice(chosen)) for _ in range(rng.randint(0, 10))])
    return rows


def assert_decodes_like(tokenizer, rows, skip_special, decode):
    actual = tokenizer.to_str(rows, stop_at_eos=False, skip_special=skip_special)
    ids = tf.ragged.constant(rows, tf.int32, ragged_rank=1)
    in_graph = tokenizer.to_str_tf_op(ids, stop_at_eos=False, skip_special=skip_special)
    assert actual == [text.decode(errors="replace") for text in in_graph.numpy()]
    for ids, text in zip(rows, actual):
        assert text == decode(ids), tokenizer.to_piece(ids)


# These decode just as small-cl100k.tiktoken and gpt2 do.
SAME_DECODER = ("small-o200k.tiktoken", "small-llama3.json")


@pytest.mark.parametrize("model", [param for param in zoo.PARAMS if param.id not in SAME_DECODER])
def test_equals_the_oracle(model):
    tokenizer, oracle = load(model), model.oracle
    added = [*oracle.special_tokens, *oracle.other_added_tokens]
    rows = oracle.encode(texts.random_texts(150, 1, added), parse_special=True)
    vocabulary = tokenizer.vocabulary()
    rows += random_ids(vocabulary, added, 250, seed=2)
    rows.append(list(vocabulary.values())[-500:])
    for skip_special in (True, False):
        assert_decodes_like(tokenizer, rows, skip_special, reference_decoder(model, skip_special))


@pytest.mark.parametrize("name", ["small-bpe.model", "small-llama2.json"])
def test_fallback_bytes_at_every_boundary_of_utf8(name):
    model = zoo.BY_NAME[name]
    tokenizer = load(model)
    firsts = b"\x00 \x7f\x80\xc1\xc2\xdf\xe0\xe1\xec\xed\xee\xef\xf0\xf1\xf3\xf4\xf5\xff"
    runs = itertools.product(firsts, b"a\x80\x8f\x90\x9f\xa0\xbf\xc2", b"a\x80\xbf\xc0", b"a\xbf")
    rows = [tokenizer.from_piece([f"<0x{byte:02X}>" for byte in data]) for data in runs]
    # A character cut by the end of a row, by a special token, and by an ordinary one.
    rows += [part for row in rows[::5] for part in (row[:2], row[2:])]
    rows += [[*row[:1], between, *row[1:]] for row in rows[::7] for between in (1, 400)]
    assert_decodes_like(tokenizer, rows, True, reference_decoder(model, True))
    broken = tokenizer.from_piece(["<0x41>", "<0xE2>", "<0x82>"])
    assert tokenizer.to_str(broken) == ("A��" if name == "small-bpe.model" else "���")


@pytest.mark.parametrize("dummy_prefix", [True, False])
@pytest.mark.parametrize("removes_spaces", [True, False])
@pytest.mark.parametrize("unk_surface", ["", "▁?"])
def test_sentencepiece_options(tmp_path, dummy_prefix, removes_spaces, unk_surface):
    proto = ModelProto.FromString(pathlib.Path(made.small_sentencepiece_bpe()).read_bytes())
    proto.normalizer_spec.add_dummy_prefix = dummy_prefix
    proto.normalizer_spec.remove_extra_whitespaces = removes_spaces
    proto.trainer_spec.unk_surface = unk_surface
    proto.pieces.add(piece="<mask>", type=Piece.USER_DEFINED)
    path = tmp_path / "edited.model"
    path.write_bytes(proto.SerializeToString())
    tokenizer = tfpp.get_tokenizer(path)
    ids = tokenizer.from_piece(["<unk>", "<s>", "▁", "▁▁", "▁the", "e", "<0x20>", "<mask>"])
    rows = list(map(list, itertools.product(ids, repeat=3)))
    assert_decodes_like(tokenizer, rows, True, oracles.SentencePiece(path).reference.decode)


def test_denormalization_rules_are_refused_when_built(tmp_path):
    proto = ModelProto.FromString(pathlib.Path(made.small_unigram()).read_bytes())
    proto.denormalizer_spec.precompiled_charsmap = proto.normalizer_spec.precompiled_charsmap
    (tmp_path / "spiece.model").write_bytes(proto.SerializeToString())
    with pytest.raises(tfpp.ConfigError, match=r"detokenize: .* denormalization rules"):
        tfpp.get_preprocess_fn(f"detokenize({str(tmp_path)!r})")


ODD_TOKENS = ["[UNK]", "a", "##b", "##", "@@c", ".", "n't", "do not", "' s", "▁", "▁x▁y", "z</w>"]
ODD_TOKENS += ["</w>", "\n", "<0xc3>", "<0xA9>", "Ġé", "é 東"]


def assert_file_decodes_like(backend, folder):
    backend.save(str(folder / "tokenizer.json"))
    tokenizer = tfpp.get_tokenizer(folder)
    rng = random.Random(3)
    ids = range(backend.get_vocab_size())
    rows = [rng.choices(ids, k=rng.randint(1, 5)) for _ in range(500)]
    assert_decodes_like(tokenizer, rows, False, lambda row: backend.decode(row, False))


def odd_backend():
    vocabulary = {token: id_ for id_, token in enumerate(ODD_TOKENS)}
    return tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary))


def falling_back(*more):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *more]
    return decoders.Sequence(steps)


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        decoders.WordPiece(),
        decoders.WordPiece("@@", cleanup=False),
        decoders.ByteLevel(),
        decoders.Metaspace(),
        decoders.Metaspace(prepend_scheme="never"),
        decoders.BPEDecoder(),
        falling_back(),
        falling_back(decoders.Strip(" ", 2)),
    ],
    ids=lambda decoder: type(decoder).__name__,
)
def test_each_decoder_of_a_tokenizer_json(tmp_path, decoder):
    backend = odd_backend()
    if decoder:
        backend.decoder = decoder
    assert_file_decodes_like(backend, tmp_path)


def precompiled():
    proto = ModelProto.FromString(pathlib.Path(made.small_unigram()).read_bytes())
    return normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)


@pytest.mark.parametrize(
    "make_normalizer",
    [
        normalizers.BertNormalizer,
        normalizers.NFC,
        normalizers.NFKD,
        normalizers.Strip,
        lambda: normalizers.Strip(left=False),
        lambda: normalizers.Replace(tokenizers.Regex(" {2,}"), "\\"),
        lambda: normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        precompiled,
    ],
)
def test_added_tokens_are_printed_normalized(tmp_path, make_normalizer):
    backend = odd_backend()
    backend.normalizer = make_normalizer()
    backend.add_tokens(["COVID", " Café  ﬁ ", "e\u0301東\x07", AddedToken("RAW", normalized=False)])
    assert_file_decodes_like(backend, tmp_path)


def test_differences_on_odd_vocabularies(tmp_path):
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "": 1, "a": 2}))
    backend.decoder, backend.normalizer = decoders.WordPiece(), precompiled()
    backend.add_tokens(["ﬁ\u0301"])
    backend.save(str(tmp_path / "tokenizer.json"))
    rows = [[2, 1, 2], [3]]
    assert backend.decode_batch(rows) == ["a  a", "fi"]
    assert tfpp.get_tokenizer(tmp_path).to_str(rows) == ["a a", "fi\u0301"]


def test_moses_equals_sacremoses():
    from sacremoses import MosesDetokenizer

    words = (
        "a cats s 東 東a a東 한 $ ( ¿ (( £[ . ,) % \\ ' ' ' '' \" \" „ “ „“ ” ` `` 's 'é '1 @-@ @-@"
    )
    words += " &apos; &quot; &apos;s &amp; &amp;lt; &lt; &gt; &#91; &#93; &#124; &bar; &bra; &ket;"
    rng = random.Random(4)
    pools = [words.split(), "' ' \" cats a &apos; “".split()]
    rows = [rng.choices(rng.choice(pools), k=rng.randint(0, 12)) for _ in range(1000)]
    chars = [chr(code) for code in texts.CODE_POINTS[:0x32000:37] if not chr(code).isspace()]
    rows += [[char, char, f"'{char}"] for char in chars]
    actual = plain(moses.detokenize(tf.constant([" ".join(row) for row in rows])))
    reference = MosesDetokenizer()
    for row, text in zip(rows, actual):
        assert text.decode() == reference.detokenize(row), row


@pytest.mark.parametrize("name", ["gpt2", "small-cl100k.tiktoken"])
def test_byte_level_round_trips_any_bytes(name):
    rng = random.Random(5)
    data = [rng.randbytes(rng.randint(0, 40)) for _ in range(200)] + [b"\0", b"\xef\xbb\xbf a "]
    model = zoo.BY_NAME[name]
    assert run(f"{model.pp()}|detokenize", text=tf.constant(data))["text"] == data
    tokenizer = load(model)
    assert tokenizer.to_str(tokenizer.to_int(data)) == [x.decode(errors="replace") for x in data]


def test_differences_from_the_oracles():
    def decodings(name, pieces, skip_special):
        model = zoo.BY_NAME[name]
        tokenizer = load(model)
        ids = tokenizer.from_piece(pieces)
        ours = tokenizer.to_str(ids, stop_at_eos=False, skip_special=skip_special)
        return ours, model.oracle.decode(ids, skip_special)

    assert decodings("small-bpe.model", ["<s>", "▁the", "</s>"], False) == ("<s> the</s>", "the")
    assert decodings("small-llama2.json", ["▁the", "</s>"], True) == ("the", "the </s>")


def test_clip_json_ends_words_as_transformers_does():
    path = made.clip_json(*made.small_clip())
    backend = oracles.HuggingFace(path)
    (ids,) = backend.encode(["a b"], parse_special=False)
    assert backend.decode(ids, True) == "a</w>b</w>"
    assert tfpp.get_tokenizer(path).to_str(ids) == "a b"


@pytest.fixture(scope="module")
def detokenize(tmp_path_factory):
    vocabulary = support.write_tiny_vocab(tmp_path_factory.mktemp("vocabulary"))
    return tfpp.get_preprocess_fn(f"detokenize({vocabulary!r})")


# In support.TINY_TOKENS, 5 is "the", 6 "cat", 7 "sat" and 10 "##s".
@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (tf.constant([2, 5, 6, 10, 3, 0]), b"the cats"),
        (tf.constant([10, 6], tf.uint8), b"##s cat"),
        (tf.zeros([0], tf.int32), b""),
        (tf.zeros([0, 3], tf.int32), []),
        (tf.zeros([2, 0], tf.int64), [b"", b""]),
        (tf.constant([[[5, 6]], [[0, 7]]]), [[b"the cat"], [b"sat"]]),
        (tf.ragged.constant([[], [5], [], [6, 10], []]), [b"", b"the", b"", b"cats", b""]),
        (tf.ragged.constant([[5], [6, 7]], row_splits_dtype=tf.int32), [b"the", b"cat sat"]),
        (tf.ragged.constant([[[5], []], [], [[6, 7]]]), [[b"the", b""], [], [b"cat sat"]]),
        (tf.ragged.constant([[[5, 6]], []], ragged_rank=1), [[b"the cat"], []]),
        (tf.constant([[b"cat", b"##s"], [b"[CLS]", b"a"]]), [b"cats", b"a"]),
    ],
)
def test_any_shape(detokenize, ids, expected):
    assert plain(detokenize({"labels": ids}))["text"] == expected


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (tf.constant([10, 6], tf.uint8), b"##s cat"),
        (tf.constant([[[b"the", b"cat"]], [[b"[PAD]", b"sat"]]]), [[b"the cat"], [b"sat"]]),
        (tf.ragged.constant([[[5], []], [], [[6, 7]]]), [[b"the", b""], [], [b"cat sat"]]),
        (tf.ragged.constant([[[5, 6]], []], ragged_rank=1), [[b"the cat"], []]),
    ],
)
def test_shapes_that_are_unknown_when_traced(detokenize, ids, expected):
    spec = tf.type_spec_from_value(ids)
    if isinstance(ids, tf.Tensor):
        spec = tf.TensorSpec([None] * ids.shape.rank, ids.dtype)
    traced = tf.function(detokenize, input_signature=[{"labels": spec}], autograph=False)
    assert plain(traced({"labels": ids}))["text"] == expected


@pytest.mark.parametrize("name", ["small-biogpt", "small-llama2.json", "small-unigram.model"])
def test_graph_is_pure_and_takes_empty_batches(name):
    model = zoo.BY_NAME[name]
    tokenizer = load(model)
    decode = tf.function(tokenizer.to_str_tf_op).get_concrete_function(
        tf.TensorSpec([None, None], tf.int32)
    )
    stateful = {op.type for op in decode.graph.get_operations() if op.op_def.is_stateful}
    assert stateful == {"Assert"}
    assert plain(decode(tf.zeros([0, 0], tf.int32))) == []
    assert plain(decode(tf.zeros([2, 0], tf.int32))) == [b"", b""]
    (ids,) = model.oracle.encode(['a "cat" sat'], parse_special=False)
    assert plain(decode(tf.constant([ids]))) == [model.oracle.decode(ids, True).encode()]


@pytest.mark.slow
def test_checkpoints_and_exports(tmp_path, tiny_vocab):
    preprocess = tfpp.get_preprocess_fn(
        f"regex_tokenize([('s$', ' ##s')])|detokenize({tiny_vocab!r})"
    )
    dataset = support.texts_dataset(["the  cats", "a   dog"]).map(preprocess)
    iterator, restored = iter(dataset), iter(dataset)
    assert next(iterator)["text"] == b"the cats"
    path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(iterator=restored).read(path)
    assert next(restored)["text"] == b"a dog"

    module = tf.Module()
    module.run = tf.function(preprocess, input_signature=[{"text": tf.TensorSpec([], tf.string)}])
    tf.saved_model.save(module, str(tmp_path / "model"))
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    assert loaded.run({"text": tf.constant("a  mats")})["text"] == b"a mats"


def test_python_lists_that_start_with_an_empty_row(tiny_vocab):
    assert run(f"detokenize({tiny_vocab!r})", labels=[[], [5, 6]])["text"] == [b"", b"the cat"]
    assert tfpp.get_tokenizer(tiny_vocab).to_str([[], [5, 6]]) == ["", "the cat"]


def test_keys(tiny_vocab):
    tokenize = f"bert_tokenize({tiny_vocab!r}, outkey='ids')"
    assert run(f"{tokenize}|detokenize(outkey='back')", text="The CATS") == {
        "text": "The CATS",
        "ids": [5, 6, 10],
        "back": b"the cats",
    }
    assert (
        run(f"{tokenize}|truncate(2)|detokenize(key='ids')", text="The CATS")["ids"] == b"the cat"
    )
    # A later cut must not reach back past the op, to the tokenizer.
    assert run(f"{tokenize}|detokenize|truncate(1)", text="a dog")["text"] == b"a dog"


def test_unknown_id_is_named(tiny_vocab, detokenize):
    ids = [-1, -100, 15, 2**32 + 5]
    labels = tf.constant([[5, bad, 99] for bad in ids], tf.int64)
    examples = iter(tf.data.Dataset.from_tensor_slices({"labels": labels}).map(detokenize))
    tokenizer = tfpp.get_tokenizer(tiny_vocab)
    for bad in ids:
        message = f"vocab.txt has no token with the id {bad} "
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            next(examples)
        for convert in (tokenizer.to_str, tokenizer.to_piece):
            with pytest.raises(tfpp.ConfigError, match=message):
                convert([5, bad])


def test_gaps_among_the_ids(tmp_path):
    with pytest.raises(tfpp.ConfigError, match="no token with the id 100256 "):
        load(zoo.BY_NAME["small-cl100k.tiktoken"]).to_str([100256])
    content = json.loads(odd_backend().to_str())
    content["model"]["vocab"] = {"[UNK]": 0, "a": 2}
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    expected = oracles.HuggingFace(tmp_path).decode([1, 2, 1, 2], True)
    assert tfpp.get_tokenizer(tmp_path).to_str([1, 2, 1, 2]) == expected == "a a"


def test_mistakes(tiny_vocab):
    with pytest.raises(tfpp.ConfigError, match=r"detokenize: no tokenizer op .* pass model="):
        tfpp.get_preprocess_fn("detokenize")
    with pytest.raises(tfpp.ConfigError, match="skip_special must be"):
        tfpp.get_preprocess_fn(f"detokenize({tiny_vocab!r}, skip_special='False')")
    with pytest.raises(tfpp.ConfigError, match="must hold ids, but its dtype is float32"):
        run(f"detokenize({tiny_vocab!r})", labels=[1.5])
    with pytest.raises(tf.errors.InvalidArgumentError, match="lacks the token: zebra"):
        run(f"detokenize({tiny_vocab!r})", labels=["cat", "zebra"])


@pytest.mark.slow
def test_real_documents():
    documents = support.corpus("documents")[:10] + support.corpus("multilingual")[:100]
    for name in ("biogpt", "mistral.model"):
        model = zoo.BY_NAME[name]
        tokenizer = load(model)
        rows = tokenizer.to_int(documents)
        assert_decodes_like(tokenizer, rows, True, reference_decoder(model, True))
