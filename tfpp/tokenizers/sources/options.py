"""The options with which a user can change a tokenizer, and the checks of their values."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

# What a special token can be for. Each role has an option, such as `pad_token`.
ROLES = ("pad", "unk", "cls", "sep", "bos", "eos", "mask")
# The options that every tokenizer op takes. All but `pattern` apply to every format.
COMMON_OPTIONS = (
    "pattern",
    "special_tokens",
    "add_prefix_space",
    *(f"{role}_token" for role in ROLES),
)
STYLES = ("gpt2", "clip", "biogpt", "cl100k", "o200k")


@dataclass(frozen=True)
class Options:
    """The options of the tokenizer ops, whose docstrings explain them.

    None, or an empty tuple, leaves the choice to the model's files. Pickled tokenizers hold this
    class, and those of earlier releases lack the later fields, so each needs a plain default.
    """

    lower_case: bool | None = None
    strip_accents: bool | None = None
    never_split: tuple[str, ...] = ()
    normalize: str | None = None
    max_input_chars_per_word: int | None = None
    merges: str | None = None
    style: str | None = None
    pattern: str | None = None
    num_merges: int | None = None
    add_prefix_space: bool | None = None
    moses: bool | None = None
    extra_pieces: tuple[str, ...] = ()
    extra_ids: int | None = None
    special_tokens: tuple[tuple[str, int | None], ...] = ()  # None: the next free id
    pad_token: str | int | None = None
    unk_token: str | int | None = None
    cls_token: str | int | None = None
    sep_token: str | int | None = None
    bos_token: str | int | None = None
    eos_token: str | int | None = None
    mask_token: str | int | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """Checks a user's keyword arguments, and returns them as options."""
        names = [field.name for field in dataclasses.fields(cls)]
        values = {name: value for name, value in keywords.items() if value is not None}
        for name, value in values.items():
            if name not in names:
                raise ConfigError(f"there is no option {name!r}.{did_you_mean(name, names)}")
            values[name] = check_option(name, value)
        return cls(**values)

    def given(self) -> list[str]:
        """Returns the names of the options that are set."""
        return [name for name, value in vars(self).items() if value not in (None, ())]

    def updated(self, other: Options) -> Options:
        """Returns these options, overridden by those that are set in `other`.

        Special tokens are appended instead, so that the earlier ones keep their ids.
        """
        changes = {name: getattr(other, name) for name in other.given()}
        tokens = dict(self.special_tokens)
        for text, id_ in other.special_tokens:
            tokens[text] = tokens.get(text) if id_ is None else id_
        return dataclasses.replace(self, **{**changes, "special_tokens": tuple(tokens.items())})

    def keywords(self) -> dict[str, Any]:
        """Returns the options that are given, as `from_keywords` and JSON take them."""
        values = {name: getattr(self, name) for name in self.given()}
        if self.special_tokens:
            values["special_tokens"] = dict(self.special_tokens)
        return values


def check_option(name: str, value: Any) -> Any:
    """Returns an option's value in a hashable form, or raises a ConfigError if it is wrong."""
    if name in ("never_split", "extra_pieces"):
        if isinstance(value, (list, tuple, set)) and all(map(_is_text, value)):
            return tuple(sorted(value) if isinstance(value, set) else value)
        expected = "a list of non-empty strings"
    elif name == "special_tokens":
        is_list = isinstance(value, (list, tuple)) and all(map(_is_text, value))
        ids = dict.fromkeys(value) if is_list else value
        if isinstance(ids, Mapping) and all(
            _is_text(text) and (id_ is None or _is_count(id_)) for text, id_ in ids.items()
        ):
            return tuple(ids.items())
        expected = "a list of non-empty strings, or a dict from each to its id"
    elif name.endswith("_token"):
        if _is_text(value) or _is_count(value):
            return value
        expected = "a token or its id"
    elif name in ("num_merges", "extra_ids", "max_input_chars_per_word"):
        if _is_count(value):
            return value
        expected = "a whole number, 0 or more"
    elif name == "pattern":
        if _is_text(value):
            return value
        expected = "a regular expression"
    elif name == "merges":
        return check_path(value)
    else:
        choices = {"style": STYLES, "normalize": ("bert", "tf_text")}.get(name, (True, False))
        if value in choices:
            return value
        expected = f"one of {', '.join(map(repr, choices))}"
    raise ConfigError(f"{name} must be {expected}, not {value!r:.200}.")


def check_path(value: Any) -> str:
    """Returns a model's name or path as a string, or raises a ConfigError if it is neither."""
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value):
        raise ConfigError(f"a model is a file, a folder or 'hf://owner/name', not {value!r:.200}.")
    return os.fspath(value)


def _is_text(value: Any) -> bool:
    return (
        isinstance(value, str) and value != "" and not any("\ud800" <= c < "\ue000" for c in value)
    )


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31
