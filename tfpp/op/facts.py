"""What is known about a feature while a config string is built."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpp.op.effects import Event
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

# As a key among facts: every feature that has none of its own.
OTHERS = "*"
# Hidden features carry positions from one op to a later one. They are made only if that op needs
# them, and reach neither the result nor any op that does not name them.
HIDDEN = "_tfpp/"


def is_hidden(key: object) -> bool:
    return isinstance(key, str) and key.startswith(HIDDEN)


@dataclasses.dataclass(frozen=True)
class EncodingFacts:
    """Where the features beside `encode`'s ids came from."""

    texts: tuple[str, ...] = ()
    is_split_into_words: bool = False
    prefix: str = ""
    # The hidden features that tell what was cut off each row.
    gaps: str = HIDDEN
    split_words: str = HIDDEN


@dataclasses.dataclass(frozen=True)
class ChatImages:
    """Ties the tokens of a chat to its list of image files. The facts of both keys hold it."""

    files: str
    # A hidden feature, aligned with the tokens. On an image's first token it is the number of that
    # image's patches, on its other tokens -1, and on text 0.
    marks: str = HIDDEN
    # The user's image settings as JSON, and a description of the sizes that they lead to.
    settings: str = "{}"
    sizes: str = ""
    # These two bound the patches and the images that a row of tokens can stand for.
    patches_per_token: float = 1
    fewest_patches: int = 1
    # The rest are kept up to date only in the facts of the files.
    max_images: int | None = None
    max_patches: int | None = None
    is_decoded: bool = False

    def replace(self, **changes: Any) -> ChatImages:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Facts:
    """The facts of one key. An op that writes the key resets them, unless it declares others."""

    tokenizer: Tokenizer | None = None
    # Special ids that were given outright, as pairs of a role ("pad", "cls", ...) and an id.
    ids: tuple[tuple[str, int], ...] = ()
    # What fills a feature that holds no tokens, such as -100 for labels.
    filler: float | str | None = None
    # The features that are cut, padded and packed along with these tokens.
    aligned: tuple[str, ...] = ()
    # A feature that is 0 on padding, and in packed rows numbers the examples from 1.
    segments: str | None = None
    is_packed: bool = False
    # False if no position is padding. Without this or `segments`, only the pad id can tell.
    may_be_padded: bool = True
    # The features that are 1 on the tokens that were masked, and on those that count for the loss.
    masked: str | None = None
    loss: str | None = None
    encoding: EncodingFacts | None = None
    images: ChatImages | None = None
    # For pixels that an op has normalized: how far apart black and white now lie.
    pixel_span: float | None = None
    # Whether they lie in a model's own layout, and not as [height, width, channels].
    is_rearranged: bool = False
    history: tuple[Event, ...] = ()
    # The key that they were asked for under, for messages.
    key: str = dataclasses.field(default="labels", compare=False)

    def replace(self, **changes: Any) -> Facts:
        return dataclasses.replace(self, **changes)

    def vocabulary(self) -> Facts:
        """The facts that hold wherever these values are moved."""
        return Facts(self.tokenizer, self.ids, self.filler, images=self.images)

    def renamed(self, names: Mapping[str, str]) -> Facts:
        """These facts once features have moved from the keys of `names` to its values."""
        keys = {field: getattr(self, field) for field in ("segments", "masked", "loss")}
        moved = {field: names.get(key, key) for field, key in keys.items()}
        if self.images and self.images.files in names:
            moved["images"] = self.images.replace(files=names[self.images.files])
        return self.replace(aligned=tuple(names.get(key, key) for key in self.aligned), **moved)

    def with_id(self, role: str, token_id: object) -> Facts:
        """Tells later ops, such as mask_tokens, that this id has a special role."""
        is_id = isinstance(token_id, int)
        return self.replace(ids=(*self.ids, (role, token_id))) if is_id else self

    @property
    def model_roles(self) -> Mapping[str, int]:
        return self.tokenizer.description.roles if self.tokenizer else {}

    @property
    def roles(self) -> dict[str, int]:
        """The ids of "pad", "eos" and so on. Those given outright override the model's."""
        return {**self.model_roles, **dict(self.ids)}

    @property
    def special_ids(self) -> frozenset[int]:
        """The ids that the model itself treats as special."""
        return self.tokenizer.description.special_ids if self.tokenizer else frozenset()

    def require_tokenizer(self, alternative: str = "") -> Tokenizer:
        """Returns the tokenizer, or raises. `alternative` names arguments that do without one."""
        if self.tokenizer is None:
            fix = f"pass model= or {alternative}" if alternative else "pass model="
            raise ConfigError(f"no tokenizer op before it writes {self.key!r}; {fix}.")
        return self.tokenizer

    def special_id(self, role: str, argument: str = "") -> int:
        """Returns the id of the model's "pad", "cls", ... token. `argument` can stand in for it."""
        if self.tokenizer is None and role in self.roles:
            return self.roles[role]
        return self.require_tokenizer(argument).special_id(role, argument and f"Pass {argument}.")
