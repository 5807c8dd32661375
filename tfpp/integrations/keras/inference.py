"""Rewrites a config string for inference, where Keras' random layers leave their input alone."""

from __future__ import annotations

import inspect
from typing import Any, Callable, NamedTuple

from tfpp.plan.plan import Plan
from tfpp_registry.language import Call, parse
from tfpp_registry.registry import OP_PREFIX, bind

_Arguments = dict[str, Any]


class Inference(NamedTuple):
    """What a config string does at inference."""

    pp: str
    # Whether an op still picks one of several values, which then needs a fixed seed.
    picks: bool
    # The random ops that have no form without randomness.
    unknown: list[str]


def for_inference(pp: str, plan: Plan) -> Inference:
    """Returns `pp` without its augmentation. `plan` is that of `pp`."""
    calls = parse(pp)
    texts = [call.text for call in calls]
    random = [step for step in plan.steps if step.is_random]
    for step in random:
        if step.name in _FORMS:
            texts[step.number] = _FORMS[step.name](_arguments(calls[step.number]))
    return Inference(
        "|".join(texts),
        picks=any(step.name in _PICKERS for step in random),
        unknown=[step.name for step in random if step.name not in (*_FORMS, *_PICKERS)],
    )


def _arguments(call: Call) -> _Arguments:
    """Returns every argument of a call by its name, defaults included."""
    signature = inspect.signature(bind(call, OP_PREFIX).func)
    bound = signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _call(name: str, arguments: _Arguments) -> str:
    """Spells a call of an op, with those of the arguments that it takes."""
    taken = inspect.signature(bind(Call(name, (), {}, name), OP_PREFIX).func).parameters
    keywords = (f"{key}={value!r}" for key, value in arguments.items() if key in taken)
    return f"{name}({', '.join(keywords)})"


def _unchanged(arguments: _Arguments) -> str:
    is_in_place = arguments["key"] or arguments["inkey"] == arguments["outkey"]
    return "" if is_in_place else _call("copy", arguments)


def _whole_image(arguments: _Arguments) -> str:
    return _unchanged(arguments) if arguments["size"] is None else _call("resize", arguments)


def _whole_file(arguments: _Arguments) -> str:
    decoded = {**arguments, "key": arguments["key"] or arguments["outkey"]}
    return f"{_call('decode', arguments)}|{_whole_image(decoded)}"


# Each gives the same features as the op that it stands for. A crop of a fixed size moves to the
# middle, as in Keras' RandomCrop, and a resized crop takes the whole image.
_FORMS: dict[str, Callable[[_Arguments], str]] = {
    "mask_tokens": lambda arguments: _call("mask_tokens", {**arguments, "mask_prob": 0}),
    "span_corrupt": lambda arguments: _call("span_corrupt", {**arguments, "noise_density": 0}),
    "fim": lambda arguments: _call("fim", {**arguments, "rate": 0}),
    "flip_lr": _unchanged,
    "randaug": _unchanged,
    "random_crop": lambda arguments: _call("central_crop", arguments),
    "inception_crop": _whole_image,
    "decode_jpeg_and_inception_crop": _whole_file,
}
# These choose among an example's own values, and any choice is a valid input.
_PICKERS = (
    "bert_tokenize",
    "tokenize",
    "choice",
    "choice_no_replacement",
    "sci_qa_choices_shuffle",
)
