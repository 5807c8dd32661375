"""Decides which fields of a source to read, and as what.

Files may hold fields that are large and unused, or that have no fixed type. So only the fields that
the ops need are read, with the types that they have in a sample of the first examples. A field that
would have mattered is never left out silently: see `ObjectType`.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Callable

from tfpp.data.schema import from_values
from tfpp.data.schema.types import (
    BadExampleError,
    FeatureValues,
    MessageType,
    ObjectType,
    Type,
    WantedFields,
    innermost,
    parse_fields,
)
from tfpp.data.schema.value_types import infer_type
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_Examples = Sequence[dict[str, Any]]
_Warn = Callable[[str], None]

# The fields that published chat files have in only some of their examples.
_OPTIONAL_CHAT_FIELDS = parse_fields(
    [
        *(f"{name}:json" for name in ("tools", "documents", "chat_template_kwargs")),
        *("system:string=", "input:string=", "history:string[][]="),
    ]
)
# It stands for any field that might appear after the sample.
_ANY_NAME = "a name that no op knows"


def choose_types(
    sample: _Examples,
    stored: ObjectType | None,
    fields: Sequence[str],
    needs: WantedFields,
    warn: _Warn,
) -> ObjectType:
    """Returns the fields to read, with their types.

    Args:
        sample: The first examples.
        stored: The types that the first file states, if it does.
        fields: The user's declarations, such as "label:int64". Without any, `needs` decides.
        needs: The fields that the ops need.
        warn: Takes a warning about the fields that are left out.
    """
    found = infer_type(sample) or ObjectType()
    if stored is not None:
        stored_and_filled = copy.deepcopy(stored)
        _drop_mostly_null(stored_and_filled, found)
        found = stored_and_filled
    read = set(needs.read or ())
    # An op may do without a field, as setdefault does, so leaving it out would go unnoticed.
    for name in sorted((read & _filled_names(sample)) - set(found)):
        found[name] = (stored or ObjectType()).get(name) or _infer_rare_type(sample, name)
    declared = parse_fields(fields)
    types = _select_declared(found, declared, sample) if declared else found
    _apply_conventions(types, declared, read | _filled_names(sample))
    if not declared:
        types = _select_needed(types, sample, needs, warn, is_stored=stored is not None)
        types.absent_from_sample = frozenset(read - set(types))
    return types


def choose_stored_types(
    stored: ObjectType, fields: Sequence[str], needs: WantedFields, owner: str
) -> ObjectType:
    """Like `choose_types`, for a folder that states the types of all its examples.

    `owner` is what messages call that folder.
    """
    if declared := parse_fields(fields):
        for name in declared:
            if name not in stored and name.partition("/")[0] not in stored:
                raise ConfigError(
                    f"{owner} has no feature {name!r}; it has {list(stored)}."
                    + did_you_mean(name, stored)
                )
        return _select_declared(stored, declared, [])
    read = set(needs.read or ())
    types = ObjectType((k, v) for k, v in stored.items() if k in read or needs.reaches_output(k, v))
    # If the ops will fail for lack of a field, their message should list all that there are.
    return stored if not types or (read and read.isdisjoint(stored)) else types


def watch_for_late_fields(
    types: ObjectType, sample: _Examples, needs: WantedFields, *, is_stored: bool
) -> None:
    """Sets `types.ignored` if a field that first appears after the sample could matter."""
    could_reach_output = any(needs.reaches_output(_ANY_NAME, one) for one in ("string", ["int64"]))
    if types.is_closed and not is_stored:
        types.ignored = set()  # Every field without a type is an error, so none is ignored.
    elif could_reach_output or types.absent_from_sample or types.is_closed:
        types.ignored = _filled_names(sample) - set(types)


def warn_of_late_fields(
    examples: _Examples, types: ObjectType, needs: WantedFields, warn: _Warn
) -> None:
    """Warns of the fields that the sample lacked, and ignores them from then on."""
    if types.ignored is None:
        return
    known = {*types, *types.ignored}
    if not set().union(*examples) <= known:
        late = _filled_names(examples) - known
        _warn_of_left_out(late & _untyped_in_output(types, examples, needs), types, warn)
        types.ignored.update(late)


def _filled_names(examples: _Examples) -> set[str]:
    """Returns the fields that are not null in at least one example."""
    return {key for example in examples for key, value in example.items() if value is not None}


def _infer_rare_type(sample: _Examples, name: str) -> Type:
    """A tf.train.Example that lacks a feature counts as having an empty list of it."""
    is_record = any(type(example.get(name)) is FeatureValues for example in sample)
    gap = FeatureValues() if is_record else None
    return infer_type([example.get(name, gap) for example in sample], name)


def _drop_mostly_null(stored: Type, inferred: Type) -> None:
    """Removes the stored fields that inference gave no type, so that all formats behave alike."""
    item, inferred_item = innermost(stored)[0], innermost(inferred)[0]
    if isinstance(item, dict) and isinstance(inferred_item, dict) and inferred_item:
        for name in list(item):
            if name in inferred_item:
                _drop_mostly_null(item[name], inferred_item[name])
            else:
                del item[name]


def _apply_conventions(types: ObjectType, declared: Mapping[str, Type], present: set[str]) -> None:
    """Gives chats and Hugging Face's images their usual types, unless the user declared others."""
    named_without_type = [name for name, type_ in declared.items() if type_ is None]
    untyped = [name for name in types if not declared or name in named_without_type]
    has_chat = False
    for name in untyped:
        item = innermost(types[name])[0]
        if chat := _chat_type(types[name]):
            has_chat = True
            if "extra" not in item:  # Messages that tfpp wrote are in that form already.
                types[name] = chat
        elif isinstance(item, dict) and item == {"bytes": "string", "path": "string"}:
            # The path of an image is null if it did not come from a file.
            item.update(parse_fields(["path:string="]))
    if has_chat or "instruction" in types:
        for name in sorted(_OPTIONAL_CHAT_FIELDS.keys() & present):
            usual = _OPTIONAL_CHAT_FIELDS[name]
            fits = usual == "json" or innermost(types.get(name))[0] in (None, "string")
            if fits and (name in untyped or not declared):
                types[name] = usual


def _chat_type(type_: Type) -> Type:
    """Returns the fixed type of a message or a list of messages, or None for anything else."""
    item, rank = innermost(type_)
    keys = set(item) if rank <= 1 and isinstance(item, dict) else set()
    if "role" in keys and not keys.isdisjoint(["content", "tool_calls"]):
        message = MessageType()
    elif {"from", "value"} <= keys:
        message = MessageType("from", "value")
    else:
        return None
    return [message] if rank else message


def _select_declared(
    found: Mapping[str, Type], declared: Mapping[str, Type], sample: Sequence[Any]
) -> ObjectType:
    """Keeps the declared fields, where "a/b" is a field of the object or objects under "a"."""
    types = ObjectType()
    inside: dict[str, dict[str, Type]] = collections.defaultdict(dict)
    for name, type_ in declared.items():
        parent, _, rest = name.partition("/")
        if rest and not any(name in item for item in [found, *sample]):
            inside[parent][rest] = type_
            types[parent] = None  # This keeps its place in the order.
        elif type_ is not None:
            types[name] = type_
        else:
            types[name] = found.get(name) or infer_type([item.get(name) for item in sample], name)
    for parent, children in inside.items():
        values = [item.get(parent) for item in sample]
        known, rank = innermost(found.get(parent) or infer_type(values, parent))
        for _ in range(rank):
            values = [item for value in values if isinstance(value, list) for item in value]
            # A declared type is that of the feature, which includes the lists around the object.
            children = {k: v[0] if isinstance(v, list) else v for k, v in children.items()}
        known = known if isinstance(known, dict) else ObjectType()
        type_ = _select_declared(
            known, children, [value for value in values if isinstance(value, dict)]
        )
        type_ = ObjectType({**known, **type_}) if parent in declared else type_
        for _ in range(rank):
            type_ = [type_]
        types[parent] = type_
    return types


def _select_needed(
    types: ObjectType, sample: _Examples, needs: WantedFields, warn: _Warn, *, is_stored: bool
) -> ObjectType:
    """Keeps the fields that an op reads or that reach the output."""
    read = set(needs.read or ())
    if read & set(types):
        left_out = _untyped_in_output(types, sample, needs)
        for name in [name for name in types if name not in read]:
            if not needs.reaches_output(name, types[name]):
                del types[name]
            elif not _fits(ObjectType({name: types[name]}), sample):
                left_out.add(name)
                del types[name]
        _warn_of_left_out(left_out, types, warn)
        return types
    # If the ops will fail for lack of a field, their message should list all that there are.
    wanted = {k: v for k, v in types.items() if read or needs.reaches_output(k, v)} or types
    takes_all = len(wanted) == len(types)
    if takes_all and not is_stored:
        types.close()
        return types
    _warn_of_left_out(_untyped_in_output(types, sample, needs), wanted, warn)
    types.is_closed = takes_all
    return types if takes_all else ObjectType(wanted)


def _untyped_in_output(types: ObjectType, sample: _Examples, needs: WantedFields) -> set[str]:
    """Returns the fields that are too rare to have a type, but would reach the output."""
    untyped = sorted(_filled_names(sample) - set(types))
    return {name for name in untyped if needs.reaches_output(name, _infer_rare_type(sample, name))}


def _warn_of_left_out(names: set[str], kept: Iterable[str], warn: _Warn) -> None:
    if names:
        warn(
            f"the fields {sorted(names)} are left out: no op reads them, and they are missing "
            f"or of another type in some examples. To keep one, declare it, as in --fields "
            f"{','.join([*kept, min(names)])}:json."
        )


def _fits(types: ObjectType, sample: _Examples) -> bool:
    try:
        from_values.to_arrays(sample, types)
    except BadExampleError:
        return False
    return True
