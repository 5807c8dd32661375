"""Model folders without a tokenizer.json, for each row of tfpp's table of classes."""

import functools
import json
import pathlib
import shutil
import tempfile

import tfpp
from tests import zoo
from tests.support import hub, model
from tests.tokenizers import reference
from tests.zoo import made

_FOLDER = tempfile.TemporaryDirectory()


def make(files, **settings):
    """`files` maps each name to the path of its content; `settings` are tokenizer_config.json."""
    folder = pathlib.Path(tempfile.mkdtemp(dir=_FOLDER.name))
    for name, path in files.items():
        shutil.copyfile(path, folder / name)
    if settings:
        config = folder / "tokenizer_config.json"
        own = json.loads(config.read_bytes()) if config.exists() else {}
        config.write_text(json.dumps({**own, **settings}))
    return str(folder)


def of(repo, *names):
    return {name: hub(repo, name) for name in names}


def bert():
    return of("google-bert/bert-base-uncased", "vocab.txt")


def gpt2():
    return of("openai-community/gpt2", "vocab.json", "merges.txt")


def roberta():
    return of("FacebookAI/roberta-base", "vocab.json", "merges.txt")


def t5():
    return of("google-t5/t5-small", "spiece.model")


def whisper():
    names = "vocab.json", "merges.txt", "tokenizer_config.json", "added_tokens.json"
    return of("openai/whisper-tiny", *names)


def mistral():
    return {"tokenizer.model": zoo.mistral()}


def _pair(paths):
    return dict(zip(("vocab.json", "merges.txt"), paths))


def _declaring(name, files, **settings):
    return lambda: make(files(), tokenizer_class=f"{name}Tokenizer", **settings)


def _whole(repo, *names):
    return lambda: make(of(repo, "config.json", "tokenizer_config.json", *names))


def _small(name, **options):
    return lambda: {name: made.small_sentencepiece(**options)}


_BERT_KIN = "ConvBert DistilBert DPRContextEncoder DPRQuestionEncoder Electra LayoutLM Lxmert"
_BERT_KIN += " MobileBert SqueezeBert"
KIN = {
    **{name: _declaring(name, bert) for name in _BERT_KIN.split()},
    **{name: _declaring(name, roberta) for name in ("Bart", "LED", "Longformer", "Mvp")},
    "CodeGen": _declaring("CodeGen", gpt2),
}

# A model's own files, less its tokenizer.json.
REAL = {
    "Bert": _whole("google-bert/bert-base-cased", "vocab.txt"),
    "MPNet": _whole("sentence-transformers/all-mpnet-base-v2", "vocab.txt"),
    "GPT2": _whole("openai-community/gpt2", "vocab.json", "merges.txt"),
    "Roberta": _whole("FacebookAI/roberta-base", "vocab.json", "merges.txt"),
    "Qwen2": lambda: model("qwen-2.5-slow"),
    "Whisper": lambda: make(whisper()),
    "CLIP": _declaring("CLIP", lambda: _pair(zoo.clip())),
    "BioGpt": _declaring("BioGpt", lambda: _pair(zoo.biogpt())),
    "T5": _whole("google-t5/t5-small", "spiece.model"),
    "Siglip": _whole("google/siglip-base-patch16-224", "spiece.model"),
    "Albert": _whole("albert/albert-base-v2", "spiece.model"),
    "XLNet": lambda: model("xlnet-slow"),
    "XLMRoberta": _whole("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
    "Llama": lambda: model("llama-2-slow"),
}
# A class or a setting over another model's vocabulary, or over a small one.
ASSEMBLED = {
    **KIN,
    "GPT2-opt": _declaring(
        "GPT2", roberta, add_bos_token=True, bos_token="</s>", eos_token="</s>", unk_token="</s>"
    ),
    "GPT2-prefix": _declaring("GPT2", gpt2, add_prefix_space=True, pad_token="[PAD]"),
    "Deberta": _declaring("Deberta", gpt2),
    "Whisper-task": lambda: make(whisper(), language="de", task="translate"),
    "MT5": _declaring("MT5", t5, extra_ids=0),
    "Camembert": _declaring("Camembert", _small("sentencepiece.bpe.model")),
    "DebertaV2": _declaring(
        "DebertaV2",
        _small(
            "spm.model",
            pad_id=0,
            bos_id=1,
            eos_id=2,
            unk_id=3,
            pad_piece="[PAD]",
            bos_piece="[CLS]",
            eos_piece="[SEP]",
            unk_piece="[UNK]",
        ),
        do_lower_case=True,
    ),
    "Gemma": _declaring(
        "Gemma",
        _small(
            "tokenizer.model",
            pad_id=0,
            eos_id=1,
            bos_id=2,
            unk_id=3,
            bos_piece="<bos>",
            eos_piece="<eos>",
            model_type="bpe",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            user_defined_symbols=["<mask>", "\n"],
        ),
        add_bos_token=True,
    ),
    "Llama-modern": _declaring("Llama", mistral, legacy=False, add_bos_token=True),
    "Llama-unprefixed": _declaring(
        "Llama", mistral, add_prefix_space=False, add_bos_token=True, add_eos_token=True
    ),
}


@functools.cache
def folder(name):
    return {**REAL, **ASSEMBLED}[name]()


def tfpp_results(path, texts):
    """The counterpart of `reference.transformers_results`."""
    tokenizer = tfpp.get_tokenizer(path)
    whole = {"padding": False, "truncation": False}
    pair = tfpp.encode(tokenizer, *reference.PAIR, **whole)
    roles = {role: getattr(tokenizer, f"{role}_token") for role in reference.ROLES}
    padded = tfpp.encode(tokenizer, "a", max_length=9, pad_token=0)["attention_mask"]
    return {
        "ids": [row.tolist() for row in tfpp.encode(tokenizer, texts, **whole)["input_ids"]],
        "pair": pair["input_ids"].tolist(),
        "types": pair["token_type_ids"].tolist(),
        "roles": {role: id_ for role, id_ in roles.items() if id_ is not None},
        "side": "right" if padded[0] else "left",
    }
