"""The table of models that the tests compare with their oracles.

An oracle is the library that a model's files were made for. One row here enrols a model in every
parity test, and in the exactness report. archive.py has the large models, which get fewer tests.
"""

import dataclasses
import functools
from typing import Callable

import pytest

from tests.support import hub, shared
from tests.zoo import made, oracles


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    op: str
    # Returns the op's `model` and its other arguments, downloading or training as needed.
    locate: Callable[[], tuple[str, dict]]
    make_oracle: Callable[..., oracles.Oracle]

    @functools.cached_property
    def arguments(self):
        return self.locate()

    @functools.cached_property
    def oracle(self):
        path, options = self.arguments
        return self.make_oracle(path, **options)

    def pp(self, **more):
        path, options = self.arguments
        keywords = "".join(f", {key}={value!r}" for key, value in {**options, **more}.items())
        return f"{self.op}({path!r}{keywords})"


BERT, BPE, SP = "bert_tokenize", "bpe_tokenize", "sp_tokenize"


def from_json(name, op, path):
    return Model(name, op, lambda: (path(), {}), oracles.HuggingFace)


def on_hub(op, repo):
    return from_json(repo.split("/")[1], op, lambda: hub(repo))


def from_plain_files(op, repo, vocabulary, merges=None):
    return Model(
        f"{repo.split('/')[1]}-{vocabulary}",
        op,
        lambda: (hub(repo, vocabulary), {"merges": hub(repo, merges)} if merges else {}),
        lambda *_, **__: oracles.HuggingFace(hub(repo)),
    )


def sentencepiece(name, path, **options):
    return Model(f"{name}.model", SP, lambda: (path(), options), oracles.SentencePiece)


def tiktoken(name, path, style):
    return Model(f"{name}.tiktoken", BPE, lambda: (path(), {"style": style}), oracles.Tiktoken)


def with_merges(name, oracle, paths, **options):
    return Model(name, BPE, lambda: (paths()[0], {"merges": paths()[1], **options}), oracle)


def vocab(path):
    return shared(f"data/vocab/{path}")


def mistral():
    return vocab("sp/tokenizer.model.v1")


def cl100k():
    return vocab("tiktoken/cl100k_base.tiktoken")


def clip():
    return vocab("clip/clip_encoder.json"), vocab("clip/clip_vocab.bpe")


def biogpt():
    return vocab("biogpt/vocab.json"), vocab("biogpt/merges.txt")


def t5_model():
    return hub("google-t5/t5-small", "spiece.model")


MODELS = [
    on_hub(BERT, "google-bert/bert-base-uncased"),
    on_hub(BERT, "google-bert/bert-base-cased"),
    on_hub(BERT, "google-bert/bert-base-multilingual-cased"),
    on_hub(BERT, "sentence-transformers/all-mpnet-base-v2"),
    on_hub(BPE, "openai-community/gpt2"),
    on_hub(BPE, "FacebookAI/roberta-base"),
    on_hub(BPE, "openai/whisper-tiny"),
    on_hub(BPE, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    on_hub(BPE, "answerdotai/ModernBERT-base"),
    on_hub(SP, "google-t5/t5-small"),
    on_hub(SP, "google/flan-t5-small"),
    on_hub(SP, "FacebookAI/xlm-roberta-base"),
    # The file alone, since its folder follows transformers' class, which test_classes.py compares.
    from_json("siglip", SP, lambda: hub("google/siglip-base-patch16-224", "tokenizer.json")),
    from_plain_files(BERT, "google-bert/bert-base-uncased", "vocab.txt"),
    from_plain_files(BPE, "FacebookAI/roberta-base", "vocab.json", "merges.txt"),
    sentencepiece("t5", t5_model),
    sentencepiece("t5-extended", t5_model, extra_pieces=["<loc0000>", "<loc0001>"], extra_ids=100),
    sentencepiece("siglip", lambda: hub("google/siglip-base-patch16-224", "spiece.model")),
    sentencepiece("xlm-r", lambda: hub("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")),
    sentencepiece("mistral", mistral),
    sentencepiece("spm_example", lambda: vocab("sp/spm_example.model")),
    tiktoken("cl100k", cl100k, "cl100k"),
    tiktoken("o200k", lambda: vocab("tiktoken/o200k_base.tiktoken"), "o200k"),
    with_merges("clip", oracles.Clip, clip),
    Model(
        "clip-merges-alone",
        BPE,
        lambda: (vocab("clip/bpe_simple_vocab_16e6.txt.gz"), {"num_merges": 48894}),
        lambda *_, **__: oracles.Clip(*clip()),
    ),
    with_merges("biogpt", oracles.BioGpt, biogpt),
    with_merges("biogpt-whitespace", oracles.BioGpt, biogpt, moses=False),
    from_json("clip.json", BPE, lambda: made.clip_json(*clip())),
    from_json("mistral.json", SP, lambda: made.llama_json(mistral(), legacy=False)),
    # Trained on the spot, so that each family is also tested without ../shared.
    sentencepiece("small-bpe", made.small_sentencepiece_bpe),
    sentencepiece("small-bpe-nfkc", made.small_sentencepiece_bpe_with_unknowns),
    sentencepiece("small-unigram", made.small_unigram),
    sentencepiece("small-suffix", made.small_suffix_unigram),
    tiktoken("small-cl100k", made.small_ranks, "cl100k"),
    tiktoken("small-o200k", made.small_ranks, "o200k"),
    with_merges("small-clip", oracles.Clip, made.small_clip),
    with_merges("small-biogpt", oracles.BioGpt, made.small_biogpt),
    from_json(
        "small-llama2.json", SP, lambda: made.llama_json(made.small_sentencepiece_bpe(), True)
    ),
    from_json("small-llama3.json", BPE, lambda: made.ranks_json(made.small_ranks(), "llama3")),
    from_json("small-flags.json", BPE, made.small_json_with_flags),
]
BY_NAME = {model.name: model for model in MODELS}
# These have the same components as a model that stays in CI.
_ALIKE = """
    bert-base-cased bert-base-multilingual-cased all-mpnet-base-v2 whisper-tiny flan-t5-small
    xlm-roberta-base roberta-base-vocab.json t5.model siglip.model xlm-r.model spm_example.model
    cl100k.tiktoken o200k.tiktoken clip-merges-alone biogpt-whitespace clip.json ModernBERT-base
    bert-base-uncased-vocab.txt mistral.model biogpt
""".split()
# The default tests take these real models and all the small ones. The rest are slow tests.
_DEFAULT = ("bert-base-uncased", "gpt2", "t5-small")


def _marks(name):
    if name in _ALIKE:
        return pytest.mark.exhaustive
    return () if name in _DEFAULT or name.startswith("small-") else pytest.mark.slow


PARAMS = [pytest.param(model, id=model.name, marks=_marks(model.name)) for model in MODELS]
