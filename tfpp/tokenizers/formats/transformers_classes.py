"""What each of transformers' tokenizer classes adds to a plain vocabulary.

A tokenizer.json states all of its model's rules. A vocab.txt, a vocab.json or a .model does not, so
the class that the folder declares supplies the rest. A class that is not listed here is refused.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import pathlib
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Callable

from tfpp.tokenizers.description import common_steps, steps, unicode
from tfpp.tokenizers.description.moses import SPACES
from tfpp.tokenizers.sources.settings import Settings
from tfpp_registry import ConfigError

WORDPIECE, MERGES, SENTENCEPIECE = "vocab.txt", "vocab.json", "SentencePiece model"

_Normalizers = tuple[steps.Normalizer, ...]


@dataclass(frozen=True)
class TokenizerClass:
    """The rules that one of transformers' classes has in its code.

    Attributes:
        format: The kind of vocabulary that it reads.
        single, pair: The layouts of its input, as `special_tokens.parse_layout` reads them.
        defaults: Its default settings, which the folder's override.
        style: For a vocab.json, how text is cut into words.
        trims_offsets: Whether offsets leave out a token's spaces.
        cleaning: For a .model, gives the steps that come before the model's own normalizer.
        leading, dropped: For a .model, the special tokens that replace its first `dropped` pieces,
            which shifts every id.
        honours_legacy: Whether the settings `legacy` and `add_prefix_space` apply, as in Llama.
        unsupported: The settings that tfpp refuses, each with the value that it refuses.
    """

    format: str
    single: str
    pair: str
    defaults: Settings
    style: str = "gpt2"
    trims_offsets: bool = False
    cleaning: Callable[[Settings], _Normalizers] = lambda _: ()
    leading: tuple[str, ...] = ()
    dropped: int = 0
    honours_legacy: bool = False
    unsupported: Mapping[str, Any] = field(default_factory=dict)


def _tokens(**roles: str | None) -> dict[str, Any]:
    return {f"{role}_token": token for role, token in roles.items()}


def _lower_case(settings: Settings) -> _Normalizers:
    return (common_steps.lowercase(),) if settings.get("do_lower_case") else ()


def _albert_cleaning(settings: Settings) -> _Normalizers:
    quotes = steps.ReplaceText("``", '"'), steps.ReplaceText("''", '"')
    accents = common_steps.normal_form("NFKD"), steps.MapChars(removed=unicode.table("marks"))
    kept = () if settings.get("keep_accents") else accents
    return common_steps.collapse_whitespace(), *quotes, *kept, *_lower_case(settings)


def _siglip_cleaning(settings: Settings) -> _Normalizers:
    punctuation = steps.MapChars(removed=unicode.ranges_of(string.punctuation))
    return *_lower_case(settings), punctuation, steps.ReplaceRuns(SPACES, 1, " ")


_END = "<|endoftext|>"
_BERT_TOKENS = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_DEBERTA_TOKENS = {**_tokens(bos="[CLS]", eos="[SEP]"), **_BERT_TOKENS}
_FAIRSEQ_TOKENS = _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>")
_ROBERTA_TOKENS = {**_FAIRSEQ_TOKENS, **_tokens(cls="<s>", mask="<mask>")}
_LIKE_BERT = "cls A sep", "cls A sep B:1 sep:1"
_LIKE_ROBERTA = "cls A sep", "cls A sep sep B sep"
_LIKE_T5 = "A eos", "A eos B eos"
_LIKE_LLAMA = "bos? A eos?", "bos? A eos? bos?:1 B:1 eos?:1"
_WHISPER_START = "<|startoftranscript|> language? task? <|notimestamps|>?"
_NOT_USED = ("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED")

# Each key names the classes that share the same rules, without their "Tokenizer".
_FAMILIES = {
    "Bert ConvBert DistilBert DPRContextEncoder DPRQuestionEncoder Electra LayoutLM Lxmert "
    "MobileBert SqueezeBert": TokenizerClass(WORDPIECE, *_LIKE_BERT, _BERT_TOKENS),
    "MPNet": TokenizerClass(WORDPIECE, *_LIKE_ROBERTA, {**_ROBERTA_TOKENS, "unk_token": "[UNK]"}),
    "GPT2 CodeGen": TokenizerClass(
        MERGES, "bos? A", "bos? A bos?:1 B:1", _tokens(bos=_END, eos=_END, unk=_END)
    ),
    "Roberta Bart LED Longformer Mvp": TokenizerClass(
        MERGES, *_LIKE_ROBERTA, _ROBERTA_TOKENS, trims_offsets=True
    ),
    "Deberta": TokenizerClass(MERGES, *_LIKE_BERT, _DEBERTA_TOKENS),
    "Qwen2": TokenizerClass(
        MERGES, "A", "A B:1", _tokens(bos=None, eos=_END, unk=_END, pad=_END), style="qwen"
    ),
    "Whisper": TokenizerClass(
        MERGES,
        f"{_WHISPER_START} A eos",
        f"{_WHISPER_START} A B:1 eos:1",
        _tokens(bos=_END, eos=_END, unk=_END),
    ),
    "CLIP": TokenizerClass(
        MERGES,
        "bos A eos",
        "bos A eos eos B eos",
        _tokens(bos="<|startoftext|>", eos=_END, unk=_END, pad=_END),
        style="clip",
    ),
    "BioGpt": TokenizerClass(MERGES, "sep A", "sep A sep:1 B:1", _FAIRSEQ_TOKENS, style="biogpt"),
    "T5 MT5": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_T5,
        {**_tokens(eos="</s>", unk="<unk>", pad="<pad>"), "extra_ids": 100},
    ),
    "Siglip": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_T5,
        {**_tokens(eos="</s>", unk="<unk>", pad="</s>"), "do_lower_case": True},
        cleaning=_siglip_cleaning,
    ),
    "Albert": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_BERT,
        {**_DEBERTA_TOKENS, **_tokens(unk="<unk>", pad="<pad>"), "do_lower_case": True},
        cleaning=_albert_cleaning,
    ),
    "XLNet": TokenizerClass(
        SENTENCEPIECE,
        "A sep cls:2",
        "A sep B:1 sep:1 cls:2",
        {
            **_ROBERTA_TOKENS,
            **_tokens(sep="<sep>", cls="<cls>"),
            "additional_special_tokens": ["<eop>", "<eod>"],
        },
        cleaning=_albert_cleaning,
    ),
    "XLMRoberta": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_ROBERTA,
        _ROBERTA_TOKENS,
        leading=("<s>", "<pad>", "</s>", "<unk>"),
        dropped=3,
    ),
    "Camembert": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_ROBERTA,
        {**_ROBERTA_TOKENS, "additional_special_tokens": list(_NOT_USED)},
        leading=(_NOT_USED[0], "<pad>", _NOT_USED[1], "<unk>", _NOT_USED[2]),
        dropped=1,
    ),
    "DebertaV2": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_BERT,
        _DEBERTA_TOKENS,
        cleaning=_lower_case,
        unsupported={"split_by_punct": True},
    ),
    "Llama": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_LLAMA,
        {**_tokens(bos="<s>", eos="</s>", unk="<unk>"), "add_bos_token": True},
        honours_legacy=True,
    ),
    "Gemma": TokenizerClass(
        SENTENCEPIECE,
        *_LIKE_LLAMA,
        {
            **_tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", cls=None, sep=None),
            "add_bos_token": True,
        },
    ),
}
CLASSES = {name: entry for names, entry in _FAMILIES.items() for name in names.split()}

_REASONS_TO_REFUSE = {
    "BertJapanese": "splits words with MeCab or the like",
    "Marian": "numbers the pieces of two SentencePiece models through a third file",
}


@functools.cache
def _all_classes() -> dict[str, dict[str, Any]]:
    """Returns every class of transformers, from the file of tools/list_transformers_classes.py."""
    return json.loads(pathlib.Path(__file__).with_name("transformers_classes.json").read_bytes())


def declared_name(settings: Settings) -> str | None:
    """Returns the folder's class without its "Tokenizer" or "TokenizerFast"."""
    if name := settings.get("tokenizer_class"):
        name = "PreTrained" if name == "TokenizersBackend" else name
        return re.sub("(Tokenizer(Fast)?|Backend)$", "", name)
    model_type = settings.get("model_type")
    entries = _all_classes().items()
    return next((name for name, entry in entries if model_type in entry["model_types"]), None)


def padding_side(settings: Settings) -> str:
    """Returns the side on which the class pads by default, with a tokenizer.json too."""
    entry = _all_classes().get(declared_name(settings) or "", {})
    return "left" if entry.get("pads_left") else "right"


def find_class(settings: Settings, format: str, model: str) -> TokenizerClass | None:
    """Returns the rules for a plain vocabulary, with the folder's settings over their defaults.

    The result is None if the folder declares no class that transformers has, or one that reads
    another `format`. A class whose rules tfpp lacks raises a ConfigError that names `model`.
    """
    name = declared_name(settings)
    if name not in _all_classes():
        return None
    if name not in CLASSES:
        raise _unsupported_class_error(
            model, name, _REASONS_TO_REFUSE.get(name, "has rules that its files do not state")
        )
    entry = CLASSES[name]
    for key, value in entry.unsupported.items():
        if settings.get(key) == value:
            raise _unsupported_class_error(model, name, f"is set to {key}={value}")
    if entry.format != format:
        return None
    return dataclasses.replace(entry, defaults={**entry.defaults, **settings})


def _unsupported_class_error(model: str, name: str, cause: str) -> ConfigError:
    if _all_classes()[name]["saves_json"]:
        fix = (
            "Save it with a tokenizer.json, which states its rules, and name that folder: "
            "transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)."
        )
    else:
        fix = (
            "It has no tokenizer.json form either, so tokenize with transformers beforehand and "
            "give tfpp the ids."
        )
    return ConfigError(
        f"{model} is for transformers' {name}Tokenizer, which {cause}; tfpp cannot give its ids "
        f"from these files. {fix}"
    )
