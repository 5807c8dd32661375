"""The four kinds of op, and what each declares."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Callable, NamedTuple, Union

import tensorflow as tf

from tfpp.graph.tensors import Features
from tfpp.op.effects import Effect
from tfpp.op.facts import Facts, is_hidden
from tfpp_registry import ConfigError

_Keys = Collection[Union[str, None]]
_autograph = tf.__internal__.autograph
# Taken outside any trace, where AutoGraph is neither switched on nor off.
_CONVERT_BY_DEFAULT = _autograph.control_status_ctx()


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Users' functions may branch on tensors, as in Dataset.map. tfpp's are plain graph code."""
    is_ours = (getattr(function, "__module__", None) or "").startswith("tfpp.")
    if not tf.compat.v1.executing_eagerly_outside_functions():
        # In a TF1-style graph, `==` would compare the tensors' identities.
        equality = tf.autograph.experimental.Feature.EQUALITY_OPERATORS
        return functools.partial(tf.autograph.to_graph(_call, True, equality), function)
    if is_ours or tf.executing_eagerly():
        return function
    return _autograph.tf_convert(function, _CONVERT_BY_DEFAULT)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    """A function of the feature dict, and what a plan needs to know about it."""

    function: Callable[..., Any]
    # The keys that it looks at, which need not all be present. None stands for any key.
    reads: _Keys | None = None
    # The keys that it always sets. None stands for any key.
    writes: _Keys | None = ()
    # The facts that hold afterwards. A key that is written and not named here loses its own.
    facts: Mapping[str, Facts] = dataclasses.field(default_factory=dict)
    effects: Sequence[Effect] = ()
    # Whether, given a batch, it returns the batch of its results for each example.
    batchable: bool = False
    # Whether its result depends on the other examples of the batch, as padding to the longest does.
    spans_batch: bool = False
    # Keys that it sets only if `is_needed`, each with the key that it then reads, or None.
    carries: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    # The keys that it removes, and the only ones that it lets through.
    drops: Collection[str] = ()
    keeps: Collection[str] | None = None
    # The key that later token ops take by default.
    token_key: str | None = None
    # The hidden features that it looks at, which `reads=None` does not include.
    hidden_reads: Collection[str] = ()

    def __post_init__(self) -> None:
        for name in ("reads", "writes", "drops", "keeps"):
            keys = getattr(self, name)
            if keys is not None:
                object.__setattr__(
                    self, name, frozenset([keys] if type(keys) is str else keys) - {None}
                )

    def replace(self, **changes: Any) -> Any:
        return dataclasses.replace(self, **changes)

    def passes(self, key: str, is_sequence: bool = True) -> bool:
        """Whether a feature that the op does not write is still there afterwards."""
        return key not in self.drops and (self.keeps is None or key in self.keeps or is_hidden(key))


class Map(Op):
    """Makes one example of each. Its function returns the features that it writes.

    With `writes=None` the function returns the whole dict instead, as a plain closure does.
    """

    @tf.autograph.experimental.do_not_convert
    def __call__(self, data: Features) -> Features:
        result = traced(self.function)(data)
        if not isinstance(result, Mapping):
            raise ConfigError(f"an op must return the feature dict, not {type(result).__name__}.")
        if self.writes is None:
            return dict(result)
        for key in result.keys() - {*self.writes, *self.carries}:
            if result[key] is not data.get(key):
                raise ConfigError(f"it sets {key!r}, which is not among its writes=.")
        return {**{key: data[key] for key in data if self.passes(key)}, **result}


class Filter(Op):
    """Leaves out examples. Its function returns whether to keep each."""


class NewRows(NamedTuple):
    """Some of the rows that an Expand makes."""

    owners: tf.Tensor  # each one's example
    numbers: tf.Tensor  # its place among that example's rows
    items: Any  # its entry of each list


@dataclasses.dataclass(frozen=True, eq=False)
class Expand(Op):
    """Makes any number of rows of each example, which also get its other features.

    The function returns the features that it writes, each as a list with an entry for each row.
    Where those would be large, it can return such lists of anything, and some shared tensors.
    `fill` then makes the features of a few rows at a time, from their NewRows and those tensors.
    """

    fill: Callable[[NewRows, Any], Features] | None = None


class Cutting(NamedTuple):
    """How a Stage joins sequences end to end and cuts them into rows of `length`.

    The loader does the cutting itself, so that what is left of one batch begins the next row.
    """

    length: int
    # From a batch to its ragged sequences, which are equally long in each example.
    sequences: Callable[[Features], Features]
    # From those as dense rows, and the ragged lengths of each row's segments, to the op's result.
    rows: Callable[[Features, tf.RaggedTensor], Features]


@dataclasses.dataclass(frozen=True, eq=False)
class Stage(Op):
    """Makes rows of several examples at once, as `pack` does. It always takes batches.

    The function prepares each batch. `transform` turns a dataset of its results into one of batches
    of any size, and `finish` does the same for a single result, as `load` needs.
    """

    transform: Callable[[tf.data.Dataset], tf.data.Dataset] = lambda prepared: prepared
    finish: Callable[[Any], Features] | None = None
    # How many tokens `finish` should get at once to do its work well.
    least_tokens: int = 0
    # From a batch to the ragged indices of the examples in each row that `finish` makes of it.
    members: Callable[[Features], tf.RaggedTensor] | None = None
    cutting: Cutting | None = None
    # Whether it drops every feature but sequences of numbers.
    only_sequences: bool = False

    def passes(self, key: str, is_sequence: bool = True) -> bool:
        return (
            (is_sequence or not self.only_sequences) and not is_hidden(key) and super().passes(key)
        )
