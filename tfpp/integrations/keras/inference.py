"""Rewrites a config string so that it does not augment, for the layer to use outside training.

Keras' own random layers leave their input alone at inference. A random op cannot simply be left
out, since the model may need the features or the shape that it gives. So each is replaced by a call
that gives the same features with no randomness.
"""

from __future__ import annotations

import inspect
from typing import Any, Callable, NamedTuple

from tfpp.plan.plan import Plan
from tfpp_registry.language import Call, parse
from tfpp_registry.registry import OP_PREFIX, bind

_Arguments = dict[str, Any]


class InferenceOps(NamedTuple):
    """What a config string does at inference.

    Attributes:
        pp: The rewritten config string.
        needs_seed: Whether an op still picks one of several values, and so needs a fixed seed.
        unsupported: The names of the random ops that have no replacement.
    """

    pp: str
    needs_seed: bool
    unsupported: list[str]


def remove_augmentation(pp: str, plan: Plan) -> InferenceOps:
    """Replaces the random ops of `pp`. `plan` is the plan that was built from it."""
    calls = parse(pp)
    texts = [call.text for call in calls]
    needs_seed, unsupported = False, []
    for step in plan.steps:
        if not step.is_random:
            continue
        if step.name in _REPLACEMENTS:
            texts[step.number] = _REPLACEMENTS[step.name](_bind_arguments(calls[step.number]))
        elif step.name in _CHOOSING_OPS:
            needs_seed = True
        else:
            unsupported.append(step.name)
    return InferenceOps("|".join(texts), needs_seed, unsupported)


def _bind_arguments(call: Call) -> _Arguments:
    """Returns every argument of a call by its name, defaults included."""
    signature = inspect.signature(bind(call, OP_PREFIX).func)
    bound = signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _format_call(name: str, arguments: _Arguments) -> str:
    """Returns the text of a call of an op, leaving out the arguments that it does not take."""
    taken = inspect.signature(bind(Call(name, (), {}, name), OP_PREFIX).func).parameters
    keywords = (f"{key}={value!r}" for key, value in arguments.items() if key in taken)
    return f"{name}({', '.join(keywords)})"


def _pass_through(arguments: _Arguments) -> str:
    is_in_place = arguments["key"] or arguments["inkey"] == arguments["outkey"]
    return "" if is_in_place else _format_call("copy", arguments)


def _resize_whole_image(arguments: _Arguments) -> str:
    return (
        _pass_through(arguments) if arguments["size"] is None else _format_call("resize", arguments)
    )


def _decode_and_resize(arguments: _Arguments) -> str:
    decoded = {**arguments, "key": arguments["key"] or arguments["outkey"]}
    return f"{_format_call('decode', arguments)}|{_resize_whole_image(decoded)}"


# Each returns the text that replaces an op. A crop of a fixed size moves to the middle, as in
# Keras' RandomCrop, and a resized crop takes the whole image.
_REPLACEMENTS: dict[str, Callable[[_Arguments], str]] = {
    "mask_tokens": lambda args: _format_call("mask_tokens", {**args, "mask_prob": 0}),
    "span_corrupt": lambda args: _format_call("span_corrupt", {**args, "noise_density": 0}),
    "fim": lambda args: _format_call("fim", {**args, "rate": 0}),
    "flip_lr": _pass_through,
    "randaug": _pass_through,
    "random_crop": lambda args: _format_call("central_crop", args),
    "inception_crop": _resize_whole_image,
    "decode_jpeg_and_inception_crop": _decode_and_resize,
}
# These choose among an example's own values, and any choice is a valid input.
_CHOOSING_OPS = (
    "bert_tokenize",
    "tokenize",
    "choice",
    "choice_no_replacement",
    "sci_qa_choices_shuffle",
)
