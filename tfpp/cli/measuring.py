"""Counts tokens inside a running pipeline, where lengths before truncation can still be seen."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.cli import tokens
from tfpp.cli.stages import Stage
from tfpp.graph.tensors import Tensor, map_values
from tfpp.ops.base import Features, StreamOp, read_text
from tfpp.ops.context import TokenKey, current_run
from tfpp.ops.encoder import EncodedKey
from tfpp.run.steps import Step, run_steps
from tfpp.tokenizers.tokenizer import Tokenized, Tokenizer
from tfpp_registry.language import Call
from tfpp_registry.traits import declare

_CUTTING_OPS = ("truncate", "pad", "tolen")


@dataclasses.dataclass
class Lengths:
    """The tokens that one tokenizer op makes of each example, before any is cut or added."""

    key: str
    counts: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    unknown: int = 0
    # Special tokens that this op, and the later `add_` ops, give every example.
    framing: set[int] = dataclasses.field(default_factory=set)
    added: int = 0

    @property
    def examples(self) -> int:
        return sum(self.counts.values())

    @property
    def tokens(self) -> int:
        return sum(length * count for length, count in self.counts.items())

    @property
    def special(self) -> int:
        return min(self.framing, default=0) + self.added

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
    """Wraps stages in steps that give the same results, and fills in as those steps run."""

    def __init__(self, stages: Sequence[Stage], tokenizers: Iterable[Tokenizer]) -> None:
        self.lengths: dict[int, Lengths] = {}  # by the index of the stage
        self.cuts: dict[int, Cuts] = {}
        # Examples cut by any op, for each run of ops over which examples stay the same.
        self.overall_cuts: list[Cuts] = []
        self._stages, self._tokenizers = stages, list(tokenizers)
        self._lock = threading.Lock()

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        group: list[int] = []
        for index, stage in enumerate(self._stages):
            is_stream = isinstance(stage.step.op, StreamOp)
            if is_stream and _is_encoder(stage):
                group.append(index)
            if group and (is_stream or stage.step.traits.spans_batch):
                steps.append(self._measured(group))
                group = []
            if is_stream:
                steps.append(stage.step)
            else:
                group.append(index)
        return [*steps, self._measured(group)] if group else steps

    def _measured(self, group: list[int]) -> Step:
        overall = Cuts()
        self.overall_cuts.append(overall)

        @tf.autograph.experimental.do_not_convert
        def op(data: Features) -> Features:
            losses = []
            for index in group:
                stage = self._stages[index]
                if isinstance(stage.step.op, StreamOp):
                    self._record_lengths(index, _encoded_texts(stage, data))
                    continue
                with self._untruncated_tokens() as raw:
                    result = run_steps([stage.step], data, current_run())
                if _is_encoder(stage):
                    raw = _encoded_texts(stage, data)
                lost = self._measure(index, data, result, raw)
                if lost is not None:
                    losses.append(tf.maximum(lost, 0))
                    self._report(self.cuts.setdefault(index, Cuts()).add, losses[-1])
                data = result
            if losses:
                self._report(overall.add, tf.add_n(losses))
            return data

        steps = [self._stages[index].step for index in group]
        steps = [step for step in steps if not isinstance(step.op, StreamOp)]
        declare(
            op,
            batchable=all(step.traits.batchable for step in steps),
            spans_batch=any(step.traits.spans_batch for step in steps),
        )
        return Step(Call("stats", (), {}, "stats"), op, any(step.is_random for step in steps))

    @contextlib.contextmanager
    def _untruncated_tokens(self) -> Iterator[list[Tensor]]:
        """Collects all the ids of each text that is tokenized, as ops such as `encode` keep few."""
        raw: list[Tensor] = []

        def watching(tokenize: Callable[..., Tokenized]) -> Callable[..., Tokenized]:
            def watched(text: Tensor, **options: Any) -> Tokenized:
                result = tokenize(text, **options)
                is_whole = options.get("limit") is None
                raw.append(
                    (result if is_whole else tokenize(text, **{**options, "limit": None})).ids
                )
                return result

            return watched

        for tokenizer in self._tokenizers:
            vars(tokenizer)["tokenize"] = watching(tokenizer.tokenize)
        try:
            yield raw
        finally:
            for tokenizer in self._tokenizers:
                vars(tokenizer).pop("tokenize", None)

    def _measure(
        self, index: int, before: Features, after: Features, raw: list[Tensor]
    ) -> tf.Tensor | None:
        """Records what one op did, and returns the tokens that each example lost, if it cuts."""
        stage = self._stages[index]
        if raw or stage.name == "regex_tokenize":
            result = after[stage.latest_key]
            return self._measure_tokenizer(index, result, raw or [result])
        known = stage.token_keys.get(stage.target, TokenKey())
        if stage.name.startswith("add_"):
            for lengths in self.lengths.values():
                lengths.added += lengths.key == stage.target
        # The same ops also cut such features as a loss mask, which hold no tokens.
        holds_tokens = known.tokenizer is not None or any(
            lengths.key == stage.source for lengths in self.lengths.values()
        )
        if stage.name not in _CUTTING_OPS or not holds_tokens:
            return None
        size_before = _count([before[stage.source]], known, _pad_ids(known))
        return size_before - _count([after[stage.target]], known, _pad_ids(known))

    def _measure_tokenizer(self, index: int, result: Tensor, raw: list[Tensor]) -> tf.Tensor:
        stage = self._stages[index]
        known = stage.token_keys[stage.latest_key]
        roles = tokens.role_ids(known)
        special = known.tokenizer.description.special_ids if known.tokenizer else frozenset()
        not_text = sorted({*special, *roles.values()} - {*_unknown_ids(known)})
        kept = _count([result], known, not_text)
        lengths = self._record_lengths(index, raw)
        if not _is_encoder(stage):
            framing = _count([result], known, _pad_ids(known)) - kept
            self._report(lambda counts: lengths.framing.update(counts.tolist()), framing)
        return _count(raw, known, not_text) - kept

    def _record_lengths(self, index: int, raw: list[Tensor]) -> Lengths:
        stage = self._stages[index]
        known = stage.token_keys[stage.latest_key]
        lengths = self.lengths[index] = Lengths(stage.latest_key)
        if _is_encoder(stage) and stage.step.call.kwargs.get("add_special_tokens", True):
            assert known.tokenizer is not None
            layout = known.tokenizer.description.layout
            lengths.framing.add(len(layout.single if len(raw) == 1 else layout.pair) - len(raw))

        def record(sizes: np.ndarray, known_sizes: np.ndarray) -> None:
            lengths.counts.update(sizes.tolist())
            lengths.unknown += int((sizes - known_sizes).sum())

        self._report(record, _count(raw, known, []), _count(raw, known, _unknown_ids(known)))
        return lengths

    def _report(self, record: Callable[..., None], *counts: tf.Tensor) -> None:
        def locked(*arrays: np.ndarray) -> None:
            with self._lock:
                record(*arrays)

        tf.numpy_function(locked, counts, [])


def _is_encoder(stage: Stage) -> bool:
    return stage.name == "encode" or (stage.name == "windows" and "model" in stage.step.call.kwargs)


def _encoded_texts(stage: Stage, data: Features) -> list[Tensor]:
    """The ids of the text or pair that an encoder reads, which it does without their shapes."""
    known = stage.token_keys[stage.latest_key]
    assert isinstance(known, EncodedKey) and known.tokenizer is not None
    parse_special = stage.step.call.kwargs.get("parse_special", True)
    texts = (read_text(data, key) for key in known.texts)
    return [known.tokenizer.tokenize(text, parse_special=parse_special).ids for text in texts]


def _pad_ids(known: TokenKey) -> list[int]:
    return [id_ for role, id_ in tokens.role_ids(known).items() if role == "pad"]


def _unknown_ids(known: TokenKey) -> list[int]:
    return [id_ for id_ in [tokens.unknown_id(known)] if id_ is not None]


def _count(features: Sequence[Tensor], known: TokenKey, ignored: Sequence[int]) -> tf.Tensor:
    """Returns a vector with the number of each example's tokens, apart from the `ignored` ids."""
    names = known.tokenizer.description.tokens if known.tokenizer else ()
    ignored_tokens = ["", *(names[id_] for id_ in ignored if 0 <= id_ < len(names))]

    def counted(values: tf.Tensor) -> tf.Tensor:
        table = tf.constant(ignored_tokens if values.dtype == tf.string else ignored, values.dtype)
        return tf.cast(tf.reduce_all(tf.not_equal(values[..., None], table), -1), tf.int64)

    def per_example(feature: Tensor) -> tf.Tensor:
        axes = list(range(int(current_run().batched), feature.shape.rank))
        return tf.reshape(tf.reduce_sum(map_values(counted, feature), axes), [-1])

    return tf.add_n([per_example(feature) for feature in features])
