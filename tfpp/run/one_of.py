"""The op `one_of`. It builds and runs plans of its own, so it cannot live among the other ops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import take_examples, to_tensors
from tfpp.graph.ranges import nonzero
from tfpp.graph.tensors import fill_like, is_ragged
from tfpp.op import (
    Facts,
    Features,
    Map,
    Random,
    Tensor,
    facts_of,
    hidden_key,
    is_batched,
    is_needed,
    read,
    register,
)
from tfpp.op.building import current_builder
from tfpp.op.facts import OTHERS, is_hidden
from tfpp.op.padding import read_segments
from tfpp.plan.build import build_plan
from tfpp.plan.plan import Plan
from tfpp.plan.steps import SEED_KEY, Step
from tfpp.run.steps import RunMode, run_steps
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

# From some examples and their seeds to the features that one string changes.
_Branch = Callable[[Features, tf.Tensor], Features]


@register("one_of")
def one_of(strings: Sequence[str], weights: Sequence[float] | None = None) -> Map:
    """Applies one of several config strings to each example, chosen at random.

    For example, `one_of(["span_corrupt", "prefix_split"], [3, 1])` corrupts three examples in four,
    and splits the fourth. The strings must all leave the same features, and must keep the number of
    examples.

    Args:
        strings: The config strings to choose from. An empty one leaves the example as it is.
        weights: How often each string is chosen, relative to the others. They are equal by default.
    """
    if not isinstance(strings, (list, tuple)) or {type(pp) for pp in strings} != {str}:
        raise ConfigError(f"strings must be a list of config strings, not {strings!r}.")
    bounds = _choice_bounds([1] * len(strings) if weights is None else weights, len(strings))
    random = Random()
    plans = [_build_nested_plan(pp) for pp in strings]
    facts, segments = _merge_facts(plans)
    plans = [plan.with_steps([*plan.steps, _copy_segments(plan, segments)]) for plan in plans]
    op = _merge_declarations(plans, list(segments.values()))

    def is_returned(key: str) -> bool:
        is_changed = key in (op.writes or ()) or key in op.carries
        if is_hidden(key):
            return is_changed and is_needed(key)
        return is_changed or op.writes is None

    def run(plan: Plan, data: Features, seeds: tf.Tensor) -> Features:
        result = run_steps(plan.steps, data, RunMode(is_batched(), lambda: seeds))
        return to_tensors({key: result[key] for key in result if is_returned(key)})

    def choose(data: Features) -> Features:
        choices = tf.reduce_sum(tf.cast(random.uniform()[..., None] >= bounds, tf.int32), -1)
        seeds = tf.bitcast(random.seeds(), tf.int64)
        # The nested ops get seeds of their own, which `_seed` would override.
        given = [key for key in data if key != SEED_KEY]
        names = [key for key in given if op.reads is None or key in op.reads]
        # Even strings that read nothing need one feature, to know how many examples they have.
        inputs = to_tensors({key: data[key] for key in names or given[:1]})
        branches = [functools.partial(run, plan) for plan in plans]
        run_chosen = _run_on_batch if is_batched() else _run_on_example
        result = run_chosen(branches, inputs, choices, seeds)
        if op.writes is None and SEED_KEY in data:
            result = {**result, SEED_KEY: data[SEED_KEY]}
        return result

    return op.replace(function=choose, facts=facts)


def _merge_declarations(plans: Sequence[Plan], segments: Sequence[str]) -> Map:
    """Returns an op that declares whatever any of the plans may read, write and drop."""
    ops = [step.op for plan in plans for step in plan.steps]
    token_keys = {plan.known.token_key for plan in plans}
    undeclared = Map(
        dict,
        writes=None,
        carries=dict.fromkeys(segments),
        batchable=True,
        spans_batch=any(op.spans_batch for op in ops),
        token_key=token_keys.pop() if len(token_keys) == 1 else None,
        hidden_reads=[key for plan in plans for key in plan.needs.named if is_hidden(key)],
    )
    keeps = [_list_keeps(plan) for plan in plans]
    keep_alike = all(keys == keeps[0] for keys in keeps)
    if not keep_alike or any(op.reads is None or op.writes is None for op in ops):
        return undeclared
    written = {str(key) for op in ops for key in op.writes or () if not is_hidden(key)}
    changed = written | {key for op in ops for key in (*op.carries, *op.drops)}
    changed = {key for key in changed if not is_hidden(key)}
    dropped = {key for key in changed if all(_is_dropped(key, plan) for plan in plans)}
    read = {key for op in ops for key in (*(op.reads or ()), *op.carries.values())}
    return undeclared.replace(
        # A feature that only some plans write comes from the input for the others.
        reads={key for key in read | changed if key and any(plan.needs(key) for plan in plans)},
        writes=written - dropped,
        carries=dict.fromkeys([*sorted(changed - written - dropped), *segments]),
        drops=dropped,
        keeps=set.intersection(*keeps[0]) if keeps[0] else None,
    )


def _list_keeps(plan: Plan) -> list[set[str]]:
    return [set(step.op.keeps) for step in plan.steps if step.op.keeps is not None]


def _choice_bounds(weights: Any, count: int) -> list[float]:
    """Divides the range from 0 to 1 by the weights, and returns the bounds between the parts."""
    is_list = isinstance(weights, (list, tuple)) and len(weights) == count
    if not (is_list and all(type(w) in (int, float) and 0 <= w < math.inf for w in weights)):
        raise ConfigError(f"weights must be {count} numbers, none negative, not {weights!r}.")
    if not any(weights):
        raise ConfigError("the weights are all 0.")
    return [total / sum(weights) for total in itertools.accumulate(weights[:-1])]


def _build_nested_plan(pp: str) -> Plan:
    outer = current_builder()
    plan = build_plan(pp, after=Plan([], outer, outer.known))
    outer.join(plan.builder)
    for step in plan.steps:
        if step.changes_count:
            raise ConfigError(f"{step.name} changes the number of examples; put it outside.")
    return plan


def _is_dropped(key: str, plan: Plan) -> bool:
    for step in reversed(plan.steps):
        if key in (step.op.writes or ()):
            return False
        if not step.op.passes(key):
            return True
    return False


def _merge_facts(plans: Sequence[Plan]) -> tuple[dict[str, Facts], dict[str, str]]:
    """Returns the facts that hold whichever plan runs, and a segments key for some features.

    Each plan has its own hidden key for the positions of padding, but later ops need one key.
    """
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
            _find_common_tokenizer(options),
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


def _find_common_tokenizer(options: Sequence[Facts]) -> Tokenizer | None:
    """Returns the tokenizer whose vocabulary extends the others', as that of span_corrupt may."""
    known = [option.tokenizer for option in options if option.tokenizer]
    if len(known) < len(options):
        return None
    largest = max(known, key=lambda tokenizer: tokenizer.vocab_size)
    tokens = largest.description.tokens
    is_common = all(tokens[: each.vocab_size] == each.description.tokens for each in known)
    return largest if is_common else None


def _copy_segments(plan: Plan, names: Mapping[str, str]) -> Step:
    """Returns a step that copies a plan's segments features to the keys that all plans share."""

    def copy(data: Features) -> Features:
        result = {}
        for key in names:
            if key not in data:
                continue
            facts, tokens = plan.known[key], read(data, key)
            segments = (
                read_segments(data, facts, tokens) if facts.segments else fill_like(tokens, 1)
            )
            if segments is not None:
                result[names[key]] = segments
        return result

    reads = [name for key in names for name in (key, plan.known[key].segments)]
    copying = Map(copy, reads=reads, writes=list(names.values()), batchable=True)
    return Step(copying, "one_of", known=plan.known)


def _run_on_batch(
    branches: Sequence[_Branch], batch: Features, choices: tf.Tensor, seeds: tf.Tensor
) -> Features:
    """Runs each branch on the examples that chose it, and puts the results back in order."""
    groups = [nonzero(choices == number) for number in range(len(branches))]
    results = [
        branch(take_examples(batch, group), tf.gather(seeds, group))
        for branch, group in zip(branches, groups)
    ]
    _check_same_features(results)
    order = tf.math.invert_permutation(tf.concat(groups, 0))
    return take_examples(tf.nest.map_structure(_concat, *results), order)


def _concat(*parts: Tensor) -> Tensor:
    """Joins the branches' results. Sequences whose length may differ between them become ragged."""
    shapes = {tuple(part.shape[1:]) for part in parts}
    if not any(map(is_ragged, parts)) and (len(shapes) > 1 or None in shapes.pop()):
        parts = tuple(tf.RaggedTensor.from_tensor(p, ragged_rank=p.shape.rank - 1) for p in parts)
    return tf.concat(parts, 0)


def _run_on_example(
    branches: Sequence[_Branch], example: Features, choice: tf.Tensor, seed: tf.Tensor
) -> Features:
    if tf.executing_eagerly():
        return branches[int(choice)](example, seed)
    results: list[Features] = []

    def run(number: int) -> Features:
        results.append(branches[number](example, seed))
        _check_same_features(results)
        return results[-1]

    # These are nested conds, because an iterator cannot save a tf.switch_case that holds a check.
    def from_number(number: int) -> Features:
        if number == len(branches) - 1:
            return run(number)
        return tf.cond(choice == number, lambda: run(number), lambda: from_number(number + 1))

    return from_number(0)


def _check_same_features(results: Sequence[Features]) -> None:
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
