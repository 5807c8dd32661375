"""Keeps truncation from cutting through the tokens that stand for an image in a chat.

A model needs either all of an image's tokens, or none of them and no image. So an op that truncates
drops such an image whole, and a config is refused if its op cannot do that.
"""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.ranges import row_ids_and_indices
from tfpp.graph.tensors import Features, as_rows, flat_values, reshape_like
from tfpp.op import building
from tfpp.op.context import is_needed
from tfpp.op.effects import Cuts, Divides, max_length_after
from tfpp.op.facts import ChatImages, Facts
from tfpp.op.kinds import Map, Op
from tfpp_registry import ConfigError


def movable_images(facts: Facts) -> ChatImages | None:
    """Returns the images of some tokens, if their list can still be changed to match them."""
    images = facts.images and building.facts_of(facts.images.files).images
    if images is None or images.is_decoded or facts.may_be_padded:
        return None
    return images if images.marks in facts.aligned else None


def drop_cut_images(op: Map, key: str, facts: Facts) -> Map:
    """Wraps an op that truncates `key`, so that it drops each image that it would cut."""
    images = movable_images(facts)
    cuts = next((each for each in op.effects if isinstance(each, Cuts) and each.key == key), None)
    if images is None or cuts is None:
        return op

    def run(data: Features) -> Features:
        marks = data[images.marks]
        tokens_kept, images_kept = _find_kept(marks, cuts)
        moved = [key, *(name for name in facts.aligned if name in data and is_needed(name))]
        is_kept = reshape_like(marks, tokens_kept)
        kept = {name: tf.ragged.boolean_mask(data[name], is_kept) for name in moved}
        result = op.function({**data, **kept})
        if images.files in data and is_needed(images.files):
            files = data[images.files]
            result[images.files] = tf.ragged.boolean_mask(files, reshape_like(files, images_kept))
        return result

    carries = {**op.carries, images.files: images.files}
    return op.replace(function=run, carries=carries, hidden_reads=[images.marks])


def _find_kept(marks: tf.Tensor, cuts: Cuts) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns whether each token stays, and each image, as flat vectors."""
    rows = as_rows(marks)[0]
    rows = rows if isinstance(rows, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(rows)
    lengths = tf.cast(rows.row_lengths(), tf.int32)
    row_ids, indices = row_ids_and_indices(lengths)
    tokens_after = tf.gather(lengths, row_ids) - 1 - indices
    if cuts.side == "left":
        fits = tokens_after < cuts.length
    elif cuts.keeps_last:
        fits = (indices < cuts.length - 1) | (tokens_after == 0)
    else:
        fits = indices < cuts.length

    values = tf.reshape(flat_values(marks), [-1])
    starts = tf.cast(values > 0, tf.int32)
    # The images are numbered from 1, and text is 0.
    numbers = tf.where(values == 0, 0, tf.cumsum(starts))
    count = tf.reduce_sum(starts) + 1
    is_whole = tf.math.unsorted_segment_min(tf.cast(fits, tf.int32), numbers, count) > 0
    return fits & ((numbers == 0) | tf.gather(is_whole, numbers)), is_whole[1:]


def check_no_image_is_cut(op: Op, text: str, before: building.KnownFacts) -> None:
    """Refuses an op that may cut tokens which stand for images, and cannot drop those images."""
    for effect in op.effects:
        if not isinstance(effect, (Cuts, Divides)):
            continue
        facts = before[getattr(effect, "source", None) or effect.key]
        if facts.images is None or facts.images.marks in op.hidden_reads:
            continue
        if max_length_after(facts.history) > effect.length:
            raise ConfigError(
                f"{text} could cut through the tokens of an image. Put truncate({effect.length}) "
                "right after chat and before process_image, where it drops whole images."
            )
