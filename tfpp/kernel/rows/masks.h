// The op behind `mask_tokens`, which makes the inputs and the mask for a masked language model.
// tfpp/ops/objectives/masker.py does the same in graph ops.
#pragma once

#include "rows/candidates.h"

namespace tfpp::rows {

class MaskTokens {
 public:
  template <typename Attributes>
  explicit MaskTokens(const Attributes& attributes)
      : mask_id_(integer(attributes, "mask_id")),
        max_predictions_(integer(attributes, "max_predictions", 0)),
        longest_forced_word_(integer(attributes, "longest_forced_word", 0)),
        mask_below_(attributes.real("mask_below")),
        random_below_(attributes.real("random_below")) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto ids = input<int32_t>(call, 0), candidate_ids = input<int32_t>(call, 1);
    const auto splits = input<int64_t>(call, 2);
    const auto seeds = input<uint64_t>(call, 3);
    const double share = scalar<double>(call, 4);
    const auto table = input<int32_t>(call, 5), ordinary = input<int32_t>(call, 6);
    const auto unspaced = input<uint8_t>(call, 7);
    const int64_t rows = seeds.size(), total = ids.size();
    const bool is_matrix = ids.rank() == 2, by_words = unspaced.size() != 0;
    require((is_matrix ? ids.dimension(0) == rows : int64_t(splits.size()) == rows + 1) &&
                candidate_ids.size() == ids.size(),
            "mask_tokens needs one seed for each row");
    require(0 <= share && share <= 1 && table.size() > 0 && ordinary.size() > 0 &&
                (!by_words || unspaced.size() == 1 << 16),
            "the settings of TfppMaskTokens are damaged");
    const int64_t width = is_matrix ? ids.dimension(1) : 0;

    const auto like_ids = [&](int index) {
      return is_matrix ? output<int32_t>(call, index, {rows, width})
                       : output<int32_t>(call, index, {total});
    };
    int32_t *const masked = like_ids(0), *const mask = like_ids(1);
    const auto prepare = [&](int64_t start, int64_t count) {
      std::copy_n(ids.data() + start, count, masked + start);
      std::fill_n(mask + start, count, 0);
    };
    int32_t* const positions = output<int32_t>(call, 2, {rows, max_predictions_});
    int32_t* const originals = output<int32_t>(call, 3, {rows, max_predictions_});
    float* const weights = output<float>(call, 4, {rows, max_predictions_});
    if (!is_matrix) prepare(0, total);
    std::fill_n(positions, rows * max_predictions_, 0);
    std::fill_n(originals, rows * max_predictions_, 0);
    std::fill_n(weights, rows * max_predictions_, 0.0f);

    const Candidates candidates(table.data(), table.size(), unspaced.data());
    Sampler sampler;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = is_matrix ? row * width : splits[row];
      const int64_t end = is_matrix ? start + width : splits[row + 1];
      check_span(start, end, total);
      if (is_matrix) prepare(start, width);  // The row is then still in the processor's cache.
      choose(candidates, candidate_ids.data() + start, end - start, share, by_words,
             draw(seeds[row], 0), sampler);
      const uint64_t seed = draw(seeds[row], 1);
      int64_t first = -1, slot = row * max_predictions_;
      sampler.for_each_place([&](int32_t place) {
        if (first < 0) first = place;
        const uint64_t bits = draw(seed, place - first);
        const int32_t original = ids[start + place];
        // Indices, since a branch on a random number is mispredicted. The table of ordinary ids is
        // large, so the tokens that do not need it all read its first entry.
        const float action = to_fraction(bits);
        const size_t choice = std::max(2 * (action < mask_below_), +(action < random_below_));
        const size_t pick = to_index(bits, ordinary.size()) & -(choice & 1);
        const int32_t choices[] = {original, ordinary[pick], mask_id_};
        masked[start + place] = choices[choice];
        mask[start + place] = 1;
        if (max_predictions_ == 0) return;
        positions[slot] = place;
        originals[slot] = original;
        weights[slot++] = 1;
      });
    }
  }

 private:
  // Chooses at most `max_predictions_` places, if that is set.
  void choose(const Candidates& candidates, const int32_t* ids, int32_t length, double share,
              bool by_words, uint64_t seed, Sampler& sampler) const {
    sampler.reset(length);
    auto found = by_words ? candidates.words(ids, length, false, sampler)
                          : candidates.tokens(ids, length, sampler);
    const int64_t most = max_predictions_ ? max_predictions_ : kMaxItems - 1;
    const int64_t wanted =
        std::max<int64_t>(round_half_even(found.eligible_tokens * share), share > 0);
    const int64_t count = std::min({wanted, found.eligible_tokens, most});
    if (!by_words) return sampler.choose<false>(found.count, count, seed);
    if (found.count > 0 && found.shortest > std::max(count, longest_forced_word_)) {
      found = candidates.words(ids, length, true, sampler);
    }
    if (count == 0 || found.shortest > most) return;
    sampler.choose<true>(found.count, std::max(count, found.shortest), seed);
  }

  int32_t mask_id_;
  int64_t max_predictions_, longest_forced_word_;
  float mask_below_, random_below_;
};

}  // namespace tfpp::rows
