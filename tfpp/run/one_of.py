"""The op `one_of`. It builds and runs plans of its own, so it cannot live among the other ops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import take_examples, tensors_of
from tfpp.graph.runs import nonzero
from tfpp.graph.tensors import filled, is_ragged
from tfpp.op import (
    Facts,
    Features,
    Map,
    Random,
    Tensor,
    building,
    facts_of,
    hidden_key,
    is_batched,
    is_needed,
    read,
    register,
)
from tfpp.op.facts import OTHERS, is_hidden
from tfpp.op.padding import read_segments
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.plan.steps import SEED_KEY, Step
from tfpp.run.steps import Run, run_steps
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

# From some examples and their seeds to the features that one string changes.
_Branch = Callable[[Features, tf.Tensor], Features]


@register("one_of")
def one_of(strings: Sequence[str], weights: Sequence[float] | None = None) -> Map:
    """Applies one of several config strings to each example, chosen at random by `weights`.

    `one_of(["span_corrupt", "prefix_split"], [3, 1])` corrupts three examples in four. The strings
    must all leave the same features, and keep the number of examples. "" does nothing.
    """
    if not isinstance(strings, (list, tuple)) or {type(pp) for pp in strings} != {str}:
        raise ConfigError(f"strings must be a list of config strings, not {strings!r}.")
    bounds = _bounds([1] * len(strings) if weights is None else weights, len(strings))
    random = Random()
    plans = [_nested_plan(pp) for pp in strings]
    facts, segments = _merged_facts(plans)
    plans = [plan.with_steps([*plan.steps, _segments_step(plan, segments)]) for plan in plans]
    whole = _declarations(plans, set(segments.values()))
    is_declared, changed = whole.writes is not None, {*(whole.writes or ()), *whole.carries}

    def run(plan: Plan, data: Features, seeds: tf.Tensor) -> Features:
        result = run_steps(plan.steps, data, Run(is_batched(), lambda: seeds))
        wanted = (key for key in result if key in changed or not (is_declared or is_hidden(key)))
        return tensors_of({k: result[k] for k in wanted if not is_hidden(k) or is_needed(k)})

    def choose(data: Features) -> Features:
        choices = tf.reduce_sum(tf.cast(random.uniform()[..., None] >= bounds, tf.int32), -1)
        seeds = tf.bitcast(random.seeds(), tf.int64)
        # The nested ops get seeds of their own, which `_seed` would override.
        given = [key for key in data if key != SEED_KEY]
        names = [key for key in given if whole.reads is None or key in whole.reads]
        # Some feature must tell the strings how many examples they have.
        inputs = tensors_of({key: data[key] for key in names or given[:1]})
        branches = [functools.partial(run, plan) for plan in plans]
        result = (_in_batch if is_batched() else _alone)(branches, inputs, choices, seeds)
        return (
            {**result, SEED_KEY: data[SEED_KEY]} if SEED_KEY in data and not is_declared else result
        )

    return whole.replace(function=choose, facts=facts)


def _declarations(plans: Sequence[Plan], segments: set[str]) -> Map:
    """Returns an op that declares whatever any of the plans may read, write and drop."""
    ops = [step.op for plan in plans for step in plan.steps]
    token_keys = {plan.known.token_key for plan in plans}
    unknown = Map(
        dict,
        writes=None,
        carries=dict.fromkeys(segments),
        batchable=True,
        spans_batch=any(op.spans_batch for op in ops),
        token_key=token_keys.pop() if len(token_keys) == 1 else None,
        hidden_reads=[key for plan in plans for key in plan.needs.named if is_hidden(key)],
    )
    keeps = [[step.op.keeps for step in plan.steps if step.op.keeps is not None] for plan in plans]
    keep_alike = all(keys == keeps[0] for keys in keeps)
    if not keep_alike or any(op.reads is None or op.writes is None for op in ops):
        return unknown
    written = {str(key) for op in ops for key in op.writes or () if not is_hidden(key)}
    changed = {
        key for op in ops for key in (*op.carries, *op.drops) if not is_hidden(key)
    } | written
    dropped = {key for key in changed if all(_drops(plan, key) for plan in plans)}
    # A feature that only some plans write comes from the input for the others.
    named = {*changed, *(key for op in ops for key in (*(op.reads or ()), *op.carries.values()))}
    return unknown.replace(
        reads=[key for key in named if key and any(plan.needs(key) for plan in plans)],
        writes=written - dropped,
        carries=dict.fromkeys((changed - written - dropped) | segments),
        drops=dropped,
        keeps=set.intersection(*map(set, keeps[0])) if keeps[0] else None,
    )


def _bounds(weights: Any, count: int) -> list[float]:
    """Returns where each string's share of the numbers from 0 to 1 ends, but for the last."""
    is_list = isinstance(weights, (list, tuple)) and len(weights) == count
    if not (is_list and all(type(w) in (int, float) and 0 <= w < math.inf for w in weights)):
        raise ConfigError(f"weights must be {count} numbers, none negative, not {weights!r}.")
    if not any(weights):
        raise ConfigError("the weights are all 0.")
    return [total / sum(weights) for total in itertools.accumulate(weights[:-1])]


def _nested_plan(pp: str) -> Plan:
    outer = building.current()
    plan = build_plan(pp, after=Plan([], outer, outer.known))
    outer.hidden_keys, outer.random_streams = plan.builder.hidden_keys, plan.builder.random_streams
    outer.tokenizers.update(plan.builder.tokenizers)
    for step in plan.steps:
        if step.changes_count:
            raise ConfigError(f"{step.name} changes the number of examples; put it outside.")
    return plan


def _drops(plan: Plan, key: str) -> bool:
    for step in reversed(plan.steps):
        if key in (step.op.writes or ()) or not step.op.passes(key):
            return key not in (step.op.writes or ())
    return False


def _merged_facts(plans: Sequence[Plan]) -> tuple[dict[str, Facts], dict[str, str]]:
    """Returns what holds after any of the plans, and new names for their hidden segment ids."""
    facts, segments = {}, {}
    for key in dict.fromkeys(key for plan in plans for key in plan.facts):
        options = [plan.known[key] for plan in plans]
        first = options[0]
        shared = {
            name: getattr(first, name)
            for name in ("filler", "aligned", "is_packed", "masked", "loss", "history")
            if all(getattr(option, name) == getattr(first, name) for option in options)
        }
        facts[key] = Facts(
            _common_tokenizer(options),
            ids=tuple(dict.fromkeys(pair for option in options for pair in option.ids)),
            may_be_padded=any(option.may_be_padded for option in options),
            **shared,
        )
        knows_padding = all(option.segments or not option.may_be_padded for option in options)
        if all(option == facts_of(key) for option in options):
            facts[key] = first
        elif key != OTHERS and knows_padding and any(option.segments for option in options):
            segments[key] = hidden_key("segments")
            facts[key] = facts[key].replace(segments=segments[key])
    return facts, segments


def _common_tokenizer(options: Sequence[Facts]) -> Tokenizer | None:
    """Returns the one whose vocabulary extends the others', as span_corrupt's may."""
    known = [option.tokenizer for option in options if option.tokenizer]
    if len(known) < len(options):
        return None
    largest = max(known, key=lambda tokenizer: tokenizer.vocab_size)
    tokens = largest.description.tokens
    is_common = all(tokens[: each.vocab_size] == each.description.tokens for each in known)
    return largest if is_common else None


def _segments_step(plan: Plan, names: Mapping[str, str]) -> Step:
    """Returns the step that gives a plan's segment ids the names that all the plans share."""

    def copy(data: Features) -> Features:
        result = {}
        for key, name in ((key, name) for key, name in names.items() if key in data):
            facts, tokens = plan.known[key], read(data, key)
            known = read_segments(data, facts, tokens) if facts.segments else filled(tokens, 1)
            result.update({} if known is None else {name: known})
        return result

    reads = [name for key in names for name in (key, plan.known[key].segments)]
    copying = Map(copy, reads=reads, writes=list(names.values()), batchable=True)
    return Step(copying, "one_of", known=plan.known)


def _in_batch(
    branches: Sequence[_Branch], batch: Features, choices: tf.Tensor, seeds: tf.Tensor
) -> Features:
    groups = [nonzero(choices == number) for number in range(len(branches))]
    results = [
        branch(take_examples(batch, group), tf.gather(seeds, group))
        for branch, group in zip(branches, groups)
    ]
    _check_alike(results)
    order = tf.math.invert_permutation(tf.concat(groups, 0))
    return take_examples(tf.nest.map_structure(_joined, *results), order)


def _joined(*parts: Tensor) -> Tensor:
    """Sequences whose length may differ between the strings become ragged."""
    shapes = {tuple(part.shape[1:]) for part in parts}
    if not any(map(is_ragged, parts)) and (len(shapes) > 1 or None in shapes.pop()):
        parts = tuple(tf.RaggedTensor.from_tensor(p, ragged_rank=p.shape.rank - 1) for p in parts)
    return tf.concat(parts, 0)


def _alone(
    branches: Sequence[_Branch], example: Features, choice: tf.Tensor, seed: tf.Tensor
) -> Features:
    if tf.executing_eagerly():
        return branches[int(choice)](example, seed)
    results: list[Features] = []

    def run(number: int) -> Features:
        results.append(branches[number](example, seed))
        _check_alike(results)
        return results[-1]

    # An iterator cannot save tf.switch_case if a branch has a check in it.
    def from_number(number: int) -> Features:
        if number == len(branches) - 1:
            return run(number)
        return tf.cond(choice == number, lambda: run(number), lambda: from_number(number + 1))

    return from_number(0)


def _check_alike(results: Sequence[Features]) -> None:
    def kind(result: Features, key: str) -> Any:
        if key not in result:
            return "missing"
        return tf.nest.map_structure(
            lambda x: f"{x.dtype.name} of rank {x.shape.rank}", result[key]
        )

    for key in sorted({key for result in results for key in result}):
        kinds = [kind(result, key) for result in results]
        if any(other != kinds[0] for other in kinds):
            raise ConfigError(
                f"the strings must all leave the same features, but {key!r} is {kinds}."
            )
