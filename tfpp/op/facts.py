"""Facts: what is known about a feature while a config string is built.

They are how `pad` knows the pad id of the tokenizer before it, without being told.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpp.op.effects import Event
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

# The facts under this key hold for every feature that has none of its own.
OTHERS = "*"
# The start of a hidden feature's key. Such a feature passes a tensor from one op to a later one,
# such as which positions are padding. It is made only if the later op needs it, and reaches neither
# the result nor any op that does not name it.
HIDDEN = "_tfpp/"


def is_hidden(key: object) -> bool:
    """Returns whether a key is that of a hidden feature."""
    return isinstance(key, str) and key.startswith(HIDDEN)


@dataclasses.dataclass(frozen=True)
class EncodingFacts:
    """What `encode` or `windows` tells the ops that make labels from its offsets and word ids."""

    # The keys of the texts that it read.
    texts: tuple[str, ...] = ()
    is_split_into_words: bool = False
    # The start of each key that it wrote.
    prefix: str = ""
    # Two hidden features, for a row that was cut from a longer text: the characters between it and
    # the tokens on either side, and whether it starts inside a word.
    gaps: str = HIDDEN
    split_words: str = HIDDEN


@dataclasses.dataclass(frozen=True)
class ChatImages:
    """Ties the tokens of a chat to its list of image files. The facts of both features hold it."""

    # The key of the list of files.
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
    """What is known about one feature. An op that writes it resets this, unless it declares more.

    A factory reads facts with `facts_of(key)`, and declares them with `facts={key: ...}`.

    Attributes:
        tokenizer: The tokenizer that the feature's tokens come from.
        ids: Special ids that the config string gave, as pairs of a role, such as "pad", and an id.
        filler: The value that pads a feature which holds no tokens, such as -100 for labels.
        aligned: The features that are cut, padded and packed along with these tokens.
        segments: A feature that is 0 on padding. In packed rows it numbers the examples from 1.
        is_packed: Whether a row may hold several examples.
        may_be_padded: False if no position is padding. If it is true and there is no `segments`,
            only the pad id can tell padding from tokens.
        masked: The feature that is 1 on the tokens that were masked.
        loss: The feature that is 1 on the tokens that count for the loss.
        encoding: What `encode` or `windows` was given, if one of them wrote the feature.
        images: The images that some of a chat's tokens stand for.
        pixel_span: For pixels that an op has normalized, how far apart black and white now lie.
        is_rearranged: Whether pixels have a model's own layout, not [height, width, channels].
        history: The effects that ops have had on the tokens, in order. The plan fills this in.
        key: The key that the facts were asked for under, for error messages.

    >>> facts = tfpp.op.Facts().with_id("pad", 1)
    >>> facts.special_id("pad"), facts.roles
    (1, {'pad': 1})
    """

    tokenizer: Tokenizer | None = None
    ids: tuple[tuple[str, int], ...] = ()
    filler: float | str | None = None
    aligned: tuple[str, ...] = ()
    segments: str | None = None
    is_packed: bool = False
    may_be_padded: bool = True
    masked: str | None = None
    loss: str | None = None
    encoding: EncodingFacts | None = None
    images: ChatImages | None = None
    pixel_span: float | None = None
    is_rearranged: bool = False
    history: tuple[Event, ...] = ()
    key: str = dataclasses.field(default="labels", compare=False)

    def replace(self, **changes: Any) -> Facts:
        """Returns a copy with some attributes changed.

        Args:
            **changes: The new values, by name.
        """
        return dataclasses.replace(self, **changes)

    def vocabulary(self) -> Facts:
        """Returns only the facts that still hold when the feature's values are rearranged."""
        return Facts(self.tokenizer, self.ids, self.filler, images=self.images)

    def renamed(self, names: Mapping[str, str]) -> Facts:
        """Returns these facts as they are once some features have been renamed.

        Args:
            names: The new key for each old one.
        """
        keys = {field: getattr(self, field) for field in ("segments", "masked", "loss")}
        moved = {field: names.get(key, key) for field, key in keys.items()}
        if self.images and self.images.files in names:
            moved["images"] = self.images.replace(files=names[self.images.files])
        return self.replace(aligned=tuple(names.get(key, key) for key in self.aligned), **moved)

    def with_id(self, role: str, token_id: object) -> Facts:
        """Returns facts that tell later ops, such as `mask_tokens`, that an id has a special role.

        Args:
            role: A role such as "pad", "bos", "eos", "cls" or "sep".
            token_id: The id. Anything but an int, such as a string token, is ignored.
        """
        is_id = isinstance(token_id, int)
        return self.replace(ids=(*self.ids, (role, token_id))) if is_id else self

    @property
    def model_roles(self) -> Mapping[str, int]:
        """The tokenizer's own id for each role, such as "pad" or "eos"."""
        return self.tokenizer.description.roles if self.tokenizer else {}

    @property
    def roles(self) -> dict[str, int]:
        """The id for each role. Those that the config string gave override the tokenizer's."""
        return {**self.model_roles, **dict(self.ids)}

    @property
    def special_ids(self) -> frozenset[int]:
        """The ids that the model itself treats as special."""
        return self.tokenizer.description.special_ids if self.tokenizer else frozenset()

    def require_tokenizer(self, alternative: str = "") -> Tokenizer:
        """Returns the tokenizer, or raises a ConfigError that says how to supply one.

        Args:
            alternative: An argument that lets the op do without a tokenizer, for the message.
        """
        if self.tokenizer is None:
            fix = f"pass model= or {alternative}" if alternative else "pass model="
            raise ConfigError(f"no tokenizer op before it writes {self.key!r}; {fix}.")
        return self.tokenizer

    def special_id(self, role: str, argument: str = "") -> int:
        """Returns the id of a special token, or raises a ConfigError if none is known.

        Args:
            role: A role such as "pad", "bos", "eos", "cls" or "sep".
            argument: The op's argument for giving the id directly, for the message.
        """
        if self.tokenizer is None and role in self.roles:
            return self.roles[role]
        return self.require_tokenizer(argument).special_id(role, argument and f"Pass {argument}.")
