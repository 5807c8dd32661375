// The masked-language-model objective of tfpp/ops/objectives/masking.py and words.py.
#pragma once

#include "rows/sampling.h"

namespace tfpp::rows {

// Finds the tokens or the words that may be masked.
class Candidates {
 public:
  // An entry of `table` has the first two bytes of a token's text, the strength of a boundary on
  // its left and on its right in two bits each, and whether it is eligible. The last entry stands
  // for all other ids. `unspaced` tells by two bytes whether a script has no spaces.
  Candidates(const int32_t* table, size_t table_size, const uint8_t* unspaced)
      : table_(table), last_(table_size - 1), unspaced_(unspaced) {}

  struct Found {
    size_t count = 0;
    int64_t eligible_tokens = 0, shortest = kMostItems;
  };

  Found tokens(const int32_t* ids, int32_t length, Sampler& sampler) const {
    int32_t* const starts = sampler.starts();
    size_t count = 0;
    for (int32_t place = 0; place < length; ++place) {
      starts[count] = place;
      count += is_eligible(entry(ids[place]));
    }
    return {count, int64_t(count), 1};
  }

  Found words(const int32_t* ids, int32_t length, bool by_characters, Sampler& sampler) const {
    int32_t *const starts = sampler.starts(), *const sizes = sampler.sizes();
    // Padding is no candidate, and only its first token can end a word.
    while (length > 2 && ids[length - 1] == ids[length - 3] && ids[length - 2] == ids[length - 3] &&
           !is_eligible(entry(ids[length - 1])) && left(entry(ids[length - 1])) >= kAlways) {
      --length;
    }
    size_t count = 0;
    int64_t eligible_tokens = 0;
    uint32_t before = kAlways;
    bool after_unspaced = false;
    for (int32_t place = 0; place < length; ++place) {
      const uint32_t token = entry(ids[place]);
      uint32_t strength = left(token);
      if (__builtin_expect((token & 0x8000) | after_unspaced | by_characters, false) &&
          (token & 0xC000) != 0x8000) {
        uint32_t head = token & 0xFFFF;
        if ((head & 0xFF) == 0 && place + 1 < length) head += entry(ids[place + 1]) >> 8 & 0xFF;
        const bool is_unspaced = unspaced_[head];
        if (is_unspaced || after_unspaced) strength = std::max(strength, kUsual);
        if (by_characters) strength = kAlways;
        after_unspaced = is_unspaced;
      }
      starts[count] = place;
      sizes[count] = is_eligible(token);
      count += strength + before >= kAlways;
      eligible_tokens += is_eligible(token);
      before = token >> 18 & 3;
    }
    starts[count] = length;

    size_t kept = 0;
    int32_t shortest = kMostItems;
    for (size_t word = 0; word < count; ++word) {
      const int32_t start = starts[word], size = starts[word + 1] - start, counts = sizes[word];
      starts[kept] = start;
      sizes[kept] = size;
      kept += counts;
      shortest = std::min<int32_t>(shortest, counts ? size : kMostItems);
    }
    return {kept, eligible_tokens, shortest};
  }

 private:
  static constexpr uint32_t kUsual = 1, kAlways = 2;

  uint32_t entry(int32_t id) const { return table_[std::min<size_t>(uint32_t(id), last_)]; }
  static uint32_t left(uint32_t token) { return token >> 16 & 3; }
  static bool is_eligible(uint32_t token) { return token >> 20 & 1; }

  const int32_t* table_;
  size_t last_;
  const uint8_t* unspaced_;
};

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
    int32_t* const positions = output<int32_t>(call, 2, {rows, max_predictions_});
    int32_t* const originals = output<int32_t>(call, 3, {rows, max_predictions_});
    float* const weights = output<float>(call, 4, {rows, max_predictions_});
    std::copy_n(ids.data(), total, masked);
    std::fill_n(mask, total, 0);
    std::fill_n(positions, rows * max_predictions_, 0);
    std::fill_n(originals, rows * max_predictions_, 0);
    std::fill_n(weights, rows * max_predictions_, 0.0f);

    const Candidates candidates(table.data(), table.size(), unspaced.data());
    Sampler sampler;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = is_matrix ? row * width : splits[row];
      const int64_t end = is_matrix ? start + width : splits[row + 1];
      check_span(start, end, total);
      choose(candidates, candidate_ids.data() + start, end - start, share, by_words,
             draw(seeds[row], 0), sampler);
      const uint64_t seed = draw(seeds[row], 1);
      int64_t first = -1, slot = row * max_predictions_;
      sampler.for_each_place([&](int32_t place) {
        if (first < 0) first = place;
        const uint64_t bits = draw(seed, place - first);
        const int32_t original = ids[start + place];
        // An index, since a branch on a random number is mispredicted.
        const int32_t choices[] = {original, ordinary[below(bits, ordinary.size())], mask_id_};
        const float action = fraction(bits);
        masked[start + place] =
            choices[std::max(2 * (action < mask_below_), +(action < random_below_))];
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
    const int64_t most = max_predictions_ ? max_predictions_ : kMostItems - 1;
    const int64_t wanted = std::max<int64_t>(rounded(found.eligible_tokens * share), share > 0);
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
