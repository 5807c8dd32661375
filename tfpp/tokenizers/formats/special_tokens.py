"""Which tokens are special, what each is for, and how they frame a model's input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfpp.tokenizers.description.description import AddedToken, Description, InputLayout, Slot
from tfpp.tokenizers.formats.transformers_classes import TokenizerClass
from tfpp.tokenizers.sources.model_files import ModelFile
from tfpp.tokenizers.sources.options import ROLES
from tfpp.tokenizers.sources.settings import Settings, listed_tokens, named_tokens, token_text
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError

# For files that do not say, best first.
_USUAL_NAMES = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
    "bos": ("<s>", "<bos>", "<|startoftext|>", "<|begin_of_text|>", "<|endoftext|>"),
    "eos": ("</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
}
_FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")


def find_roles(
    special: Mapping[str, int], ids: Mapping[str, int], settings: Mapping[str, Any]
) -> dict[str, int]:
    """Takes roles from the folder's settings, or else from the names of the `special` tokens."""
    roles = {}
    for role, names in _USUAL_NAMES.items():
        found = [special[name] for name in names if name in special]
        if found and not ("[CLS]" in special and role in ("bos", "eos")):
            roles[role] = found[0]
    if "<|startoftext|>" in special and "eos" in roles:  # CLIP
        roles = {"pad": roles["eos"], "unk": roles["eos"], **roles}
    if {"mask", "bos", "eos"} <= roles.keys():  # an encoder such as RoBERTa
        roles = {"cls": roles["bos"], "sep": roles["eos"], **roles}
    for role in ROLES:
        name = token_text(settings.get(f"{role}_token", ""))
        if name is None:
            roles.pop(role, None)
        elif name and name in ids:
            roles[role] = ids[name]
    return roles


def added_token(entry: Mapping[str, Any], token_id: int) -> AddedToken:
    """Reads Hugging Face's JSON form of an added token."""
    return AddedToken(entry["content"], token_id, *(bool(entry.get(flag)) for flag in _FLAGS))


def numbered_entries(settings: Settings) -> list[tuple[int, dict[str, Any]]]:
    """Returns the added tokens to which the folder gives an id, in that order and in JSON form."""
    special = {entry["content"] for entry in special_entries(settings)}
    entries = [(int(id_), entry) for id_, entry in settings.get("added_tokens_decoder", {}).items()]
    for text, id_ in settings.get("added_tokens", {}).items():
        is_special = text in special
        entries.append(
            (id_, {"content": text, "special": is_special, "normalized": not is_special})
        )
    return sorted(entries, key=lambda item: item[0])


def special_entries(settings: Settings) -> list[dict[str, Any]]:
    """Returns the tokens that the folder calls special, in the order in which new ones get ids."""
    named = named_tokens(settings)
    first = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    tokens = [named.pop(key) for key in first if key in named]
    return [
        {**(token if isinstance(token, dict) else {"content": token}), "special": True}
        for token in (*tokens, *named.values(), *listed_tokens(settings))
    ]


def added_tokens_of(
    ids: Mapping[str, int],
    usual_names: Iterable[str],
    settings: Settings,
    next_id: int | None = None,
) -> tuple[AddedToken, ...]:
    """Returns the added tokens of a plain vocabulary: the usual ones, and the folder's.

    With `next_id`, a special token that has no id gets one, as transformers' classes give it.
    """
    tokens = {
        entry["content"]: added_token(entry, id_) for id_, entry in numbered_entries(settings)
    }
    if next_id is not None:
        next_id = max([next_id, *(token.id + 1 for token in tokens.values())])
    for entry in [*special_entries(settings), *({"content": name} for name in usual_names)]:
        text = entry["content"]
        if text in tokens or (text not in ids and next_id is None):
            continue
        # RoBERTa's mask stands for a word and the space before it.
        entry = {"special": True, "lstrip": text == "<mask>", **entry}
        tokens[text] = added_token(entry, ids.get(text, next_id or 0))
        if next_id is not None:
            next_id += text not in ids
    return tuple(sorted(tokens.values(), key=lambda token: token.id))


def plain_fields(
    tokens: Sequence[str],
    ids: Mapping[str, int],
    usual_names: Iterable[str],
    source: TokenizerSource,
    row: TokenizerClass | None,
) -> dict[str, Any]:
    """Returns `special_fields` for a vocab.txt or vocab.json. A class names its own tokens."""
    settings = row.defaults if row else source.settings()
    added = added_tokens_of(ids, () if row else usual_names, settings, len(tokens) if row else None)
    return special_fields(tokens, added, settings, source.vocabulary)


def special_fields(
    tokens: Sequence[str], added: Sequence[AddedToken], settings: Mapping[str, Any], file: ModelFile
) -> dict[str, Any]:
    """Returns the Description fields that follow from a vocabulary and its added tokens."""
    added = [token for token in added if token.text]
    if any(token.id < 0 for token in added):
        raise file.error("has an added token with a negative id.")
    count = max([len(tokens), *(token.id + 1 for token in added)])
    file.check_size(count)
    every_token = [*tokens, *[""] * (count - len(tokens))]
    for token in added:
        every_token[token.id] = token.text
    special = {token.text: token.id for token in added if token.special}
    wanted = {token_text(settings.get(f"{role}_token")) for role in ROLES}
    ids = {token: id_ for id_, token in enumerate(every_token) if token in wanted}
    return {
        "tokens": tuple(every_token),
        "added_tokens": tuple(added),
        "special_ids": frozenset(special.values()),
        "roles": find_roles(special, ids, settings),
        "settings": settings,
    }


def layout_of(single: str, pair: str, description: Description) -> InputLayout:
    """Reads inputs written as "cls A sep B:1 sep:1": roles, texts or tokens, with any type id.

    One that ends in "?" is there if the folder's settings ask for it.
    """
    settings = description.settings
    optional: dict[str, Any] = {
        "bos": settings.get("add_bos_token") and "bos" in description.roles and "bos",
        "eos": settings.get("add_eos_token") and "eos" in description.roles and "eos",
        "language": settings.get("language") and f"<|{settings['language']}|>".lower(),
        "task": settings.get("task") and f"<|{settings['task']}|>",
        "<|notimestamps|>": not settings.get("predict_timestamps") and "<|notimestamps|>",
    }

    def slots(template: str) -> Iterator[Slot]:
        for item in template.split():
            name, _, type_id = item.partition(":")
            name = optional[name[:-1]] if name.endswith("?") else name
            if name in ("A", "B"):
                yield Slot("first" if name == "A" else "second", int(type_id or 0))
            elif name:
                id_ = (description.roles if name in ROLES else description.ids).get(name)
                if id_ is None:
                    raise ConfigError(
                        f"the folder's class frames a text with the token {name}, which its files "
                        "lack. Mend tokenizer_config.json, or save the model with a tokenizer.json."
                    )
                yield Slot(id_, int(type_id or 0))

    return InputLayout(tuple(slots(single)), tuple(slots(pair)))


def bert_layout(cls: int, sep: int) -> InputLayout:
    single = (Slot(cls), Slot("first"), Slot(sep))
    return InputLayout(single, (*single, Slot("second", 1), Slot(sep, 1)))


def roberta_layout(cls: int, sep: int) -> InputLayout:
    single = (Slot(cls), Slot("first"), Slot(sep))
    return InputLayout(single, (*single, Slot(sep), Slot("second"), Slot(sep)))


def framed_layout(before: int | None, after: int | None, second_type: int) -> InputLayout:
    """Frames each text alike, as Llama (a token before) and T5 (a token after) do."""

    def framed(text: str, type_id: int) -> tuple[Slot, ...]:
        return tuple(Slot(item, type_id) for item in (before, text, after) if item is not None)

    return InputLayout(framed("first", 0), framed("first", 0) + framed("second", second_type))
