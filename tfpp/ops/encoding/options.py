"""The keyword options of `encode`, which `windows` takes too when it is given a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpp.op import check_choice, check_flags
from tfpp.tokenizers.sources.options import Options
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

# The meaning of each of transformers' spellings.
PADDINGS = {
    "max_length": "max_length",
    "longest": "longest",
    True: "longest",
    False: None,
    "do_not_pad": None,
}


@dataclasses.dataclass(frozen=True)
class EncodeOptions:
    """The options of `encode`, which documents them."""

    first: str = "text"
    second: str | None = None
    padding: str | bool = "max_length"
    padding_side: str | None = None
    truncation_side: str | None = None
    pad_to_multiple_of: int | None = None
    pad_token: int | str | None = None
    add_special_tokens: bool = True
    is_split_into_words: bool = False
    parse_special: bool = True
    return_token_type_ids: bool = True
    return_attention_mask: bool = True
    return_special_tokens_mask: bool = False
    return_offsets_mapping: bool = False
    return_word_ids: bool = False
    return_sequence_ids: bool = False
    prefix: str = ""

    def outputs(self) -> tuple[str, ...]:
        """Returns the names of the features to write, without the prefix."""
        wanted = {
            "input_ids": True,
            "token_type_ids": self.return_token_type_ids,
            "attention_mask": self.return_attention_mask,
            "special_tokens_mask": self.return_special_tokens_mask,
            "offset_mapping": self.return_offsets_mapping,
            "word_ids": self.return_word_ids,
            "sequence_ids": self.return_sequence_ids,
        }
        return tuple(name for name, is_wanted in wanted.items() if is_wanted)


def parse_options(keywords: Mapping[str, Any]) -> tuple[EncodeOptions, dict[str, Any]]:
    """Checks an op's keywords, and returns encode's own options and those for the tokenizer."""
    defaults = {field.name: field.default for field in dataclasses.fields(EncodeOptions)}
    tokenizer_names = [field.name for field in dataclasses.fields(Options)]
    own, for_tokenizer = {}, {}
    for name, value in keywords.items():
        if name in defaults:
            own[name] = value
        elif name in tokenizer_names:
            for_tokenizer[name] = value
        else:
            hint = did_you_mean(name, [*defaults, *tokenizer_names, "max_length", "truncation"])
            raise ConfigError(f"there is no option {name!r}.{hint}")
    check_flags(**{name: own[name] for name in own if isinstance(defaults[name], bool)})
    options = EncodeOptions(**own)
    check_choice("padding", options.padding, tuple(PADDINGS))
    names = {"first": options.first, "second": options.second or "", "prefix": options.prefix}
    for name, value in names.items():
        if not isinstance(value, str):
            raise ConfigError(f"{name} must be a string that names a feature, not {value!r}.")
    return options, for_tokenizer
