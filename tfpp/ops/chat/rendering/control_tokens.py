"""Keeps the special tokens that a template writes apart from the same text in a message.

If a user's "<|im_end|>" became the token, it could end a turn and forge the next. But the messages
must be tokenized together with the template's text, so that the tokenizer's own rules for the
spaces around tokens apply. So the tokenizer gets a private spelling of each such token, with a mark
in front, and the template's text is respelled. The usual spelling is then ordinary text.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable

from tfpp.ops.chat.jinja.template import RenderError
from tfpp.ops.chat.messages.conversation import make_plain_chat
from tfpp.ops.chat.rendering.adapter import TemplateAdapter
from tfpp.tokenizers.description import steps
from tfpp.tokenizers.description.description import AddedToken, Description
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

MARK = "\ufdd0\ufdef"  # Unicode sets these noncharacters aside for a program's own use.
MARK_IN_CHAT = "A message holds U+FDD0 U+FDEF, which tfpp reserves. Remove these noncharacters."
_PREFIX = f"{MARK}\ufdd1"
_PLACEHOLDER = re.compile("image|img|video|audio", re.IGNORECASE)


class ControlTokens:
    """A model's control tokens: its special tokens, and other added tokens that divide turns.

    Args:
        description: The model's tokenizer.
        adapter: Its template.
        parse_special: The tokens that a message may write too, or True for all.

    Attributes:
        original: The model's tokenizer, unchanged.
        pattern: A pattern for any control token.
        reserved: The control tokens that only the template may write.
        protected: A pattern for those, or None if there are none.
        eos: The text of the EOS token, or "".
        placeholders: The reserved tokens that seem to stand for an image, a video or audio. A
            message that spells one of them was probably meant to have the token.
    """

    def __init__(
        self,
        description: Description,
        adapter: TemplateAdapter,
        *,
        parse_special: bool | Collection[str],
    ) -> None:
        self.original = description
        self._tokens = {token.text: token for token in description.added_tokens if token.special}
        self._tokens.update(_find_turn_dividers(description, adapter))
        if isinstance(parse_special, bool):
            parse_special = self._tokens if parse_special else ()
        added = [*self._tokens, *(token.text for token in description.added_tokens)]
        for text in sorted(set(parse_special) - set(added)):
            hint = did_you_mean(text, added) or " Add it with special_tokens=."
            raise ConfigError(f"parse_special names {text!r}, which the model lacks.{hint}")
        self.reserved = frozenset(self._tokens.keys() - set(parse_special))
        self.pattern = _match_any(self._tokens)
        self.protected = _match_any(self.reserved) if self.reserved else None
        eos = description.roles.get("eos")
        self.eos = next((text for text, token in self._tokens.items() if token.id == eos), "")
        self.placeholders = sorted(filter(_PLACEHOLDER.search, self.reserved))

    def respell(self, text: str) -> str:
        """Returns the spelling for a control token that the template wrote."""
        if text not in self.reserved:
            return text
        if self._tokens[text].single_word:
            raise RenderError(f"writes {text}, a single_word token, which needs parse_special=True")
        return _PREFIX + text

    def can_end_turn(self, text: str) -> bool:
        """Any control token can, except a BOS that is not also the EOS."""
        roles, token_id = self.original.roles, self._tokens[text].id
        return token_id != roles.get("bos") or token_id == roles.get("eos")

    def can_start_chunk(self, text: str) -> bool:
        """Whether text that is cut before this token gives the same ids."""
        token = self._tokens[text]
        is_normalized = token.normalized and self.original.normalizers
        return not (is_normalized or token.lstrip or token.single_word)

    def describe_tokenizer(self) -> Description:
        """Returns the tokenizer for respelled text. It must be run without `parse_special`."""
        original = self.original
        added = [token for token in original.added_tokens if token.text not in self._tokens]
        for text, token in self._tokens.items():
            if text in self.reserved:
                added.append(dataclasses.replace(token, text=_PREFIX + text, special=False))
            added.append(dataclasses.replace(token, special=text in self.reserved))
        ids = {token.id for token in self._tokens.values()}
        return dataclasses.replace(
            original,
            added_tokens=tuple(added),
            normalizers=(*original.normalizers, *self._make_unmarking_steps()),
            model=_remove_pieces(original.model, ids),
        )

    def _make_unmarking_steps(self) -> tuple[steps.Normalizer, ...]:
        """Returns the normalizers that old Llama files need, and none for any other tokenizer.

        Their special tokens are normalized, and so count only after a space. Anywhere else they
        stay text, from which the mark must be removed. The first step changes the mark where it
        follows a space, so that the second leaves it there.
        """
        adds_space = any(
            isinstance(step, steps.Prepend) or getattr(step, "add_dummy_prefix", False)
            for step in self.original.normalizers
        )
        if not (self.reserved and adds_space and any(t.normalized for t in self._tokens.values())):
            return ()
        after_space = steps.ReplaceText(steps.MARKER + _PREFIX, f"{steps.MARKER}{MARK}\ufdd2")
        return after_space, steps.ReplaceText(_PREFIX, "")


def _remove_pieces(model: steps.Model, ids: set[int]) -> steps.Model:
    """Removes tokens from the model, which would find user-defined pieces in any text."""
    if isinstance(model, steps.Bpe):
        ids = ids.intersection(model.frozen)
        model = dataclasses.replace(model, frozen=tuple(i for i in model.frozen if i not in ids))
    pieces = list(model.pieces)
    for token_id in ids:
        if token_id < len(pieces):
            pieces[token_id] = b""
    return dataclasses.replace(model, pieces=tuple(pieces))


def _find_turn_dividers(
    description: Description, adapter: TemplateAdapter
) -> dict[str, AddedToken]:
    """Returns the added tokens that divide turns, which DeepSeek does not call special.

    Those that open an answer, such as <think>, are not among them, since answers spell them out.
    """
    added = {token.text: token for token in description.added_tokens if _is_visible(token.text)}
    added = {**_find_user_defined(description), **added}
    try:
        rendered = adapter.render(make_plain_chat("?", "?", "?"))
    except RenderError:
        return {}
    spans, text = rendered.spans, rendered.text
    if len(spans) != 3:
        return {}
    pattern = _match_any([token for token in added if token in text])
    found = pattern.findall(text, spans[0].end, spans[1].start)[:1]
    found += pattern.findall(text, spans[1].end, spans[2].start)
    return {token: added[token] for token in found}


def _find_user_defined(description: Description) -> dict[str, AddedToken]:
    """Returns the pieces that act as added tokens, as those in Gemma's bare .model file do."""
    tokens = {}
    for step in description.normalizers:
        if not isinstance(step, steps.SentencePieceNormalizer):
            continue
        if not (step.add_dummy_prefix or step.remove_extra_whitespaces):
            texts = filter(_is_visible, map(bytes.decode, step.protected))
            tokens.update({text: AddedToken(text, description.ids[text]) for text in texts})
    return tokens


def _is_visible(text: str) -> bool:
    return bool(text.strip("▁ \t\n"))


def _match_any(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
