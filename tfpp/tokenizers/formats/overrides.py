"""Applies the options that change a tokenizer in the same way, whatever its format."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tfpp.tokenizers.description import common_steps, decoders, steps, unicode
from tfpp.tokenizers.description.description import AddedToken, Description, InputLayout, Slot
from tfpp.tokenizers.formats import special_tokens
from tfpp.tokenizers.sources.options import ROLES, Options
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource
from tfpp_registry import ConfigError


def apply_options(description: Description, source: TokenizerSource) -> Description:
    """Returns a description as the source's options change it."""
    options = source.options
    if options.extra_pieces:
        description = _add_extra_pieces(description, options.extra_pieces)
    if options.special_tokens:
        description = _add_special_tokens(description, source)
    for role in ROLES:
        if getattr(options, f"{role}_token") is not None:
            description = _set_role(description, source, role)
    if isinstance(description.model, steps.WordPiece):
        description = _apply_wordpiece_options(description, description.model, options)
    if options.add_prefix_space is not None:
        description = _set_prefix_space(description, options.add_prefix_space)
    return description


def _add_extra_pieces(description: Description, pieces: tuple[str, ...]) -> Description:
    """Adds pieces to a tokenizer.json, as `add_tokens` does. A .model's reader adds its own."""
    known = description.ids
    new = [text for text in dict.fromkeys(pieces) if text not in known]
    new = [text for text in new if text.replace(" ", steps.MARKER) not in known]
    first_id = len(description.tokens)
    added = [AddedToken(text, id_, special=False) for id_, text in enumerate(new, first_id)]
    return replace(
        description,
        tokens=(*description.tokens, *new),
        added_tokens=(*description.added_tokens, *added),
    )


def _add_special_tokens(description: Description, source: TokenizerSource) -> Description:
    """Applies `special_tokens`. One that is given no id keeps its own, or else gets the next."""
    tokens, ids = list(description.tokens), dict(description.ids)
    added = {token.id: token for token in description.added_tokens}
    new: dict[str, int] = {}
    for text, wanted in source.options.special_tokens:
        id_ = ids.get(text, len(tokens)) if wanted is None else wanted
        source.vocabulary.check_size(id_ + 1)
        tokens += [""] * (id_ + 1 - len(tokens))
        occupant = tokens[id_]
        if ids.get(text, id_) != id_:
            raise ConfigError(
                f"special_tokens gives {text!r} the id {id_}, but in {source.name} it has "
                f"{ids[text]}. Leave it out, or give it that id."
            )
        # A special token that has no role may be renamed, as Llama 3's reserved ones are meant to.
        is_spare = id_ in description.special_ids and id_ not in description.roles.values()
        if occupant not in ("", text) and (occupant in new or not is_spare):
            raise ConfigError(
                f"special_tokens gives {text!r} the id {id_}, which is {occupant!r} in "
                f"{source.name}. The first free id is {len(tokens)}."
            )
        ids.pop(occupant, None)
        tokens[id_], ids[text], new[text] = text, id_, id_
        if occupant == text and id_ in added:
            added[id_] = replace(added[id_], special=True)
        else:
            added[id_] = AddedToken(text, id_)
    return replace(
        description,
        tokens=tuple(tokens),
        added_tokens=tuple(added.values()),
        special_ids=description.special_ids | set(new.values()),
        roles={**special_tokens.find_roles(new, {}, {}), **description.roles},
    )


def _set_role(description: Description, source: TokenizerSource, role: str) -> Description:
    """Applies an option such as `eos_token`, to the model and the input's layout too."""
    token = getattr(source.options, f"{role}_token")
    id_ = description.ids.get(token) if isinstance(token, str) else token
    if id_ is None or not any(description.tokens[id_ : id_ + 1]):
        fix = f" To add it, pass special_tokens=[{token!r}] too." if isinstance(token, str) else ""
        raise ConfigError(f"{role}_token: {source.name} has no token {token!r}.{fix}")
    changes: dict[str, Any] = {"roles": {**description.roles, role: id_}}
    # A model without a padding token may pad with an ordinary one, which must stay text.
    if role != "pad" and id_ not in description.special_ids:
        others = (added for added in description.added_tokens if added.id != id_)
        changes["added_tokens"] = (*others, AddedToken(description.tokens[id_], id_))
        changes["special_ids"] = description.special_ids | {id_}
    model = description.model
    is_sentencepiece = isinstance(description.decoder, decoders.SentencePieceDecoder)
    if role == "unk" and model.unk_id != steps.NO_ID and not is_sentencepiece:
        if id_ >= len(model.pieces):
            raise ConfigError(f"unk_token must be one of the model's own tokens, not {token!r}.")
        changes["model"] = replace(model, unk_id=id_)
    framing = {slot.content for slot in description.layout.single}
    is_encoder = all(description.roles.get(name) in framing for name in ("cls", "sep"))
    opener, closer = ("cls", "sep") if is_encoder else ("bos", "eos")
    if role in (opener, closer) and role in description.roles:
        ends = description.roles.get(opener), description.roles.get(closer)
        layouts = (
            _replace_in_layout(slots, *ends, role == opener, id_) for slots in description.layout
        )
        changes["layout"] = InputLayout(*layouts)
    return replace(description, **changes)


def _replace_in_layout(
    slots: tuple[Slot, ...], opener: int | None, closer: int | None, is_opener: bool, new: int
) -> tuple[Slot, ...]:
    """Puts `new` in the place of the token that opens each text, or of the one that closes it."""
    result = []
    for slot, following in zip(slots, (*slots[1:], Slot(0))):
        # Where one token both opens and closes, it opens only if a text follows it.
        opens = slot.content == opener and (opener != closer or isinstance(following.content, str))
        is_replaced = opens if is_opener else slot.content == closer and not opens
        result.append(slot._replace(content=new) if is_replaced else slot)
    return tuple(result)


def _apply_wordpiece_options(
    description: Description, model: steps.WordPiece, options: Options
) -> Description:
    if options.never_split:
        tokens = {token.text: token for token in description.added_tokens}
        ids = description.ids
        for word in filter(ids.__contains__, options.never_split):
            tokens[word] = AddedToken(word, ids[word], special=False, single_word=True)
        others = tuple(dict.fromkeys(word for word in options.never_split if word not in ids))
        description = replace(description, added_tokens=tuple(tokens.values()), never_split=others)
    if options.normalize == "tf_text":
        lower_case = common_steps.lowercase() in description.normalizers
        if options.strip_accents not in (None, lower_case):
            raise ConfigError(
                "tf.text strips accents exactly when it lower-cases; to choose them apart, pass "
                "normalize='bert'."
            )
        model = replace(model, max_word_length=100, counts_bytes=True)
        description = replace(
            description,
            normalizers=common_steps.tf_text_normalizers(lower_case),
            splitters=(common_steps.tf_text_splitter(),),
            model=model,
        )
    if options.max_input_chars_per_word is not None:
        longest = options.max_input_chars_per_word
        description = replace(description, model=replace(model, max_word_length=longest))
    return description


def _set_prefix_space(description: Description, add: bool) -> Description:
    """Applies `add_prefix_space`. That changes nothing in a model that drops spaces, like BERT."""
    if description.is_byte_level:
        splitters = description.splitters
        if not add:
            splitters = tuple(step for step in splitters if step != steps.PrefixSpace())
        elif steps.PrefixSpace() not in splitters:
            # It must come first, or each word that an earlier splitter made would get a space.
            splitters = (steps.PrefixSpace(), *splitters)
        return replace(description, splitters=splitters, trim_keeps_first_space=add)
    return _set_first_marker(description, add)


def _set_first_marker(description: Description, add: bool) -> Description:
    """Applies `add_prefix_space` to a model that writes spaces as markers.

    The first marker can come from sentencepiece's normalizer, a Metaspace or a Prepend, and the
    decoder must remove it again.
    """
    normalizers, splitters = list(description.normalizers), list(description.splitters)
    decoder = description.decoder
    prepend = steps.Prepend(steps.MARKER)
    metaspaces = [step for step in splitters if isinstance(step, steps.Metaspace)]
    sentencepiece_steps = [
        step for step in normalizers if isinstance(step, steps.SentencePieceNormalizer)
    ]
    adds_now = (
        prepend in normalizers
        or any(step.prepend != "never" for step in metaspaces)
        or any(step.add_dummy_prefix for step in sentencepiece_steps)
    )
    if add == adds_now:
        return description
    if sentencepiece_steps:
        normalizers[normalizers.index(sentencepiece_steps[0])] = replace(
            sentencepiece_steps[0], add_dummy_prefix=add
        )
    if metaspaces:
        index = splitters.index(metaspaces[0])
        splitters[index] = replace(metaspaces[0], prepend="always" if add else "never")
        whitespace = unicode.table("whitespace")
        if not add and splitters[:index] == [steps.SplitChars(removed=whitespace)]:
            # T5's file drops every space and lets each word's prefix stand for it.
            normalizers += [
                steps.ReplaceRuns(whitespace, 1, " "),
                steps.Strip(whitespace, True, True),
            ]
            del splitters[0]
    elif not add:
        normalizers = [step for step in normalizers if step != prepend]
    elif steps.ReplaceText(" ", steps.MARKER) in normalizers:
        splitters.insert(0, steps.Metaspace(steps.MARKER, "always", split=False))
    if isinstance(decoder, decoders.SentencePieceDecoder):
        decoder = replace(decoder, add_dummy_prefix=add)
    elif isinstance(decoder, decoders.MetaspaceDecoder):
        decoder = replace(decoder, strips_first=add)
    elif isinstance(decoder, decoders.ByteFallbackDecoder):
        decoder = replace(decoder, stripped_spaces=int(add))
    return replace(
        description, normalizers=tuple(normalizers), splitters=tuple(splitters), decoder=decoder
    )
