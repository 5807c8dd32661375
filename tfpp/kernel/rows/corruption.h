// The op behind `span_corrupt`, T5's objective, which replaces random spans by sentinels and makes
// targets of them. tfpp/ops/objectives/span_corrupt.py does the same in graph ops.
#pragma once

#include <numeric>

#include "rows/sampling.h"

namespace tfpp::rows {

class CorruptSpans {
 public:
  template <typename Attributes>
  explicit CorruptSpans(const Attributes&) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto ids = input<int32_t>(call, 0);
    const auto starts = input<int32_t>(call, 1), lengths = input<int32_t>(call, 2);
    const auto seeds = input<uint64_t>(call, 3);
    const auto sentinels = input<int32_t>(call, 4);
    const double density = scalar<double>(call, 5), mean_length = scalar<double>(call, 6);
    const size_t rows = seeds.size();
    require(starts.size() == rows && lengths.size() == rows,
            "span_corrupt needs one seed for each row");
    require(0 <= density && density <= 1 && mean_length >= 1 && sentinels.size() > 0,
            "the settings of TfppCorruptSpans are damaged");

    const auto counts = [&](int64_t length) {
      const int64_t wanted = std::max<int64_t>(round_half_even(length * density), density > 0);
      const int64_t dropped = std::min(wanted, std::max<int64_t>(length - 1, 0));
      const auto spans =
          std::clamp<int64_t>(round_half_even(dropped / mean_length), 1, sentinels.size());
      return std::pair(dropped, std::min({spans, dropped, length - dropped}));
    };
    int64_t* const input_splits = output<int64_t>(call, 1, {int64_t(rows) + 1});
    int64_t* const target_splits = output<int64_t>(call, 3, {int64_t(rows) + 1});
    input_splits[0] = target_splits[0] = 0;
    for (size_t row = 0; row < rows; ++row) {
      // An empty row may start anywhere.
      if (lengths[row]) check_span(starts[row], int64_t{starts[row]} + lengths[row], ids.size());
      const auto [dropped, spans] = counts(lengths[row]);
      input_splits[row + 1] = input_splits[row] + lengths[row] - dropped + spans;
      target_splits[row + 1] = target_splits[row] + dropped + spans;
    }

    int32_t* inputs = output<int32_t>(call, 0, {input_splits[rows]});
    int32_t* targets = output<int32_t>(call, 2, {target_splits[rows]});
    const int32_t *const ids_end = ids.data() + ids.size(),
                         *const inputs_end = inputs + input_splits[rows],
                         *const targets_end = targets + target_splits[rows];
    Sampler sampler;
    std::vector<int32_t> kept_sizes, noise_sizes;
    for (size_t row = 0; row < rows; ++row) {
      if (lengths[row] == 0) continue;
      const int32_t* next = ids.data() + starts[row];
      const auto [dropped, spans] = counts(lengths[row]);
      if (spans == 0) {
        inputs = std::copy_n(next, lengths[row], inputs);
        continue;
      }
      divide(lengths[row] - dropped, spans, draw(seeds[row], 0), sampler, kept_sizes);
      divide(dropped, spans, draw(seeds[row], 1), sampler, noise_sizes);
      for (int64_t span = 0; span < spans; ++span) {
        inputs = copy_short(next, kept_sizes[span], ids_end, inputs, inputs_end);
        *inputs++ = *targets++ = sentinels[span];
        targets =
            copy_short(next + kept_sizes[span], noise_sizes[span], ids_end, targets, targets_end);
        next += kept_sizes[span] + noise_sizes[span];
      }
    }
  }

 private:
  // Most spans are short. Copying a fixed number where there is room spares a mispredicted branch.
  static int32_t* copy_short(const int32_t* source, int32_t count, const int32_t* source_end,
                             int32_t* target, const int32_t* target_end) {
    constexpr int32_t kFixed = 32;
    if (count > kFixed || source_end - source < kFixed || target_end - target < kFixed) {
      return std::copy_n(source, count, target);
    }
    std::memcpy(target, source, kFixed * sizeof(int32_t));
    return target + count;
  }

  // Divides a total into `count` positive parts, all ways equally likely.
  static void divide(int32_t total, int64_t count, uint64_t seed, Sampler& sampler,
                     std::vector<int32_t>& sizes) {
    sampler.reset(total);
    std::iota(sampler.starts(), sampler.starts() + total - 1, 1);
    sampler.choose<false>(total - 1, count - 1, seed);
    sizes.clear();
    int32_t last = 0;
    sampler.for_each_place([&](int32_t cut) { sizes.push_back(cut - std::exchange(last, cut)); });
    sizes.push_back(total - last);
  }
};

}  // namespace tfpp::rows
