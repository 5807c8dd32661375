"""How `mask_tokens` chooses and replaces tokens, in graph ops or in the kernel."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpp.graph import kernel, rows
from tfpp.graph.random import draw, uniform_float, uniform_int
from tfpp.graph.ranges import count_up, nonzero, row_ids_and_indices
from tfpp.graph.tensors import (
    as_rows,
    flat_values,
    is_ragged,
    ragged,
    reshape_like,
    with_flat_values,
)
from tfpp.op import Tensor
from tfpp.ops.objectives.sampling import CandidateSpans, sample_spans
from tfpp.ops.objectives.words import WordBoundaries

# The bit of an entry in `MaskVocabulary.table` that says whether the id may be masked.
ELIGIBLE_BIT = 20
# If every word of a row has more tokens than this and than the row's count of masks, single
# characters are masked instead of words.
_LONGEST_FORCED_WORD = 16


@dataclasses.dataclass(frozen=True)
class MaskVocabulary:
    """What `mask_tokens` needs to know about each id. An id is eligible if it may be masked."""

    mask_id: int
    size: int
    # Where each run of ids that may be masked starts and ends.
    eligible_runs: list[float]
    # The pad id, if it is also a token that may be masked.
    shared_pad_id: int | None
    # The ids from which a random replacement is drawn.
    ordinary_ids: tf.Tensor
    # Given only if whole words are masked.
    boundaries: WordBoundaries | None
    # For each id and then for all others: whether it is eligible, and its entry in `boundaries`.
    table: tf.Tensor

    def hide_padding(self, ids: tf.Tensor, is_token: Tensor | None) -> tf.Tensor:
        """Turns padding that could be taken for a token into an id that is out of range."""
        if self.shared_pad_id is None:
            return ids
        if is_token is None:
            return tf.where(ids == self.shared_pad_id, -1, ids)
        return tf.where(tf.reshape(flat_values(is_token), tf.shape(ids)), ids, -1)

    def is_eligible(self, ids: tf.Tensor) -> tf.Tensor:
        # Odd buckets are the eligible runs. Searching a few is faster than tf.gather on a table.
        return tf.bitwise.bitwise_and(
            tf.raw_ops.Bucketize(input=ids, boundaries=self.eligible_runs), 1
        )

    def entries(self, ids: tf.Tensor) -> tf.Tensor:
        # As unsigned numbers, negative ids are out of range too.
        indices = tf.bitcast(tf.minimum(tf.bitcast(ids, tf.uint32), self.size), tf.int32)
        return tf.gather(self.table, indices)


@dataclasses.dataclass(frozen=True)
class Masker:
    """The settings of one `mask_tokens`."""

    vocabulary: MaskVocabulary
    mask_prob: float
    max_predictions: int | None
    # A chosen token draws a fraction. Below the first bound it becomes the mask token, and
    # otherwise below the second a random token.
    mask_below: float
    random_below: float

    def _apply_in_kernel(
        self, ids: Tensor, is_token: Tensor | None, seeds: tf.Tensor
    ) -> list[Tensor]:
        vocabulary, (id_rows, restore) = self.vocabulary, as_rows(ids)
        values, words = flat_values(id_rows), vocabulary.boundaries
        masked, mask, *predictions = kernel.ops().tfpp_mask_tokens(
            values,
            vocabulary.hide_padding(values, is_token),
            id_rows.row_splits if is_ragged(id_rows) else [],
            seeds,
            self.mask_prob,
            vocabulary.table,
            vocabulary.ordinary_ids,
            words.is_unspaced if words else [],
            mask_id=vocabulary.mask_id,
            mask_below=self.mask_below,
            random_below=self.random_below,
            max_predictions=self.max_predictions or 0,
            longest_forced_word=_LONGEST_FORCED_WORD,
        )
        for result in (masked, mask):
            result.set_shape(values.shape)
        for result in predictions:
            result.set_shape([id_rows.shape[0], self.max_predictions or 0])
        results = [restore(with_flat_values(id_rows, result)) for result in (masked, mask)]
        return results + (predictions if self.max_predictions else [])

    @kernel.fast_path(
        _apply_in_kernel,
        ids=kernel.is_ids,
        self=lambda self: kernel.is_number(self.vocabulary.mask_id),
    )
    def apply(self, ids: Tensor, is_token: Tensor | None, seeds: tf.Tensor) -> list[Tensor]:
        """Returns the masked ids and the mask, and with `max_predictions` BERT's three matrices.

        Args:
            ids: The int32 sequences, along the last axis.
            is_token: False on padding, or None if only the ids can tell.
            seeds: A uint64 for each sequence.
        """
        values, splits = rows.flatten_sequences(ids)
        candidates = self.vocabulary.hide_padding(values, is_token)
        places = self._choose_places(candidates, splits, draw(seeds, 0))
        owners = tf.searchsorted(splits[1:], places, side="right")
        # Counting from the row's first choice leaves the result the same wherever it is padded.
        firsts = tf.math.unsorted_segment_min(places, owners, tf.size(seeds))
        bits = draw(tf.gather(draw(seeds, 1), owners), places - tf.gather(firsts, owners))
        originals = tf.gather(values, places)
        changes = self._replace_tokens(originals, bits) - originals

        mask = tf.math.unsorted_segment_sum(tf.ones_like(places), places, tf.size(values))
        masked = values + tf.math.unsorted_segment_sum(changes, places, tf.size(values))
        width = self.max_predictions
        predictions = _list_predictions(values, mask, splits, width) if width else []
        return [reshape_like(ids, masked), reshape_like(ids, mask), *predictions]

    def _choose_places(self, ids: tf.Tensor, splits: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        vocabulary = self.vocabulary
        is_eligible = vocabulary.is_eligible(ids)
        eligible = nonzero(is_eligible)
        bounds = tf.searchsorted(eligible, splits)
        counts = self._count_masks(bounds[1:] - bounds[:-1])
        if vocabulary.boundaries is None:
            return sample_spans(
                CandidateSpans(eligible, tf.ones_like(eligible)), splits, counts, seeds
            ).starts
        words, shortest = vocabulary.boundaries.words(
            vocabulary.entries(ids), is_eligible, splits, tf.maximum(counts, _LONGEST_FORCED_WORD)
        )
        # Raising each count to the row's shortest word means that some word is masked.
        is_allowed = (counts > 0) & (shortest <= (self.max_predictions or tf.int32.max - 1))
        budgets = tf.where(is_allowed, tf.maximum(counts, shortest), 0)
        return count_up(*sample_spans(words, splits, budgets, seeds))

    def _count_masks(self, available: tf.Tensor) -> tf.Tensor:
        counts = tf.cast(tf.round(tf.cast(available, tf.float64) * self.mask_prob), tf.int32)
        counts = tf.minimum(tf.maximum(counts, int(self.mask_prob > 0)), available)
        return counts if self.max_predictions is None else tf.minimum(counts, self.max_predictions)

    def _replace_tokens(self, originals: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
        ordinary = self.vocabulary.ordinary_ids
        random_ids = tf.gather(ordinary, uniform_int(bits, ordinary.shape[0]))
        action = uniform_float(bits)
        unmasked = tf.where(action < self.random_below, random_ids, originals)
        return tf.where(action < self.mask_below, self.vocabulary.mask_id, unmasked)


def _list_predictions(
    ids: tf.Tensor, mask: tf.Tensor, splits: tf.Tensor, width: int
) -> list[tf.Tensor]:
    """Returns the positions, ids and weights of each row's masked tokens, padded to `width`."""
    places = nonzero(mask)
    bounds = tf.searchsorted(places, splits)
    positions = places - tf.gather(splits, row_ids_and_indices(bounds[1:] - bounds[:-1])[0])
    bounds = tf.ensure_shape(tf.cast(bounds, tf.int64), splits.shape)
    columns = [positions, tf.gather(ids, places), tf.ones_like(positions, tf.float32)]
    return [rows.pad(ragged(column, bounds), width, 0) for column in columns]
