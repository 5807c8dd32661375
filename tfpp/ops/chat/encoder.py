"""Connects a model's template, a renderer and its tokenizer, for `chat` and `preference`."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.op import check_choice, check_flags, engine_name, load_tokenizer, warn
from tfpp.op.building import runs_in_process
from tfpp.ops.chat.compiled.graph_renderer import GraphRenderer
from tfpp.ops.chat.compiled.tables import USE_PYTHON
from tfpp.ops.chat.jinja.template import ChatTemplate, RenderError
from tfpp.ops.chat.messages.batch import ChatBatch
from tfpp.ops.chat.messages.conversation import (
    ChatError,
    Conversation,
    decode_objects,
    make_plain_chat,
)
from tfpp.ops.chat.piece_tokenizer import PieceTokenizer
from tfpp.ops.chat.rendering.adapter import TemplateAdapter, make_tool_probe
from tfpp.ops.chat.rendering.control_tokens import ControlTokens
from tfpp.ops.chat.rendering.formatter import ChatFormatter
from tfpp.ops.chat.rendering.pieces import PieceBatch
from tfpp.ops.chat.rendering.python_renderer import PythonRenderer
from tfpp.ops.chat.template_files import find_templates
from tfpp.ops.images.placeholders import ImagePlaceholders
from tfpp.tokenizers.formats.special_tokens import ROLES
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.errors import did_you_mean

_TOKENIZER_OPTIONS = (
    "pattern",
    "special_tokens",
    "add_prefix_space",
    *(f"{role}_token" for role in ROLES),
)
# The date that Llama's templates print when they have no clock.
_DEFAULT_DATE = datetime.datetime(2024, 7, 26)


@dataclasses.dataclass(frozen=True)
class ChatOptions:
    """The checked arguments of `chat`, whose docstring explains them."""

    loss: str = "assistant"
    add_generation_prompt: bool = False
    continue_final_message: bool = False
    drop_reasoning: bool = False
    template: str | None = None
    render: str = "auto"
    parse_special: bool | Collection[str] = False
    date: str | None = None
    images: str | None = None
    image_settings: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, ("assistant", "last", "all"))
        check_choice("render", self.render, ("auto", "graph", "python"))
        check_flags(drop_reasoning=self.drop_reasoning, **self.template_variables)
        if self.add_generation_prompt and self.continue_final_message:
            raise ConfigError(
                "add_generation_prompt starts a new message, and continue_final_message goes on "
                "with the last one. Pass only one of them."
            )
        if self.image_settings is not None and self.images is None:
            raise ConfigError("image_settings needs images=, the feature that holds the files.")
        tokens = self.parse_special
        is_list = isinstance(tokens, (list, tuple)) and all(isinstance(t, str) for t in tokens)
        if not (is_list or isinstance(tokens, bool)):
            raise ConfigError(
                f"parse_special must be True, False or a list such as ['<image>'], not {tokens!r}."
            )

    @property
    def template_variables(self) -> dict[str, bool]:
        return {
            "add_generation_prompt": self.add_generation_prompt,
            "continue_final_message": self.continue_final_message,
        }


class ChatEncoder:
    """Turns batches of chats into ids and loss masks.

    Args:
        model: The model's folder, file or hub name.
        options: The op's named arguments.
        arguments: Its other arguments: the template's variables, and options for the tokenizer.

    Attributes:
        tokenizer: The model's tokenizer.
        placeholders: What expands the images' placeholders, or None if there are no images.
        bos_id: The BOS token if the template starts with it, and otherwise None.
    """

    def __init__(self, model: str, options: ChatOptions, arguments: Mapping[str, Any]) -> None:
        variables = dict(arguments)
        overrides = {name: variables.pop(name) for name in _TOKENIZER_OPTIONS if name in variables}
        if "messages" in variables:
            raise ConfigError("messages come from the data; name their feature with inkey=.")
        self.tokenizer = tokenizer = load_tokenizer(model, **overrides)
        self._counts_all = options.loss == "all"
        self.placeholders, parsed = None, options.parse_special
        if options.images is not None:
            self.placeholders = ImagePlaceholders(
                model, options.images, options.image_settings, tokenizer
            )
            parsed = parsed is True or [*(parsed or ()), *self.placeholders.tokens]
        try:
            adapters = _load_templates(model, tokenizer, options, variables)
            _check_variables_are_read(adapters, variables, options)
            control_tokens = ControlTokens(tokenizer.description, adapters[0], parse_special=parsed)
            self._render = _make_renderer(adapters, control_tokens, options)
            self.bos_id = tokenizer.bos_token if _starts_with_bos(adapters[0], tokenizer) else None
        except ChatError as error:
            raise ConfigError(str(error)) from None
        self._tokenize = PieceTokenizer(control_tokens.describe_tokenizer(), engine_name())

    def __call__(self, batch: ChatBatch) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Returns the ids and the loss mask of each chat. An image is still one placeholder."""
        if self.placeholders:
            pieces = self._render(batch.map_texts(self.placeholders.respell))
            pieces = pieces._replace(texts=self.placeholders.add_margins(pieces.texts))
        else:
            pieces = self._render(batch)
        ids, mask = self._tokenize(pieces)
        return ids, ids.with_values(tf.ones_like(ids.values)) if self._counts_all else mask


def _load_templates(
    model: str, tokenizer: Tokenizer, options: ChatOptions, variables: Mapping[str, Any]
) -> tuple[TemplateAdapter, TemplateAdapter]:
    """Returns the template for chats that have no tools of their own, and that for the others."""
    values = {**tokenizer.named_tokens, **variables, **options.template_variables}
    for_every_chat = {}
    for name in ("tools", "documents"):
        if items := decode_objects(values.pop(name, None), name):
            for_every_chat[name] = items
    date = _parse_date(options.date)
    source, tool_source = find_templates(
        model,
        tokenizer,
        options.template,
        has_images=options.images is not None,
        has_tools="tools" in for_every_chat,
    )

    def load(text: str) -> TemplateAdapter:
        return TemplateAdapter(ChatTemplate(text, values, date))

    try:
        if for_every_chat:
            probe = make_plain_chat("?")._replace(variables=for_every_chat)
            values.update(load(source).adapt_variables(probe))
        adapter = load(source)
        return adapter, adapter if tool_source == source else load(tool_source)
    except RenderError as error:
        raise ConfigError(f"the chat template {str(error).rstrip('.')}.") from None


def _parse_date(text: str | None) -> datetime.datetime:
    try:
        return _DEFAULT_DATE if text is None else datetime.datetime.fromisoformat(text)
    except (ValueError, TypeError):
        raise ConfigError(f"date must be written like '2025-01-31', not {text!r}.") from None


def _check_variables_are_read(
    adapters: Sequence[TemplateAdapter], variables: Mapping[str, Any], options: ChatOptions
) -> None:
    """Any unknown argument is taken for a variable, so a misspelt one would pass unnoticed."""
    read = sorted({name for adapter in adapters for name in adapter.template.variables_read})
    for name in sorted(variables.keys() - {*read, "tools", "documents"}):
        hint = did_you_mean(
            name, [*read, *dataclasses.asdict(options), "inkey", "outkey", "system"]
        )
        raise ConfigError(f"the chat template has no variable {name!r}.{hint or ' Remove it.'}")
    if options.date is not None and "strftime_now" not in read:
        dates = [name for name in read if "date" in name.split("_")]
        hint = f" Pass {dates[0]}=, as the text to print." if dates else ""
        warn(f"the chat template never asks for today's date, so date= has no effect.{hint}")


def _make_renderer(
    adapters: Sequence[TemplateAdapter], control_tokens: ControlTokens, options: ChatOptions
) -> Callable[[ChatBatch], PieceBatch]:
    flags = {"marks_answers": options.loss != "all", "drop_reasoning": options.drop_reasoning}
    formatter, tool_formatter = (ChatFormatter(each, control_tokens, **flags) for each in adapters)
    python = PythonRenderer(formatter, tool_formatter, loss=options.loss)
    if options.render == "python":
        return python
    falls_back = options.render == "auto" and runs_in_process()
    try:
        return GraphRenderer(formatter, python, loss=options.loss, falls_back=falls_back)
    except RenderError as error:
        cause = str(error).rstrip(".")
    if not falls_back:
        raise ConfigError(f"the chat template cannot be compiled: it {cause}. {USE_PYTHON}")
    # A template that can render no chat at all is a mistake in the config, and not in the data.
    plain_probe, tool_probe = make_plain_chat("?", "!"), make_tool_probe()
    if not (_can_render(formatter, plain_probe) or _can_render(tool_formatter, tool_probe)):
        raise ConfigError(f"the chat template {cause}.")
    return python


def _can_render(formatter: ChatFormatter, chat: Conversation) -> bool:
    try:
        return bool(formatter.make_pieces(chat))
    except RenderError:
        return False


def _starts_with_bos(adapter: TemplateAdapter, tokenizer: Tokenizer) -> bool:
    try:
        text = adapter.render(make_plain_chat("?")).text
    except RenderError:
        return False
    bos_id = tokenizer.bos_token
    return bos_id is not None and text.startswith(tokenizer.to_piece(bos_id))
