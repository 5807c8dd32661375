"""Counts tokens inside a running pipeline, where lengths before truncation can still be seen."""

from __future__ import annotations

import collections
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, Callable, Optional

import numpy as np
import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.tensors import Features, Tensor, as_rows, filled, map_values
from tfpp.op import Adds, Facts, Map, Padding, Tokenizes, effects, is_batched, read_tokens
from tfpp.op.building import KnownFacts
from tfpp.op.facts import HIDDEN
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step
from tfpp.run.token_marks import unknown_id

# The tokens that each example has lost so far, since the examples last changed.
_LOST = f"{HIDDEN}lost"
# Records something about an op's input, and returns the tokens that the op cuts off each example.
_Look = Callable[[Features], Optional[tf.Tensor]]


@dataclasses.dataclass
class Lengths:
    """The tokens that one tokenizer op makes of each example, before any is cut or added."""

    key: str
    counts: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    unknown: int = 0
    # Special tokens that this op, and later ones, give every example.
    special: int = 0

    @property
    def examples(self) -> int:
        return sum(self.counts.values())

    @property
    def tokens(self) -> int:
        return sum(length * count for length, count in self.counts.items())

    def percentile(self, percent: int) -> int:
        """The least length that `percent` of the examples do not exceed."""
        lengths = sorted(self.counts)
        covered = np.cumsum([self.counts[length] for length in lengths])
        return lengths[int(np.searchsorted(covered * 100, covered[-1] * percent))]


@dataclasses.dataclass
class Cuts:
    examples: int = 0
    truncated: int = 0
    tokens_lost: int = 0

    def add(self, lost: np.ndarray) -> None:
        self.examples += len(lost)
        self.truncated += int(np.count_nonzero(lost))
        self.tokens_lost += int(lost.sum())


class Measurements:
    """Puts ops that only look between those of a plan, and fills in as they run."""

    def __init__(self, plan: Plan) -> None:
        self.lengths: dict[int, Lengths] = {}  # by the index of the step
        self.cuts: dict[int, Cuts] = {}
        # Examples cut by any op, for each run of ops over which examples stay the same.
        self.overall_cuts: list[Cuts] = []
        # By key, the examples that had tokens in the loss until an op cut them all off.
        self.left_without_loss: dict[str, Cuts] = {}
        self._lock = threading.Lock()
        steps: list[Step] = []
        for index, step in enumerate(plan.steps):
            before = plan.steps[index - 1].known if index else KnownFacts()
            steps += self._looks_before(index, step, before)
            steps += [self._total(before), step] if step.changes_count else [step]
        self.plan = plan.with_steps([*steps, self._total(plan.known)])

    def _looks_before(self, index: int, step: Step, known: KnownFacts) -> Iterator[Step]:
        for effect in step.op.effects:
            facts = step.known[effect.key]
            if isinstance(effect, Tokenizes):
                self.lengths[index] = Lengths(effect.key, special=effect.special)
                look = self._tokenizing(index, effect, facts, cuts=not step.changes_count)
                yield self._step(step, known, look, step.op.reads)
            for lengths in self.lengths.values():
                lengths.special += isinstance(effect, Adds) and lengths.key == effect.key
            # The same ops also cut such features as a loss mask, which hold no tokens.
            made = any(isinstance(event.effect, Tokenizes) for event in facts.history)
            if isinstance(effect, effects.Cuts) and (made or facts.tokenizer):
                key = effect.source or effect.key
                padding = Padding(known[key])
                look = self._cutting(index, effect, key, padding)
                yield self._step(step, known, look, [key, *padding.reads])
                if mask_key := known[key].loss:
                    yield self._step(step, known, self._losing(effect, mask_key), [mask_key])

    def _tokenizing(self, index: int, effect: Tokenizes, facts: Facts, cuts: bool) -> _Look:
        lengths, unknown = self.lengths[index], unknown_id(facts)

        def record(sizes: np.ndarray, unknowns: np.ndarray) -> None:
            lengths.counts.update(sizes.tolist())
            lengths.unknown += int(unknowns.sum())

        def look(data: Features) -> tf.Tensor | None:
            texts = effect.whole(data)
            ids = [text for text in texts if unknown is not None and text.dtype.is_integer]
            unknowns = (_sum(map_values(lambda x: x == unknown, text)) for text in ids)
            sizes = tf.add_n([_sum(filled(text, 1)) for text in texts])
            self._report(record, sizes, sum(unknowns, tf.zeros_like(sizes)))
            if not cuts or effect.room is None:
                return self._cut(index, tf.zeros_like(sizes)) if cuts else None
            total = sum(rows.lengths(as_rows(text)[0]) for text in texts)
            lost = as_rows(texts[0])[1](tf.nn.relu(total - effect.room))
            return self._cut(index, _sum(lost))

        return look

    def _cutting(self, index: int, effect: effects.Cuts, key: str, padding: Padding) -> _Look:
        def look(data: Features) -> tf.Tensor:
            is_token = padding.is_token(data, read_tokens(data, key))
            kept = rows.truncate(is_token, effect.length, effect.side)
            return self._cut(index, _sum(is_token) - _sum(kept))

        return look

    def _losing(self, effect: effects.Cuts, mask_key: str) -> _Look:
        is_first = effect.key not in self.left_without_loss
        emptied = self.left_without_loss.setdefault(effect.key, Cuts())

        def record(lost: np.ndarray) -> None:
            emptied.examples += len(lost) * is_first
            emptied.truncated += int(lost.sum())

        def look(data: Features) -> None:
            in_loss = map_values(lambda x: tf.cast(x, tf.bool), read_tokens(data, mask_key))
            if effect.keeps_last:
                kept = rows.truncate_keeping_last(in_loss, effect.length)
            else:
                kept = rows.truncate(in_loss, effect.length, effect.side)
            self._report(record, (_sum(in_loss) > 0) & (_sum(kept) == 0))

        return look

    def _cut(self, index: int, lost: tf.Tensor) -> tf.Tensor:
        self._report(self.cuts.setdefault(index, Cuts()).add, lost)
        return lost

    def _step(self, step: Step, known: KnownFacts, look: _Look, reads: Any) -> Step:
        def op(data: Features) -> Features:
            lost = look(data)
            return {} if lost is None else {_LOST: lost + data.get(_LOST, 0)}

        looking = Map(op, reads, batchable=step.op.batchable, carries={_LOST: _LOST})
        return step.replace(op=looking, known=known, copies={})

    def _total(self, known: KnownFacts) -> Step:
        self.overall_cuts.append(overall := Cuts())

        def op(data: Features) -> Features:
            if _LOST in data:
                self._report(overall.add, data[_LOST])
            return {}

        return Step(Map(op, [_LOST], drops=[_LOST], batchable=True), "stats", known=known)

    def _report(self, record: Callable[..., None], *counts: tf.Tensor) -> None:
        def locked(*arrays: np.ndarray) -> None:
            with self._lock:
                record(*(array.ravel() for array in arrays))

        tf.numpy_function(locked, counts, [])


def _sum(feature: Tensor) -> tf.Tensor:
    """Adds up each example's values."""
    axes = list(range(is_batched(), feature.shape.rank))
    return tf.reduce_sum(tf.cast(feature, tf.int64), axes)
