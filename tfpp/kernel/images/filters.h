// The weights with which Pillow resamples one axis of an image.
//
// The arithmetic is done in Pillow's order and precision, since any other rounds some weight
// differently.
#pragma once

#include "images/image.h"

namespace tfpp::images {

// The numbers are Pillow's, and those of `resample` in a preprocessor_config.json.
enum Filter { kNearest, kLanczos, kBilinear, kBicubic, kBox, kHamming, kFilters };

constexpr int kWeightBits = 22;

// How far from its centre a filter is not zero.
inline double radius_of(Filter filter) {
  return filter == kLanczos ? 3 : filter == kBicubic ? 2 : filter == kBox ? 0.5 : 1;
}

inline double sinc(double x) { return x == 0 ? 1 : std::sin(x * M_PI) / (x * M_PI); }

inline double filter_at(Filter filter, double x) {
  const double distance = std::abs(x);
  switch (filter) {
    case kLanczos:
      return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    case kBicubic:
      if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
      return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
    case kBox:
      return -0.5 < x && x <= 0.5;
    case kHamming:
      if (distance == 0 || distance >= 1) return distance == 0;
      return sinc(distance) * (0.54f + 0.46f * std::cos(distance * M_PI));
    default:
      return std::max(1 - distance, 0.0);
  }
}

// For each new pixel along an axis, the run of old pixels that it blends (its "taps") and their
// weights.
class Taps {
 public:
  // Covers the `count` pixels from `start` of an axis that goes from `old_size` to `new_size`.
  Taps(Filter filter, int64_t old_size, int64_t new_size, int64_t start, int64_t count) {
    const double scale = static_cast<double>(old_size) / new_size;
    if (filter == kNearest || old_size == new_size) {
      add_nearest(scale, old_size, start, count);
    } else {
      add_filtered(filter, scale, old_size, start, count);
    }
  }

  // The old pixels that any new one needs.
  int64_t begin() const { return firsts_.front(); }
  int64_t end() const { return firsts_.back() + count(firsts_.size() - 1); }

  // Counted from `begin()`.
  int64_t first(int64_t pixel) const { return firsts_[pixel] - begin(); }
  int64_t count(int64_t pixel) const { return splits_[pixel + 1] - splits_[pixel]; }
  const int32_t* weights(int64_t pixel) const { return weights_.data() + splits_[pixel]; }

 private:
  void add_nearest(double scale, int64_t old_size, int64_t start, int64_t count) {
    // Pillow adds the steps up, which rounds differently from multiplying.
    double centre = scale * 0.5;
    for (int64_t pixel = 0; pixel < start + count; ++pixel, centre += scale) {
      if (pixel < start) continue;
      firsts_.push_back(std::min<int64_t>(centre, old_size - 1));
      weights_.push_back(1 << kWeightBits);
      splits_.push_back(weights_.size());
    }
  }

  void add_filtered(Filter filter, double scale, int64_t old_size, int64_t start, int64_t count) {
    const double stretch = std::max(scale, 1.0), reach = radius_of(filter) * stretch;
    const double squeeze = 1 / stretch;
    std::vector<double> values;
    for (int64_t pixel = start; pixel < start + count; ++pixel) {
      const double centre = (pixel + 0.5) * scale;
      const int64_t low = std::max<int64_t>(centre - reach + 0.5, 0);
      const int64_t high = std::min<int64_t>(centre + reach + 0.5, old_size);
      double total = 0;
      values.clear();
      for (int64_t old = low; old < high; ++old) {
        total += values.emplace_back(filter_at(filter, (old - centre + 0.5) * squeeze));
      }
      for (const double value : values) {
        const double weight = (total == 0 ? value : value / total) * (1 << kWeightBits);
        weights_.push_back(weight + (weight < 0 ? -0.5 : 0.5));
      }
      firsts_.push_back(low);
      splits_.push_back(weights_.size());
    }
  }

  std::vector<int64_t> firsts_, splits_ = {0};
  std::vector<int32_t> weights_;
};

}  // namespace tfpp::images
