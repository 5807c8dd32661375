"""Works out which tokens are special, what role each has, and how they frame a model's input.

An *entry* is an added token in Hugging Face's JSON form: a dict of its "content" and its flags.
"""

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

# The tokens that usually have each role, best first, for files that do not say.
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
    """Returns the id for each role, from the folder's settings or else from the tokens' names.

    Args:
        special: The id of each special token.
        ids: The id of each token that the settings may name.
        settings: The folder's settings, in which a null removes a role.
    """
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


def read_added_token(entry: Mapping[str, Any], token_id: int) -> AddedToken:
    """Returns the added token for an entry."""
    return AddedToken(entry["content"], token_id, *(bool(entry.get(flag)) for flag in _FLAGS))


def numbered_entries(settings: Settings) -> list[tuple[int, dict[str, Any]]]:
    """Returns the id and the entry of each added token that the folder numbers, in order of id."""
    special = {entry["content"] for entry in special_entries(settings)}
    entries = [(int(id_), entry) for id_, entry in settings.get("added_tokens_decoder", {}).items()]
    for text, id_ in settings.get("added_tokens", {}).items():
        is_special = text in special
        entries.append(
            (id_, {"content": text, "special": is_special, "normalized": not is_special})
        )
    return sorted(entries, key=lambda item: item[0])


def special_entries(settings: Settings) -> list[dict[str, Any]]:
    """Returns the entries of the folder's special tokens, in the order that numbers new ones."""
    named = named_tokens(settings)
    first = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    tokens = [named.pop(key) for key in first if key in named]
    return [
        {**(token if isinstance(token, dict) else {"content": token}), "special": True}
        for token in (*tokens, *named.values(), *listed_tokens(settings))
    ]


def find_added_tokens(
    ids: Mapping[str, int],
    usual_names: Iterable[str],
    settings: Settings,
    next_id: int | None = None,
) -> tuple[AddedToken, ...]:
    """Returns the added tokens of a plain vocabulary, in order of id.

    Args:
        ids: The vocabulary.
        usual_names: Tokens that are special if the vocabulary has them, besides the folder's.
        settings: The folder's settings.
        next_id: If given, special tokens that the vocabulary lacks get ids from here on, as in
            transformers' classes. Otherwise they are left out.
    """
    tokens = {
        entry["content"]: read_added_token(entry, id_) for id_, entry in numbered_entries(settings)
    }
    if next_id is not None:
        next_id = max([next_id, *(token.id + 1 for token in tokens.values())])
    for entry in [*special_entries(settings), *({"content": name} for name in usual_names)]:
        text = entry["content"]
        if text in tokens or (text not in ids and next_id is None):
            continue
        # RoBERTa's mask stands for a word and the space before it.
        entry = {"special": True, "lstrip": text == "<mask>", **entry}
        tokens[text] = read_added_token(entry, ids.get(text, next_id or 0))
        if next_id is not None and text not in ids:
            next_id += 1
    return tuple(sorted(tokens.values(), key=lambda token: token.id))


def plain_vocabulary_fields(
    tokens: Sequence[str],
    ids: Mapping[str, int],
    usual_names: Iterable[str],
    source: TokenizerSource,
    tokenizer_class: TokenizerClass | None,
) -> dict[str, Any]:
    """Returns `token_fields` for a vocab.txt or a vocab.json.

    `usual_names` count only without a tokenizer class, since a class names its own tokens.
    """
    if tokenizer_class is None:
        settings: Settings = source.settings()
        added = find_added_tokens(ids, usual_names, settings)
    else:
        settings = tokenizer_class.defaults
        added = find_added_tokens(ids, (), settings, next_id=len(tokens))
    return token_fields(tokens, added, settings, source.vocabulary)


def token_fields(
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


def parse_layout(single: str, pair: str, description: Description) -> InputLayout:
    """Parses the layouts for one text and for a pair, such as "cls A sep B:1 sep:1".

    Each item is the first text (A), the second (B), a role or a token, with any type id after a
    colon. An item that ends in "?" is there only if the folder's settings ask for it.
    """
    settings = description.settings
    # What each optional item stands for, or a false value if it is left out.
    optional: dict[str, Any] = {
        "bos": settings.get("add_bos_token") and "bos" in description.roles and "bos",
        "eos": settings.get("add_eos_token") and "eos" in description.roles and "eos",
        "language": settings.get("language") and f"<|{settings['language']}|>".lower(),
        "task": settings.get("task") and f"<|{settings['task']}|>",
        "<|notimestamps|>": not settings.get("predict_timestamps") and "<|notimestamps|>",
    }

    def parse_slots(template: str) -> Iterator[Slot]:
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
                        "lack. Correct tokenizer_config.json, or save the model with a "
                        "tokenizer.json."
                    )
                yield Slot(id_, int(type_id or 0))

    return InputLayout(tuple(parse_slots(single)), tuple(parse_slots(pair)))


def bert_layout(cls: int, sep: int) -> InputLayout:
    """Returns the layout "cls A sep B:1 sep:1"."""
    single = (Slot(cls), Slot("first"), Slot(sep))
    return InputLayout(single, (*single, Slot("second", 1), Slot(sep, 1)))


def roberta_layout(cls: int, sep: int) -> InputLayout:
    """Returns the layout "cls A sep sep B sep"."""
    single = (Slot(cls), Slot("first"), Slot(sep))
    return InputLayout(single, (*single, Slot(sep), Slot("second"), Slot(sep)))


def framed_layout(before: int | None, after: int | None, second_type: int) -> InputLayout:
    """Frames each text alike, as Llama (a token before) and T5 (a token after) do."""

    def frame(text: str, type_id: int) -> tuple[Slot, ...]:
        return tuple(Slot(item, type_id) for item in (before, text, after) if item is not None)

    return InputLayout(frame("first", 0), frame("first", 0) + frame("second", second_type))
