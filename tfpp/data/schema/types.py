"""The types of a source's fields, as files state them, users declare them or values show them.

A type has the same form as the values that it describes:

    "int64"                     one value of that dtype
    "json"                      any value, which is read as its JSON text
    ["int64"]                   a list of any length
    ["int64", 3]                a list of 3 items
    Object(text="string")       an object with these fields
    None                        not known, because no value has been seen. It is read as a string.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable
from typing import Any, Callable

import tensorflow as tf

from tfpp.data.schema.fields import Field, Path, nest_features
from tfpp_registry import ConfigError

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ("string", "bool", *_INTEGERS, "float16", "float32", "float64", "json")
_ALIASES = {"str": "string", "int": "int64", "float": "float32"}
_DECLARATION = re.compile(r"^(.*?)(?::(\w+)((?:\[\])*)(=.*)?)?$", re.DOTALL)

Type = Any


class BadExampleError(ValueError):
    """An example cannot be read. The caller adds the file and the line that it came from."""


class ObjectType(dict):
    """The type of an object, or of a whole example: a dict with the type of each field.

    Types are chosen from a sample of the first examples, so a later example may have a field that
    is not in the dict. No such field may be dropped silently if it matters, and the attributes say
    what to do about one.

    Attributes:
        is_closed: Whether any other field is an error, because all the fields were asked for.
        absent_from_sample: The fields that an op would read. An example that has one is an error.
        ignored: The fields that are left out and need no further warning. Any other field may get
            one. It is None if no field that is left out could reach the output.
    """

    is_closed = False
    absent_from_sample: frozenset[str] = frozenset()
    ignored: set[str] | None = None

    def has_new_field(self, names: Iterable[str]) -> bool:
        """Whether any of these fields may need a warning, which a fast path cannot give."""
        ignored = self.ignored
        if ignored is None:
            return False
        return any(name not in self and name not in ignored for name in names)

    def close(self) -> None:
        """Makes any other field an error, here and in all the objects inside this one."""
        self.is_closed = True
        for type_ in self.values():
            if isinstance(item := innermost(type_)[0], ObjectType):
                item.close()


class MessageType(ObjectType):
    """The type of a chat message: who speaks, the text, and under "extra" the rest as JSON."""

    is_closed = True

    def __init__(self, speaker: str = "role", text: str = "content") -> None:
        super().__init__({speaker: "string", text: "string", "extra": "string"})


class Declared(str):
    """A dtype that the user named, to which text and numbers are converted."""

    # For the examples that lack the field: a value as text, or an empty list.
    default: Any = None


class FeatureValues(list):
    """The values of a tf.train.Example's feature. A single one may be a scalar or a list."""


@dataclasses.dataclass(frozen=True)
class WantedFields:
    """Which fields a config string needs. By default, all of them.

    Attributes:
        read: The fields that the ops read, or None if some op does not say.
        reaches_output: Takes the name and the type of a field that no op reads, and says whether it
            would be in the output.
    """

    read: Collection[str] | None = None
    reaches_output: Callable[[str, Type], bool] = lambda name, type_: True


def parse_fields(declarations: Iterable[str]) -> dict[str, Type]:
    """Returns the type that each declaration gives its field.

    A declaration is "label:int64", "words:string[]", "weight:float32=1" with a default, or just a
    name, whose type is None.
    """
    fields = {}
    for declaration in declarations:
        name, dtype, axes, default = _DECLARATION.findall(declaration)[0]
        type_: Type = _ALIASES.get(dtype, dtype) or None
        if type_ not in (None, *DTYPES):
            raise ConfigError(f"--fields {declaration}: a dtype is one of {', '.join(DTYPES)}.")
        if default[1:] and (axes or type_ == "json"):
            raise ConfigError(f"--fields {declaration}: only one value has a default; end at '='.")
        type_ = type_ and Declared(type_)
        if default:
            type_.default = [] if axes else default[1:]
        for _ in range(len(axes) // 2):
            type_ = [type_]
        fields[name.strip()] = type_
    return fields


def list_fields(type_: Type, path: Path = (), shape: tuple[int | None, ...] = ()) -> list[Field]:
    """Flattens a type into its fields. A list of objects gives a list for each field."""
    if isinstance(type_, dict):
        return [f for name, item in type_.items() for f in list_fields(item, (*path, name), shape)]
    if isinstance(type_, list):
        return list_fields(type_[0], path, (*shape, type_[1] if len(type_) > 1 else None))
    return [Field(path, "string" if type_ in (None, "json") else str(type_), shape)]


def types_from_fields(fields: Iterable[Field]) -> ObjectType:
    """The inverse of `list_fields`."""
    types = ObjectType()
    for field in fields:
        parent = types
        type_: Type = field.dtype
        for key in field.path[:-1]:
            parent = parent.setdefault(key, ObjectType())
        for size in reversed(field.shape):
            type_ = [type_] if size is None else [type_, size]
        parent[field.path[-1]] = type_
    return types


def batch_spec(fields: Iterable[Field]) -> dict[str, Any]:
    """Returns the specs of a batch, with every varying axis ragged."""

    def spec(field: Field) -> tf.TypeSpec:
        shape = [None, *field.shape]
        if not field.ragged_rank:
            return tf.TensorSpec(shape, field.dtype)
        return tf.RaggedTensorSpec(shape, field.dtype, field.ragged_rank)

    return nest_features((field.path, spec(field)) for field in fields)


def innermost(type_: Type) -> tuple[Type, int]:
    """Returns the type inside any lists, and how many lists are around it."""
    rank = 0
    while isinstance(type_, list):
        type_, rank = type_[0], rank + 1
    return type_, rank
