"""Replaces each image's placeholder in a chat by the tokens that the model's processor gives it.

How many those are follows from the size in the image's header, so nothing is decoded here.
"""

from __future__ import annotations

import json
import math
import re
from typing import Callable, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.ranges import to_row_splits
from tfpp.graph.tensors import Features, eagerly, gather_spans, is_ragged, ragged
from tfpp.op import check_int, facts_of, hidden_key, is_batched
from tfpp.op.facts import ChatImages
from tfpp.ops.images.engine import require_kernel
from tfpp.ops.images.headers import check_files, read_headers, to_files
from tfpp.ops.images.processors.layouts import MergedPatches, Tiles
from tfpp.ops.images.processors.model_files import ImageModel, read_image_model
from tfpp.ops.images.processors.processor import ImageSettings, ResizeRule
from tfpp.tokenizers.tokenizer import Tokenizer
from tfpp_registry import ConfigError
from tfpp_registry.errors import missing_key

# This is how data sets like LLaVA's mark an image in a message's text, whatever the model.
_IN_TEXT = "<image>"


class _ImageSpelling(NamedTuple):
    """How one family of models writes an image in tokens.

    Attributes:
        placeholder: The token that the template writes for an image.
        slot: The token that the model replaces by a part of the image.
        expand: A function from the sizes of the resized images to the ids of each.
        patches_per_token, fewest_patches: Bounds from which `pack` works out a row's budgets.
        types_key: The feature that is 1 on the slots, if the model takes one.
        brackets: The tokens that the template writes before and after the placeholder.
        margin: Text that the processor adds on both sides, which may merge with the text around it.
    """

    placeholder: str
    slot: str
    expand: Callable[[tf.Tensor], tf.RaggedTensor]
    patches_per_token: float
    fewest_patches: int = 1
    types_key: str | None = None
    brackets: tuple[str, ...] = ()
    margin: str = ""


def _spell_for_gemma(model: ImageModel, tokenizer: Tokenizer) -> _ImageSpelling:
    count = _read_setting(model, "image_seq_length", 256)
    start, slot, end = "<start_of_image>", "<image_soft_token>", "<end_of_image>"
    ids = _look_up(tokenizer, start) + _look_up(tokenizer, slot) * count + _look_up(tokenizer, end)

    def expand(sizes: tf.Tensor) -> tf.RaggedTensor:
        return tf.gather(tf.ragged.constant([ids]), tf.zeros_like(sizes[:, 0]))

    return _ImageSpelling(start, slot, expand, 1 / count, types_key="token_type_ids", margin="\n\n")


def _spell_for_qwen(model: ImageModel, tokenizer: Tokenizer) -> _ImageSpelling:
    layout, slot = model.processor.geometry.layout, "<|image_pad|>"
    assert isinstance(layout, MergedPatches)
    (slot_id,), merged = _look_up(tokenizer, slot), layout.merge**2

    def expand(sizes: tf.Tensor) -> tf.RaggedTensor:
        counts = tf.cast(layout.count_patches(sizes) // merged, tf.int64)
        ids = tf.fill([tf.reduce_sum(counts)], slot_id)
        return tf.RaggedTensor.from_row_lengths(ids, counts, validate=False)

    brackets = ("<|vision_start|>", "<|vision_end|>")
    return _ImageSpelling(slot, slot, expand, merged, merged, "mm_token_type_ids", brackets)


def _spell_for_smolvlm(model: ImageModel, tokenizer: Tokenizer) -> _ImageSpelling:
    (longest, tiling), _, layout = model.processor.geometry
    assert isinstance(layout, Tiles)
    count = _read_setting(model, "image_seq_len", 169)
    slot, border = "<image>", "<fake_token_around_image>"
    _look_up(tokenizer, border)  # This fails if the vocabulary lacks the token.

    def spell_grid(rows: int, columns: int) -> str:
        lines = [
            "".join(f"{border}<row_{y + 1}_col_{x + 1}>{slot * count}" for x in range(columns))
            for y in range(rows)
        ]
        tiles = "\n".join(lines) + "\n\n" if rows * columns > 1 else ""
        return f"{tiles}{border}<global-img>{slot * count}{border}"

    # The longer side always has the same number of tiles, so rows minus columns identifies a grid.
    most = 1 if tiling.rule == ResizeRule.FIXED else math.ceil(longest.numbers[0] / layout.tile)
    grids = [spell_grid(most + min(n, 0), most - max(n, 0)) for n in range(1 - most, most)]
    with eagerly():
        ids = tokenizer.tokenize(tf.constant(grids), parse_special=True).ids
        values, splits = ids.values.numpy(), ids.row_splits.numpy()

    def expand(sizes: tf.Tensor) -> tf.RaggedTensor:
        more_rows = (sizes[:, 0] - sizes[:, 1]) // layout.tile
        return tf.gather(ragged(values, splits), more_rows + most - 1)

    return _ImageSpelling(slot, slot, expand, 1 / count)


# For each class of image processor: its spelling, and the processors that are known to use that.
_SPELLINGS = {
    "Gemma3": (_spell_for_gemma, ["Gemma3Processor"]),
    "Qwen2VL": (_spell_for_qwen, ["Qwen2VLProcessor", "Qwen2_5_VLProcessor"]),
    "Idefics3": (_spell_for_smolvlm, ["Idefics3Processor"]),
    "SmolVLM": (_spell_for_smolvlm, ["SmolVLMProcessor"]),
}


def _read_setting(model: ImageModel, name: str, default: int) -> int:
    value = model.chat_settings.get(name, default)
    check_int(name, value, minimum=1)
    return int(value)


def _look_up(tokenizer: Tokenizer, *tokens: str) -> list[int]:
    return [tokenizer.token_id(token) for token in tokens]


class ImagePlaceholders:
    """The part of `chat` that knows about images.

    Args:
        model: The model's folder or hub name.
        key: The feature that holds the image files.
        settings: The user's overrides for the model's image processor.
        tokenizer: The model's tokenizer.

    Attributes:
        types_key: The name of the model's feature of token types, or None.
        tokens: The special tokens that a message may spell.
        facts: What later ops need to know to keep the files in step with the tokens.
    """

    def __init__(
        self, model: str, key: str, settings: ImageSettings | None, tokenizer: Tokenizer
    ) -> None:
        require_kernel("chats with images")
        found = read_image_model(model, settings)
        make_spelling, known = _SPELLINGS.get(found.class_name, (None, []))
        stated = found.chat_settings["processor_class"]
        if make_spelling is None or stated not in (None, *known):
            raise ConfigError(
                f"images in the chats of {stated or found.class_name} are not supported. Those of "
                f"{', '.join(name for _, names in _SPELLINGS.values() for name in names)} are."
            )
        self._geometry, self._spelling = found.processor.geometry, make_spelling(found, tokenizer)
        spelling = self._spelling
        self._placeholder, self._slot = _look_up(tokenizer, spelling.placeholder, spelling.slot)
        self._brackets = _look_up(tokenizer, *spelling.brackets)
        self.types_key = spelling.types_key
        self.tokens = (spelling.placeholder, *spelling.brackets)
        self.facts = (facts_of(key).images or ChatImages(key)).replace(
            marks=hidden_key("image_marks"),
            settings=json.dumps(settings or {}),
            sizes=self._geometry.describe(),
            patches_per_token=spelling.patches_per_token,
            fewest_patches=spelling.fewest_patches,
        )

    def respell(self, messages: tf.Tensor) -> tf.Tensor:
        """Turns each <image> in the texts of some messages into what the template would write."""
        before, after = self._spelling.brackets or ("", "")
        return tf.strings.regex_replace(
            messages, _IN_TEXT, before + self._spelling.placeholder + after
        )

    def add_margins(self, rendered: tf.Tensor) -> tf.Tensor:
        """Adds the text that the processor puts around each placeholder."""
        placeholder, margin = self._spelling.placeholder, self._spelling.margin
        if not margin:
            return rendered
        return tf.strings.regex_replace(
            rendered, re.escape(placeholder), margin + placeholder + margin
        )

    def read_files(self, data: Features) -> tf.RaggedTensor:
        """Returns a list of files for each chat, from a list or one file, without empty ones."""
        key = self.facts.files
        if key not in data:
            raise missing_key(key, data)
        files = to_files(data[key])
        rank = files.shape.rank - is_batched()
        if rank > 1:
            raise ConfigError(f"{key!r} must hold one image file for each chat, or a list of them.")
        files = files if is_batched() else files[None]
        if not is_ragged(files):
            files = tf.RaggedTensor.from_tensor(files if rank else files[:, None])
        files = ragged(files.values, tf.cast(files.row_splits, tf.int64))
        return tf.ragged.boolean_mask(files, files.with_values(files.values != ""))

    def expand(
        self, ids: tf.RaggedTensor, loss_mask: tf.RaggedTensor, files: tf.RaggedTensor
    ) -> list[tf.RaggedTensor]:
        """Expands the tokens of some chats, which hold one placeholder for each of their files.

        Returns:
            The new ids and loss masks, the token types, and the values for `ChatImages.marks`.
        """
        is_image = ids.values == self._placeholder
        before = to_row_splits(tf.cast(is_image, tf.int64))
        found = tf.gather(before, ids.row_limits()) - tf.gather(before, ids.row_starts())
        encoded = check_files(self._check_counts(files, found))
        sizes = self._geometry.compute_final_sizes(read_headers(encoded).upright_size)
        image_ids = self._spelling.expand(tf.reshape(sizes, [-1, 2]))

        # Each token becomes a span of a pool, which holds the text's ids and then the images'.
        places, size = tf.where(is_image), tf.size(ids.values, tf.int64)
        starts = tf.tensor_scatter_nd_update(tf.range(size), places, size + image_ids.row_starts())
        ends = tf.tensor_scatter_nd_update(
            tf.range(size) + 1, places, size + image_ids.row_limits()
        )
        spans = gather_spans(tf.concat([ids.values, image_ids.values], 0), starts, ends)
        values, total = spans.values, tf.shape(spans.values, tf.int64)
        sources = spans.value_rowids()

        # An image's first token, which may be its opening bracket, is marked with its patch count.
        opens, closes = self._find_brackets(ids.values, is_image)
        is_inside = tf.gather(is_image | opens | closes, sources)
        has_opening = tf.gather_nd(tf.roll(opens, 1, 0), places)
        firsts = tf.gather_nd(spans.row_splits, places) - tf.cast(has_opening, tf.int64)
        patches = tf.scatter_nd(firsts[:, None], self._geometry.layout.count_patches(sizes), total)
        columns = [
            values,
            tf.where(is_inside, 0, tf.gather(loss_mask.values, sources)),
            tf.cast(values == self._slot, tf.int32),
            tf.where(patches > 0, patches, -tf.cast(is_inside, tf.int32)),
        ]
        splits = tf.gather(spans.row_splits, ids.row_splits)
        return [ragged(column, splits) for column in columns]

    def _check_counts(self, files: tf.RaggedTensor, placeholders: tf.Tensor) -> tf.Tensor:
        counts = files.row_lengths()
        is_wrong = tf.concat([counts != placeholders, [False]], 0)
        first = tf.argmax(tf.cast(is_wrong, tf.int32))
        have, need = (tf.pad(each, [[0, 1]])[first] for each in (counts, placeholders))
        message = [
            *("A chat has ", need, " placeholders for images, and ", have),
            f" files in {self.facts.files!r}. Give each image one part of the type 'image', or "
            f"one {_IN_TEXT} in a text.",
        ]
        return require(~tf.reduce_any(is_wrong), message, files.values)

    def _find_brackets(self, ids: tf.Tensor, is_image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns which tokens open an image, and which close one. They count as its own."""
        if not self._brackets:
            return tf.zeros_like(is_image), tf.zeros_like(is_image)
        opening, closing = self._brackets
        around = tf.pad(is_image, [[1, 1]])
        return (ids == opening) & around[2:], (ids == closing) & around[:-2]
