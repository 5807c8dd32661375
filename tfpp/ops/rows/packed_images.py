"""Carries the image files of chats through `pack`, still encoded.

`pack` moves only sequences that have an item for each token. So the list of files becomes such a
sequence: each file lies at its image's first token, and every other place holds "". Once the rows
are known, each row's files are collected into a list again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.ranges import nonzero
from tfpp.graph.tensors import ragged
from tfpp.op import Facts, Features, check_int, facts_of, is_needed, read_sequences
from tfpp.op.facts import ChatImages
from tfpp.op.image_cuts import movable_images
from tfpp.ops.rows.first_fit import stable_order
from tfpp.ops.rows.segments import count_rows
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class PackedImages:
    """The images of the chats that one `pack` takes, and its limits on them."""

    images: ChatImages
    # By "images" or "patches": how many a row may hold.
    budgets: Mapping[str, int]

    @classmethod
    def for_keys(
        cls,
        keys: list[str],
        is_one_group: bool,
        split: bool,
        max_images: int | None,
        max_patches: int | None,
    ) -> PackedImages | None:
        """Checks `pack`'s arguments. Returns None if the tokens of `keys` have no images."""
        limits = {"images": max_images, "patches": max_patches}
        budgets = {unit: most for unit, most in limits.items() if most is not None}
        for unit, most in budgets.items():
            check_int(f"max_{unit}", most, minimum=1)
        facts = next((facts for facts in map(facts_of, keys) if facts.images), None)
        if facts is None:
            if budgets:
                raise ConfigError("max_images and max_patches need chat(images=...) before pack.")
            return None
        if split or not is_one_group:
            raise ConfigError(
                "chats with images are packed whole, in rows of one length, so that no cut falls "
                "inside an image. Give a number as the length, and leave split=True out."
            )
        images = movable_images(facts)
        if images is None:
            raise ConfigError(
                f"the images of {facts.key!r} can no longer move with its tokens. Put pack after "
                "chat and truncate, and before pad and process_image."
            )
        return cls(images, budgets)

    @property
    def keys(self) -> tuple[str, str]:
        return self.images.marks, self.images.files

    def facts(self, length: int) -> Facts:
        """Returns the facts of a row's files. Without a budget, the row's length limits them."""
        images, budgets = self.images, self.budgets
        patches = max(1, round(length * images.patches_per_token))
        patches = budgets.get("patches", patches)
        count = budgets.get("images", max(1, patches // images.fewest_patches))
        return Facts(images=images.replace(max_images=count, max_patches=patches))

    def sequences(self, batch: Features) -> dict[str, tf.RaggedTensor]:
        """Returns the marks of the images' tokens, and the files at their places among them."""
        marks, key = read_sequences(batch, self.images.marks), self.images.files
        if not is_needed(key):
            return {self.images.marks: marks}
        files, starts = read_sequences(batch, key), marks.values > 0
        counts = tf.reduce_sum(marks.with_values(tf.cast(starts, tf.int64)), 1)
        message = f"pack: an op since chat has changed the number of files in {key!r}."
        numbers = tf.where(starts, tf.cumsum(tf.cast(starts, tf.int32)), 0)
        numbers = require(tf.reduce_all(counts == files.row_lengths()), [message], numbers)
        placed = tf.gather(tf.concat([[""], files.values], 0), numbers)
        return {self.images.marks: marks, key: marks.with_values(placed)}

    def budget_use(
        self, values: Mapping[str, Any], starts: tf.Tensor, sizes: tf.Tensor
    ) -> list[tf.Tensor]:
        """For each budget, returns how much of it each example of a stream takes."""
        marks, result = values[self.images.marks], []
        for unit, most in self.budgets.items():
            amounts = tf.nn.relu(marks) if unit == "patches" else tf.cast(marks > 0, tf.int32)
            before = tf.concat([[0], tf.cumsum(amounts)], 0)
            taken = tf.gather(before, starts + sizes) - tf.gather(before, starts)
            message = [
                "pack: a chat has ",
                tf.reduce_max(taken),
                f" {unit}, but max_{unit} is {most}. ",
                "Raise it, or truncate the chats further.",
            ]
            result.append(require(tf.reduce_all(taken <= most), message, taken))
        return result

    def files_by_row(
        self, values: Features, starts: tf.Tensor, sizes: tf.Tensor, rows: tf.Tensor
    ) -> Features:
        """Lists each row's files in the order of their tokens, given each example's row."""
        if self.images.files not in values:
            return {}
        end = tf.reduce_max(tf.concat([[0], starts + sizes], 0))
        places = nonzero(values[self.images.marks][:end] > 0)
        owners = tf.gather(rows, tf.searchsorted(starts, places, "right") - 1)
        order = stable_order(owners)
        bounds = tf.range(count_rows(rows) + 1)
        splits = tf.searchsorted(tf.gather(owners, order), bounds, out_type=tf.int64)
        files = tf.gather(values[self.images.files], tf.gather(places, order))
        return {self.images.files: ragged(files, splits)}
