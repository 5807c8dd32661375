// Random numbers, and the random choice of tokens or words up to a budget. They must equal those of
// tfpp/graph/random.py and tfpp/ops/objectives/sampling.py, bit for bit.
#pragma once

#include <cmath>

#include "rows/arguments.h"

namespace tfpp::rows {

// Returns 64 random bits, the output of SplitMix64 at position `counter`.
inline uint64_t draw(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

inline size_t to_index(uint64_t bits, size_t bound) { return (bits >> 32) * bound >> 32; }

inline float to_fraction(uint64_t bits) { return float(int32_t(bits & 0xFFFFFF)) * 0x1p-24f; }

// Halves go to the even neighbour, as in tf.round.
inline int64_t round_half_even(double value) { return std::llrint(value); }

// Chooses among disjoint spans of one row.
class Sampler {
 public:
  // Forgets the last row. The candidates then go into `starts()` and `sizes()`.
  void reset(size_t length) {
    starts_.resize(length + 1);
    sizes_.resize(length + 1);
    taken_.assign(length / 64 + 1, 0);
  }
  int32_t* starts() const { return starts_.data(); }
  int32_t* sizes() const { return sizes_.data(); }

  // Takes spans in random order, passing over those that no longer fit the budget.
  template <bool kHasSizes>
  void choose(size_t count, int64_t budget, uint64_t seed) {
    int32_t *const starts = starts_.data(), *const sizes = sizes_.data();
    while (budget > 0 && count > 0) {
      const int64_t draws = budget + budget / 4 + 6;
      for (int64_t number = 0; number < draws && budget > 0; ++number) {
        const size_t pick = to_index(draw(seed, number), count);
        if constexpr (kHasSizes) {
          if (is_taken(starts[pick])) continue;
          if (sizes[pick] > budget) break;
          budget -= sizes[pick];
          take(starts[pick], sizes[pick]);
        } else {
          budget -= !is_taken(starts[pick]);
          take(starts[pick]);
        }
      }
      if (budget == 0) return;
      size_t left = 0;
      for (size_t index = 0; index < count; ++index) {
        const int32_t start = starts[index], size = kHasSizes ? sizes[index] : 1;
        starts[left] = start;
        sizes[left] = size;
        left += (size <= budget) & !is_taken(start);
      }
      count = left;
      seed = draw(seed, kNextRound);
    }
  }

  // Visits the places in the chosen spans, in order.
  template <typename Visit>
  void for_each_place(Visit visit) const {
    for (size_t word = 0; word < taken_.size(); ++word) {
      for (uint64_t bits = taken_[word]; bits != 0; bits &= bits - 1) {
        visit(int32_t(word * 64 + __builtin_ctzll(bits)));
      }
    }
  }

 private:
  static constexpr uint64_t kNextRound = kMaxItems - 1;

  bool is_taken(uint32_t place) const { return taken_[place / 64] >> place % 64 & 1; }
  void take(uint32_t place) { taken_[place / 64] |= uint64_t{1} << place % 64; }
  void take(uint32_t start, uint32_t count) {
    for (; count > 64 - start % 64; --count) take(start++);
    taken_[start / 64] |= ~uint64_t{0} >> (64 - count) << start % 64;
  }

  Buffer<int32_t> starts_, sizes_;
  std::vector<uint64_t> taken_;
};

}  // namespace tfpp::rows
