"""The objective of a prefix language model."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.random import uniform_int
from tfpp.graph.tensors import as_rows, gather_spans
from tfpp.op import (
    Features,
    Map,
    Padding,
    Random,
    check_fraction,
    read_tokens,
    register,
    token_keys,
)


@register("prefix_split")
def prefix_split(max_target_share: float = 1.0, *, key: str | None = None) -> Map:
    """Cuts a sequence at a random place into `inputs` and `targets`, for a prefix language model.

    Each part gets at least one token, except that a single token becomes a target. Padding is left
    out.

    Example, for one seed:

        prefix_split
        in:  {"labels": [5, 6, 7]}
        out: {"inputs": [5], "targets": [6, 7]}

    Args:
        max_target_share: The largest share of the tokens that may become targets. 0.5 gives them a
            quarter on average, as in UL2.
    """
    check_fraction("max_target_share", max_target_share)
    keys = token_keys(key)
    padding, random = Padding(keys.facts), Random()

    def split(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        values, starts, lengths = padding.spans(data, tokens)
        share = tf.cast(tf.cast(lengths, tf.float64) * max_target_share, tf.int32)
        most = tf.maximum(tf.minimum(share, lengths - 1), 1)
        ends = starts + lengths
        cuts = ends - tf.minimum(1 + uniform_int(random.row_seeds(tokens), most), lengths)
        restore = as_rows(tokens)[1]
        return {
            "inputs": restore(gather_spans(values, starts, cuts)),
            "targets": restore(gather_spans(values, cuts, ends)),
        }

    facts = keys.facts.vocabulary().replace(may_be_padded=False)
    return Map(
        split,
        reads=[keys.source, *padding.reads],
        writes=["inputs", "targets"],
        facts={"inputs": facts, "targets": facts},
        batchable=True,
    )
