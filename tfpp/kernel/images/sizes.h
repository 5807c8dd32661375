// The rules by which transformers' image processors choose an image's new size.
//
// They round Python's floats, so they must be computed in exactly its order. TensorFlow's graph
// optimizer may reorder arithmetic, which is why they are here.
#pragma once

#include <array>

#include "images/image.h"

namespace tfpp::images {

// A height and a width, as whole numbers.
using Sides = std::array<double, 2>;

// CLIP, DINOv2 and ConvNeXt.
inline Sides with_shortest_edge(Sides old, double edge) {
  const double longer = std::floor(edge * std::max(old[0], old[1]) / std::min(old[0], old[1]));
  return old[1] <= old[0] ? Sides{longer, edge} : Sides{edge, longer};
}

// SmolVLM's first step. It makes the shorter side even.
inline Sides with_longest_edge(Sides old, double edge) {
  const double aspect = old[1] / old[0];
  const double shorter = std::floor(old[1] >= old[0] ? edge / aspect : edge * aspect);
  const double even = std::max(shorter + std::fmod(shorter, 2), 1.0);
  return old[1] >= old[0] ? Sides{even, edge} : Sides{edge, even};
}

// SmolVLM's second step.
inline Sides in_whole_tiles(Sides old, double tile) {
  const auto filled = [&](double side) { return std::max(std::ceil(side / tile), 1.0) * tile; };
  const double aspect = old[1] / old[0], longer = filled(std::max(old[0], old[1]));
  return old[1] >= old[0] ? Sides{filled(std::floor(longer / aspect)), longer}
                          : Sides{longer, filled(std::floor(longer * aspect))};
}

// NaFlex bisects for the largest scale at which the patches fit.
inline Sides within_patches(Sides old, double patch, double most) {
  const auto count = [&](double side) { return std::max(std::ceil(side / patch), 1.0); };
  constexpr double kPrecision = 1e-5;
  double low = kPrecision / 10, high = 100;
  while (high - low >= kPrecision) {
    const double scale = (low + high) / 2;
    (count(old[0] * scale) * count(old[1] * scale) <= most ? low : high) = scale;
  }
  return {count(old[0] * low) * patch, count(old[1] * low) * patch};
}

// Qwen2-VL rounds each side to a multiple of `step`, half to even, and keeps the area in a range.
inline Sides within_areas(Sides old, double step, double least, double most) {
  require(std::max(old[0], old[1]) / std::min(old[0], old[1]) <= 200,
          "this model takes no image with one side more than 200 times the other");
  const double area = old[0] * old[1];
  const Sides near = {std::nearbyint(old[0] / step) * step, std::nearbyint(old[1] / step) * step};
  if (near[0] * near[1] > most) {
    const double excess = std::sqrt(area / most);
    for (double& side : old) side = std::max(step, std::floor(side / excess / step) * step);
    return old;
  }
  if (near[0] * near[1] >= least) return near;
  const double growth = std::sqrt(least / area);
  for (double& side : old) side = std::ceil(side * growth / step) * step;
  return old;
}

// Applies one rule to each pair of sides.
class NewSizes {
 public:
  // Stored graphs hold these numbers.
  enum Rule { kShortestEdge, kLongestEdge, kWholeTiles, kWithinPatches, kWithinAreas, kRules };

  template <typename Attributes>
  explicit NewSizes(const Attributes& attributes) : rule_(integer(attributes, "rule", 0)) {
    require(rule_ < kRules, "there is no such rule for sizes");
  }

  template <typename Call>
  void compute(const Call& call) const {
    const auto sizes = call.template input<int32_t>(0);
    const auto given = sized_input<int32_t>(call, 1,
                                            rule_ == kWithinAreas     ? 3
                                            : rule_ == kWithinPatches ? 2
                                                                      : 1);
    const auto is_positive = [](const auto& values) {
      return std::all_of(values.data(), values.data() + values.size(),
                         [](int32_t value) { return value > 0; });
    };
    require(sizes.size() % 2 == 0 && is_positive(sizes) && is_positive(given),
            "sizes must be pairs of positive numbers");
    int32_t* next = output<int32_t>(call, 0, {static_cast<int64_t>(sizes.size() / 2), 2});
    for (size_t index = 0; index < sizes.size(); index += 2) {
      for (const double side : apply({1.0 * sizes[index], 1.0 * sizes[index + 1]}, given.data())) {
        require(side <= rows::kMaxItems, "an image is too long and thin to resize");
        *next++ = side;
      }
    }
  }

 private:
  Sides apply(Sides old, const int32_t* given) const {
    if (rule_ == kShortestEdge) return with_shortest_edge(old, given[0]);
    if (rule_ == kLongestEdge) return with_longest_edge(old, given[0]);
    if (rule_ == kWholeTiles) return in_whole_tiles(old, given[0]);
    if (rule_ == kWithinPatches) return within_patches(old, given[0], given[1]);
    return within_areas(old, given[0], given[1], given[2]);
  }

  int rule_;
};

}  // namespace tfpp::images
