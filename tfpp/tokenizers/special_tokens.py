"""Which tokens are special, what each is for, and how they frame a model's input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfpp.tokenizers.description import AddedToken, Layout, Slot
from tfpp.tokenizers.files import File

ROLES = ("pad", "unk", "cls", "sep", "bos", "eos", "mask")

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
        name = _content(settings.get(f"{role}_token"))
        if name in ids:
            roles[role] = ids[name]
    return roles


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def added_token(entry: Mapping[str, Any], token_id: int) -> AddedToken:
    """Reads Hugging Face's JSON form of an added token."""
    return AddedToken(entry["content"], token_id, *(bool(entry.get(flag)) for flag in _FLAGS))


def added_tokens_of(
    ids: Mapping[str, int], special_names: Iterable[str], settings: Mapping[str, Any]
) -> tuple[AddedToken, ...]:
    """Returns the added tokens of a plain vocabulary: the usual ones, and the folder's."""
    named = [settings.get(f"{role}_token") for role in ROLES]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        named += settings.get(key) or []
    special = {*special_names, *map(_content, named)}
    extra = settings.get("added_tokens", {})
    tokens = {
        # RoBERTa's mask stands for a word and the space before it.
        name: AddedToken(name, ids[name], lstrip=name == "<mask>")
        for name in special
        if name in ids
    }
    for name, token_id in extra.items():
        tokens[name] = AddedToken(name, token_id, name in special, normalized=name not in special)
    for token_id, entry in settings.get("added_tokens_decoder", {}).items():
        tokens[entry["content"]] = added_token(entry, int(token_id))
    return tuple(sorted(tokens.values(), key=lambda token: token.id))


def special_fields(
    tokens: Sequence[str], added: Sequence[AddedToken], settings: Mapping[str, Any], file: File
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
    wanted = {_content(settings.get(f"{role}_token")) for role in ROLES}
    ids = {token: id_ for id_, token in enumerate(every_token) if token in wanted}
    return {
        "tokens": tuple(every_token),
        "added_tokens": tuple(added),
        "special_ids": frozenset(special.values()),
        "roles": find_roles(special, ids, settings),
        "settings": settings,
    }


def bert_layout(cls: int, sep: int) -> Layout:
    single = (Slot(cls), Slot("first"), Slot(sep))
    return Layout(single, (*single, Slot("second", 1), Slot(sep, 1)))


def roberta_layout(cls: int, sep: int) -> Layout:
    single = (Slot(cls), Slot("first"), Slot(sep))
    return Layout(single, (*single, Slot(sep), Slot("second"), Slot(sep)))


def framed_layout(before: int | None, after: int | None, second_type: int) -> Layout:
    """Frames each text alike, as Llama (a token before) and T5 (a token after) do."""

    def framed(text: str, type_id: int) -> tuple[Slot, ...]:
        return tuple(Slot(item, type_id) for item in (before, text, after) if item is not None)

    return Layout(framed("first", 0), framed("first", 0) + framed("second", second_type))
