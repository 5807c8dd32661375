"""Which feature a token op works on, and which special ids go with it."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfpp.ops.context import TokenKey, TokenLimit, current_build
from tfpp.ops.models import load_tokenizer
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError


def record_tokenizer(key: str, tokenizer: Tokenizer | None) -> None:
    """Notes that the op being built writes tokens to `key`, the default of later token ops."""
    build = current_build()
    build.latest_key = key
    build.token_keys[key] = TokenKey(tokenizer)


def offer_limit(key: str) -> TokenLimit:
    """Lets later ops limit the tokens of `key`. The op being built must obey the limit exactly."""
    build = current_build()
    limit = TokenLimit(open_at=build.step + 1)
    if build.stop_early:
        build.token_keys[key] = dataclasses.replace(build.token_keys[key], limit=limit)
    return limit


def record_copy(source: str, target: str) -> None:
    """Notes that `target` holds tokens of the same vocabulary as `source`."""
    known = current_build().token_keys
    if source != target:
        known[target] = dataclasses.replace(known.get(source, TokenKey()), limit=None)


class TokenKeys:
    """Resolves a token op's `key`, `inkey`, `outkey` and `model`, while the op is built."""

    def __init__(
        self, key: str | None, inkey: str | None, outkey: str | None, model: str | None = None
    ) -> None:
        self._build = current_build()
        self.source = key or inkey or self._build.latest_key
        self.target = key or outkey or self.source
        known = self._build.token_keys.setdefault(self.source, TokenKey())
        record_copy(self.source, self.target)
        self.tokenizer = known.tokenizer if model is None else load_tokenizer(model)
        self.explicit_ids = known.explicit_ids
        if known.tokenizer is None:
            self._update(tokenizer=self.tokenizer)

    def require_tokenizer(self, alternative: str = "") -> Tokenizer:
        """Returns the tokenizer, or raises. `alternative` names arguments that do without one."""
        if self.tokenizer is None:
            raise ConfigError(
                f"no tokenizer op before it writes {self.source!r}; pass model="
                + (f" or {alternative}." if alternative else ".")
            )
        return self.tokenizer

    def special_id(self, role: str, argument: str) -> int:
        """Returns the id of the model's "pad", "cls", ... token. `argument` overrides it."""
        return self.require_tokenizer(argument).special_id(role, f"Pass {argument}.")

    def record_id(self, role: str, token_id: int) -> None:
        """Tells later ops, such as mask_tokens, that this id has a special role."""
        self._update(explicit_ids=(*self.explicit_ids, (role, token_id)))

    def adds_token(self, *, at_end: bool) -> None:
        """Lets a later op still limit the tokenizer: one token more does not change the rest."""
        if limit := self._open_limit():
            limit.open_at += 1
            limit.is_extended = True
            limit.ends_with_added_token |= at_end

    def keeps_first(self, count: int, *, and_last: bool = False) -> bool:
        """Lets the tokenizer op stop after `count` tokens, if no op in between needs more.

        Returns whether the sequences will arrive with at most `count` tokens.
        """
        limit = self._open_limit()
        if limit is None or (and_last and not limit.ends_with_added_token):
            return False
        limit.count = count
        return not limit.is_extended

    def _open_limit(self) -> TokenLimit | None:
        # Writing to another key leaves the source in the result, so it must stay whole.
        limit = self._build.token_keys[self.target].limit
        return limit if limit and limit.open_at == self._build.step else None

    def _update(self, **changes: Any) -> None:
        known = self._build.token_keys
        known[self.target] = dataclasses.replace(known[self.target], **changes)
