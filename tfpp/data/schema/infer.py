"""Decides which fields of a source to read, and as what."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Callable

from tfpp.data.schema import from_values
from tfpp.data.schema import types as schema
from tfpp.data.schema.types import Message, MisfitError, Object, Type, WantedFields

# Fields that published chats have in only some of their examples.
_BESIDE_CHATS = schema.parse_fields(
    [
        *(f"{name}:json" for name in ("tools", "documents", "chat_template_kwargs")),
        *("system:string=", "input:string=", "history:string[][]="),
    ]
)


def choose_types(
    sample: Sequence[dict[str, Any]],
    stored: Object | None,
    fields: Sequence[str],
    needs: WantedFields,
    warn: Callable[[str], None],
) -> Object:
    """`sample` holds the first examples, and `stored` the types that the file itself gives.

    `fields` are the user's declarations.
    """
    found = schema.infer(sample) or Object()
    if stored is not None:
        found = _where_filled(copy.deepcopy(stored), found)
    read = set(needs.read or ())
    # An op may do without a field, as setdefault does, so leaving it out would go unnoticed.
    for name in sorted((read & _filled(sample)) - set(found)):
        found[name] = (stored or Object()).get(name) or _rare_type(sample, name)
    declared = schema.parse_fields(fields)
    types = schema.select(found, declared, sample) if declared else found
    whole = [name for name in types if not declared or declared.get(name, ...) is None]
    chats = {name: chat for name in whole if (chat := _chat_type(types[name]))}
    # Those that tfpp wrote are in that form already.
    types.update({k: v for k, v in chats.items() if "extra" not in schema.innermost(types[k])[0]})
    for name in whole:
        # Hugging Face stores an image as its bytes and a path, which is null where it had none.
        item = schema.innermost(types[name])[0]
        if isinstance(item, dict) and item == {"bytes": "string", "path": "string"}:
            item.update(schema.parse_fields(["path:string="]))
    if chats or "instruction" in types:
        for name in sorted(_BESIDE_CHATS.keys() & (read | _filled(sample))):
            is_alike = schema.innermost(types.get(name))[0] in (None, "string")
            if (name in whole or not declared) and (is_alike or _BESIDE_CHATS[name] == "json"):
                types[name] = _BESIDE_CHATS[name]

    if not declared:
        types = _in_use(types, sample, warn, needs, is_stored=stored is not None)
        types.unseen = frozenset(read - set(types))
    return types


def _filled(sample: Sequence[dict[str, Any]]) -> set[str]:
    return {key for item in sample for key, value in item.items() if value is not None}


def _rare_type(sample: Sequence[dict[str, Any]], name: str) -> Type:
    """A record that lacks a feature has an empty list of it."""
    is_record = any(type(item.get(name)) is schema.Values for item in sample)
    gap = schema.Values() if is_record else None
    return schema.infer([item.get(name, gap) for item in sample], name)


def _in_use(
    types: Object,
    sample: Sequence[dict[str, Any]],
    warn: Callable[[str], None],
    needs: WantedFields,
    *,
    is_stored: bool,
) -> Object:
    read = set(needs.read or ())
    if needs.read is None or not read & set(types):
        # An op that lacks its field lists those that there are, so none is hidden from it.
        wanted = {k: v for k, v in types.items() if read or needs.passes(k, v)} or types
        if len(wanted) == len(types) and not is_stored:
            schema.close(types)
        else:
            _warn_of_left_out(_rare(types, sample, needs), wanted, warn)
        types.closed = len(wanted) == len(types)
        return types if types.closed else Object(wanted)
    left_out = _rare(types, sample, needs)
    for name in [name for name in types if name not in read]:
        if not needs.passes(name, types[name]):
            del types[name]
        elif _misfits(Object({name: types[name]}), sample):
            left_out.add(name)
            del types[name]
    _warn_of_left_out(left_out, types, warn)
    return types


def warn_of_late_fields(
    examples: Sequence[dict[str, Any]],
    types: Object,
    needs: WantedFields,
    warn: Callable[[str], None],
) -> None:
    """Reports the fields that the first examples lacked, and passes over them from then on."""
    passed_over = types.passed_over
    if passed_over is not None and not set().union(*examples) <= {*types, *passed_over}:
        late = _filled(examples) - {*types, *passed_over}
        _warn_of_left_out(late & _rare(types, examples, needs), types, warn)
        passed_over.update(late)


def _rare(types: Object, sample: Sequence[dict[str, Any]], needs: WantedFields) -> set[str]:
    """The fields that have no type, but would reach the output."""
    untyped = _filled(sample) - set(types)
    return {name for name in untyped if needs.passes(name, _rare_type(sample, name))}


def _warn_of_left_out(names: set[str], kept: Iterable[str], warn: Callable[[str], None]) -> None:
    if names:
        warn(
            f"the fields {sorted(names)} are left out: no op reads them, and they are missing "
            f"or of another type in some examples. To keep one, declare it, as in --fields "
            f"{','.join([*kept, min(names)])}:json."
        )


def _where_filled(stored: Type, seen: Type) -> Type:
    """Leaves out the stored fields that are mostly null, as those of JSON are."""
    item, seen_item = schema.innermost(stored)[0], schema.innermost(seen)[0]
    if isinstance(item, dict) and isinstance(seen_item, dict) and seen_item:
        for name in list(item):
            if name in seen_item:
                _where_filled(item[name], seen_item[name])
            else:
                del item[name]
    return stored


def _chat_type(type_: Type) -> Type:
    """A message, or a list of them, has the same features whatever else its examples hold."""
    item, rank = schema.innermost(type_)
    keys = set(item) if rank <= 1 and isinstance(item, dict) else set()
    if "role" in keys and not keys.isdisjoint(["content", "tool_calls"]):
        message = Message()
    elif {"from", "value"} <= keys:
        message = Message("from", "value")
    else:
        return None
    return [message] if rank else message


def _misfits(types: Object, sample: Sequence[dict[str, Any]]) -> bool:
    try:
        from_values.arrays(sample, types)
    except MisfitError:
        return True
    return False
