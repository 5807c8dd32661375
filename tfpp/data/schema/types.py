"""The types of a source's fields: as stored, as declared, or as its first examples show them.

A type is the name of a dtype, "json" for any value as its JSON text, a list that holds its items'
type and perhaps their fixed number, or an Object. None stands for values not seen yet.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfpp.data.schema.fields import Field, Path, nested
from tfpp_registry import ConfigError

MAX_DEPTH = 16

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ("string", "bool", *_INTEGERS, "float16", "float32", "float64", "json")
_ALIASES = {"str": "string", "int": "int64", "float": "float32"}
_DECLARATION = re.compile(r"^(.*?)(?::(\w+)((?:\[\])*)(=.*)?)?$", re.DOTALL)

Type = Any


class MisfitError(ValueError):
    """An example cannot be read. The caller knows where it came from."""


class Object(dict):
    """The types of an object's fields. If it is closed, any other field is a mistake."""

    closed = False
    # Fields that an op would read, but that the first examples lack. Having one is a mistake.
    unseen: frozenset[str] = frozenset()
    # The fields that are not read and need no further report. None if no new one would matter.
    passed_over: set[str] | None = None

    def is_any_new(self, names: Iterable[str]) -> bool:
        """Whether a field must be reported. A reader's fast path then leaves the block alone."""
        known = self.passed_over
        return known is not None and any(name not in self and name not in known for name in names)


class Message(Object):
    """A message of a chat: who speaks, the plain text, and under "extra" all the rest as JSON."""

    closed = True

    def __init__(self, speaker: str = "role", text: str = "content") -> None:
        super().__init__({speaker: "string", text: "string", "extra": "string"})


class Values(list):
    """A feature of a tf.train.Example, which does not say whether one value is a scalar."""


@dataclasses.dataclass(frozen=True)
class WantedFields:
    """What a pipeline wants of the fields. By default, all of them."""

    # The fields that its ops read; None if that is unknown.
    read: Collection[str] | None = None
    # Whether a field of some type, which no op reads, reaches the output.
    passes: Callable[[str, Type], bool] = lambda name, type_: True


def parse_fields(declarations: Iterable[str]) -> dict[str, Type]:
    """Reads "label:int64", "words:string[]", "weight:float32=1" or a name with no type."""
    fields = {}
    for declaration in declarations:
        name, dtype, axes, default = _DECLARATION.findall(declaration)[0]
        type_: Type = _ALIASES.get(dtype, dtype) or None
        if type_ not in (None, *_DTYPES):
            raise ConfigError(f"--fields {declaration}: a dtype is one of {', '.join(_DTYPES)}.")
        if default[1:] and (axes or type_ == "json"):
            raise ConfigError(f"--fields {declaration}: only one value has a default; end at '='.")
        type_ = type_ and Declared(type_)
        if default:
            type_.default = [] if axes else default[1:]
        for _ in range(len(axes) // 2):
            type_ = [type_]
        fields[name.strip()] = type_
    return fields


def fields_in(type_: Type, path: Path = (), shape: tuple[int | None, ...] = ()) -> list[Field]:
    """Lists the features of an example. A list of objects becomes a dict of lists."""
    if isinstance(type_, dict):
        return [f for name, item in type_.items() for f in fields_in(item, (*path, name), shape)]
    if isinstance(type_, list):
        return fields_in(type_[0], path, (*shape, type_[1] if len(type_) > 1 else None))
    return [Field(path, "string" if type_ in (None, "json") else str(type_), shape)]


def types_of(fields: Iterable[Field]) -> Object:
    """The inverse of `fields_in`."""
    types = Object()
    for field in fields:
        parent, type_ = types, field.dtype
        for key in field.path[:-1]:
            parent = parent.setdefault(key, Object())
        for size in reversed(field.shape):
            type_ = [type_] if size is None else [type_, size]  # type: ignore[assignment]
        parent[field.path[-1]] = type_
    return types


def batch_spec(fields: Iterable[Field]) -> dict[str, Any]:
    """Returns the specs of a batch, with every varying axis ragged."""

    def spec(field: Field) -> tf.TypeSpec:
        shape = [None, *field.shape]
        if not field.ragged_rank:
            return tf.TensorSpec(shape, field.dtype)
        return tf.RaggedTensorSpec(shape, field.dtype, field.ragged_rank)

    return nested((field.path, spec(field)) for field in fields)


def infer(values: Sequence[Any], name: str = "", depth: int = 0) -> Type:
    """Returns the type of most of the values, so that a bad example does not decide it."""
    if depth > MAX_DEPTH:
        raise MisfitError(f"{name!r} is nested more than {MAX_DEPTH} deep.")
    present = [value for value in values if value is not None]
    if not present:
        return None
    kind = collections.Counter(map(_kind, map(type, present))).most_common(1)[0][0]
    alike = [value for value in present if _kind(type(value)) == kind]
    if kind in ("list", "number") and (stored := _numpy_type(alike)):
        return stored
    if kind == "list":
        item = infer(list(itertools.chain.from_iterable(alike)), name, depth + 1)
        is_scalar = all(type(value) is Values and len(value) == 1 for value in alike)
        return item if is_scalar else [item]
    if kind == "object":
        return _infer_object(alike, name, depth)
    if kind == "number":
        has_floats = any(issubclass(one, (float, np.floating)) for one in set(map(type, alike)))
        return "float32" if has_floats else "int64"
    return kind


def _numpy_type(values: Sequence[Any]) -> Type:
    """NumPy's values keep their dtype. An array's sizes may differ in later examples."""
    if not all(issubclass(one, (np.ndarray, np.number)) for one in set(map(type, values))):
        return None
    dtype, rank = collections.Counter((v.dtype, v.ndim) for v in values).most_common(1)[0][0]
    type_: Type = "string" if dtype.kind in "OSU" else dtype.name
    if type_ not in (*_DTYPES, "bfloat16"):
        raise MisfitError(f"an array of {dtype} cannot be read; convert it.")
    for _ in range(rank):
        type_ = [type_]
    return type_


def _kind(python_type: type) -> str:
    if issubclass(python_type, (np.ndarray, np.number, np.bool_)):
        is_array = issubclass(python_type, np.ndarray)
        return "list" if is_array else "bool" if python_type is np.bool_ else "number"
    if issubclass(python_type, (list, dict)):
        return "list" if issubclass(python_type, list) else "object"
    return {bool: "bool", int: "number", float: "number"}.get(python_type, "string")


def _infer_object(objects: Sequence[dict[str, Any]], name: str, depth: int) -> Object:
    columns = collections.defaultdict(list)
    for item in objects:
        for key, value in item.items():
            columns[key].append(value)
    types = Object()
    for key, values in columns.items():
        # A field that most objects lack is not theirs. The first object breaks a tie.
        share = 2 * (len(values) - sum(value is None for value in values)) + (
            objects[0].get(key) is not None
        )
        is_list_of_record = type(values[0]) is Values and key in objects[0]
        if share > len(objects) or is_list_of_record:
            types[key] = infer(values, f"{name}/{key}".lstrip("/"), depth + 1)
    return types


def innermost(type_: Type) -> tuple[Type, int]:
    """Returns the type inside any lists, and how many there are."""
    rank = 0
    while isinstance(type_, list):
        type_, rank = type_[0], rank + 1
    return type_, rank


def select(
    found: Mapping[str, Type], declared: Mapping[str, Type], sample: Sequence[Any]
) -> Object:
    """Keeps the declared fields, where "a/b" is a field of the object or objects under "a"."""
    types = Object()
    inside: dict[str, dict[str, Type]] = collections.defaultdict(dict)
    for name, type_ in declared.items():
        parent, _, rest = name.partition("/")
        if rest and not any(name in item for item in [found, *sample]):
            inside[parent][rest] = type_
            types[parent] = None
        elif type_ is not None:
            types[name] = type_
        else:
            types[name] = found.get(name) or infer([item.get(name) for item in sample], name)
    for parent, children in inside.items():
        values = [item.get(parent) for item in sample]
        known, rank = innermost(found.get(parent) or infer(values, parent))
        for _ in range(rank):
            values = [item for value in values if isinstance(value, list) for item in value]
            # A declared type is that of the feature, which includes the lists around the object.
            children = {k: v[0] if isinstance(v, list) else v for k, v in children.items()}
        known = known if isinstance(known, dict) else Object()
        type_ = select(known, children, [value for value in values if isinstance(value, dict)])
        type_ = Object({**known, **type_}) if parent in declared else type_
        for _ in range(rank):
            type_ = [type_]
        types[parent] = type_
    return types


class Declared(str):
    """A dtype that the user named, to which text and numbers are converted."""

    # For the examples that lack the field: a value as text, or an empty list.
    default: Any = None


def close(type_: Type) -> None:
    """Makes it a mistake for any object in `type_` to have a field that would go unread."""
    item, _ = innermost(type_)
    if isinstance(item, Object) and not isinstance(item, Message):
        item.closed = True
        for child in item.values():
            close(child)
