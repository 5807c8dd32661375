"""From examples of Python values to batches of tensors, refusing whatever does not fit.

A field's type is the name of a dtype, a list that holds its items' type, or a dict of types. None
stands for the items of lists that have all been empty so far.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfpp.data.columns import leaves
from tfpp.data.tables import column_name
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

MAX_DEPTH = 16
MAX_TEXT_BYTES = 64 * 2**20

_DTYPES = ("string", "bool", "int32", "int64", "uint8", "float32", "float64")
_ALIASES = {"str": "string", "int": "int64", "float": "float32"}
_DTYPE_OF_VALUE = {str: "string", bytes: "string", bool: "bool", int: "int64", float: "float32"}
_TRUTH = {"true": True, "false": False, "1": True, "0": False}

Type = Any


class MisfitError(ValueError):
    """An example does not fit the schema. The caller knows where the example came from."""


def parse_fields(declarations: Iterable[str]) -> dict[str, Type]:
    """Reads "text", "label:int64" or "words:string[]". A name alone leaves its type to the data."""
    fields = {}
    for declaration in declarations:
        name, dtype, axes = re.findall(r"^(.*?)(?::(\w+)((?:\[\])*))?$", declaration, re.DOTALL)[0]
        type_: Type = _ALIASES.get(dtype, dtype) or None
        if type_ not in (None, *_DTYPES):
            raise ConfigError(f"--fields {declaration}: a dtype is one of {', '.join(_DTYPES)}.")
        for _ in range(len(axes) // 2):
            type_ = [type_]
        fields[name.strip()] = type_
    return fields


def example_spec(type_: Type, rank: int = 0) -> Any:
    """Returns the nested TypeSpecs of one example. A list of dicts becomes a dict of lists."""
    if isinstance(type_, dict):
        return {name: example_spec(item, rank) for name, item in type_.items()}
    if isinstance(type_, list):
        return example_spec(type_[0], rank + 1)
    return (tf.RaggedTensorSpec if rank > 1 else tf.TensorSpec)([None] * rank, type_ or "string")


class Schema:
    """The type of each field: as declared, or else as the first examples show it."""

    def __init__(self, declared: Mapping[str, Type]) -> None:
        self.types = dict(declared)
        self._selects = bool(declared)
        self._converted = {name for name, type_ in declared.items() if type_ is not None}

    def learn(self, example: dict[str, Any]) -> None:
        if not self.types:
            self.types = _untyped(example)
        for name, (value,) in self._columns([example]).items():
            if name not in self._converted:
                self.types[name] = _merged(self.types[name], value, name)
        if not leaves(self.types):
            raise MisfitError("the example has no values.")

    def batch(self, examples: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Returns the examples as one feature dict, in which lists are ragged."""
        return {
            name: _tensors(values, self.types[name], name, name in self._converted)
            for name, values in self._columns(examples).items()
        }

    def _columns(self, examples: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
        return _by_field(examples, self.types, "", allow_more=self._selects)


def _untyped(fields: dict[str, Any]) -> dict[str, Type]:
    _encoded(list(fields), "a field's name")
    return dict.fromkeys(fields)


def _by_field(
    values: Sequence[dict[str, Any]], names: Mapping[str, Any], prefix: str, *, allow_more: bool
) -> dict[str, list[Any]]:
    columns = {}
    for name in names:
        try:
            columns[name] = [value[name] for value in values]
        except KeyError:
            present = next(list(value) for value in values if name not in value)
            raise MisfitError(
                f"the field {prefix + name!r} is missing; there are {present}."
                f"{did_you_mean(name, present) or did_you_mean(column_name(name), present)} "
                "If it is not needed, list those that are with --fields."
            ) from None
    if not allow_more and sum(map(len, values)) > len(names) * len(values):
        extra = next(name for value in values for name in value if name not in names)
        raise MisfitError(
            f"the field {prefix + extra!r} is not in the first example. Give it to every example, "
            "or list the fields to read with --fields."
        )
    return columns


def _type_of(value: Any) -> Type:
    if isinstance(value, list):
        return [None]
    return {} if isinstance(value, dict) else _DTYPE_OF_VALUE.get(type(value))


def _merged(known: Type, value: Any, name: str, depth: int = 0) -> Type:
    """Returns the type that holds both the values so far and `value`."""
    if depth > MAX_DEPTH:
        raise MisfitError(f"{name!r} is nested more than {MAX_DEPTH} deep.")
    found = _type_of(value)
    if isinstance(value, list) and (known is None or isinstance(known, list)):
        item_type = known[0] if known else None
        kinds = dict(zip(map(type, value), value))
        for item in value if list in kinds or dict in kinds else kinds.values():
            item_type = _merged(item_type, item, name, depth + 1)
        return [item_type]
    if isinstance(value, dict) and (known is None or isinstance(known, dict)):
        known = _untyped(value) if known is None else known
        columns = _by_field([value], known, f"{name}/", allow_more=False)
        return {k: _merged(known[k], v, f"{name}/{k}", depth + 1) for k, (v,) in columns.items()}
    if value is not None and known in (None, found):
        return found
    if (known, found) in (("int64", "float32"), ("float32", "int64")):
        return "float32"
    raise _misfit(value, known, name)


def _misfit(value: Any, expected: Type, name: str) -> MisfitError:
    if value is None:
        return MisfitError(
            f"{name!r} is null. Give it a value, or if it is not needed, list the fields that are "
            "with --fields."
        )
    containers: dict[type, str] = {list: "a list", dict: "an object"}
    wanted = containers.get(type(expected), expected)
    return MisfitError(
        f"{name!r} holds {_shortened(value)}, where {wanted} is expected. Give the field one "
        f"type throughout, or declare it, as in --fields {name}:float32 or {name}:string[]."
    )


def _shortened(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _tensors(values: list[Any], type_: Type, name: str, convert: bool) -> Any:
    if isinstance(type_, dict):
        _expect(values, {dict}, type_, name)
        columns = _by_field(values, type_, f"{name}/", allow_more=False)
        return {k: _tensors(v, type_[k], f"{name}/{k}", convert) for k, v in columns.items()}
    if isinstance(type_, list):
        _expect(values, {list}, type_, name)
        splits = tf.constant(np.cumsum([0, *map(len, values)]), tf.int64)
        items = _tensors(list(itertools.chain.from_iterable(values)), type_[0], name, convert)
        return tf.nest.map_structure(
            lambda leaf: tf.RaggedTensor.from_row_splits(leaf, splits, validate=False), items
        )
    dtype = type_ or "string"
    if convert:
        values = [_converted(value, dtype, name) for value in values]
    return tf.constant(_array(values, dtype, name), dtype)


def _expect(values: list[Any], kinds: set[type], expected: Type, name: str) -> None:
    if not kinds.issuperset(map(type, values)):
        raise _misfit(next(value for value in values if type(value) not in kinds), expected, name)


def _converted(value: Any, dtype: str, name: str) -> Any:
    """Reads text, as tables hold it, or writes a number as text, for a declared dtype."""
    if dtype == "string":
        return str(value) if type(value) in (int, float) else value
    if isinstance(value, float) and "int" in dtype and value.is_integer():
        return int(value)
    if not isinstance(value, (str, bytes)):
        return _TRUTH.get(str(value), value) if dtype == "bool" else value
    parsers: dict[str, Callable[[Any], Any]] = {
        "bool": lambda text: _TRUTH[text.strip().lower()],
        "float32": float,
        "float64": float,
    }
    try:
        text = value if isinstance(value, str) else value.decode()
        # A column of integers that once had a gap is often saved as 1.0, 2.0.
        return parsers.get(dtype, lambda text: int(text.strip().removesuffix(".0")))(text)
    except (ValueError, KeyError):
        spelling = "true, false, 1 or 0" if dtype == "bool" else "plain numbers, such as -1234"
        raise MisfitError(
            f"{name!r} holds {_shortened(value)}, which is not {dtype}. Write {spelling}, or read "
            "the field as a string."
        ) from None


def _array(values: list[Any], dtype: str, name: str) -> np.ndarray:
    if dtype == "string":
        _expect(values, {str, bytes}, dtype, name)
        return _encoded(values, repr(name))
    kinds: set[type] = {bool} if dtype == "bool" else {int, float} if "float" in dtype else {int}
    _expect(values, kinds, dtype, name)
    try:
        with np.errstate(over="raise"):
            wide = np.array(values, np.float64 if "float" in dtype else np.int64)
            result = wide.astype(dtype)
        if "float" in dtype or np.array_equal(wide, result):
            return result
    except (OverflowError, FloatingPointError):
        pass
    raise MisfitError(
        f"{name!r} holds a number that does not fit {dtype}. Declare another dtype, as in "
        f"--fields {name}:float64 or {name}:string."
    )


def _encoded(values: list[Any], owner: str) -> np.ndarray:
    try:
        texts = [value.encode() if type(value) is str else value for value in values]
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise MisfitError(f"{owner} holds {half!r}, which is half of a character.") from None
    if max(map(len, texts), default=0) > MAX_TEXT_BYTES:
        raise MisfitError(f"{owner} has over {MAX_TEXT_BYTES // 2**20} MiB of text; split it.")
    return np.array(texts, object)
