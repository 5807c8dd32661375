"""Measures token lengths and truncation for `tfpp stats`.

The result of a pipeline does not show what was cut off along the way. So the plan is given extra
steps, "probes", which look at the features just before each op that tokenizes or truncates. Probes
run inside the dataset, and hand their counts to Python through `tf.numpy_function`.
"""

from __future__ import annotations

import collections
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, Callable, Optional

import numpy as np
import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.tensors import (
    Features,
    Tensor,
    as_rows,
    fill_like,
    flat_values,
    is_ragged,
    map_values,
)
from tfpp.op import Adds, Cuts, Facts, Map, Padding, Tokenizes, is_batched, read_tokens
from tfpp.op.building import KnownFacts
from tfpp.op.facts import HIDDEN
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.run.token_marks import unknown_id

# A feature that adds up the tokens that each example has lost, so that an example which two ops
# truncate counts once. An op that changes the number of examples starts it again.
_LOST_KEY = f"{HIDDEN}lost"
# A probe takes an op's input, and may return how many tokens the op will cut off each example.
_Probe = Callable[[Features], Optional[tf.Tensor]]


@dataclasses.dataclass
class TokenLengths:
    """The lengths of what one tokenizer op makes, before any token is cut or added.

    Attributes:
        key: The feature that the op writes.
        counts: The number of examples of each length.
        unknown: The number of unknown tokens in all examples.
        special: The number of special tokens that this op and later ones add to each example.
    """

    key: str
    counts: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    unknown: int = 0
    special: int = 0

    @property
    def examples(self) -> int:
        return sum(self.counts.values())

    @property
    def tokens(self) -> int:
        return sum(length * count for length, count in self.counts.items())

    def percentile(self, percent: int) -> int:
        return find_percentile(self.counts, percent)


def find_percentile(counts: collections.Counter[int], percent: int) -> int:
    """Returns the least value that `percent` of the counted values do not exceed."""
    values = sorted(counts)
    covered = np.cumsum([counts[value] for value in values])
    return values[int(np.searchsorted(covered * 100, covered[-1] * percent))]


@dataclasses.dataclass
class TruncationCounts:
    """How many examples were seen, how many of them were truncated, and what they lost."""

    examples: int = 0
    truncated: int = 0
    tokens_lost: int = 0

    def add(self, lost: np.ndarray) -> None:
        self.examples += len(lost)
        self.truncated += int(np.count_nonzero(lost))
        self.tokens_lost += int(lost.sum())


class TokenStats:
    """Adds probes to a plan. Running `self.plan` then fills in the other attributes.

    Attributes:
        plan: The plan with the probes, which gives the same results as the original.
        lengths: For each tokenizer op, by the index of its step, the lengths that it made.
        truncations: For each op that can truncate, by the index of its step, what it cut off.
        total_truncations: What all ops together cut off. There is one entry for each part of the
            plan between two ops that change the number of examples.
        emptied_losses: By key, the examples that had tokens in the loss until all were cut off.
    """

    def __init__(self, plan: Plan) -> None:
        self.lengths: dict[int, TokenLengths] = {}
        self.truncations: dict[int, TruncationCounts] = {}
        self.total_truncations: list[TruncationCounts] = []
        self.emptied_losses: dict[str, TruncationCounts] = {}
        self._lock = threading.Lock()
        steps: list[Step] = []
        known = KnownFacts()
        for index, step in enumerate(plan.steps):
            steps += self._make_probe_steps(index, step, known)
            if step.changes_count:
                steps.append(self._make_total_step(known))
            steps.append(step)
            known = step.known
        self.plan = plan.with_steps([*steps, self._make_total_step(plan.known)])

    def _make_probe_steps(self, index: int, step: Step, known: KnownFacts) -> Iterator[Step]:
        """Yields the probes to run before a step. `known` has the facts about its input."""
        for effect in step.op.effects:
            facts = step.known[effect.key]
            if isinstance(effect, Tokenizes):
                probe = self._probe_tokenizer(index, effect, facts, step.changes_count)
                yield _make_step(probe, step.op.reads, step, known)
            elif isinstance(effect, Adds):
                for lengths in self.lengths.values():
                    if lengths.key == effect.key:
                        lengths.special += 1
            elif isinstance(effect, Cuts) and _is_tokens(facts):
                key = effect.source or effect.key
                padding = Padding(known[key])
                probe = self._probe_truncation(index, effect, key, padding)
                yield _make_step(probe, [key, *padding.reads], step, known)
                if mask_key := known[key].loss:
                    yield _make_step(self._probe_loss(effect, mask_key), [mask_key], step, known)

    def _probe_tokenizer(
        self, index: int, effect: Tokenizes, facts: Facts, changes_count: bool
    ) -> _Probe:
        lengths = self.lengths[index] = TokenLengths(effect.key, special=effect.special)
        unknown = unknown_id(facts)

        def record(sizes: np.ndarray, unknowns: np.ndarray) -> None:
            lengths.counts.update(sizes.tolist())
            lengths.unknown += int(unknowns.sum())

        def probe(data: Features) -> tf.Tensor | None:
            texts = effect.whole(data)
            sizes = tf.add_n([_sum_per_example(fill_like(text, 1)) for text in texts])
            unknowns = tf.zeros_like(sizes)
            for text in texts:
                if unknown is not None and text.dtype.is_integer:
                    unknowns += _sum_per_example(map_values(lambda ids: ids == unknown, text))
            self._call_python(record, sizes, unknowns)
            if changes_count:
                return None  # An op such as `windows` puts the rest of a text into further rows.
            if effect.room is None:
                return self._record_lost(index, tf.zeros_like(sizes))
            total = sum(rows.lengths(as_rows(text)[0]) for text in texts)
            _, restore_shape = as_rows(texts[0])
            lost = restore_shape(tf.nn.relu(total - effect.room))
            return self._record_lost(index, _sum_per_example(lost))

        return probe

    def _probe_truncation(self, index: int, effect: Cuts, key: str, padding: Padding) -> _Probe:
        def probe(data: Features) -> tf.Tensor:
            is_token = padding.is_token(data, read_tokens(data, key))
            kept = rows.truncate(is_token, effect.length, effect.side)
            return self._record_lost(index, _sum_per_example(is_token) - _sum_per_example(kept))

        return probe

    def _probe_loss(self, effect: Cuts, mask_key: str) -> _Probe:
        # Several ops may truncate one key, and only the first counts the examples.
        is_first = effect.key not in self.emptied_losses
        counts = self.emptied_losses.setdefault(effect.key, TruncationCounts())

        def record(is_emptied: np.ndarray) -> None:
            counts.examples += len(is_emptied) if is_first else 0
            counts.truncated += int(is_emptied.sum())

        def probe(data: Features) -> None:
            in_loss = map_values(lambda x: tf.cast(x, tf.bool), read_tokens(data, mask_key))
            if effect.keeps_last:
                kept = rows.truncate_keeping_last(in_loss, effect.length)
            else:
                kept = rows.truncate(in_loss, effect.length, effect.side)
            is_emptied = (_sum_per_example(in_loss) > 0) & (_sum_per_example(kept) == 0)
            self._call_python(record, is_emptied)

        return probe

    def _record_lost(self, index: int, lost: tf.Tensor) -> tf.Tensor:
        self._call_python(self.truncations.setdefault(index, TruncationCounts()).add, lost)
        return lost

    def _make_total_step(self, known: KnownFacts) -> Step:
        """Returns a step that records the sum in `_LOST_KEY`, and drops that feature."""
        total = TruncationCounts()
        self.total_truncations.append(total)

        def record(data: Features) -> Features:
            if _LOST_KEY in data:
                self._call_python(total.add, data[_LOST_KEY])
            return {}

        op = Map(record, [_LOST_KEY], drops=[_LOST_KEY], batchable=True)
        return Step(op, "stats", known=known)

    def _call_python(self, record: Callable[..., None], *counts: tf.Tensor) -> None:
        def record_under_lock(*arrays: np.ndarray) -> None:
            with self._lock:
                record(*(array.ravel() for array in arrays))

        tf.numpy_function(record_under_lock, counts, [])


def _is_tokens(facts: Facts) -> bool:
    """Tells tokens from features such as a loss mask, which the same ops can truncate."""
    is_tokenized = any(isinstance(event.effect, Tokenizes) for event in facts.history)
    return is_tokenized or bool(facts.tokenizer)


def _make_step(probe: _Probe, reads: Any, step: Step, known: KnownFacts) -> Step:
    """Returns a step that runs a probe, and adds what it returns to `_LOST_KEY`."""

    def run(data: Features) -> Features:
        lost = probe(data)
        return {} if lost is None else {_LOST_KEY: lost + data.get(_LOST_KEY, 0)}

    op = Map(run, reads, batchable=step.op.batchable, carries={_LOST_KEY: _LOST_KEY})
    return step.replace(op=op, known=known, copies={})


def _sum_per_example(feature: Tensor) -> tf.Tensor:
    values = tf.cast(flat_values(feature), tf.int64)
    if not is_batched():
        return tf.reduce_sum(values)
    sums = tf.reduce_sum(values, list(range(1, values.shape.rank)))
    # tf.reduce_sum on a ragged tensor would give the same, but is several times slower to trace.
    for splits in reversed(feature.nested_row_splits if is_ragged(feature) else ()):
        totals = tf.gather(tf.pad(tf.cumsum(sums), [[1, 0]]), splits)
        sums = totals[1:] - totals[:-1]
    return sums
