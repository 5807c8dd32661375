"""Finds which features of a result hold tokens, and which of their positions are padding.

Counting tokens needs this, but the hidden features that locate padding never reach a result. So a
last step is added to the plan, which writes marks: bools that are true on each token.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import Features, flat_values
from tfpp.op import Facts, Map, Padding
from tfpp.op.building import KnownFacts
from tfpp.plan.plan import Plan
from tfpp.plan.steps import Step

_MARKS = "_is_token"


def add_marking_step(plan: Plan) -> Plan:
    """Returns the plan with a last step that adds the marks to its result."""
    keys = [key for key, facts in plan.known.items() if facts.tokenizer] or [plan.known.token_key]
    paddings = {key: Padding(plan.known[key]) for key in keys}

    def mark(batch: Features) -> Features:
        keys = (key for key in paddings if _holds_tokens(batch.get(key)))
        return {_MARKS: {key: paddings[key].is_token(batch, batch[key]) for key in keys}}

    reads = [*keys, *(key for padding in paddings.values() for key in padding.reads)]
    last = Step(Map(mark, reads, [_MARKS], batchable=True), "tokens", known=plan.known)
    return plan.with_steps([*plan.steps, last])


def drop_marks(batch: Features) -> Features:
    """Returns a batch, or its spec, without the marks."""
    return {key: value for key, value in batch.items() if key != _MARKS}


def split_off_marks(batch: Features) -> tuple[Features, dict[str, np.ndarray]]:
    """Returns the batch without the marks, and a flat array of marks for each token feature."""
    marks = {key: flat_values(mark).numpy().ravel() for key, mark in batch[_MARKS].items()}
    return drop_marks(batch), marks


def get_countable_marks(batch: Features, known: KnownFacts) -> list[Any]:
    """Returns the marks of a batch, shaped like their features, so that each token is in one."""
    return list(select_countable(batch[_MARKS], known).values())


def select_countable(marks: Mapping[str, Any], known: KnownFacts) -> dict[str, Any]:
    """Returns the marks of the features to count, leaving out those that repeat others' tokens."""
    aligned = {name for key in marks for name in known[key].aligned}
    marks = {key: marks[key] for key in marks if key not in aligned}
    # Masked tokens and their targets share a mask. Only the first of them to be written counts.
    firsts: dict[str, str] = {}
    for key, facts in known.items():
        if key in marks:
            firsts.setdefault(facts.masked or key, key)
    return {key: marks[key] for key in marks if key in firsts.values() or not firsts}


def unknown_id(facts: Facts) -> int | None:
    """Returns the id of the unknown token. It is None if that is also the EOS, as in GPT-2."""
    roles = facts.model_roles
    return None if roles.get("unk") == roles.get("eos") else roles.get("unk")


def _holds_tokens(feature: Any) -> bool:
    if not isinstance(feature, (tf.Tensor, tf.RaggedTensor)) or (feature.shape.rank or 0) < 2:
        return False
    return feature.dtype.is_integer or feature.dtype == tf.string
