"""Each component of tokenizer.json, and what each trainer writes, against `tokenizers`."""

import json
import random

import pytest
import tensorflow as tf
from tokenizers import Tokenizer, decoders, processors

import tfpp
from tests.kernel import specs
from tests.marks import exhaustive
from tests.zoo import texts
from tfpp.tokenizers.patterns.building import BEHAVIORS

TEXTS = [*texts.random_texts(150, 3), "one two three four five six seven, eight nine ten eleven"]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
SPLITTERS = [
    *({"type": kind} for kind in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")),
    *({"type": "Punctuation", "behavior": behavior} for behavior in BEHAVIORS),
    *({"type": "Digits", "individual_digits": each} for each in (False, True)),
    *({"type": "CharDelimiterSplit", "delimiter": char} for char in " .é"),
    {"type": "FixedLength", "length": 3},
    METASPACE,
]
STRING_SPLITTERS = [
    specs.split(text, behavior, invert, "String")
    for text, invert in [(" ", False), (".", True), ("..", False), ("", False)]
    for behavior in BEHAVIORS
]
# Every string and every behavior comes in one of these.
SOME_STRING_SPLITTERS = [STRING_SPLITTERS[index] for index in (0, 6, 12, 18, 4)]


@pytest.mark.parametrize(
    "splitter",
    [
        *SPLITTERS,
        *(spec if spec in SOME_STRING_SPLITTERS else exhaustive(spec) for spec in STRING_SPLITTERS),
    ],
    ids=lambda spec: "-".join(map(str, spec.values())),
)
def test_a_splitter_before_and_after_byte_level(splitter):
    specs.assert_exact(specs.around(splitter), TEXTS, limits=[4])
    specs.assert_exact(
        specs.around({**specs.BYTES, "use_regex": True}, splitter), TEXTS, limits=[4]
    )


@pytest.mark.parametrize("seeds", [range(8), exhaustive(range(8, 40))], ids=str)
def test_random_sequences_of_splitters(seeds):
    choices = [*SPLITTERS, *STRING_SPLITTERS, *[{**specs.BYTES, "use_regex": True}] * 4]
    for seed in seeds:
        splitters = random.Random(seed).sample(choices, 3)
        specs.assert_exact(specs.around(*splitters), TEXTS[-40:], splitters, limits=(1, 2, 9))


@pytest.mark.slow
def test_classes_of_whitespace_punctuation_and_nmt():
    sample = texts.sweep([*range(0x3100), *texts.CODE_POINTS[0x3100::61], 0xFEFF, 0xFFFD])
    for path in [
        specs.around({"type": "Whitespace"}),
        specs.around({"type": "Punctuation", "behavior": "Contiguous"}),
        specs.around(normalizers=[{"type": "Nmt"}]),
    ]:
        specs.assert_exact(path, sample, limits=())


def test_an_empty_match_after_an_added_token():
    token = {"id": 514, "content": "<s>", "special": True, "normalized": False}
    token.update(single_word=False, lstrip=False, rstrip=False)
    normalizers = [specs.replace(r"\A +", ""), specs.replace("^", "▁")]
    path = specs.around(normalizers=normalizers, added_tokens=[token], pre_tokenizer=None)
    specs.assert_exact(path, ["a<s>b\nc", "<s><s>é\n", ""])


@pytest.mark.parametrize("splitter", [None, "Whitespace", "ByteLevel", "Metaspace"])
@pytest.mark.parametrize("kind", specs.TRAINERS)
def test_what_the_trainers_write_by_default(kind, splitter):
    tokenizer = specs.trained(kind, splitter)
    if splitter == "ByteLevel":
        tokenizer.post_processor, tokenizer.decoder = processors.ByteLevel(), decoders.ByteLevel()
    path = specs.write(tokenizer.to_str())
    known = [line for line in specs.LINES if len(line) < 80]
    specs.assert_exact(path, known)
    rows = [row.ids for row in tokenizer.encode_batch(known[-30:])]
    assert tfpp.get_tokenizer(path).to_str(rows) == tokenizer.decode_batch(rows)
    if kind != "BPE":
        with pytest.raises(Exception, match=r"(?i)missing"):
            tokenizer.encode("the \U00020000")
        with pytest.raises(tf.errors.InvalidArgumentError, match="no unknown token"):
            specs.tokenize(path, ["the \U00020000"])


@pytest.mark.parametrize("splitter", ["Whitespace", "ByteLevel", "Metaspace"])
@pytest.mark.parametrize(
    "affixes",
    [
        {"continuing_subword_prefix": "##"},
        {"continuing_subword_prefix": "@", "end_of_word_suffix": "</w>"},
        {"continuing_subword_prefix": "▁", "end_of_word_suffix": "é"},
    ],
    ids=["prefix", "both", "wide"],
)
def test_bpe_with_a_prefix(splitter, affixes):
    options = {"vocab_size": 600, "special_tokens": ["<unk>"], **affixes}
    tokenizer = specs.trained("BPE", splitter, {"unk_token": "<unk>"}, **options)
    specs.assert_exact(specs.write(tokenizer.to_str()), [*TEXTS, *specs.LINES, "##the @a #"])


@pytest.mark.slow
def test_word_level_in_both_engines():
    special = {"special_tokens": ["<unk>", "</s>"]}
    splitter = "WhitespaceSplit"
    tokenizer = specs.trained("WordLevel", splitter, {"unk_token": "<unk>"}, **special)
    path, sample = specs.write(tokenizer.to_str()), [*TEXTS, *specs.LINES, "thethe the\0 the </s>"]
    specs.assert_exact(path, sample)
    assert specs.tokenize(path, sample, engine="portable") == specs.tokenize(path, sample)
    assert tfpp.get_tokenizer(path, parse_special=False).to_int("</s>") == [0]


_MARKER, _FUSE, _BYTES = (
    specs.replace("▁", " ", "String"),
    {"type": "Fuse"},
    {"type": "ByteFallback"},
)
_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def with_decoders(*chain):
    tokens = ["▁a", "▁▁", "b▁", "c", "_d_", "\\", *(f"<0x{byte:02X}>" for byte in "é ".encode())]
    model = {"type": "BPE", "vocab": {token: id_ for id_, token in enumerate(tokens)}, "merges": []}
    decoder = {"type": "Sequence", "decoders": chain}
    return specs.write(json.dumps({"model": model, "decoder": decoder}))


@pytest.mark.parametrize(
    "chain",
    [
        [_FUSE],
        [_BYTES],
        [_MARKER, _STRIP],
        [_BYTES, METASPACE],
        [METASPACE, _BYTES, _FUSE],
        [_BYTES, _MARKER, _FUSE, _STRIP],
        [_FUSE, specs.replace("c\\", "\\1", "String"), METASPACE],
        [{**_STRIP, "content": "_", "stop": 1}],
    ],
    ids=lambda chain: "+".join(spec["type"] for spec in chain),
)
def test_chains_of_decoders(chain):
    path, rng = with_decoders(*chain), random.Random(0)
    rows = [rng.choices(range(9), k=rng.randint(1, 6)) for _ in range(200)]
    expected, tokenizer = Tokenizer.from_file(path).decode_batch(rows), tfpp.get_tokenizer(path)
    assert tokenizer.to_str(rows) == expected
    in_graph = tokenizer.to_str_tf_op(tf.ragged.constant(rows)).numpy()
    assert [text.decode() for text in in_graph] == expected


def test_an_unknown_decoder_stops_only_decoding():
    ctc = {"type": "CTC", "pad_token": "<pad>", "word_delimiter_token": "|", "cleanup": True}
    tokenizer = tfpp.get_tokenizer(with_decoders(ctc))
    assert tokenizer.to_int("cc") == [3, 3]
    with pytest.raises(tfpp.ConfigError, match="decoder is CTC"):
        tokenizer.to_str([3])
