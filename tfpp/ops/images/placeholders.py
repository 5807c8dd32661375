"""Replaces each image's placeholder in a chat by the tokens that the model's processor gives it.

How many those are follows from the size in the image's header, so nothing is decoded here.
"""

from __future__ import annotations

import json
import re
from typing import Any, Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import Tensor, eagerly, gather_spans, is_ragged, ragged
from tfpp.op import check_int, facts_of, hidden_key
from tfpp.op.facts import ChatImages
from tfpp.ops.images.engine import require_kernel
from tfpp.ops.images.headers import checked_headers, file_bytes
from tfpp.ops.images.layouts import MergedPatches, Tiles
from tfpp.ops.images.model_files import ImageModel, read_image_model
from tfpp.ops.images.processors import Rule, Settings
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError

# How data sets in the manner of LLaVA mark an image in a message's text, whatever the model.
_IN_TEXT = "<image>"


class _Style(NamedTuple):
    """How one family of models spells an image."""

    placeholder: str
    # The token that the model replaces by a part of the image.
    slot: str
    # From the sizes of the resized images to the ids of each.
    expand: Callable[[tf.Tensor], tf.RaggedTensor]
    patches_per_token: float
    fewest_patches: int = 1
    # The feature that is 1 on the slots, if the model takes one.
    types_key: str | None = None
    # The tokens that the template writes before and after the placeholder.
    brackets: tuple[str, ...] = ()
    # Text that the processor adds on both sides, which may merge with the text around it.
    margin: str = ""


def _gemma(model: ImageModel, tokenizer: Tokenizer) -> _Style:
    count = _setting(model, "image_seq_length", 256)
    start, slot, end = "<start_of_image>", "<image_soft_token>", "<end_of_image>"
    ids = _ids(tokenizer, start) + _ids(tokenizer, slot) * count + _ids(tokenizer, end)

    def expand(sizes: tf.Tensor) -> tf.RaggedTensor:
        return tf.gather(tf.ragged.constant([ids]), tf.zeros_like(sizes[:, 0]))

    return _Style(start, slot, expand, 1 / count, types_key="token_type_ids", margin="\n\n")


def _qwen(model: ImageModel, tokenizer: Tokenizer) -> _Style:
    layout, slot = model.processor.steps.layout, "<|image_pad|>"
    assert isinstance(layout, MergedPatches)
    (slot_id,), merged = _ids(tokenizer, slot), layout.merge**2

    def expand(sizes: tf.Tensor) -> tf.RaggedTensor:
        counts = tf.cast(layout.patch_counts(sizes) // merged, tf.int64)
        ids = tf.fill([tf.reduce_sum(counts)], slot_id)
        return tf.RaggedTensor.from_row_lengths(ids, counts, validate=False)

    brackets = ("<|vision_start|>", "<|vision_end|>")
    return _Style(slot, slot, expand, merged, merged, "mm_token_type_ids", brackets)


def _smolvlm(model: ImageModel, tokenizer: Tokenizer) -> _Style:
    (longest, tiling), _, layout = model.processor.steps
    assert isinstance(layout, Tiles)
    count, slot, border = (
        _setting(model, "image_seq_len", 169),
        "<image>",
        "<fake_token_around_image>",
    )
    _ids(tokenizer, border)

    def spelt(rows: int, columns: int) -> str:
        lines = [
            "".join(f"{border}<row_{y + 1}_col_{x + 1}>{slot * count}" for x in range(columns))
            for y in range(rows)
        ]
        tiles = "\n".join(lines) + "\n\n" if rows * columns > 1 else ""
        return f"{tiles}{border}<global-img>{slot * count}{border}"

    # The longer side always has the same number of tiles, so rows less columns tells the grid.
    most = 1 if tiling.rule == Rule.FIXED else -(-longest.numbers[0] // layout.tile)
    grids = [spelt(most + min(more, 0), most - max(more, 0)) for more in range(1 - most, most)]
    with eagerly():
        ids = tokenizer.tokenize(tf.constant(grids), parse_special=True).ids
        values, splits = ids.values.numpy(), ids.row_splits.numpy()

    def expand(sizes: tf.Tensor) -> tf.RaggedTensor:
        more_rows = (sizes[:, 0] - sizes[:, 1]) // layout.tile
        return tf.gather(ragged(values, splits), more_rows + most - 1)

    return _Style(slot, slot, expand, 1 / count)


# By the class of the image processor: the style, and the processors that are known to use it.
_STYLES = {
    "Gemma3": (_gemma, ["Gemma3Processor"]),
    "Qwen2VL": (_qwen, ["Qwen2VLProcessor", "Qwen2_5_VLProcessor"]),
    "Idefics3": (_smolvlm, ["Idefics3Processor"]),
    "SmolVLM": (_smolvlm, ["SmolVLMProcessor"]),
}


def _setting(model: ImageModel, name: str, default: int) -> int:
    value = model.chat_settings.get(name, default)
    check_int(name, value, minimum=1)
    return int(value)


def _ids(tokenizer: Tokenizer, *tokens: str) -> list[int]:
    return [tokenizer.token_id(token) for token in tokens]


class Placeholders:
    """The part of `chat` that knows about images."""

    def __init__(
        self, model: str, key: str, settings: Settings | None, tokenizer: Tokenizer
    ) -> None:
        require_kernel("chats with images")
        found = read_image_model(model, settings)
        make_style, known = _STYLES.get(found.class_name, (None, []))
        stated = found.chat_settings["processor_class"]
        if make_style is None or stated not in (None, *known):
            raise ConfigError(
                f"images in the chats of {stated or found.class_name} are not supported. Those of "
                f"{', '.join(name for _, names in _STYLES.values() for name in names)} are."
            )
        self._steps, self._style = found.processor.steps, make_style(found, tokenizer)
        style = self._style
        self._placeholder, self._slot = _ids(tokenizer, style.placeholder, style.slot)
        self._brackets = _ids(tokenizer, *style.brackets)
        self.types_key = style.types_key
        # The special tokens that a message may spell.
        self.tokens = (style.placeholder, *style.brackets)
        self.images = (facts_of(key).images or ChatImages(key)).replace(
            marks=hidden_key("image_marks"),
            settings=json.dumps(settings or {}),
            sizes=repr(self._steps),
            patches_per_token=style.patches_per_token,
            fewest_patches=style.fewest_patches,
        )

    def respelt(self, messages: tf.Tensor) -> tf.Tensor:
        """Turns each <image> in the texts of some messages into what the template would write."""
        before, after = self._style.brackets or ("", "")
        return tf.strings.regex_replace(
            messages, _IN_TEXT, before + self._style.placeholder + after
        )

    def with_margins(self, rendered: tf.Tensor) -> tf.Tensor:
        """Adds the text that the processor puts around each placeholder."""
        placeholder, margin = self._style.placeholder, self._style.margin
        if not margin:
            return rendered
        return tf.strings.regex_replace(
            rendered, re.escape(placeholder), margin + placeholder + margin
        )

    def expanded(
        self, ids: tf.RaggedTensor, loss_mask: tf.RaggedTensor, files: tf.RaggedTensor
    ) -> list[tf.RaggedTensor]:
        """Takes the tokens of some chats, which hold one placeholder for each of their files.

        Returns their new ids and loss masks, their token types, and what `Images.marks` describes.
        """
        is_image = ids.values == self._placeholder
        before = tf.concat([[0], tf.cumsum(tf.cast(is_image, tf.int64))], 0)
        found = tf.gather(before, ids.row_limits()) - tf.gather(before, ids.row_starts())
        encoded = self._checked(files, found)
        sizes = self._steps.final_sizes(checked_headers(encoded).upright_size)
        spelt = self._style.expand(tf.reshape(sizes, [-1, 2]))

        # Each token becomes a span of a pool, which holds the text's ids and then the images'.
        places, size = tf.where(is_image), tf.size(ids.values, tf.int64)
        starts, ends = (
            tf.tensor_scatter_nd_update(tf.range(size) + step, places, size + bounds)
            for step, bounds in enumerate([spelt.row_starts(), spelt.row_limits()])
        )
        spans = gather_spans(tf.concat([ids.values, spelt.values], 0), starts, ends)
        values, total = spans.values, tf.shape(spans.values, tf.int64)
        sources = spans.value_rowids()

        opens, closes = self._brackets_around(ids.values, is_image)
        is_inside = tf.gather(is_image | opens | closes, sources)
        has_opening = tf.gather_nd(tf.roll(opens, 1, 0), places)
        firsts = tf.gather_nd(spans.row_splits, places) - tf.cast(has_opening, tf.int64)
        patches = tf.scatter_nd(firsts[:, None], self._steps.layout.patch_counts(sizes), total)
        columns = [
            values,
            tf.where(is_inside, 0, tf.gather(loss_mask.values, sources)),
            tf.cast(values == self._slot, tf.int32),
            tf.where(patches > 0, patches, -tf.cast(is_inside, tf.int32)),
        ]
        splits = tf.gather(spans.row_splits, ids.row_splits)
        return [ragged(column, splits) for column in columns]

    def _checked(self, files: tf.RaggedTensor, placeholders: tf.Tensor) -> tf.Tensor:
        counts = files.row_lengths()
        is_wrong = tf.concat([counts != placeholders, [False]], 0)
        first = tf.argmax(tf.cast(is_wrong, tf.int32))
        have, need = (tf.pad(each, [[0, 1]])[first] for each in (counts, placeholders))
        message = [
            *("A chat has ", need, " placeholders for images, and ", have),
            f" files in {self.images.files!r}. Give each image one part of the type 'image', or "
            f"one {_IN_TEXT} in a text.",
        ]
        return require(~tf.reduce_any(is_wrong), message, files.values)

    def _brackets_around(self, ids: tf.Tensor, is_image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns which tokens open an image, and which close one. They count as its own."""
        if not self._brackets:
            return tf.zeros_like(is_image), tf.zeros_like(is_image)
        opening, closing = self._brackets
        around = tf.pad(is_image, [[1, 1]])
        return (ids == opening) & around[2:], (ids == closing) & around[:-2]


def file_lists(feature: Any, key: str, *, batched: bool) -> tf.RaggedTensor:
    """Returns a list of files for each chat, from a list or from one file. Empty ones go."""
    files: Tensor = file_bytes(feature)
    rank = files.shape.rank - batched
    if rank > 1:
        raise ConfigError(f"{key!r} must hold one image file for each chat, or a list of them.")
    files = files if batched else files[None]
    if not is_ragged(files):
        files = tf.RaggedTensor.from_tensor(files if rank else files[:, None])
    files = ragged(files.values, tf.cast(files.row_splits, tf.int64))
    return tf.ragged.boolean_mask(files, files.with_values(files.values != ""))
