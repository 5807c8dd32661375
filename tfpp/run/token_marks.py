"""Which features of a result hold tokens, and which of their positions are padding."""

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


def marking_tokens(plan: Plan) -> Plan:
    """Adds a last op that tells the tokens of the result from its padding, for `unmarked`."""
    keys = [key for key, facts in plan.known.items() if facts.tokenizer] or [plan.known.token_key]
    paddings = {key: Padding(plan.known[key]) for key in keys}

    def mark(batch: Features) -> Features:
        keys = (key for key in paddings if _holds_tokens(batch.get(key)))
        return {_MARKS: {key: paddings[key].is_token(batch, batch[key]) for key in keys}}

    reads = [*keys, *(key for padding in paddings.values() for key in padding.reads)]
    last = Step(Map(mark, reads, [_MARKS], batchable=True), "tokens", known=plan.known)
    return plan.with_steps([*plan.steps, last])


def without_marks(batch: Features) -> Features:
    return {key: value for key, value in batch.items() if key != _MARKS}


def unmarked(batch: Features) -> tuple[Features, dict[str, np.ndarray]]:
    """Returns the result, and for each token feature a flat array that is false on padding."""
    marks = {key: flat_values(mark).numpy().ravel() for key, mark in batch[_MARKS].items()}
    return without_marks(batch), marks


def counted_marks(batch: Features, known: KnownFacts) -> list[Any]:
    """The marks of a batch's token features, shaped like them, with each token among them once."""
    return list(counted(batch[_MARKS], known).values())


def counted(marks: Mapping[str, Any], known: KnownFacts) -> dict[str, Any]:
    """Leaves out the targets of masking and aligned features, which are the same tokens again."""
    followers = {name for key in marks for name in known[key].aligned}
    marks = {key: marks[key] for key in marks if key not in followers}
    written = [key for key in known.features if key in marks]
    firsts = {known[key].masked or key: key for key in reversed(written)}
    return {key: marks[key] for key in marks if key in firsts.values() or not firsts}


def unknown_id(facts: Facts) -> int | None:
    """GPT-2's unknown token is also its EOS, and never stands for text; that gives None."""
    roles = facts.model_roles
    return None if roles.get("unk") == roles.get("eos") else roles.get("unk")


def _holds_tokens(feature: Any) -> bool:
    if not isinstance(feature, (tf.Tensor, tf.RaggedTensor)) or (feature.shape.rank or 0) < 2:
        return False
    return feature.dtype.is_integer or feature.dtype == tf.string
