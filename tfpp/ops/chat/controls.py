"""The tokens that only a template may write.

The tokenizer gets a second spelling for each, with a mark in front, and the template's text is
respelled. It then reads a whole chat at once, by its own rules for the spaces around tokens, while
the usual spellings, in a message, stay text.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable

from tfpp.ops.chat.conversation import Conversation
from tfpp.ops.chat.shapes import Shaper
from tfpp.ops.chat.template import RenderError
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

MARK = "\ufdd0\ufdef"  # noncharacters, which Unicode sets aside for a program's own use
MARK_IN_CHAT = "A message holds U+FDD0 U+FDEF, which tfpp reserves. Remove these noncharacters."
_PREFIX = f"{MARK}\ufdd1"
_PLACEHOLDER = re.compile("image|img|video|audio", re.IGNORECASE)


class Controls:
    def __init__(
        self, description: Description, shaper: Shaper, *, parse_special: bool | Collection[str]
    ) -> None:
        """`parse_special` names the tokens that a message may write too, or is True for all."""
        self.original = description
        self._tokens = {token.text: token for token in description.added_tokens if token.special}
        self._tokens.update(_turn_markers(description, shaper))
        if isinstance(parse_special, bool):
            parse_special = self._tokens if parse_special else ()
        added = [*self._tokens, *(token.text for token in description.added_tokens)]
        for text in sorted(set(parse_special) - set(added)):
            hint = did_you_mean(text, added) or " Add it with special_tokens=."
            raise ConfigError(f"parse_special names {text!r}, which the model lacks.{hint}")
        self.marked = frozenset(self._tokens.keys() - set(parse_special))
        self.pattern = _any_of(self._tokens)
        self.protected = _any_of(self.marked) if self.marked else None
        eos = description.roles.get("eos")
        self.eos = next((text for text, token in self._tokens.items() if token.id == eos), "")
        # A message that spells one of these was probably meant to have the token.
        self.placeholders = sorted(filter(_PLACEHOLDER.search, self.marked))

    def spelling(self, text: str) -> str:
        if text not in self.marked:
            return text
        if self._tokens[text].single_word:
            raise RenderError(f"writes {text}, a single_word token, which needs parse_special=True")
        return _PREFIX + text

    def can_end_turn(self, text: str) -> bool:
        roles, token_id = self.original.roles, self._tokens[text].id
        return token_id != roles.get("bos") or token_id == roles.get("eos")

    def can_start_chunk(self, text: str) -> bool:
        """Whether text that is cut before this token gives the same ids."""
        token = self._tokens[text]
        is_normalized = token.normalized and self.original.normalizers
        return not (is_normalized or token.lstrip or token.single_word)

    def description(self) -> Description:
        """Returns the tokenizer that reads respelled text without `parse_special`."""
        original = self.original
        added = [token for token in original.added_tokens if token.text not in self._tokens]
        for text, token in self._tokens.items():
            if text in self.marked:
                added.append(dataclasses.replace(token, text=_PREFIX + text, special=False))
            added.append(dataclasses.replace(token, special=text in self.marked))
        ids = {token.id for token in self._tokens.values()}
        return dataclasses.replace(
            original,
            added_tokens=tuple(added),
            normalizers=(*original.normalizers, *self._unmarking()),
            model=_without(original.model, ids),
        )

    def _unmarking(self) -> tuple[steps.Normalizer, ...]:
        """Normalized tokens of old Llama files count only after a space, and are text elsewhere."""
        adds_space = any(
            isinstance(step, steps.Prepend) or getattr(step, "add_dummy_prefix", False)
            for step in self.original.normalizers
        )
        if not (self.marked and adds_space and any(t.normalized for t in self._tokens.values())):
            return ()
        after_space = steps.ReplaceText(steps.MARKER + _PREFIX, f"{steps.MARKER}{MARK}\ufdd2")
        return after_space, steps.ReplaceText(_PREFIX, "")


def _without(model: steps.Model, ids: set[int]) -> steps.Model:
    """SentencePiece's user-defined pieces are found by the model itself, in any text."""
    if isinstance(model, steps.Bpe):
        ids = ids.intersection(model.frozen)
        model = dataclasses.replace(model, frozen=tuple(i for i in model.frozen if i not in ids))
    pieces = list(model.pieces)
    for token_id in ids:
        if token_id < len(pieces):
            pieces[token_id] = b""
    return dataclasses.replace(model, pieces=tuple(pieces))


def _turn_markers(description: Description, shaper: Shaper) -> dict[str, AddedToken]:
    """Returns the added tokens that divide turns: DeepSeek does not call its own special.

    Those that open an answer, such as <think>, are not among them. Answers spell these out.
    """
    added = {token.text: token for token in description.added_tokens if token.text.strip("▁ \t\n")}
    added = {**_user_defined(description), **added}
    roles = ("user", "assistant", "user")
    try:
        rendered = shaper.render(Conversation([{"role": role, "content": "?"} for role in roles]))
    except RenderError:
        return {}
    spans, text = rendered.spans, rendered.text
    if len(spans) != len(roles):
        return {}
    pattern = _any_of([token for token in added if token in text])
    found = pattern.findall(text, spans[0].end, spans[1].start)[:1]
    found += pattern.findall(text, spans[1].end, spans[2].start)
    return {token: added[token] for token in found}


def _user_defined(description: Description) -> dict[str, AddedToken]:
    """Returns the pieces that act as added tokens, as those in Gemma's bare .model file do."""
    return {
        text: AddedToken(text, description.ids[text])
        for step in description.normalizers
        if isinstance(step, steps.SentencePieceNormalizer)
        and not (step.add_dummy_prefix or step.remove_extra_whitespaces)
        for text in map(bytes.decode, step.protected)
        if text.strip("▁ \t\n")
    }


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
