"""Version 2.0 of tokenizer.json, as tokenizers 1.0 saves and runs it."""

import json
import pathlib

import pytest

import tfpp
from tests import support
from tests.kernel import specs
from tests.zoo import texts, tokenizers_1

HUB_MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    pytest.param("google/flan-t5-small", marks=pytest.mark.exhaustive),
    pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.exhaustive),
]
ARCHIVED = ["gemma-3", "llama-3.1", "qwen-3", "deepseek-v3", "gpt-oss", "mistral-nemo"]
# Without characters at random, since the two libraries follow different versions of Unicode.
TEXTS = [text for text in texts.random_texts(600, 0) if set(text) <= texts.COMMON_CHARS]

METASPACE = {"type": "Metaspace", "replacement": "▁", "whitespace_match": "only_space"}
AT_MARKERS = {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext"}


def regex(pattern, syntax):
    return {"Regex": {"pattern": pattern, "syntax": syntax}}


def added(content, **flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special", "control")
    return {"id": 0, "content": content, **dict.fromkeys(names, False), **flags}


def small_file(**fields):
    """A model of single bytes, with a few merges, and these components."""
    vocab = json.loads(pathlib.Path(specs.around()).read_bytes())["model"]["vocab"]
    tokens = [token for token in vocab if len(token) == 1 and token != "▁"]
    pairs = [[left, right] for left in "Ġģ.tsa7" for right in "Ġâ.tsa7"]
    tokens += [left + right for left, right in pairs]
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    model = {"type": "BPE", "byte_level": True, "vocab": vocab, "merges": pairs}
    return specs.write(json.dumps({"version": "2.0", "model": model, **fields}))


def assert_exact(source, tmp_path, sample):
    path = tmp_path / "tokenizer.json"
    plain, framed = tokenizers_1.save_and_encode(source, path, sample)
    assert json.loads(path.read_bytes())["version"] == "2.0"
    assert specs.tokenize(str(path), sample) == plain
    options = "padding=False, truncation=False"
    encode = tfpp.get_preprocess_fn(f"encode({str(path)!r}, {options})", batched=True)
    assert support.plain(encode({"text": sample})["input_ids"]) == framed


def real_sample():
    return [*TEXTS, *support.corpus("multilingual")[:200], *support.corpus("documents")[:20]]


@pytest.mark.slow
@pytest.mark.parametrize("repo", HUB_MODELS)
def test_hub_models_saved_again(repo, tmp_path):
    assert_exact(support.hub(repo, "tokenizer.json"), tmp_path, real_sample())


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("phi-3-mini", "falcon")),
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ARCHIVED),
    ],
)
def test_archived_models_saved_again(name, tmp_path):
    assert_exact(support.model(f"{name}/tokenizer.json"), tmp_path, real_sample())


@pytest.mark.parametrize(
    "fields",
    [
        {"piece_normalizer": {"type": "PrefixSpace"}},
        {"piece_normalizer": {"type": "PrefixSpace"}, "pre_tokenizer": {"type": "Digits"}},
        {"piece_normalizer": {**METASPACE, "prepend": "first"}},
        {"piece_normalizer": {**METASPACE, "prepend": "never"}, "pre_tokenizer": AT_MARKERS},
        {
            "piece_normalizer": {
                **METASPACE,
                "prepend": "always",
                "whitespace_match": "any_unicode",
            },
            "pre_tokenizer": AT_MARKERS,
        },
        # The dialects disagree on whether $ matches before a line end.
        *(
            {
                "pre_tokenizer": {"type": "Split", "pattern": regex(r"\w$|^.", syntax)},
                "normalizer": {"type": "Replace", "pattern": regex(" $", syntax), "content": "a"},
            }
            for syntax in ("oniguruma", "fancy_regex")
        ),
    ],
)
def test_components_that_only_version_2_has(fields, tmp_path):
    tokens = [added("cat", control=True), added("Dr", special=True, control=True)]
    sample = [*TEXTS, "at \nat\nat ", "cat at", " at Dr at"]
    assert_exact(small_file(added_tokens=tokens, **fields), tmp_path, sample)


def test_roles_and_templates():
    """This needs no oracle: the file itself says the ids."""
    first = len(json.loads(pathlib.Path(small_file()).read_bytes())["model"]["vocab"])
    single = [{"ids": [first, first]}, {"seq": "A"}]
    pair = [*single, {"seq": "B", "type_id": 1}, {"ids": [first + 1], "type_id": 1}]
    path = small_file(
        added_tokens=[added("<go>", special=True), added("<stop>", special=True)],
        role_to_token={"bos_token": "<go>", "eos_token": "<stop>"},
        post_processor={"type": "TemplateProcessing", "single": single, "pair": pair},
    )
    (x,) = tfpp.get_tokenizer(path).to_int("x")
    labels = support.run(f"bpe_tokenize({path!r})|add_bos|add_eos", text="x")["labels"]
    assert labels == [first, x, first + 1]
    encoded = support.run(f"encode({path!r}, second='b', padding=False)", text="x", b="x")
    assert encoded["input_ids"] == [first, first, x, x, first + 1]


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"version": "3.0"}, "version 3.0 of the tokenizer.json format"),
        ({"piece_normalizer": {"type": "Other"}}, "the piece normalizer Other"),
        ({"pre_tokenizer": {"type": "Split", "pattern": regex("a", "pcre")}}, "syntax 'pcre'"),
        (
            {
                "piece_normalizer": {
                    **METASPACE,
                    "prepend": "never",
                    "whitespace_match": "any_unicode",
                }
            },
            "whitespace_match='any_unicode', prepend='never'",
        ),
        (
            {"piece_normalizer": {**METASPACE, "prepend": "first"}, "normalizer": {"type": "Nmt"}},
            "prepend='first' after the normalizer Nmt",
        ),
    ],
)
def test_a_refusal_names_the_cause(fields, cause):
    with pytest.raises(tfpp.ConfigError, match=cause):
        tfpp.get_tokenizer(small_file(**fields))
