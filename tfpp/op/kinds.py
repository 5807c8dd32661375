"""The four kinds of op, and what each of them declares."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Callable, NamedTuple, Optional

import tensorflow as tf

from tfpp.graph.tensors import Features
from tfpp.op.autograph import with_autograph
from tfpp.op.effects import Effect
from tfpp.op.facts import Facts, is_hidden
from tfpp_registry import ConfigError

_Keys = Collection[Optional[str]]


@dataclasses.dataclass(eq=False)
class Op:
    """A function of the feature dict, together with what a plan needs to know about it.

    A factory returns one of the four kinds: `Map`, `Filter`, `Expand` or `Stage`. The more it
    declares, the more tfpp can check, and the more work it can skip. Most ops need only `function`,
    `reads`, `writes` and `batchable`.

    Attributes:
        function: Takes the feature dict. What it returns depends on the kind of op.
        reads: The keys that it looks at, which need not all be present. None means any key. An
            entry that is None is ignored, here and in `writes`, which suits optional arguments.
        writes: The keys that it always sets. None means any key.
        facts: What later ops may assume about some keys. A key that is written and is not named
            here loses its facts.
        effects: What it does to the tokens of some keys.
        batchable: Promises that, given features with a leading batch axis, it returns the batch of
            its results for each example. That is much faster than one example at a time.
        spans_batch: Whether an example's result depends on the rest of its batch, as when padding
            to the longest.
        carries: The keys that it sets only if `is_needed` says so. Each maps to the key that the op
            must then read, or to None.
        drops: The keys that it removes.
        keeps: The only keys that it lets through. None means all of them.
        token_key: The key that later token ops work on by default. None leaves that unchanged.
        hidden_reads: The hidden features that it looks at, which `reads=None` does not include.
    """

    function: Callable[..., Any]
    reads: _Keys | None = None
    writes: _Keys | None = ()
    facts: Mapping[str, Facts] = dataclasses.field(default_factory=dict)
    effects: Sequence[Effect] = ()
    batchable: bool = False
    spans_batch: bool = False
    carries: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    drops: Collection[str] = ()
    keeps: Collection[str] | None = None
    token_key: str | None = None
    hidden_reads: Collection[str] = ()

    def __post_init__(self) -> None:
        self.reads, self.writes = _normalize_keys(self.reads), _normalize_keys(self.writes)
        self.drops, self.keeps = _normalize_keys(self.drops) or (), _normalize_keys(self.keeps)

    def replace(self, **changes: Any) -> Any:
        """Returns a copy of the op with some attributes changed.

        Args:
            **changes: The new values, by name.
        """
        return dataclasses.replace(self, **changes)

    def passes(self, key: str, is_sequence: bool = True) -> bool:
        """Returns whether a feature that the op does not write is still there after it.

        Args:
            key: The feature.
            is_sequence: Whether it holds a sequence of numbers, which matters to a `Stage`.
        """
        return key not in self.drops and (self.keeps is None or key in self.keeps or is_hidden(key))


def _normalize_keys(keys: _Keys | None) -> tuple[str, ...] | None:
    """Returns each key once, in an order that is the same in every process."""
    if keys is None:
        return None
    if isinstance(keys, str):
        return (keys,)
    ordered = sorted(keys, key=str) if isinstance(keys, (set, frozenset)) else keys
    return tuple(key for key in dict.fromkeys(ordered) if key is not None)


class Map(Op):
    """An op that makes one example of each example. `Op` describes its arguments.

    Its function returns only the features that it writes, and the others pass through. With
    `writes=None` the function returns the whole dict instead, as a plain function does.

    >>> double = tfpp.op.Map(lambda data: {"y": 2 * data["x"]}, reads=["x"], writes=["y"])
    >>> double({"x": 3})
    {'x': 3, 'y': 6}
    """

    @tf.autograph.experimental.do_not_convert
    def __call__(self, data: Features) -> Features:
        result = with_autograph(self.function)(data)
        if not isinstance(result, Mapping):
            raise ConfigError(f"an op must return the feature dict, not {type(result).__name__}.")
        if self.writes is None:
            return dict(result)
        for key, value in result.items():
            if key not in self.writes and key not in self.carries and value is not data.get(key):
                raise ConfigError(f"it sets {key!r}, which is not among its writes=.")
        return {**{key: data[key] for key in data if self.passes(key)}, **result}


class Filter(Op):
    """An op that leaves out some examples. `Op` describes its arguments.

    Its function returns a bool for each example, which is true to keep it.

    >>> import tensorflow as tf
    >>> def only_even():
    ...     return tfpp.op.Filter(lambda data: data["n"] % 2 == 0, reads=["n"], batchable=True)
    >>> numbers = tf.data.Dataset.from_tensor_slices({"n": [1, 2, 3, 4]})
    >>> with tfpp.temporary_ops(only_even=only_even):
    ...     print([int(data["n"]) for data in tfpp.apply(numbers, "only_even")])
    [2, 4]
    """


class NewRows(NamedTuple):
    """Some of the rows that an `Expand` makes, as its `fill` gets them.

    Attributes:
        owners: For each row, the index in the batch of the example that it comes from.
        numbers: For each row, its index among the rows of that example.
        items: For each row, its entry in each of the lists that the op's function returned.
    """

    owners: tf.Tensor
    numbers: tf.Tensor
    items: Any


@dataclasses.dataclass(eq=False)
class Expand(Op):
    """An op that makes any number of rows of each example. `Op` describes most of its arguments.

    Its function returns the features that it writes, each as a list with an entry for each new row.
    Every row also gets the other features of its example.

    Attributes:
        fill: Saves memory where the rows would be large. With it, the op's function returns a pair:
            lists that only describe the rows, such as where each starts, and tensors that all rows
            share. `fill` is then called on a few rows at a time, with their `NewRows` and the
            shared tensors, and returns their features.

    >>> import tensorflow as tf
    >>> def words():
    ...     split = lambda data: {"text": tf.strings.split(data["text"])}
    ...     return tfpp.op.Expand(split, reads=["text"], writes=["text"], batchable=True)
    >>> texts = tf.data.Dataset.from_tensor_slices({"text": ["a cat", "dogs"]})
    >>> with tfpp.temporary_ops(words=words):
    ...     print([data["text"].numpy() for data in tfpp.apply(texts, "words")])
    [b'a', b'cat', b'dogs']
    """

    fill: Callable[[NewRows, Any], Features] | None = None


class Cutting(NamedTuple):
    """Describes a `Stage` that joins sequences end to end, and cuts them into rows of one length.

    The loader does such cutting itself, so that what is left of one batch begins the next row.

    Attributes:
        length: The length of a row.
        sequences: Takes a batch, and returns its ragged sequences, which are equally long within
            each example.
        rows: Takes those features cut into dense rows, and the ragged lengths of the segments in
            each row. It returns the op's result.
    """

    length: int
    sequences: Callable[[Features], Features]
    rows: Callable[[Features, tf.RaggedTensor], Features]


def _keep_batches(batches: tf.data.Dataset) -> tf.data.Dataset:
    """The default `transform` of a stage, which changes nothing.

    Args:
        batches: The results of the stage's function, which must then be batches of features.
    """
    return batches


@dataclasses.dataclass(eq=False)
class Stage(Op):
    """An op that makes rows of several examples at once, as `pack` does.

    Its function always takes a batch, and may return any nest of tensors. `transform` or `finish`
    then makes the rows from those results. `Op` describes the other arguments.

    Attributes:
        transform: Turns a dataset of the function's results into a dataset of batches, of any
            sizes. `tfpp.apply` uses this.
        finish: Turns one result of the function into one batch. Everything but `tfpp.apply` uses
            this, and refuses a stage without it.
        least_tokens: How many tokens `finish` should get at once to do its work well.
        members: Takes a batch, and returns the ragged indices of the examples in each row that
            `finish` makes of it. This lets `tfpp locate` trace a row to its examples.
        cutting: Lets the loader cut the rows itself, if the stage only joins and cuts sequences.
        only_sequences: Whether it drops every feature that is not a sequence of numbers.
    """

    transform: Callable[[tf.data.Dataset], tf.data.Dataset] = _keep_batches
    finish: Callable[[Any], Features] | None = None
    least_tokens: int = 0
    members: Callable[[Features], tf.RaggedTensor] | None = None
    cutting: Cutting | None = None
    only_sequences: bool = False

    def passes(self, key: str, is_sequence: bool = True) -> bool:
        if is_hidden(key) or (self.only_sequences and not is_sequence):
            return False
        return super().passes(key)
